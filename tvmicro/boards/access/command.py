"""A board that its own `flash_command` flashes, or pyOCD, and whose link is a serial port."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, get_args

import pydantic

from tvmicro.boards.access import Access, Route, pyocd
from tvmicro.boards.access.flashed import FlashedTransport, run_flasher
from tvmicro.boards.board import Board
from tvmicro.boards.platform import Finding, Firmware
from tvmicro.boards.probes import ProbeKind, choose_probe, find_probes, lock_board, wait_for_port
from tvmicro.boards.settings import Name, Words
from tvmicro.boards.tools import expand, find_command
from tvmicro.errors import UsageError
from tvmicro.rpc.transport import Transport

_SOURCES = {"port": "--port", "probe_serial": "--probe-serial", "place": "--place"}


class FlashableBoard(Board):
    flash_command: Words = ()
    pyocd_target: Name | None = None
    port: str | None = None
    renode: str | None = None  # the chip's description, if the emulator is Renode
    renode_uart: Annotated[str, pydantic.StringConstraints(pattern=r"^\w+$")] = "uart0"

    def flashing_folder(self, firmware: Firmware) -> AbstractContextManager[Path]:
        """Where `flash_command` runs."""
        return nullcontext(firmware.folder)


def run_flash_command(firmware: Firmware, env: Mapping[str, str] = {}, **values: str | None) -> None:
    board = firmware.board
    assert isinstance(board, FlashableBoard)
    for name, option in _SOURCES.items():
        if not values.get(name) and any(f"{{{name}}}" in word for word in board.flash_command):
            raise UsageError(f"the flash_command of {board.name} uses {{{name}}}, which is not known. Give {option}.")
    command = expand(board.flash_command, {"image": str(firmware.path), **{k: v for k, v in values.items() if v}})
    with board.flashing_folder(firmware) as folder:
        run_flasher(command, firmware, board.flash_command[0], env, folder)


def flash(firmware: Firmware, port: str | None, probe_serial: str | None) -> None:
    board = firmware.board
    assert isinstance(board, FlashableBoard)
    if board.flash_command:
        run_flash_command(firmware, port=port, probe_serial=probe_serial)
    elif board.pyocd_target:
        pyocd.flash(firmware.path, board.pyocd_target, probe_serial)
    else:
        raise UsageError(f"nothing says how to flash {board.name}. Give it a `flash_command` or a `pyocd_target`.")


def examine_flasher(board: FlashableBoard, folder: Path) -> Iterator[Finding]:
    if board.flash_command:
        yield find_command(board.flash_command, folder)
    elif board.pyocd_target:
        yield pyocd.finding()


class Command(Access):
    def __init__(self, folder: Path = Path()) -> None:
        self._folder = folder

    def launch(self, firmware: Firmware, route: Route) -> Transport:
        board = firmware.board
        assert isinstance(board, FlashableBoard)
        with ExitStack() as held:
            if port := route.port or (None if route.probe_serial else board.port):
                held.enter_context(lock_board(port))
                flash_it = partial(flash, firmware, port, route.probe_serial)
                return FlashedTransport(flash_it, lambda: port, board.baud).holding(held)
            if not any(probe.ports for probe in find_probes()):
                raise UsageError(f"the serial port of {board.name} is not known. Give --port, or the board a `port`.")
            probe = choose_probe(get_args(ProbeKind), route.probe_serial)
            held.enter_context(lock_board(probe))
            find = partial(wait_for_port, probe, 0)
            return FlashedTransport(lambda: flash(firmware, find(), probe.serial), find, board.baud).holding(held)

    def examine(self, board: Board) -> Iterator[Finding]:
        assert isinstance(board, FlashableBoard)
        return examine_flasher(board, self._folder)
