"""Firmware as a program: on this computer, in qemu-user, or on another computer through a command such as ssh."""

import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tvmicro.boards.access import Access, Debugger, Route
from tvmicro.boards.board import Board
from tvmicro.boards.gdb import gdb_command, wait_for
from tvmicro.boards.platform import Finding, Firmware
from tvmicro.boards.process import Process, ProcessTransport, Terminal
from tvmicro.boards.tools import find_tool
from tvmicro.rpc.errors import LinkError
from tvmicro.rpc.transport import Transport

_UPLOAD_SECONDS = 600
_UPLOAD = 'file=$(mktemp) && cat >"$file" && chmod +x "$file" && echo "$file"'


class Local(Access):
    def launch(self, firmware: Firmware, route: Route) -> Transport:
        return ProcessTransport([*firmware.board.emulator, str(firmware.path)], firmware.board.name)

    @contextmanager
    def debug(self, firmware: Firmware, route: Route) -> Iterator[Debugger]:
        board = firmware.board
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

    def examine(self, board: Board) -> Iterator[Finding]:
        yield from map(find_tool, board.emulator[:1])


class _RemoteTransport(ProcessTransport):
    advice = "Check that the board's `remote` command runs `true` there without asking for a password."

    def __init__(self, image: Path, name: str, remote: Sequence[str]) -> None:
        self._image, self._remote = image, remote
        super().__init__((), name)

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


@dataclass(frozen=True)
class Remote(Access):
    command: Sequence[str]

    def launch(self, firmware: Firmware, route: Route) -> Transport:
        return _RemoteTransport(firmware.path, firmware.board.name, self.command)

    def examine(self, board: Board) -> Iterator[Finding]:
        yield find_tool(self.command[0])
