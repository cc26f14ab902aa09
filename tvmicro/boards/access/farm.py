"""A board at a place of a labgrid farm. See docs/farm.md."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from tvmicro.boards.access import Access, Place, Route
from tvmicro.boards.access.command import FlashableBoard, run_flash_command
from tvmicro.boards.access.flashed import FlashedTransport, SettlingTransport, run_flasher
from tvmicro.boards.access.program import Remote
from tvmicro.boards.board import Board
from tvmicro.boards.gdb import gdb_command
from tvmicro.boards.platform import Finding, Firmware
from tvmicro.boards.posix import PosixBoard
from tvmicro.boards.process import ProcessTransport
from tvmicro.boards.tools import find_package, require
from tvmicro.errors import UsageError
from tvmicro.rpc.errors import LinkError
from tvmicro.rpc.transport import Transport

_COORDINATOR = "127.0.0.1:20408"  # labgrid's own default
_RELEASE_SECONDS = 60


def finding() -> Finding:
    return find_package("labgrid", "farm")


@contextmanager
def hold(wanted: Sequence[str], wait: float = 0, every: bool = False, coordinator: str = "") -> Iterator[list[Place]]:
    """For each name or set of tags, one place, or `every` one that is free."""
    require(finding())
    address = coordinator or os.environ.get("LG_COORDINATOR") or _COORDINATOR
    request = json.dumps({"wanted": list(wanted), "wait": wait, "every": every})
    command = [sys.executable, "-P", str(Path(__file__).with_name("lease.py")), address, request]
    with tempfile.TemporaryFile() as errors:
        # In a session of its own, it outlives a Ctrl-C or a kill of our group, and so can release the places.
        lease = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, start_new_session=True
        )
        try:
            assert lease.stdout
            if not (line := lease.stdout.readline()):
                errors.seek(0)
                raise LinkError(f"labgrid failed: {errors.read().decode(errors='replace').strip()[-500:]}")
            if "error" in (answer := json.loads(line)):
                raise LinkError(answer["error"])
            yield [Place(**keys) for keys in answer["places"]]
        finally:
            with suppress(subprocess.TimeoutExpired):
                lease.communicate(timeout=_RELEASE_SECONDS)


class _LoadedTransport(SettlingTransport):
    """A GDB server flashes it. The port opens first, so that what the firmware says at boot is heard."""

    starts_board = True

    def __init__(self, firmware: Firmware, place: Place, url: str) -> None:
        self._firmware, self._place = firmware, place
        super().__init__(url, firmware.board.baud)

    def open(self, port: str) -> None:
        reset = "system_reset" if self._firmware.board.emulated else "reset"
        connect = ("set tcp auto-retry off", f"target remote tcp:{self._place.gdb}")
        command = gdb_command(self._firmware, *connect, "load", f"monitor {reset}", "detach")
        super().open(port)
        with ExitStack() as opened:
            opened.callback(self.shut)
            run_flasher([*command, "-batch", "-nx"], self._firmware, f"the place {self._place.name}")
            opened.pop_all()


def _linux(firmware: Firmware, place: Place) -> Transport:
    if not place.ssh:
        raise UsageError(f"{place.name} exports no NetworkService, through which Linux is reached. Choose another.")
    if firmware.board.emulated:
        raise UsageError(f"{firmware.board.name} is an emulator. Extend it with an empty `emulator:` for a real board.")
    return Remote(place.ssh).launch(firmware, Route())


def _microcontroller(firmware: Firmware, place: Place) -> Transport:
    board = firmware.board
    if not (url := place.serial) or getattr(board, "link", None) == "probe":
        raise UsageError(f"a place is reached by its serial port, which {place.name} and the firmware must both have.")
    transport: Transport
    if place.gdb:
        transport = _LoadedTransport(firmware, place, url)
    elif isinstance(board, FlashableBoard) and board.flash_command:
        flash = partial(run_flash_command, firmware, {"LG_PLACE": place.name}, place=place.name, port=url)
        transport = FlashedTransport(flash, lambda: url, board.baud)
    else:
        raise UsageError(
            f"nothing says how to flash {place.name}. Export a GDB server there, as a NetworkService named gdb, "
            f"or give {board.name} a `flash_command`. See docs/farm.md."
        )
    if board.emulated:
        transport.patience, transport.resets = ProcessTransport.patience, ProcessTransport.resets
    return transport


class Farm(Access):
    def launch(self, firmware: Firmware, route: Route) -> Transport:
        assert route.place
        with ExitStack() as held:
            place = (
                held.enter_context(hold([route.place], route.wait))[0] if isinstance(route.place, str) else route.place
            )
            reach = _linux if isinstance(firmware.board, PosixBoard) else _microcontroller
            return reach(firmware, place).holding(held)

    def examine(self, board: Board) -> Iterator[Finding]:
        yield finding()
