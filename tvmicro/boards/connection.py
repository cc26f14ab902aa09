"""From firmware to its serial link, and to a session."""

import os
from contextlib import AbstractContextManager

from tvmicro.boards.access import ANY, Access, Debugger, Route
from tvmicro.boards.access.farm import Farm
from tvmicro.boards.board import Board
from tvmicro.boards.platform import Finding, Firmware, find_platform
from tvmicro.boards.symbols import ElfSymbols
from tvmicro.errors import UsageError
from tvmicro.rpc.device import Device
from tvmicro.rpc.session import Session
from tvmicro.rpc.transport import Transport


def _access(board: Board, route: Route) -> Access:
    return Farm() if route.place else find_platform(board.platform).access(board)


def _ready(firmware: Firmware, route: Route) -> Access:
    board = firmware.board
    if (route.port or route.probe_serial) and not board.physical:
        missing = "debug probe" if route.probe_serial else "port"
        raise UsageError(f"{board.name} is started as a program, so it has no {missing}. Leave that out.")
    if not firmware.path.is_file():
        raise UsageError(f"{firmware.path} is gone. Build the firmware again.")
    return _access(board, route)


def launch(firmware: Firmware, route: Route = ANY) -> Transport:
    """Flash or start the firmware, and open its link."""
    transport = _ready(firmware, route).launch(firmware, route)
    transport.silences = firmware.board.silences or transport.silences
    transport.patience = firmware.board.patience or transport.patience
    return transport


def debug(firmware: Firmware, route: Route = ANY) -> AbstractContextManager[Debugger]:
    """Flash or start the firmware, stopped for GDB."""
    return _ready(firmware, route).debug(firmware, route)


def examine(board: Board, route: Route = ANY) -> list[Finding]:
    """Everything that the board needs of this computer, and what it says of itself."""
    platform = find_platform(board.platform)
    findings = [*platform.examine(board), *_access(board, route).examine(board)]
    return [*findings, *platform.inquire(board, route)] if all(finding.ok for finding in findings) else findings


def start_session(transport: Transport, firmware: Firmware | None) -> Session:
    try:
        if firmware is None:
            return Session(Device(transport, None, None))
        symbols = ElfSymbols(firmware.path, firmware.folder, firmware.symbols)
        return Session(Device(transport, firmware.build_id, symbols))
    except BaseException:
        transport.close()
        raise


def open_session(firmware: Firmware, route: Route = ANY) -> Session:
    """Flash or start the firmware, and connect to it.

    A port of a board that is not physical is where the firmware already runs, as under `tvmicro debug`.
    """
    if route.port and not (firmware.board.physical or route.probe_serial):
        return attach_session(route.port, firmware)
    return start_session(launch(firmware, route), firmware)


def attach_session(
    port_or_url: str | os.PathLike[str], firmware: Firmware | None = None, baud: int | None = None
) -> Session:
    """Join a board that is already running. Given its firmware, the build is checked and faults get source lines."""
    rate = baud or (firmware.board.baud if firmware else Board.model_fields["baud"].default)
    return start_session(Transport(os.fspath(port_or_url), rate), firmware)
