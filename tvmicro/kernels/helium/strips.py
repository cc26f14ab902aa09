"""Four neighbours in a row, whose input is copied to scratch by code that knows where the padding is."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tvmicro.graph import Array, Node
from tvmicro.kernels.helium.common import ODD_FROM_TOP, VECTOR, VECTORS, Rows, block_starts
from tvmicro.kernels.helium.epilogue import PIXELS
from tvmicro.kernels.helium.layer import analysed
from tvmicro.kernels.helium.patches import Packed
from tvmicro.kernels.helium.tiles import AlongRows, Place
from tvmicro.kernels.nodes import own_shape, padding_rows, window_of
from tvmicro.machine.assembly import WORD
from tvmicro.machine.isa.arm import LOW
from tvmicro.machine.operands import Holder, Register

_MAX_TAPS = 11
_MAX_RUN = 3 * VECTOR
_MAX_STRAIGHT_BLOCKS = 2
_FAR_LEFT = -(2**30)  # where all is padding


class _Move(NamedTuple):
    """Of one vector."""

    source: int | None  # None for padding
    to: int
    length: int = VECTOR  # that may be read


_Kind = tuple[tuple[_Move, ...], list[int]]
"""The moves for one row of a window, and the neighbouring tiles that they suit."""


@dataclass(frozen=True)
class _Copied(AlongRows):
    _stores_aligned = False

    @abstractmethod
    def _moves(self, left: int) -> Iterator[_Move]:
        """For a tile whose window starts at this input column."""

    @abstractmethod
    def _copy_row(self, code: Rows, moves: Sequence[_Move], row: Register, to: Register, padding: Holder) -> None:
        """And move `to` on to the next row's place."""

    @property
    def _has_inner_loop(self) -> bool:
        return False

    @cached_property
    def _kinds(self) -> list[_Kind]:
        window, width = self.window, self.width
        starts = (min(x, width - PIXELS) for x in range(0, width, PIXELS))
        kinds = itertools.groupby(starts, lambda x: tuple(self._moves(x * window.stride[1] - window.before[1])))
        return [(moves, list(tiles)) for moves, tiles in kinds]

    @contextmanager
    def walk(self, code: Rows, addresses: Register) -> Iterator[list[Register]]:
        with self._neighbours(code, addresses, in_place=False) as (first, start):
            with code.borrow(5, LOW) as (x, base, table, to, row), code.borrow(1, VECTORS) as (padding,):
                code.do("mov", base, start)
                if len(self._kinds) > 1:
                    code.do("mov", x, first)
                code.fetch(code.inputs, table)
                code.fetch(code.scratch, to)
                code.filled(self.node.inputs[0].zero_point, padding)
                self._choose(code, self._kinds, x, (base, table, to, row, padding))
            code.flush()
            code.fetch(code.scratch, pointer := code.take(ODD_FROM_TOP))
            yield [pointer]

    def _choose(self, code: Rows, kinds: list[_Kind], x: Register, registers: tuple[Register, ...]) -> None:
        (moves, tiles), *others = kinds
        if not others:
            self._copy(code, moves, *registers)
            return
        with code.when(code.compare(x, "<=", code.small(tiles[-1])), len(tiles) / sum(len(t) for _, t in kinds)):
            self._copy(code, moves, *registers)
        with code.otherwise():
            self._choose(code, others, x, registers)

    def _copy(self, code: Rows, moves: Sequence[_Move], *registers: Register) -> None:
        (base, table, to, row, padding), window = registers, self.window
        with code.repeat(window.size[0], counter=LOW) if self._has_inner_loop else code.counted(window.size[0]):
            code.load(table, into=row)
            code.advance(table, WORD * window.dilation[0])
            if not (window.before[0] or window.after[0]):
                code.do("add", row, base)
                self._copy_row(code, moves, row, to, padding)
            else:
                with code.when(code.compare(row, "<", 0), float(padding_rows(self.node).mean())):
                    self._copy_row(code, list(self._moves(_FAR_LEFT)), row, to, padding)
                with code.otherwise():
                    code.do("add", row, base)
                    self._copy_row(code, moves, row, to, padding)

    def _move(self, code: Rows, moves: Sequence[_Move], row: Holder, to: Holder, padding: Holder) -> None:
        is_aligned = self.depth % WORD == 0
        for source, place, length in moves:
            if source is None:
                vector = padding
            elif length < VECTOR:
                code.mask(length)
                vector = code.load_part(row, source)
            else:
                vector = code.load_vector(row, source, is_aligned)
            code.store_vector(vector, to, place, is_aligned or self._stores_aligned)


@dataclass(frozen=True)
class Strips(_Copied):
    """The windows overlap: each column under them is copied, and later loaded, only once.

    A step is one row of the window and one block of channels.
    """

    _stores_aligned = True

    @classmethod
    def applies(cls, node: Node) -> bool:
        is_wide = node.inputs[0].strides[0] >= VECTOR and own_shape(node)[2] >= PIXELS
        return is_wide and 1 < window_of(node).size[1] <= _MAX_TAPS

    @cached_property
    def _order(self) -> list[int]:
        """Taps that read the same columns follow each other."""
        window = window_of(self.node)
        return sorted(range(window.size[1]), key=lambda tap: tap * window.dilation[1] % window.stride[1])

    @cached_property
    def _reads(self) -> list[list[int]]:
        window = window_of(self.node)
        return [[pixel * window.stride[1] + tap * window.dilation[1] for pixel in range(PIXELS)] for tap in self._order]

    @cached_property
    def _columns(self) -> list[int]:
        return list(dict.fromkeys(column for columns in self._reads for column in columns))

    @cached_property
    def _starts(self) -> list[int]:
        return block_starts(self.depth)

    @property
    def steps(self) -> int:
        return window_of(self.node).size[0] * len(self._starts)

    @property
    def drop(self) -> int:
        return self.scratch - VECTOR * self.steps * len(self._columns)

    @property
    def scratch(self) -> int:
        return VECTOR * self.window.size[0] * len(self._starts) * len(self._columns)

    def taps(self, step: int) -> list[list[Place]]:
        first = step * len(self._columns)
        return [[(0, VECTOR * (first + self._columns.index(column))) for column in read] for read in self._reads]

    def arrange(self, filters: Array) -> Array:
        blocks = analysed(self.node).blocks(filters[:, :, self._order])
        return blocks.swapaxes(2, 3).reshape(len(filters), -1, blocks.shape[-1])

    @property
    def _has_inner_loop(self) -> bool:
        return len(self._starts) > _MAX_STRAIGHT_BLOCKS

    def _moves(self, left: int) -> Iterator[_Move]:
        for index, column in enumerate(self._columns):
            yield _Move(
                column * self.depth if 0 <= left + column < self.node.inputs[0].shape[2] else None, VECTOR * index
            )

    def _copy_row(self, code: Rows, moves: Sequence[_Move], row: Register, to: Register, padding: Holder) -> None:
        def block(step: int) -> None:
            self._move(code, moves, row, to, padding)
            code.advance(to, VECTOR * len(moves))
            if step and any(move.source is not None for move in moves):
                code.advance(row, step)

        if not self._has_inner_loop:
            for start, following in zip(self._starts, [*self._starts[1:], self._starts[-1]], strict=True):
                block(following - start)
            return
        if self.depth % VECTOR:
            block(self.depth % VECTOR)
        with code.counted(self.depth // VECTOR):
            block(VECTOR)


@dataclass(frozen=True)
class RowPatches(Packed, _Copied):
    """Im2col of a shallow input. Each store spills over the next row's place, which is written after it."""

    @classmethod
    def applies(cls, node: Node) -> bool:
        window = window_of(node)
        is_dense = window.dilation[1] == 1 and window.size != (1, 1)
        return is_dense and own_shape(node)[2] >= PIXELS and window.size[1] * node.inputs[0].strides[0] <= _MAX_RUN

    @cached_property
    def pitch(self) -> int:
        spill = (
            VECTOR - 1 if any(window_of(self.node).before[1:] + window_of(self.node).after[1:]) else -self.run % VECTOR
        )
        return max(self._read, WORD * math.ceil((self.window.size[0] * self.run + spill) / WORD))

    @property
    def scratch(self) -> int:
        return PIXELS * self.pitch

    def _moves(self, left: int) -> Iterator[_Move]:
        stride, row = window_of(self.node).stride[1] * self.depth, self.node.inputs[0].strides[2]
        for pixel in range(PIXELS):
            start, patch = left * self.depth + pixel * stride, pixel * self.pitch
            first, end = (min(max(edge - start, 0), self.run) for edge in (0, row))
            yield from (_Move(None, patch + at) for at in range(0, first, VECTOR))
            for at in range(first, end, VECTOR):
                yield _Move(pixel * stride + at, patch + at, min(row - start - at, VECTOR))
            yield from (_Move(None, patch + at) for at in range(max(first, end), self.run, VECTOR))

    def _copy_row(self, code: Rows, moves: Sequence[_Move], row: Register, to: Register, padding: Holder) -> None:
        self._move(code, moves, row, to, padding)
        code.advance(to, self.run)
