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


def _listen(link: Transport, finished: Callable[[list[str]], bool], first: float) -> list[str]:
    """The lines until they are `finished`, or else until the firmware ends, falls silent or has said plenty.

    The first byte may take `first` seconds.
    """
    received, start = b"", time.monotonic()
    deadline = start + first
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
            whole = received.decode(errors="replace").split("\r\n")[:-1]
            if finished(whole) or any(line.startswith("fault: ") for line in whole):
                break
    lines = [line for line in received.decode(errors="replace").splitlines() if line.strip("\0")]
    if not lines:
        raise LinkError(f"the firmware printed nothing on {link.name}. Check the port and the baud rate.")
    if lines[-1].startswith("fault: "):
        raise DeviceError(f"the firmware stopped with a {lines[-1]}. `tvmicro debug` shows where.")
    return lines


def _until_ready(link: Transport, wanted: str) -> str:
    """The line that holds `wanted`. Its reply is read to the end, so that MLCommons' runner finds nothing left over."""

    def answer(lines: list[str]) -> str:
        return next((line for line in lines if wanted in line and lines[-1] == "m-ready"), "")

    lines = _listen(link, lambda lines: bool(answer(lines)), link.patience)
    if not answer(lines):
        raise DeviceError(
            f"the firmware on {link.name} did not answer as MLPerf Tiny's runner expects: no {wanted!r} came, and its "
            f"last words were {lines[-1][-200:]!r}. Check the port, or look at it with `tvmicro debug`."
        )
    return answer(lines)


def _ask(link: Transport, command: str, wanted: str) -> str:
    link.write(f"{command}%".encode())
    return _until_ready(link, wanted)


def _wake(link: Transport) -> None:
    """A board may have booted before its port was open, or may not listen yet. An empty command harms neither."""
    received, deadline = b"", time.monotonic() + link.patience
    while b"m-ready" not in received and time.monotonic() < deadline:
        link.write(b"%")
        while (data := link.read()) and time.monotonic() < deadline:
            received += data


def greet(link: Transport, firmware: Firmware, kind: Kind) -> list[str]:
    """Proves that the firmware runs, and returns what it had to say."""
    if kind == "host-driven":
        Device(link, firmware.build_id, None)
        return []
    if kind == "mlperf-tiny":
        if firmware.board.physical:
            _wake(link)
        else:
            _until_ready(link, "m-init-done")
        return [_ask(link, "name", "m-name-"), _ask(link, "profile", "m-model-")]
    if firmware.board.physical:
        link.write(b"\n")  # what it printed at boot came before the port was open
    return _listen(link, lambda lines: any(line.startswith("time: ") for line in lines), _LONGEST_SECONDS)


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
