"""Arrays in a device's memory."""

import math
import operator
import struct
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tvmicro.rpc.device import Device
from tvmicro.rpc.errors import ArrayError, OutOfMemoryError
from tvmicro.rpc.protocol import MAX_RANK, Kind, dtype_code, words


def measure_memory(device: Device) -> tuple[int, int]:
    """Free bytes, and the largest array that fits."""
    device.free_dropped()
    free, largest = struct.unpack("<2I", device.demand(Kind.MEMORY).body)
    return free, largest


class DeviceArray:
    """Zeroed at first, and freed by `free` or when it is dropped. Offsets and counts are in elements, in C order."""

    def __init__(self, device: Device, shape: int | Sequence[int], dtype: DTypeLike) -> None:
        self.shape: tuple[int, ...] = tuple(map(operator.index, np.atleast_1d(np.asarray(shape, object))))
        self.dtype = np.dtype(dtype).newbyteorder("<")
        if self.dtype.kind not in "biuf":
            raise ArrayError(f"a device array holds numbers, not {self.dtype}. Convert the values first.")
        if len(self.shape) > MAX_RANK or min(self.shape, default=0) < 0:
            raise ArrayError(f"a shape has at most {MAX_RANK} extents, none negative; got {self.shape}. Reshape it.")
        self.size = math.prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize
        self._device = device
        with device.lock:
            device.free_dropped()
            extents = (min(extent, 2**32 - 1) for extent in self.shape)
            reply = device.request(Kind.ALLOCATE, words(dtype_code(self.dtype), *extents))
            if reply.kind == Kind.REFUSED:
                raise OutOfMemoryError(self.nbytes, *measure_memory(device))
            self._generation, self._handle = device.generation, int.from_bytes(reply.body, "little")
        # The collector may run in the middle of a request, so dropping only makes a note.
        self._drop = weakref.finalize(self, device.dropped.append, (self._generation, self._handle))

    def __repr__(self) -> str:
        return f"DeviceArray({self.shape}, {self.dtype})"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.numpy(), dtype)

    def numpy(self) -> NDArray[Any]:
        return self.read().reshape(self.shape)

    def read(self, offset: int = 0, count: int | None = None) -> NDArray[Any]:
        """A flat copy of `count` elements, or of all from the offset on."""
        start, size = self._bytes(offset, count)
        with self._device.lock:
            return np.frombuffer(self._device.read(Kind.READ, words(self.handle()), start, size), self.dtype)

    def write(self, values: ArrayLike, offset: int | None = None) -> None:
        """Replace the contents with values of the same shape or, given an offset, some of them with any values."""
        given = np.asarray(values)
        if offset is None and given.shape != self.shape:
            raise ArrayError(
                f"the values have shape {given.shape}, and the array {self.shape}. Reshape them, or give an offset."
            )
        data = converted(given, self.dtype)
        start, _ = self._bytes(offset or 0, data.size)
        with self._device.lock:
            self._device.write(self.handle(), start, data.tobytes())

    def fill_bytes(self, byte: int, offset: int = 0, count: int | None = None) -> None:
        """Set every byte of some elements, without sending them all."""
        self._device.demand(Kind.FILL, words(self.handle(), *self._bytes(offset, count), byte & 0xFF))

    def free(self) -> None:
        """Does nothing to an array that is already gone."""
        self._drop()
        if not self._device.closed:
            self._device.free_dropped()

    @property
    def alive(self) -> bool:
        return self._drop.alive and self._generation == self._device.generation and not self._device.closed

    def handle(self, device: Device | None = None) -> int:
        if device not in (None, self._device):
            raise ArrayError(f"{self} belongs to another session. Copy it with session.array(array.numpy()).")
        if not self._drop.alive:
            raise ArrayError(f"{self} was freed. Allocate a new one.")
        if not self.alive:
            cause = "its session was closed" if self._device.closed else "the board was restarted"
            raise ArrayError(f"{self} was lost when {cause}. Allocate a new one.")
        return self._handle

    def _bytes(self, offset: int, count: int | None) -> tuple[int, int]:
        start = operator.index(offset)
        length = self.size - start if count is None else operator.index(count)
        if start < 0 or length < 0 or start + length > self.size:
            raise ArrayError(f"elements {start} to {start + length} lie outside {self}. Check the offset and count.")
        return start * self.dtype.itemsize, length * self.dtype.itemsize


def converted(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Floats may be rounded to a narrower float; any other change of a value is refused."""
    if values.dtype.kind in "biuf":
        with np.errstate(invalid="ignore"):
            result = values.astype(dtype, copy=False)
        if result is values or dtype.kind == "f" or np.array_equal(result, values):
            return result
    raise ArrayError(f"these {values.dtype} values do not fit {dtype}. Convert them first, with astype or view.")
