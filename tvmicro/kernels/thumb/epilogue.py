"""What turns a channel's sums into its outputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Self

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.thumb.emitter import Cursor, Thumb
from tvmicro.kernels.thumb.layer import Layer


class Epilogue(ABC):
    """Its constants lie in the kernel's one table: `header` first, and each channel's row after its weights."""

    header: Array = np.zeros(0, np.uint32)
    rows: Array

    @classmethod
    @abstractmethod
    def of(cls, layer: Layer, offset: int) -> Self | None:
        """None where it would not be exact. `offset` is what the core adds to every sum."""

    @abstractmethod
    def begin(self, asm: Thumb, table: Cursor) -> None:
        """Read the header, once in a function."""

    @abstractmethod
    def channel(
        self, asm: Thumb, table: Cursor, outputs: int, spare: int = 0
    ) -> AbstractContextManager[Callable[[str], None]]:
        """Read a row. Gives a function, to call `outputs` times, that turns a register's sum into the byte to store.

        Besides what it needs, it may keep `spare` registers for all that time.
        """
