"""How a convolution finds its next four pixels, and the vectors of input under them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.helium.common import ODD_FROM_TOP, VECTOR, VECTORS, Rows, block_starts
from tvmicro.kernels.helium.epilogue import PIXELS, lead
from tvmicro.kernels.helium.layer import analysed
from tvmicro.kernels.helium.runs import load_name
from tvmicro.kernels.nodes import over_pooled_rows, own_shape, pool_of, window_of
from tvmicro.machine.assembly import WORD
from tvmicro.machine.isa.arm import EVEN
from tvmicro.machine.operands import Holder, Lane, Register

Place = tuple[int, int]
"""Which pointer, and the offset from it."""


@dataclass(frozen=True)
class Tiles(ABC):
    """The sum for each output runs over `steps` steps. From the second on, they lie evenly spaced.

    Where a pooling follows, a tile's pixels are two pairs, and its input includes that of the rows pooled with them.
    """

    node: Node
    is_lean: bool = False  # a register is reserved, so the sums have no room for a pointer to each pixel

    @classmethod
    @abstractmethod
    def applies(cls, node: Node) -> bool: ...

    @property
    @abstractmethod
    def steps(self) -> int: ...

    @abstractmethod
    def taps(self, step: int) -> list[list[Place]]:
        """For each vector of weights in a step, where the vector of each pixel lies."""

    @abstractmethod
    def arrange(self, filters: Array) -> Array:
        """From OHWI to [output][step and tap][lane]."""

    @abstractmethod
    def walk(self, code: Rows, addresses: Register) -> AbstractContextManager[list[Register]]:
        """The loop over tiles. Sets the pixels' addresses, and gives pointers to their input, to release."""

    @cached_property
    def window(self) -> ops.Window:
        """Over the input of a pixel, and of those below it in its pool."""
        return over_pooled_rows(window_of(self.node), pool_of(self.node)[0])

    @property
    def drop(self) -> int:
        """The bytes from a pixel's input to that of the one below it."""
        return 0

    @property
    def width(self) -> int:
        return own_shape(self.node)[2]

    @property
    def is_paired(self) -> bool:
        return pool_of(self.node)[1] > 1

    def _offsets(self, code: Rows, columns: Holder) -> Holder:
        """Of pixels in an output row. The two lanes of a pair get neighbouring channels of its one output."""
        pitch, item = self.node.output.strides[0], self.node.output.dtype.itemsize
        offsets = code.vector("vmul.i32", columns, code.constant(item if self.is_paired else pitch))
        if self.is_paired:
            code.do("vmla.s32", offsets, code.vector("vshr.u32", columns, 1), code.constant(pitch - 2 * item))
        return offsets

    @property
    def depth(self) -> int:
        """The bytes of an input pixel."""
        return self.node.inputs[0].strides[0]

    @property
    def scratch(self) -> int:
        return 0

    @property
    def alignment(self) -> int:
        """Of every vector of input. The offset of a load reaches that much further."""
        return math.gcd(self.drop, WORD)

    @property
    def band(self) -> int:
        return 1

    def load(self, code: Rows, pointer: Holder, offset: int) -> Holder:
        return code.load(pointer, offset, load_name(self.alignment, VECTOR // self.alignment, ""), VECTORS)


@dataclass(frozen=True)
class AlongRows(Tiles):
    """Four neighbours in a row."""

    @contextmanager
    def _neighbours(self, code: Rows, addresses: Register, in_place: bool) -> Iterator[tuple[Holder, Holder]]:
        """Gives the first column, and where its window starts: in its row, or else in a row at offset zero."""
        window, height, pitch = self.window, self.node.output.shape[1], self.node.output.strides[0]
        line, source = code.reserve(VECTOR), code.reserve()
        with code.each_row(height, window.stride[0]):
            code.move(zero := code.value(EVEN), 0)
            lanes = self._offsets(code, code.vector("vidup.u32", zero, 1))
            code.update("vadd.i32", lanes, code.add(code.row(code.outputs), -lead(self.node)))
            code.store_vector(lanes, line.base, line.offset)
            start = code.row(code.inputs) if in_place else code.fetch(code.arena)
            code.spill(code.add(start, -window.before[1] * self.depth), source)
            with code.each_tile(self.width, PIXELS) as x:
                lanes, column = code.load_vector(line.base, line.offset), code("lsr", x, 1) if self.is_paired else x
                code.vector("vadd.i32", lanes, code("mul", column, code.constant(pitch)), into=addresses)
                yield x, code("mla", x, code.constant(window.stride[1] * self.depth), code.fetch(source))


@dataclass(frozen=True)
class AnyFour(Tiles):
    """Pixels in reading order, across rows. The last one, or the last pair, fills up its tile."""

    @staticmethod
    def _can_divide(node: Node) -> bool:
        """Whether multiplying a pixel's index by the reciprocal of the width gives its row."""
        _, height, width, _ = own_shape(node)
        return height * width * width < 2**31

    @property
    def band(self) -> int:
        return PIXELS // math.gcd(PIXELS, self.width)

    @contextmanager
    def _any_four(self, code: Rows, addresses: Register) -> Iterator[tuple[Holder, Holder]]:
        """Gives vectors of each window's first place in the table of rows, and of its first byte in a row."""
        window, height, width = self.window, self.node.output.shape[1], self.width
        last = code.spill(code.add(code("mul", code.fetch(code.rows), code.constant(width)), -1))
        following = code.spill(code.constant(0))
        with code.loop(-(-height * width // PIXELS), by_rows=True) as again:
            index = code.load(following.base, following.offset, into=EVEN)
            x, limit = code.vector("vidup.u32", index, 1), code.vector("vdup.32", code.fetch(last))
            if self.is_paired:
                code.update("vsub.i32", limit, code.vector("vbic", code.vector("vmov.i32", 1), x))
            code.update("vmin.u32", x, limit)
            code.spill(index, following)
            if width > 1:
                y = code.vector("vqdmulh.s32", x, code.constant(-(-(2**31) // width)))
                code.do("vmla.s32", x, y, code.constant(-width))
            else:
                y, x = x, code.filled(0)
            code.look_up(code.fetch(code.outputs), y, addresses)
            code.update("vadd.i32", addresses, code.add(code.fetch(code.arena), -lead(self.node)))
            if width > 1:
                if self.is_paired:
                    code.update("vadd.i32", addresses, self._offsets(code, x))
                else:
                    code.do("vmla.s32", addresses, x, code.constant(self.node.output.strides[0]))
                code.update("vmul.i32", x, code.constant(window.stride[1] * self.depth))
            if window.stride[0] > 1:
                code.update("vmul.i32", y, code.constant(window.stride[0]))
            yield y, x
            code.flush()
            again.append(code.compare(code.fetch(following), "<=", code.fetch(last)))


@dataclass(frozen=True)
class _Pointwise(Tiles):
    """A 1×1 window reads the pixels where they lie."""

    @staticmethod
    def _is_point(node: Node) -> bool:
        window = window_of(node)
        return window.size == (1, 1) and pool_of(node)[0] == 1 and not any(window.before + window.after)

    @cached_property
    def _starts(self) -> list[int]:
        return block_starts(self.depth)

    @property
    def steps(self) -> int:
        return len(self._starts)

    @property
    def alignment(self) -> int:
        return math.gcd(self.depth, WORD)

    def arrange(self, filters: Array) -> Array:
        return analysed(self.node).blocks(filters[:, 0, 0])

    def load(self, code: Rows, pointer: Holder, offset: int) -> Holder:
        return super().load(code, pointer, offset) if self.depth >= VECTOR else code.load_part(pointer, offset)


@dataclass(frozen=True)
class InPlace(_Pointwise, AnyFour):
    @classmethod
    def applies(cls, node: Node) -> bool:
        return cls._is_point(node) and cls._can_divide(node)

    def taps(self, step: int) -> list[list[Place]]:
        return [[(pixel, self._starts[step]) for pixel in range(PIXELS)]]

    @contextmanager
    def walk(self, code: Rows, addresses: Register) -> Iterator[list[Register]]:
        if self.depth < VECTOR:
            code.mask(self.depth)
        with self._any_four(code, addresses) as (y, x):
            code.update("vadd.i32", x, code.fetch(code.arena))
            code.update("vadd.i32", x, code.look_up(code.fetch(code.inputs), y))
            pointers = [code.take(ODD_FROM_TOP) for _ in range(PIXELS)]
            for low in (0, 1):
                code.do("vmov", pointers[low], pointers[low + 2], Lane(x, low + 2), Lane(x, low))
            yield pointers


@dataclass(frozen=True)
class InRow(_Pointwise, AlongRows):
    """One pointer serves, so more registers are left for the epilogue."""

    @classmethod
    def applies(cls, node: Node) -> bool:
        pitch, depth = window_of(node).stride[1] * node.inputs[0].strides[0], node.inputs[0].strides[0]
        is_near = (PIXELS - 1) * pitch + depth <= (512 if depth % WORD == 0 else 128)
        return cls._is_point(node) and own_shape(node)[2] >= PIXELS and is_near

    def taps(self, step: int) -> list[list[Place]]:
        pitch = window_of(self.node).stride[1] * self.depth
        return [[(0, pixel * pitch + self._starts[step]) for pixel in range(PIXELS)]]

    @contextmanager
    def walk(self, code: Rows, addresses: Register) -> Iterator[list[Register]]:
        if self.depth < VECTOR:
            code.mask(self.depth)
        with self._neighbours(code, addresses, in_place=True) as (_, start):
            code.do("mov", pointer := code.take(ODD_FROM_TOP), start)
            yield [pointer]
