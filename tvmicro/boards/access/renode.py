"""A physical board's own image, in Renode's model of its chip."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from tvmicro.boards.access import Access, Route
from tvmicro.boards.access.command import FlashableBoard
from tvmicro.boards.board import Board
from tvmicro.boards.gdb import wait_for
from tvmicro.boards.platform import Finding, Firmware
from tvmicro.boards.process import Process, ProcessTransport
from tvmicro.boards.symbols import address_of
from tvmicro.boards.tools import find_tool
from tvmicro.errors import UsageError
from tvmicro.files import write_files
from tvmicro.resources import TEMPLATES, render
from tvmicro.rpc.transport import Transport

_START_SECONDS = 300  # it compiles much of itself as it starts
_MACHINES = TEMPLATES / "renode"
_VECTOR_TABLES = ("_vector_table", "__Vectors", "__isr_vector", "g_pfnVectors")


def _machine(board: FlashableBoard) -> Path:
    path = _MACHINES / str(board.renode)  # a user's own has an absolute path
    if not path.is_file():
        known = ", ".join(sorted(path.name for path in _MACHINES.glob("*.repl")))
        raise UsageError(f"{board.name} has `renode: {board.renode}`, which is no file. Name yours, or one of {known}.")
    return path


class _RenodeTransport(ProcessTransport):
    patience = 2 * ProcessTransport.patience

    def __init__(self, firmware: Firmware) -> None:
        self._firmware = firmware
        super().__init__(firmware.board.emulator, firmware.board.name)

    def open(self, port: str) -> None:
        firmware, board = self._firmware, self._firmware.board
        assert isinstance(board, FlashableBoard)
        with ExitStack() as stack:
            # Renode's scripts cannot quote every path, so they get links with plain names.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            (folder / "machine.repl").symlink_to(_machine(board))
            (folder / "image.elf").symlink_to(firmware.path)
            vectors = next(filter(None, (address_of(firmware.path, name) for name in _VECTOR_TABLES)), None)
            script = render("renode/start.resc.j2", folder=folder, uart=board.renode_uart, vectors=vectors)
            write_files(folder, {"start.resc": script})
            reading, writing = os.pipe()
            monitor, commands = (stack.enter_context(os.fdopen(*end, 0)) for end in ((reading, "rb"), (writing, "wb")))
            command = [*self.command, "--console", "--disable-gui", "--plain", str(folder / "start.resc")]
            self.process = stack.enter_context(closing(Process(command, stdin=monitor)))
            wait_for(folder / "uart", self.process, _START_SECONDS)
            Transport.open(self, str(folder / "uart"))
            commands.write(b"start\n")  # only now, so that what it says at boot is heard
            self._opened = stack.pop_all()

    def shut(self) -> None:
        with self._opened:
            Transport.shut(self)


class Renode(Access):
    def launch(self, firmware: Firmware, route: Route) -> Transport:
        return _RenodeTransport(firmware)

    def examine(self, board: Board) -> Iterator[Finding]:
        yield find_tool(board.emulator[0])
