"""From firmware to its serial link, and to a session."""

import os
from contextlib import AbstractContextManager

from tvmicro.boards.board import Board
from tvmicro.boards.platform import Debugger, Firmware, find_platform
from tvmicro.boards.symbols import ElfSymbols
from tvmicro.errors import UsageError
from tvmicro.rpc.device import Device
from tvmicro.rpc.session import Session
from tvmicro.rpc.transport import Transport


def _require_startable(firmware: Firmware, port: str | None, probe_serial: str | None) -> None:
    board = firmware.board
    if (port or probe_serial) and not board.physical:
        missing = "debug probe" if probe_serial else "port"
        raise UsageError(f"{board.name} is started as a program, so it has no {missing}. Leave that out.")
    if not firmware.path.is_file():
        raise UsageError(f"{firmware.path} is gone. Build the firmware again.")


def launch(firmware: Firmware, port: str | None = None, probe_serial: str | None = None) -> Transport:
    """Flash or start the firmware, and open its serial link."""
    _require_startable(firmware, port, probe_serial)
    return find_platform(firmware.board.platform).launch(firmware, port, probe_serial)


def debug(firmware: Firmware, port: str | None, probe_serial: str | None) -> AbstractContextManager[Debugger]:
    """Flash or start the firmware, stopped for GDB."""
    _require_startable(firmware, port, probe_serial)
    return find_platform(firmware.board.platform).debug(firmware, port, probe_serial)


def _session(transport: Transport, firmware: Firmware | None) -> Session:
    try:
        if firmware is None:
            return Session(Device(transport, None, None))
        symbols = ElfSymbols(firmware.path, firmware.folder, firmware.symbols)
        return Session(Device(transport, firmware.build_id, symbols))
    except BaseException:
        transport.close()
        raise


def open_session(firmware: Firmware, port: str | None = None, probe_serial: str | None = None) -> Session:
    """Flash or start the firmware, and connect to it.

    A port of a board that is not physical is where the firmware already runs, as under `tvmicro debug`.
    """
    if port and not (firmware.board.physical or probe_serial):
        return attach_session(port, firmware)
    return _session(launch(firmware, port, probe_serial), firmware)


def attach_session(
    port_or_url: str | os.PathLike[str], firmware: Firmware | None = None, baud: int | None = None
) -> Session:
    """Join a board that is already running. Given its firmware, the build is checked and faults get source lines."""
    rate = baud or (firmware.board.baud if firmware else Board.model_fields["baud"].default)
    return _session(Transport(os.fspath(port_or_url), rate), firmware)
