"""An emulator's memory, through GDB's remote protocol."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_ANSWER_SECONDS = 30
_INTERRUPT = b"\x03"


class StubMemory:
    """Of a core that is stopped at first. A stub answers only while the core stands still, and so does its clock."""

    def __init__(self, path: Path) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(_ANSWER_SECONDS)
        self._socket.connect(str(path))
        self._received = b""
        self._send("c")

    def _send(self, packet: str) -> None:
        self._socket.sendall(f"${packet}#{sum(packet.encode()) % 256:02x}".encode())

    def _answer(self) -> str:
        while (end := self._received.find(b"#")) < 0 or len(self._received) < end + 3:
            if not (data := self._socket.recv(1 << 16)):
                raise ConnectionError("the emulator has ended")
            self._received += data
        packet, self._received = self._received[:end].partition(b"$")[2], self._received[end + 3 :]
        self._socket.sendall(b"+")
        return packet.decode()

    def _ask(self, packet: str) -> str:
        self._send(packet)
        if len(answer := self._answer()) % 2:  # E and two digits
            raise ConnectionError(f"the emulator has no memory at 0x{packet[1:].partition(',')[0]}")
        return answer

    @contextmanager
    def reachable(self) -> Iterator[None]:
        self._socket.sendall(_INTERRUPT)
        self._answer()
        yield
        self._send("c")

    def read(self, address: int, size: int) -> bytes:
        return bytes.fromhex(self._ask(f"m{address:x},{size:x}"))

    def write(self, address: int, data: bytes) -> None:
        self._ask(f"M{address:x},{len(data):x}:{data.hex()}")

    def close(self) -> None:
        self._socket.close()
