"""Requests and replies over a stream that loses, damages and repeats bytes."""

import logging
import secrets
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from tvmicro.rpc import framing
from tvmicro.rpc.errors import LinkError
from tvmicro.rpc.protocol import HEADER, Kind
from tvmicro.rpc.transport import Transport

logger = logging.getLogger("tvmicro.device")

_FIRST_RETRY_SECONDS = 0.5
_LONGEST_RETRY_SECONDS = 4.0
_BITS_PER_BYTE = 10
_PACKET, _USB_SECONDS = 64, 0.002
_LOG_LINES = 1000
_TO_BOOTING = {Kind.HELLO, Kind.RESET}
_ANSWERS = {Kind.DONE, Kind.REFUSED, Kind.FAULT, Kind.NO_SESSION}


class SilenceError(LinkError):
    """No answer came in time. `started` tells whether the device had begun the call."""

    def __init__(self, message: str, started: bool) -> None:
        self.started = started
        super().__init__(message)


@dataclass(frozen=True)
class Reply:
    kind: Kind
    body: bytes = b""


def _text(raw: bytes) -> str | None:
    """A frame has a control character or a byte that is not UTF-8 in its header; printed text has neither."""
    try:
        text = raw.decode()
    except UnicodeDecodeError:
        return None
    return text if all(c >= " " or c in "\r\n\t\x1b" for c in text) else None


class Link:
    """The device runs each sequence number once and repeats its reply, so sending a request again is always safe."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.log: deque[str] = deque(maxlen=_LOG_LINES)
        self._decoder = framing.Decoder()
        self._sequence = secrets.randbits(32)
        self._received = 0

    def request(self, kind: Kind, body: bytes = b"", *, busy: float = 0, persist: bool = True) -> Reply:
        """The answer, for which a call that has started gets `busy` seconds more.

        Unless it is to `persist`, the first sign of damage gives a DAMAGED reply, and the caller may try a smaller one.
        """
        self._sequence = (self._sequence + 1) % 2**32
        frame = framing.encode(HEADER.pack(self._sequence, kind) + body)
        self.transport.write(frame)
        on_wire = min(len(frame) * _BITS_PER_BYTE / self.transport.baud, _LONGEST_RETRY_SECONDS)
        interval = _FIRST_RETRY_SECONDS + on_wire
        began, received, started = time.monotonic(), self._received, False
        deadline, retry_at = began + on_wire + self.transport.patience, began + interval
        while time.monotonic() < deadline:
            data = self.transport.read()
            messages = list(self._messages(data))
            for sequence, answer, content in messages:
                if sequence == self._sequence and answer in _ANSWERS:
                    return Reply(Kind(answer), content)
                if sequence == self._sequence and answer == Kind.STARTED:
                    started = True
            if kind == Kind.CALL and (started or messages) and busy:
                deadline, busy = deadline + busy, 0  # a damaged frame may have been STARTED
            damaged = any(answer in (Kind.DAMAGED, Kind.BOOTED) for _, answer, _ in messages)
            if data and not damaged and _text(data) is None:  # a reply is on its way
                retry_at = time.monotonic() + interval
            elif damaged or time.monotonic() > retry_at:
                if not persist:
                    return Reply(Kind.DAMAGED)
                self._resend(frame)
                interval = interval if damaged or kind in _TO_BOOTING else min(2 * interval, _LONGEST_RETRY_SECONDS)
                retry_at = time.monotonic() + interval
        raise SilenceError(self._silence(time.monotonic() - began, self._received - received), started)

    def _resend(self, frame: bytes) -> None:
        """In packets with pauses between, since some J-Link serial ports damage any longer burst."""
        for start in range(0, len(frame), _PACKET):
            if start:
                time.sleep(_PACKET * _BITS_PER_BYTE / self.transport.baud + _USB_SECONDS)
            self.transport.write(frame[start : start + _PACKET])

    def note(self, text: str) -> None:
        for line in filter(str.strip, text.splitlines()):
            self.log.append(line)
            logger.info("%s", line)

    def _messages(self, data: bytes) -> Iterator[tuple[int, int, bytes]]:
        self._received += len(data)
        for item in self._decoder.feed(data):
            if isinstance(item, bytes) and len(item) >= HEADER.size:
                sequence, kind = HEADER.unpack_from(item)
                yield sequence, kind, item[HEADER.size :]
            elif isinstance(item, framing.Noise) and (text := _text(item.raw)):
                self.note(text)
            else:
                yield 0, Kind.DAMAGED, b""

    def _silence(self, seconds: float, received: int) -> str:
        self.note(_text(self._decoder.flush()) or "")
        self.note(self.transport.diagnostics())
        heard = f"{received:,} bytes came, but no reply among them" if received else "not one byte came"
        said = f" Its last words were {self.log[-1][-200:]!r}." if self.log else ""
        return f"no answer from {self.transport.name} in {seconds:.0f} s: {heard}.{said} {self.transport.advice}"
