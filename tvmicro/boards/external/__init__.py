"""Firmware that the user's own build makes, around a folder of tvmicro's. See docs/porting.md."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal, Self

import filelock
import pydantic

from tvmicro.boards.access import Access, channel
from tvmicro.boards.access.command import Command, FlashableBoard
from tvmicro.boards.access.qemu import Qemu
from tvmicro.boards.access.renode import Renode
from tvmicro.boards.cache import cache_folder
from tvmicro.boards.external.folder import NAME, install
from tvmicro.boards.platform import Application, BuildError, Finding, Firmware, Footprint, Platform, runtime_files
from tvmicro.boards.settings import Words
from tvmicro.boards.tools import expand, find_command, run_logged
from tvmicro.digest import digest
from tvmicro.files import write_files
from tvmicro.resources import render


class ExternalBoard(FlashableBoard):
    project: str
    build_command: Annotated[Words, pydantic.Field(min_length=1)]
    image: str
    link: Literal["serial", "probe"] = "serial"

    @pydantic.model_validator(mode="after")
    def _can_be_served(self) -> Self:
        if self.cflags:
            raise ValueError("cflags: your own build compiles this firmware, so give the flags there")
        if self.link == "probe" and self.emulated and self.renode:
            raise ValueError("link: in Renode, the link is a serial port")
        return self

    @property
    def silences(self) -> str:
        return (
            "so it has crashed or hangs. The firmware says which, and where, if it calls tvmicro_crashed and "
            "tvmicro_watch (docs/porting.md)"
        )

    @contextmanager
    def flashing_folder(self, firmware: Firmware) -> Iterator[Path]:
        """A command without {image}, such as `make flash`, takes what the project has built last."""
        if any("{image}" in word for word in self.flash_command):
            yield Path(self.project)
            return
        with _lock(self):
            _make(firmware.folder, self)
            yield Path(self.project)


def _lock(board: ExternalBoard) -> filelock.BaseFileLock:
    return filelock.FileLock(cache_folder("locks") / digest(Path(board.project).resolve()))


def _make(folder: Path, board: ExternalBoard) -> Path:
    """Builds the project with the sources in `folder`, and returns its own image."""
    project = Path(board.project)
    if not project.is_dir():
        raise BuildError(f"the project of {board.name}, {project}, is no folder. Correct `project` in boards.yaml.")
    sources = (path for part in ("runtime", "src") for path in (folder / part).glob("*"))
    install(project, {path.name: path.read_text("utf-8") for path in sources})
    (folder / "build" / "build.log").unlink(missing_ok=True)
    run_logged(expand(board.build_command), folder, board, cwd=project)
    image, command = project / board.image, shlex.join(board.build_command)
    if not image.is_file():
        raise BuildError(f"`{command}` made no {image}. Let `image` in boards.yaml name the file that it makes.")
    if image.stat().st_mtime < (project / NAME / "tvmicro_served.c").stat().st_mtime:
        raise BuildError(f"`{command}` left {image} as it was. Let it depend on every .c file in {project / NAME}.")
    return image


class External(Platform[ExternalBoard]):
    board_type = ExternalBoard
    overhead = Footprint(flash=8192, ram=1536)
    is_cached = False

    def render(self, application: Application, board: ExternalBoard) -> dict[str, str]:
        return {
            **application.files,
            **runtime_files("crt/*.h", "crt/external/*.[ch]"),
            "runtime/tvmicro_board.h": render("crt/external/tvmicro_board.h.j2", board=board, channel=channel),
        }

    def toolchain(self, board: ExternalBoard) -> str:
        return shlex.join(board.build_command)

    def build(self, folder: Path, board: ExternalBoard, workspace: Path | None = None) -> Path:
        """The image is copied, since the next build replaces it, and gets a name that is safe in any command."""
        with _lock(board):
            image = _make(folder, board)
            copy = f"build/firmware{image.suffix if image.suffix[1:].isalnum() else '.elf'}"
            write_files(folder, {copy: image.read_bytes()})
        (folder / copy).chmod(image.stat().st_mode)
        return folder / copy

    def examine(self, board: ExternalBoard) -> Iterator[Finding]:
        found = Path(board.project).is_dir()
        advice = f"{board.project} is no folder. Correct `project` in boards.yaml."
        yield Finding(f"project of {board.name}", found, board.project if found else advice)
        yield find_command(board.build_command, Path(board.project))

    def access(self, board: ExternalBoard) -> Access:
        if board.emulated and board.renode:
            return Renode()
        if board.link == "probe":
            return channel.Channel(Path(board.project))
        return Qemu() if board.emulated else Command(Path(board.project))


PLATFORM = External()
