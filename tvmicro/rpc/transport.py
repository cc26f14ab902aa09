"""The byte stream to a device, through pyserial."""

import errno
import select
from contextlib import ExitStack
from typing import Self

import serial
from serial import rfc2217
from serial.urlhandler import protocol_socket

from tvmicro.rpc.errors import LinkError

_POLL_SECONDS = 0.05
_WRITE_SECONDS = 30
_SOCKET_READ = 1 << 16
_ADVICE = {
    errno.EACCES: "Permission is missing: join the group that owns the port (often dialout), and log in again.",
    errno.EBUSY: "It is busy: close the terminal or the other program that uses it.",
    errno.EAGAIN: "It is busy: close the other session that uses it.",
}


class Transport:
    """A serial port or a pyserial URL."""

    starts_board = False  # whether `open` flashes or starts it, and so can bring back one that no longer listens
    patience = 5.0  # seconds without an answer, after which the device counts as silent
    resets = "a call of exit() or a reset, a watchdog, or a weak power supply"  # what can restart this device
    silences = "as it does in a loop with interrupts off"  # what stops this device without a report
    advice = "Check the port, the baud rate, the cable and the power, and that the board runs host-driven firmware."

    def __init__(self, port: str, baud: int = 115200) -> None:
        self.name = port
        self.baud = baud
        self._held = ExitStack()
        self.open(port)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def holding(self, held: ExitStack) -> Self:
        """Takes over locks and leases, which last through restarts, until `close`."""
        self._held.push(held.pop_all())
        return self

    def open(self, port: str) -> None:
        try:
            self._serial = serial.serial_for_url(
                port, self.baud, timeout=_POLL_SECONDS, exclusive=True, do_not_open=True
            )
            if not isinstance(self._serial, rfc2217.Serial):  # which refuses it, and has its socket's timeout
                self._serial.write_timeout = _WRITE_SECONDS
            self._serial.open()
        except (OSError, ValueError) as error:
            cause = error.__context__ if isinstance(error, serial.SerialException) and error.__context__ else error
            advice = _ADVICE.get(getattr(cause, "errno", 0), "Check its name; `tvmicro boards` lists what is attached.")
            raise LinkError(f"cannot open {port} ({getattr(cause, 'strerror', None) or cause}). {advice}") from None

    def read(self) -> bytes:
        """What has arrived, after a short wait if nothing has."""
        try:
            if isinstance(self._serial, protocol_socket.Serial):  # whose in_waiting never exceeds 1
                self._serial.timeout = 0
                readable, _, _ = select.select([self._serial], [], [], _POLL_SECONDS)
                return self._serial.read(_SOCKET_READ) if readable else b""
            return self._serial.read(self._serial.in_waiting or 1)
        except OSError as error:
            raise self._lost(error) from None

    def write(self, data: bytes) -> None:
        try:
            self._serial.write(data)
        except OSError as error:
            raise self._lost(error) from None

    def restart(self) -> bool:
        """False if there is no way to."""
        if self.starts_board:
            self.shut()
            self.open(self.name)
        return self.starts_board

    def diagnostics(self) -> str:
        """What the emulator or the process has said beside the link since the last call."""
        return ""

    def shut(self) -> None:
        """The reverse of `open`."""
        self._serial.close()

    def close(self) -> None:
        with self._held:
            self.shut()

    def _lost(self, cause: object, advice: str = "") -> LinkError:
        message = f"the link to {self.name} was lost ({cause}). {advice or self.advice}\n{self.diagnostics()}"
        return LinkError(message.strip())
