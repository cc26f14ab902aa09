"""Builds an application with west."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

import filelock

from tvmicro.boards.cache import cache_folder
from tvmicro.boards.platform import BuildError, DiskFullError, TooLargeError
from tvmicro.boards.tools import find_tool, run_logged
from tvmicro.boards.zephyr.board import MAIN_RAM, ZephyrBoard
from tvmicro.boards.zephyr.workspace import find_toolchain, find_workspace, west_command
from tvmicro.digest import digest
from tvmicro.files import write_files

IMAGE = "build/zephyr/zephyr.elf"
# What west's runners read, and what a person would look at.
_RESULTS = ("CMakeCache.txt", "zephyr/runners.yaml", "zephyr/.config", "zephyr/edt.pickle", "zephyr/zephyr.*")
# Failures whose cause stands apart from the word "error", most telling first.
_CAUSES = (
    r"^ModuleNotFoundError: .*",
    r"^No board named .*",
    r"^(?:\S+: )?warning: (?:attempt to assign|ignoring malformed line|the value .* is invalid).*",
    r"^(?:devicetree error|.*\bfatal error): .*",
    r"^(?:\S+: )?warning: .*(?=\n(?s:.*)^error: Aborting due to Kconfig warnings)",
    r"^error: .*(?:\n.+)*(?=\n+CMake Error at \S*kconfig)",
    r"^\S*kconfig\.py: .*",
    r"^CMake Error.*\n(?:  .*\n)+",
)


def plain_path(folder: Path) -> Path:
    """Zephyr's build and OpenOCD split paths at spaces, so such a folder is reached through a link."""
    folder = folder.resolve()
    if re.fullmatch(r"[\w./+-]*", str(folder), re.ASCII):
        return folder
    link = cache_folder("links") / digest(folder)
    if re.search(r"\s", str(link)):
        raise BuildError(f"Zephyr cannot build under {link.parent}. Set TVMICRO_CACHE to a path without spaces.")
    with suppress(FileExistsError):
        link.symlink_to(folder)
    return link


def _installation(board: ZephyrBoard) -> str:
    return f"{find_workspace()}, {find_toolchain()[0]}, {west_command(board)}"


def toolchain_identity(board: ZephyrBoard) -> str:
    """The SDK's folder has its version in its name. A compiler on PATH must be asked."""
    compiler = find_tool(find_toolchain()[0])
    return _installation(board) + (f", {compiler.detail}" if compiler.ok else "")


def _west_build(source: Path, board: ZephyrBoard, project: Path) -> None:
    """Build `source`, with the log in `project`."""
    workspace = find_workspace()
    log, stamp = project / "build" / "build.log", source / "build" / "tvmicro.stamp"
    # CMake remembers these, and would go on with the old ones or refuse.
    identity = digest(source, workspace.board_name(board), _installation(board))
    fresh = not stamp.is_file() or stamp.read_text("utf-8") != identity
    command = [*west_command(board), "build", "--board", workspace.board_name(board), "--build-dir", f"{source}/build"]
    main_ram = board.model_copy(update={"ram": board.memories.get(MAIN_RAM, board.ram)})
    for stale in (log, source / IMAGE, *([source / "build" / "CMakeCache.txt"] if fresh else [])):
        stale.unlink(missing_ok=True)
    try:
        run_logged([*command, source], project, main_ram, workspace.environment())
    except (DiskFullError, TooLargeError):
        raise
    except BuildError as error:
        raise _explained(error, log, board) from None
    finally:
        if (source / "build" / "build.ninja").is_file():
            stamp.write_text(identity, "utf-8")
    if not (source / IMAGE).is_file():
        raise BuildError(f"the build made no {IMAGE}. Leave CONFIG_KERNEL_BIN_NAME as it is, and sysbuild off.")


def _explained(error: BuildError, log: Path, board: ZephyrBoard) -> BuildError:
    output = log.read_text("utf-8") if log.is_file() else ""
    if "ninja: build stopped" in output and "ModuleNotFoundError" not in output and "CMake Error" not in output:
        return error
    for pattern in _CAUSES:
        if match := re.search(pattern, output, re.MULTILINE):
            cause = " ".join(match[0].split())[:500]
            advice = ". Run `west packages pip --install`." if cause.startswith("ModuleNotFound") else ""
            return BuildError(f"the build for {board.name} failed: {cause}{advice}\nThe whole log is {log}")
    return error


def _sources(folder: Path) -> dict[str, bytes]:
    tops = [top for top in folder.iterdir() if top.name != "build"]
    paths = [path for top in tops for path in (top, *top.rglob("*")) if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def build(folder: Path, board: ZephyrBoard) -> Path:
    _west_build(plain_path(folder), board, folder)
    return folder / IMAGE


def build_in_workspace(folder: Path, board: ZephyrBoard, workspace: Path) -> Path:
    """All cached firmware for a board takes turns in one folder, where most of Zephyr is already compiled."""
    shared = workspace / digest(board.zephyr_board, _installation(board))
    shared.mkdir(exist_ok=True)
    with filelock.FileLock(shared.with_suffix(".lock")):
        wanted, present = _sources(folder), _sources(shared)
        for name in present.keys() - wanted.keys():
            (shared / name).unlink()
        write_files(shared, {name: content for name, content in wanted.items() if present.get(name) != content})
        _west_build(plain_path(shared), board, folder)
        (folder / "build" / "zephyr").mkdir(exist_ok=True)
        for path in (path for pattern in _RESULTS for path in (shared / "build").glob(pattern)):
            shutil.copyfile(path, folder / path.relative_to(shared))
    return folder / IMAGE
