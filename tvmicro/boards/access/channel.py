"""A link through the target's memory, for a board with no serial port. docs/internals/wire-format.md has its layout."""

import struct
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path
from typing import Protocol

from tvmicro.boards.access import Access, Route, pyocd, qemu
from tvmicro.boards.access.command import FlashableBoard, examine_flasher, flash
from tvmicro.boards.access.gdbstub import StubMemory
from tvmicro.boards.board import Board
from tvmicro.boards.gdb import wait_for
from tvmicro.boards.platform import Finding, Firmware
from tvmicro.boards.process import Process, ProcessTransport
from tvmicro.boards.symbols import address_of
from tvmicro.boards.tools import find_tool
from tvmicro.errors import UsageError
from tvmicro.rpc.transport import Transport

MAGIC, SIZE = 0x6C6E6863, 512
_HEADER = struct.Struct("<5I")
_DOWN_WRITTEN, _UP_TAKEN, _DOWN_BYTES, _UP_BYTES = 4, 16, _HEADER.size, _HEADER.size + SIZE
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.05


class Memory(Protocol):
    def reachable(self) -> AbstractContextManager[None]: ...

    def read(self, address: int, size: int) -> bytes: ...

    def write(self, address: int, data: bytes) -> None: ...


def _spans(position: int, count: int) -> list[tuple[int, int]]:
    """Where so many bytes lie in a ring, as offsets and sizes."""
    first = min(count, SIZE - position % SIZE)
    return [span for span in ((position % SIZE, first), (0, count - first)) if span[1]]


class ChannelTransport(Transport):
    """`start` flashes or starts the firmware. No count is kept here, so the device may restart at any time."""

    starts_board = True
    advice = "Check that the firmware calls tvmicro_begin and tvmicro_poll, and that no cache hides tvmicro_channel."

    def __init__(self, firmware: Firmware, start: Callable[[], AbstractContextManager[Memory]]) -> None:
        if (address := address_of(firmware.path, "tvmicro_channel")) is None:
            raise UsageError(
                f"the image of {firmware.board.name} has no symbol tvmicro_channel, which `link: probe` needs. "
                "Let `image` name an ELF file that is not stripped, of firmware that calls tvmicro_begin."
            )
        self._address, self._start = address, start
        super().__init__(firmware.board.name)

    def open(self, port: str) -> None:
        self._outgoing, self._pause, self._opened = b"", _SHORTEST_PAUSE, ExitStack()
        self._memory = self._opened.enter_context(self._start())

    def _set(self, offset: int, count: int) -> None:
        self._memory.write(self._address + offset, (count % 2**32).to_bytes(4, "little"))

    def _send(self, written: int, taken: int) -> int:
        count = min(len(self._outgoing), max(SIZE - (written - taken) % 2**32, 0))
        for offset, size in _spans(written, count):
            self._memory.write(self._address + _DOWN_BYTES + offset, self._outgoing[:size])
            self._outgoing = self._outgoing[size:]
        if count:
            self._set(_DOWN_WRITTEN, written + count)
        return count

    def _receive(self, written: int, taken: int) -> bytes:
        count = (written - taken) % 2**32
        spans = _spans(taken, count if count <= SIZE else 0)  # more are what is left from before a restart
        data = b"".join(self._memory.read(self._address + _UP_BYTES + offset, size) for offset, size in spans)
        if count:
            self._set(_UP_TAKEN, written)
        return data

    def read(self) -> bytes:
        time.sleep(self._pause)
        try:
            with self._memory.reachable():
                magic, *counts = _HEADER.unpack(self._memory.read(self._address, _HEADER.size))
                sent, data = (self._send(*counts[:2]), self._receive(*counts[2:])) if magic == MAGIC else (0, b"")
        except OSError as error:
            raise self._lost(error) from None
        self._pause = _SHORTEST_PAUSE if sent or data else min(_SHORTEST_PAUSE + 2 * self._pause, _LONGEST_PAUSE)
        return data

    def write(self, data: bytes) -> None:
        self._outgoing, self._pause = self._outgoing + data, 0

    def shut(self) -> None:
        self._opened.close()


class _EmulatedTransport(ChannelTransport):
    patience, resets = ProcessTransport.patience, ProcessTransport.resets


@contextmanager
def _emulated(firmware: Firmware) -> Iterator[Memory]:
    with tempfile.TemporaryDirectory() as scratch:
        socket = Path(scratch, "gdb")
        with closing(Process([*qemu.command(firmware), "-S", *qemu.gdb_stub(socket)])) as process:
            wait_for(socket, process)
            with closing(StubMemory(socket)) as memory:
                yield memory


class Channel(Access):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def launch(self, firmware: Firmware, route: Route) -> Transport:
        board = firmware.board
        assert isinstance(board, FlashableBoard)
        if board.emulated:
            return _EmulatedTransport(firmware, lambda: _emulated(firmware))

        def start() -> AbstractContextManager[Memory]:
            flash(firmware, route.port or board.port, route.probe_serial)
            return pyocd.memory(board.pyocd_target, route.probe_serial)

        return ChannelTransport(firmware, start)

    def examine(self, board: Board) -> Iterator[Finding]:
        assert isinstance(board, FlashableBoard)
        if board.emulated:
            yield find_tool(board.emulator[0])
        else:
            yield from dict.fromkeys([pyocd.finding(), *examine_flasher(board, self._folder)])
