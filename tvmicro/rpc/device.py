"""The protocol's operations on one device, which is restarted whenever its firmware fails."""

import struct
import threading
from collections.abc import Callable
from typing import NoReturn, Protocol

from tvmicro.rpc import errors, faults
from tvmicro.rpc.errors import Location
from tvmicro.rpc.link import Link, Reply, SilenceError
from tvmicro.rpc.protocol import HEADER, VERSION, Description, Kind, words
from tvmicro.rpc.timing import Clock
from tvmicro.rpc.transport import Transport

_SMALLEST_PIECE = 32  # its frame stays within a packet of 64 bytes
_SETTLING_PIECES = 64
_FIRST_PIECE = 512
_NO_CALL = faults.Context(None, Location())


class Symbols(Protocol):
    def at(self, address: int) -> Location: ...

    def of(self, function: str) -> Location:
        """Where a served function is defined."""


class Device:
    """`generation` counts restarts, since each one ends every array."""

    def __init__(self, transport: Transport, build_id: str | None, symbols: Symbols | None) -> None:
        self.link = Link(transport)
        self.symbols = symbols
        self.generation = 0
        self.lock = threading.RLock()
        self.dropped: list[tuple[int, int]] = []  # (generation, handle) of arrays to free with the next request
        self.closed = False
        self._piece, self._settling = _FIRST_PIECE, 0
        self._expected_build = build_id
        ticks_per_second, description_size = self._greet()
        if not ticks_per_second:
            raise errors.DeviceError(f"{transport.name} gives its clock no rate. Set `ticks_per_second` in its port.")
        self.description = Description.from_json(self.read(Kind.DESCRIBE, b"", 0, description_size))
        self.clock = Clock(ticks_per_second, self.description.unit)

    def request(
        self,
        kind: Kind,
        body: bytes = b"",
        *,
        call: Callable[[], faults.Context] = lambda: _NO_CALL,
        busy: float = 0,
        persist: bool = True,
    ) -> Reply:
        """A reply that is DONE, REFUSED or, unless it is to persist, DAMAGED."""
        with self._usable():
            try:
                reply = self.link.request(kind, body, busy=busy, persist=persist)
            except errors.LinkError as error:
                self._after_silence(error, call())
            if reply.kind == Kind.FAULT:
                locate = self.symbols.at if self.symbols else lambda _: Location()
                fault = faults.fault_error(reply.body, call(), locate, self.link.log[-1] if self.link.log else "")
                self.link.note(self.link.transport.diagnostics())
                try:
                    self.reset()
                except errors.LinkError as error:
                    raise errors.LinkError(str(fault).replace(faults.RECOVERED, f"Then: {error}")) from None
                raise fault
            if reply.kind == Kind.NO_SESSION:
                self._greet()
                raise self._reset_error(call(), self.link.transport.diagnostics())
            return reply

    def demand(self, kind: Kind, body: bytes = b"", *, persist: bool = True) -> Reply:
        reply = self.request(kind, body, persist=persist)
        if reply.kind == Kind.REFUSED:
            raise faults.refusal_error(reply.body)
        return reply

    def free_dropped(self) -> None:
        with self.lock:
            while self.dropped:
                generation, handle = self.dropped.pop()
                if generation == self.generation:
                    self.demand(Kind.FREE, words(handle))

    def read(self, kind: Kind, prefix: bytes, offset: int, size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            count = min(self._piece, size - len(data))
            data += self._transfer(kind, prefix + words(offset + len(data), count), count).body
        return data

    def write(self, handle: int, offset: int, data: bytes) -> None:
        done = 0
        while done < len(data):
            piece = data[done : done + self._piece]
            if self._transfer(Kind.WRITE, words(handle, offset + done) + piece, len(piece)).kind == Kind.DONE:
                done += len(piece)

    def _transfer(self, kind: Kind, body: bytes, count: int) -> Reply:
        """Pieces grow while they arrive whole and shrink when one does not, so a noisy link still gets through."""
        reply = self.demand(kind, body, persist=count <= _SMALLEST_PIECE)
        if reply.kind == Kind.DAMAGED:
            self._piece = max(count // 2, _SMALLEST_PIECE)
            if self._piece == _SMALLEST_PIECE:  # this link may damage every larger one
                self._settling = _SETTLING_PIECES
        elif self._settling:
            self._settling -= 1
        elif count == self._piece:
            self._piece = min(count + count // 2, self._largest_piece)
        return reply

    def reset(self) -> None:
        with self._usable():
            try:
                self._request_reset()
                self._greet()
            except errors.LinkError:
                if not self._restart():
                    raise

    def _request_reset(self) -> None:
        # A device that has started again has no session, and that is the answer that ends the retries.
        if self.link.request(Kind.RESET).kind != Kind.NO_SESSION:
            raise errors.LinkError(f"{self.link.transport.name} cannot reset itself. Reset it, and attach again.")

    def _usable(self) -> threading.RLock:
        if self.closed:
            raise errors.LinkError("the session is closed. Open a new one.")
        return self.lock

    def _restart(self) -> bool:
        restarted = self.link.transport.restart()
        if restarted:
            self._greet()
        return restarted

    def _greet(self) -> tuple[int, int]:
        self.generation += 1
        name = self.link.transport.name
        reply = self.link.request(Kind.HELLO)
        if reply.kind == Kind.FAULT:  # left so by an earlier session
            self._request_reset()
            reply = self.link.request(Kind.HELLO)
        if reply.kind != Kind.DONE:
            raise errors.LinkError(f"{name} faults as soon as it starts. Look at it with `tvmicro debug`.")
        if (version := int.from_bytes(reply.body[:4], "little")) != VERSION:
            raise errors.MismatchError(
                f"protocol mismatch: {name} speaks version {version}, and this tvmicro speaks version {VERSION}. "
                "Build and flash the firmware again with this tvmicro."
            )
        _, high, low, frame_size, ticks_per_second, description_size = struct.unpack("<6I", reply.body)
        self.build_id = f"{high:08x}{low:08x}"
        if self._expected_build not in (None, self.build_id):
            raise errors.MismatchError(
                f"build mismatch: {name} runs build {self.build_id}, and {self._expected_build} was expected. "
                "Flash that firmware, or check that the port belongs to the board that was flashed."
            )
        self._expected_build = self.build_id
        self._largest_piece = frame_size - HEADER.size - len(words(0, 0))
        self._piece = min(self._piece, self._largest_piece)
        return ticks_per_second, description_size

    def _after_silence(self, error: errors.LinkError, call: faults.Context) -> NoReturn:
        """The firmware could not report: it hung with interrupts off, or took its emulator down."""
        restarted = self._restart()
        if isinstance(error, SilenceError) and error.started:
            advice = f"{faults.RECOVERED} Try it in a debugger." if restarted else "Reset the board, and attach again."
            raise errors.HangError(
                f"hang{call.place}{call.during}: the device stopped answering, {self.link.transport.silences}. "
                f"{advice}",
                call.place,
            ) from None
        if not restarted:
            raise error
        if isinstance(error, SilenceError):
            raise errors.LinkError(f"{error} {faults.RECOVERED}") from None
        self.link.note(str(error))
        message = f"the board was restarted{call.during}, and its arrays are gone, because {str(error)[:2000]}"
        raise errors.ResetError(message, call.place) from None

    def _reset_error(self, call: faults.Context, diagnostics: str) -> errors.ResetError:
        self.link.note(diagnostics)
        said = f"\n{diagnostics.strip()[:2000]}" if diagnostics.strip() else ""
        return errors.ResetError(
            f"the board reset itself{call.during}, and its arrays are gone. "
            f"Look for {self.link.transport.resets}.{said}",
            call.place,
        )

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.link.note(self.link.transport.diagnostics())
            self.link.transport.close()
