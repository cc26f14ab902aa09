"""Listens to a project's firmware."""

import os
import select
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

from tvmicro.boards import Firmware
from tvmicro.boards.process import FinishedError, Terminal
from tvmicro.projects.manifest import Kind
from tvmicro.rpc.device import Device
from tvmicro.rpc.errors import DeviceError, LinkError
from tvmicro.rpc.transport import Transport

_LONGEST_SECONDS = 120.0
_MOST_BYTES = 1 << 16


def _listen(link: Transport, finished: Callable[[str], bool]) -> list[str]:
    """The lines up to one that is `finished`, or else all until the firmware ends, falls silent or has said plenty."""
    received, start = b"", time.monotonic()
    deadline = start + _LONGEST_SECONDS
    while time.monotonic() < deadline and len(received) < _MOST_BYTES:
        try:
            data = link.read()
        except LinkError:
            if not received:
                raise
            break
        if data:
            received += data
            deadline = min(time.monotonic() + link.patience, start + _LONGEST_SECONDS)
            if any(map(finished, received.decode(errors="replace").split("\r\n")[:-1])):
                break
    lines = [line for line in received.decode(errors="replace").splitlines() if line.strip("\0")]
    if not lines:
        raise LinkError(f"the firmware printed nothing on {link.name}. Check the port and the baud rate.")
    if lines[-1].startswith("fault: "):
        raise DeviceError(f"the firmware stopped with a {lines[-1]}. `tvmicro debug` shows where.")
    return lines


def greet(link: Transport, firmware: Firmware, kind: Kind) -> list[str]:
    """Proves that the firmware runs, and returns what it had to say."""
    if kind == "host-driven":
        Device(link, firmware.build_id, None)
        return []
    if kind == "mlperf-tiny":
        link.write(b"%name%profile%")
        lines = _listen(link, lambda line: line.startswith(("m-model-", "fault: ")))
        return [line for line in lines if line.startswith(("m-name-", "m-model-"))] or lines
    if firmware.board.physical:
        link.write(b"\n")  # what it printed at boot came before the port was open
    return _listen(link, lambda line: line.startswith(("time: ", "fault: ")))


def serve(link: Transport, announce: Callable[[str], None]) -> None:
    """Offers the link as a serial port, for as long as the firmware runs."""
    with closing(Terminal()) as terminal, suppress(FinishedError):
        announce(terminal.port)

        def to_firmware() -> None:
            with suppress(OSError, LinkError):  # the other direction reports it
                while True:
                    link.write(os.read(terminal.far, 4096))

        threading.Thread(target=to_firmware, daemon=True).start()
        while True:
            data = link.read()
            while data and select.select([], [terminal.far], [], link.patience)[1]:
                data = data[os.write(terminal.far, data) :]
