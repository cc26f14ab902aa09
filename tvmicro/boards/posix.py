"""Firmware as a program for Linux or macOS."""

import sys
from collections.abc import Iterator

from tvmicro.boards.access import Access
from tvmicro.boards.access.program import Local, Remote
from tvmicro.boards.gcc import GccBoard, GccPlatform, build_files
from tvmicro.boards.platform import Application, Finding, Footprint, runtime_files
from tvmicro.boards.settings import Words
from tvmicro.boards.tools import can_include
from tvmicro.resources import render

_SPARE_STACK = 256 * 1024  # for the C library, and for sanitizers


class PosixBoard(GccBoard):
    compiler: str = "cc"
    mcpu: str | None = None
    remote: Words = ()  # runs the shell command that follows it on the board, as `ssh user@board` does

    @property
    def emulated(self) -> bool:
        return bool(self.emulator) and not self.remote

    @property
    def physical(self) -> bool:
        return False

    @property
    def unit(self) -> str:
        return "emulator ticks" if self.emulated else "seconds"


class Posix(GccPlatform[PosixBoard]):
    board_type = PosixBoard
    overhead = Footprint(flash=1 << 20, ram=0)

    def flags(self, board: PosixBoard) -> tuple[list[str], list[str]]:
        """For compiling, and for linking."""
        cpu = [f"-mcpu={board.mcpu}"] if board.mcpu else ["-march=native"] if board.target.core.is_host else []
        return [*cpu, "-pthread"], [] if sys.platform == "darwin" else ["-no-pie", "-Wl,-z,now", "-Wl,--gc-sections"]

    def render(self, application: Application, board: PosixBoard) -> dict[str, str]:
        # Whole steps, so that most firmware shares one build of the port.
        stack = board.stack or (application.stack // _SPARE_STACK + 2) * _SPARE_STACK
        return {
            **application.files,
            **runtime_files("crt/*.h", "crt/posix/*.c"),
            "runtime/tvmicro_board.h": render("crt/posix/tvmicro_board.h.j2", board=board, stack=stack),
            **build_files(board, *self.flags(board)),
        }

    def examine(self, board: PosixBoard) -> Iterator[Finding]:
        yield from super().examine(board)
        yield can_include(board.compiler, "pthread.h")

    def access(self, board: PosixBoard) -> Access:
        return Remote(board.remote) if board.remote else Local()


PLATFORM = Posix()
