"""Frames of docs/internals/wire-format.md: a message and its CRC-32, COBS-encoded, between zero bytes. No I/O."""

import zlib
from dataclasses import dataclass

from cobs import cobs

_CRC_SIZE = 4
_LONGEST = 1 << 24


@dataclass(frozen=True)
class Noise:
    """Bytes between frames: text that the firmware printed, or a damaged frame."""

    raw: bytes


def _crc(message: bytes) -> bytes:
    return zlib.crc32(message).to_bytes(_CRC_SIZE, "little")


def encode(message: bytes) -> bytes:
    return b"\0" + bytes(cobs.encode(message + _crc(message))) + b"\0"


def _decode(raw: bytes) -> bytes | Noise:
    try:
        content = bytes(cobs.decode(raw))
    except cobs.DecodeError:
        return Noise(raw)
    message = content[:-_CRC_SIZE]
    return message if message and content[-_CRC_SIZE:] == _crc(message) else Noise(raw)


class Decoder:
    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, data: bytes) -> list[bytes | Noise]:
        """The messages and the noise that these bytes complete."""
        self._pending += data
        if b"\0" not in data:
            return [Noise(self.flush())] if len(self._pending) > _LONGEST else []
        *complete, self._pending = self._pending.split(b"\0")
        return [_decode(bytes(raw)) for raw in complete if raw]

    def flush(self) -> bytes:
        """Give up the bytes that no delimiter has ended yet."""
        pending, self._pending = bytes(self._pending), bytearray()
        return pending
