"""Projects that need nothing but a C compiler: sources in src/ and runtime/, and flags in two text files."""

import re
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from tvmicro.boards.board import Board
from tvmicro.boards.platform import BuildError, Finding, Platform
from tvmicro.boards.tools import find_tool, run_logged
from tvmicro.digest import digest
from tvmicro.resources import render

_COMMON_FLAGS = ("-O2", "-g", "-Wall", "-Wextra", "-ffunction-sections", "-fdata-sections", "-Iruntime", "-Isrc")
_IMAGE = "build/firmware.elf"


class GccBoard(Board):
    compiler: str


G = TypeVar("G", bound=GccBoard)


def _lines(flags: Sequence[str]) -> str:
    """A response file, in which a backslash protects any character."""
    return "".join(re.sub(r"""[\s'"\\]""", r"\\\g<0>", flag) + "\n" for flag in flags)


def build_files(board: GccBoard, compile_flags: Sequence[str], link_flags: Sequence[str]) -> dict[str, str]:
    return {
        "compile_flags.txt": _lines([*_COMMON_FLAGS, *compile_flags, *board.cflags]),
        "link_flags.txt": _lines([*link_flags, "-lm"]),
        "Makefile": render("crt/Makefile.j2", compiler=shlex.quote(board.compiler).replace("$", "$$")),
    }


def _sources(folder: Path, part: str) -> list[str]:
    return [f"./{part}/{path.name}" for path in sorted((folder / part).glob("*.c"))]


class GccPlatform(Platform[G]):
    def toolchain(self, board: G) -> str:
        return find_tool(board.compiler).detail

    def build(self, folder: Path, board: G, workspace: Path | None = None) -> Path:
        folder = folder.resolve()
        if not (folder / "compile_flags.txt").is_file():
            raise BuildError(f"{folder} has no compile_flags.txt. Write the project again with `tvmicro project`.")
        (folder / "build" / "build.log").unlink(missing_ok=True)
        compiler = [board.compiler, "@compile_flags.txt"]
        runtime = _sources(folder, "runtime")
        if workspace:
            runtime = list(self._cached_objects(folder, board, runtime, workspace))
        partial = f"{_IMAGE}.partial"  # others may be running the image, or reading it
        run_logged([*compiler, *runtime, *_sources(folder, "src"), "@link_flags.txt", "-o", partial], folder, board)
        return (folder / partial).replace(folder / _IMAGE)

    def _cached_objects(self, folder: Path, board: G, sources: Sequence[str], workspace: Path) -> Iterator[str]:
        """The runtime includes nothing from src/, so firmware with other functions shares its objects."""
        headers = [path.read_bytes() for path in sorted((folder / "runtime").glob("*.h"))]
        common = digest(self.toolchain(board), (folder / "compile_flags.txt").read_bytes(), headers)
        for source in sources:
            cached = workspace / f"{digest(common, (folder / source).read_bytes())}.o"
            if not cached.exists():
                with tempfile.TemporaryDirectory(dir=workspace) as scratch:
                    partial = Path(scratch, cached.name)
                    command = [board.compiler, "@compile_flags.txt", f"-fdebug-prefix-map={folder}=.", "-c", source]
                    run_logged([*command, "-o", partial], folder, board)
                    partial.replace(cached)
            yield str(cached)

    def examine(self, board: G) -> Iterator[Finding]:
        yield find_tool(board.compiler)
