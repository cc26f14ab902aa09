"""What turns a channel's sums into its outputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.thumb.emitter import Cursor, Thumb


class Epilogue(ABC):
    """Its constants lie in the kernel's one table: `header` first, and each channel's row after its weights."""

    header: Array = np.zeros(0, np.uint32)
    rows: Array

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
