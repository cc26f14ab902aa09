"""A TCP relay in front of a board's serial link, which may damage what passes."""

import random
import socket
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import serial
from serial import rfc2217

from tvmicro.rpc import LinkError


class Damage:
    """Drops, flips, repeats or delays one byte in `every`."""

    def __init__(self, every, seed):
        self.random = random.Random(seed)
        self.every = every
        self.count = 0

    def __call__(self, data):
        result = bytearray()
        for byte in data:
            if self.random.randrange(self.every):
                result.append(byte)
                continue
            self.count += 1
            how = self.random.choice(["drop", "flip", "flip", "repeat", "delay"])
            if how == "flip":
                result.append(byte ^ self.random.randrange(1, 256))
            elif how == "repeat":
                result += bytes([byte, byte])
            elif how == "delay":
                yield bytes(result)
                time.sleep(0.01)
                result = bytearray([byte])
        yield bytes(result)


def unchanged(data):
    yield data


class Relay:
    """Each direction is a function from the bytes that arrive to the pieces that go on."""

    def __init__(self, transport, to_device=unchanged, to_host=unchanged):
        self.transport, self.to_device, self.to_host = transport, to_device, to_host
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(0.05)
        self.url = f"socket://127.0.0.1:{self._listener.getsockname()[1]}"
        self._open = True
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._open = False
        self._thread.join(30)
        self._listener.close()

    def connected(self, client):
        pass

    def _serve(self):
        while self._open:
            with suppress(TimeoutError), self._listener.accept()[0] as client:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.connected(client)
                gone = threading.Event()
                back = threading.Thread(target=self._from_device, args=(client, gone), daemon=True)
                back.start()
                with suppress(OSError, LinkError):
                    while data := client.recv(65536):
                        for piece in self.to_device(data):
                            self.transport.write(piece)
                gone.set()
                back.join()

    def _from_device(self, client, gone):
        with suppress(OSError, LinkError):
            while not gone.is_set():
                for piece in self.to_host(self.transport.read()):
                    client.sendall(piece)


class TelnetRelay(Relay):
    """A serial server of RFC 2217."""

    def __init__(self, transport):
        super().__init__(transport)
        self.url = self.url.replace("socket", "rfc2217")

    def connected(self, client):
        manager = rfc2217.PortManager(serial.serial_for_url("loop://"), SimpleNamespace(write=client.sendall))
        self.to_device = lambda data: [b"".join(manager.filter(data))]
        self.to_host = lambda data: [b"".join(manager.escape(data))]
