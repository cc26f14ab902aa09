"""How a convolution finds its next four pixels, and the vectors of input under them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import numpy as np

from tvmicro.graph import Array, Node
from tvmicro.kernels.assembly import WORD, Assembly
from tvmicro.kernels.helium.common import VECTOR, RowFrame, block_starts
from tvmicro.kernels.helium.epilogue import TileEpilogue
from tvmicro.kernels.nodes import window_of

PIXELS = 4
SCRATCH_ARGUMENT = 5
Place = tuple[int, int]
"""Which pointer, and the offset from it."""


def split_runs(weights: Array) -> Array:
    """The last axis as [block][16], to match `block_starts`. What two blocks share counts in the second."""
    length = weights.shape[-1]
    first = length % VECTOR or VECTOR
    gap = np.zeros((*weights.shape[:-1], VECTOR - first), weights.dtype)
    return np.concatenate([weights[..., :first], gap, weights[..., first:]], -1).reshape(
        *weights.shape[:-1], -1, VECTOR
    )


def load_runs(asm: Assembly, vectors: list[str], pointers: list[str], length: int) -> None:
    """Load runs that are shorter than a vector."""
    with asm.constant(length) as register:
        asm(f"vctp.8 {register}", "vps" + "t" * len(vectors))
    asm(*(f"vldrbt.8 {vector}, [{pointer}]" for vector, pointer in zip(vectors, pointers, strict=True)))


@dataclass(frozen=True)
class Tiles(ABC):
    """The sum for each output runs over `steps` steps, in each of which the vectors lie in the order of their use."""

    node: Node

    @property
    @abstractmethod
    def steps(self) -> int: ...

    @abstractmethod
    def taps(self, step: int) -> list[list[Place]]:
        """For each vector of weights in a step, where the vector of each pixel lies."""

    @abstractmethod
    def arrange(self, filters: Array) -> Array:
        """From OHWI to [output][step and tap][16]."""

    @abstractmethod
    def walk(self, frame: RowFrame, addresses: str) -> AbstractContextManager[list[str]]:
        """The loop over tiles. Sets the pixels' addresses for the epilogue, and gives the pointers to their input."""

    @property
    def scratch(self) -> int:
        return 0

    @property
    def aligned(self) -> bool:
        return True

    @property
    def band(self) -> int:
        return PIXELS // math.gcd(PIXELS, self.node.output.shape[2])

    def advance(self, step: int) -> int:
        """From each vector of this step to the next one behind the same pointer."""
        return VECTOR

    @contextmanager
    def _any_four(self, frame: RowFrame, addresses: str) -> Iterator[tuple[str, str]]:
        """Pixels in reading order, across rows; the last one fills up its tile.

        Gives vectors of each window's first place in the table of rows and of its first byte in a row, to release.
        """
        asm, window, (_, height, width, channels) = frame.asm, window_of(self.node), self.node.output.shape
        state = f"[sp, #{asm.reserve(2 * WORD)}]"
        with asm.borrow(2, "even") as (index, last):
            asm(f"ldr {last}, {frame.rows}")
            asm.with_constant(f"mul {last}, {last}", width)
            asm(f"sub {last}, #1", f"mov {index}, #0")
        with asm.loop(None, -(-height * width // PIXELS), "le"):
            y, x = asm.take_many(2, "vector")
            asm(f"vidup.u32 {x}, {index}, #1", f"vdup.32 {y}, {last}", f"strd {index}, {last}, {state}")
            asm(f"vmin.u32 {x if width > 1 else y}, {x}, {y}")
            if width > 1:
                asm.with_constant(f"vqdmulh.s32 {y}, {x}", -(-(2**31) // width))
                asm.with_constant(f"vmla.s32 {x}, {y}", -width)
            else:
                asm(f"vmov.i32 {x}, #0")
            with asm.borrow(2) as (base, table):
                asm(f"ldr {table}, {frame.outputs}", f"vldrw.u32 {addresses}, [{table}, {y}, uxtw #2]")
                asm(f"ldr {base}, {frame.arena}")
                asm.add(base, base, -TileEpilogue(self.node).lead)
                asm(f"vadd.i32 {addresses}, {addresses}, {base}")
            if width > 1:
                asm.with_constant(f"vmla.s32 {addresses}, {x}", channels)
                asm.with_constant(f"vmul.i32 {x}, {x}", window.stride[1] * self.node.inputs[0].shape[3])
            if window.stride[0] > 1:
                asm.with_constant(f"vmul.i32 {y}, {y}", window.stride[0])
            yield y, x
            asm(f"ldrd {index}, {last}, {state}", f"cmp {index}, {last}")

    @staticmethod
    def _can_divide(node: Node) -> bool:
        """Whether multiplying a pixel's index by the reciprocal of the width gives its row."""
        _, height, width, _ = node.output.shape
        return height * width * width < 2**31


@dataclass(frozen=True)
class InPlace(Tiles):
    """A 1×1 window reads the pixels where they lie."""

    @classmethod
    def applies(cls, node: Node) -> bool:
        window = window_of(node)
        return window.size == (1, 1) and not any(window.before + window.after) and cls._can_divide(node)

    @property
    def _starts(self) -> list[int]:
        return block_starts(self.node.inputs[0].shape[3])

    @property
    def steps(self) -> int:
        return len(self._starts)

    @property
    def aligned(self) -> bool:
        return self.node.inputs[0].shape[3] % WORD == 0

    def taps(self, step: int) -> list[list[Place]]:
        return [[(pixel, self._starts[step]) for pixel in range(PIXELS)]]

    def advance(self, step: int) -> int:
        return VECTOR if step else self._starts[1]

    def arrange(self, filters: Array) -> Array:
        return split_runs(filters[:, 0, 0])

    @contextmanager
    def walk(self, frame: RowFrame, addresses: str) -> Iterator[list[str]]:
        asm = frame.asm
        with self._any_four(frame, addresses) as (y, x):
            with asm.borrow(2) as (arena, table), asm.borrow(1, "vector") as (places,):
                asm(f"ldrd {arena}, {table}, {frame.arena}", f"vldrw.u32 {places}, [{table}, {y}, uxtw #2]")
                asm(f"vadd.i32 {x}, {x}, {arena}", f"vadd.i32 {x}, {x}, {places}")
            with asm.borrow(PIXELS, "odd") as pointers:
                asm(*(f"vmov {pointers[n]}, {pointers[n + 2]}, {x}[{n + 2}], {x}[{n}]" for n in (0, 1)))
                asm.release(y, x)
                yield pointers
