"""Firmware in QEMU's system emulator."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tvmicro.boards.access import Access, Debugger, Route
from tvmicro.boards.board import Board
from tvmicro.boards.gdb import gdb_command, wait_for
from tvmicro.boards.platform import Finding, Firmware
from tvmicro.boards.process import Process, ProcessTransport, Terminal
from tvmicro.boards.tools import find_tool
from tvmicro.rpc.transport import Transport


def machine(board: Board) -> list[str]:
    """With the first UART on standard input and output, and a clock that counts instructions."""
    return [
        *board.emulator,
        *("-nodefaults", "-display", "none", "-icount", "shift=0"),
        # A multiplexer buffers input, which a UART takes only byte by byte. No byte equals its escape character.
        *("-chardev", "stdio,id=link,signal=off,mux=on", "-echr", "256", "-serial", "chardev:link"),
    ]


def command(firmware: Firmware) -> list[str]:
    return [*machine(firmware.board), "-kernel", str(firmware.path)]


def gdb_stub(socket: Path) -> list[str]:
    return ["-gdb", f"unix:{str(socket).replace(',', ',,')},server=on,wait=off"]


class Qemu(Access):
    def launch(self, firmware: Firmware, route: Route) -> Transport:
        return ProcessTransport(command(firmware), firmware.board.name)

    @contextmanager
    def debug(self, firmware: Firmware, route: Route) -> Iterator[Debugger]:
        with tempfile.TemporaryDirectory() as scratch, closing(Terminal()) as terminal:
            socket = Path(scratch, "gdb")
            with closing(Process([*command(firmware), "-S", *gdb_stub(socket)], terminal.far)) as process:
                wait_for(socket, process)
                yield Debugger(gdb_command(firmware, f"target remote {socket}"), terminal.port)

    def examine(self, board: Board) -> Iterator[Finding]:
        yield find_tool(board.emulator[0])
