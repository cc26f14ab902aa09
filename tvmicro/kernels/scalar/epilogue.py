"""What turns a channel's sums into its outputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import ClassVar, Self

import numpy as np

from tvmicro.graph import Array, ops
from tvmicro.kernels.layer import QuantizedLayer
from tvmicro.kernels.scalar.idioms import Scalar
from tvmicro.kernels.stream import as_words
from tvmicro.machine.assembly import WORD
from tvmicro.machine.operands import Holder, Register

_ENTRIES = 256

Finish = Callable[[Register], Holder]
"""From a sum, which it overwrites, to the byte to store."""


class Epilogue(ABC):
    """Its constants lie in the kernel's stream: `header` first, and each channel's row after its weights."""

    header: Array = np.zeros(0, np.int64)
    rows: Array

    @property
    def row_size(self) -> int:
        return WORD * int(self.rows.shape[1])

    def begin(self, code: Scalar, table: Register) -> None:  # noqa: B027
        """Read the header, once in a function."""

    @abstractmethod
    def channel(
        self, code: Scalar, table: Register, offset: int, room: int | None = None
    ) -> AbstractContextManager[Finish]:
        """For the row at `offset`. Given `room`, it may keep all registers but that many, to serve several sums."""


class Requantizer(Epilogue):
    gives_signed: ClassVar[bool] = False  # or else the byte alone, from 0 to 255

    @classmethod
    @abstractmethod
    def of(cls, layer: QuantizedLayer, offset: Array | int) -> Self | None:
        """None where it would not be exact. A tile's sums are those over stored inputs, plus `offset`."""


class LookedUp(Epilogue):
    """Its table ends the header."""

    def __init__(self, requantizer: Requantizer, table: ops.Table) -> None:
        self._requantizer, self._least = requantizer, -128 if requantizer.gives_signed else 0
        entries = table.apply(np.arange(self._least, self._least + _ENTRIES))
        self.header, self.rows = np.append(requantizer.header, as_words(entries[None])), requantizer.rows

    def begin(self, code: Scalar, table: Register) -> None:
        self._requantizer.begin(code, table)
        code.advance(table, -self._least)
        self._entries = code.spill(table)
        code.advance(table, self._least + _ENTRIES)

    @contextmanager
    def channel(self, code: Scalar, table: Register, offset: int, room: int | None = None) -> Iterator[Finish]:
        with self._requantizer.channel(code, table, offset, room and room + 1) as finish:

            def look_up(value: Register) -> Holder:
                index = finish(value)
                return code.load_indexed(code.fetch(self._entries), index)

            yield look_up
