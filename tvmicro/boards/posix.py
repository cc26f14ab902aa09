"""Firmware as a program: on this computer, in qemu-user, or on another computer through a command such as ssh."""

import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tvmicro.boards.board import Words
from tvmicro.boards.gcc import GccBoard, GccPlatform, build_files
from tvmicro.boards.gdb import gdb_command, wait_for
from tvmicro.boards.platform import Application, Debugger, Finding, Firmware, Footprint, runtime_files
from tvmicro.boards.process import Process, ProcessTransport, Terminal
from tvmicro.boards.tools import can_include, find_tool
from tvmicro.errors import UsageError
from tvmicro.resources import render
from tvmicro.rpc.errors import LinkError
from tvmicro.rpc.transport import Transport

_SPARE_STACK = 256 * 1024  # for the C library, and for sanitizers
_UPLOAD_SECONDS = 600
_UPLOAD = 'file=$(mktemp) && cat >"$file" && chmod +x "$file" && echo "$file"'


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


class _RemoteTransport(ProcessTransport):
    advice = "Check that the board's `remote` command runs `true` there without asking for a password."

    def __init__(self, image: Path, board: PosixBoard) -> None:
        self._image, self._remote = image, board.remote
        super().__init__((), board.name)

    def open(self, port: str) -> None:
        try:
            upload = [*self._remote, _UPLOAD]
            result = subprocess.run(
                upload, input=self._image.read_bytes(), capture_output=True, timeout=_UPLOAD_SECONDS
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise LinkError(f"cannot copy the firmware to {self.name} ({error}). {self.advice}") from None
        if result.returncode != 0 or not result.stdout.strip():
            cause = result.stderr.decode(errors="replace").strip()
            raise LinkError(f"cannot copy the firmware to {self.name} ({cause}). {self.advice}")
        file = shlex.quote(result.stdout.decode(errors="replace").splitlines()[-1])
        # Linux runs a deleted file through its descriptor, so nothing is left there however the session ends.
        self.command = [*self._remote, f"exec 3<{file} && rm {file} && exec /proc/self/fd/3"]
        super().open(port)


class Posix(GccPlatform[PosixBoard]):
    board_type = PosixBoard
    overhead = Footprint(flash=1 << 20, ram=0)

    def render(self, application: Application, board: PosixBoard) -> dict[str, str]:
        # Whole steps, so that most firmware shares one build of the port.
        stack = board.stack or (application.stack // _SPARE_STACK + 2) * _SPARE_STACK
        cpu = [f"-mcpu={board.mcpu}"] if board.mcpu else ["-march=native"] if board.cpu == "native" else []
        linking = [] if sys.platform == "darwin" else ["-no-pie", "-Wl,-z,now", "-Wl,--gc-sections"]
        return {
            **application.files,
            **runtime_files("crt/*.h", "crt/posix/*.c"),
            "runtime/tvmicro_board.h": render("crt/posix/tvmicro_board.h.j2", board=board, stack=stack),
            **build_files(board, [*cpu, "-pthread"], linking),
        }

    def launch(self, firmware: Firmware, port: str | None, probe_serial: str | None) -> Transport:
        board = firmware.board
        if isinstance(board, PosixBoard) and board.remote:
            return _RemoteTransport(firmware.path, board)
        return ProcessTransport([*board.emulator, str(firmware.path)], board.name)

    @contextmanager
    def debug(self, firmware: Firmware, port: str | None, probe_serial: str | None) -> Iterator[Debugger]:
        board = firmware.board
        if isinstance(board, PosixBoard) and board.remote:
            raise UsageError(f"{board.name} is another computer. Copy {firmware.path} there, and run GDB on it there.")
        with ExitStack() as stack:
            terminal = stack.enter_context(closing(Terminal()))
            if board.emulated:
                socket = Path(stack.enter_context(tempfile.TemporaryDirectory()), "gdb")
                command = [*board.emulator, "-g", str(socket), str(firmware.path), "--debug", "0"]
                wait_for(socket, stack.enter_context(closing(Process(command, terminal.far))))
                yield Debugger(gdb_command(firmware, f"target remote {socket}"), terminal.port)
            else:
                start = f"starti --debug {terminal.far}"
                yield Debugger(gdb_command(firmware, start), terminal.port, (terminal.far,))

    def examine(self, board: PosixBoard) -> Iterator[Finding]:
        yield from map(find_tool, [board.compiler, *(board.remote or board.emulator)[:1]])
        yield can_include(board.compiler, "pthread.h")


PLATFORM = Posix()
