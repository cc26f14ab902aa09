"""What turns a channel's sums into its outputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Self

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.layer import QuantizedLayer
from tvmicro.kernels.scalar.idioms import Scalar
from tvmicro.machine.assembly import WORD
from tvmicro.machine.operands import Holder, Register

Finish = Callable[[Register], Holder]
"""From a sum, which it overwrites, to the byte to store."""


class Epilogue(ABC):
    """Its constants lie in the kernel's stream: `header` first, and each channel's row after its weights."""

    header: Array = np.zeros(0, np.int64)
    rows: Array

    @classmethod
    @abstractmethod
    def of(cls, layer: QuantizedLayer, offset: Array | int) -> Self | None:
        """None where it would not be exact. A tile's sums are those over stored inputs, plus `offset`."""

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
