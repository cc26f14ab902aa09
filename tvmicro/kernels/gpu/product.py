"""Matrices of rows times constant matrices, in tiles. Convolutions, dense layers and Winograd's products all are that.

A work-item keeps `rows` × `vectors` vectors of sums. A group is `across` items wide and `down` items high. Neighbours
across read neighbouring weights, so an item's vectors lie `across` vectors apart.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tvmicro.graph import Array, Node
from tvmicro.kernels.base import Kernel
from tvmicro.kernels.gpu.common import FLOAT, ZEROS, lazily, widths
from tvmicro.kernels.stream import Stream
from tvmicro.machine.expr import Expr, all_of, constant, floats, minimum, select, variable
from tvmicro.machine.gpu import LOCAL_BYTES, PLAIN_GROUP, Item, splat
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Region
from tvmicro.targets import Feature, Target

_TILES = {  # rows and vectors, by the width. The wide ones fill 16 or 32 registers of a processor.
    **dict.fromkeys((1, 2, 4), ((1, 1), (2, 1), (4, 1), (8, 1), (2, 2), (4, 2), (8, 2))),
    8: ((1, 4), (4, 1), (6, 2)),
    16: ((1, 4), (6, 1), (6, 4)),
}
_GROUPS = ((8, 8), (16, 8), (16, 16), (32, 2))  # across and down
_SPLIT_GROUPS = ((8, 2, 4), (16, 1, 4), (8, 2, 16), (8, 1, 32))  # and slices
_STAGED = 16
_SKEW = 4  # floats between the lines of staged rows, which keeps their stores in different banks
# Untuned, all but the width. Any OpenCL device runs the first kind, and keeps their sums in registers.
_USUAL_FOR_OPENCL = {(4, 1, 1, 32, 1, 0), (4, 2, 8, 8, 1, 0), (1, 1, 8, 8, 1, 0), (1, 1, 16, 1, 4, 0)}
_USUAL_FOR_CUDA = {
    (4, 2, 8, 8, 1, 16),
    (4, 1, 16, 8, 1, 16),
    (2, 1, 8, 8, 1, 16),
    (4, 1, 8, 2, 16, 0),
    (1, 1, 8, 1, 32, 0),
}

Tap = Callable[[Expr], tuple[Expr, list[Expr]]]
"""For one of a row's taps: where its values start, and the conditions under which it has any."""


class Shape(NamedTuple):
    """Each batch has weights of its own. A row is `taps` runs of `depth` values."""

    batches: int
    rows: int
    taps: int
    depth: int
    columns: int


@dataclass(frozen=True)
class Product(Kernel):
    needs = Feature.GPU
    fuses_residual = True

    rows: int
    vectors: int
    width: int
    across: int
    down: int
    slices: int  # of the depth, whose sums meet in local memory
    staged: int  # values of the depth that a group brings into local memory at a time, if any

    @classmethod
    def tilings(cls, shape: Shape, target: Target, *more: int) -> Iterator[Self]:
        """Wide vectors are for processors, which run a group's items in turn and gain nothing from local memory."""
        for width in widths(shape.columns, target):
            if width > 4:
                groups = [(1, down, 1, 0) for down in (1, 8, 32)]
            else:
                groups = [(across, down, 1, staged) for across, down in _GROUPS for staged in (0, _STAGED)]
                groups += [(*group, 0) for group in _SPLIT_GROUPS]
            for (rows, vectors), group in itertools.product(_TILES[width], groups):
                if (kernel := cls(rows, vectors, width, *group, *more))._suits(shape):
                    yield kernel

    def _suits(self, shape: Shape) -> bool:
        is_filled = (
            (self.rows == 1 or self._height <= 1.4 * shape.rows)
            and (self.vectors == 1 or self._breadth <= 1.1 * shape.columns)
            and (self.rows > 1 or self.down <= max(shape.rows, 2))
        )
        is_sliced = shape.depth % self.slices == 0 and (self.slices == 1 or shape.depth >= 2 * self.slices)
        return is_filled and is_sliced and FLOAT * self._local_floats <= LOCAL_BYTES

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        kernels = list(cls.candidates(node, target))
        usual = _USUAL_FOR_CUDA if target.has(Feature.CUDA) else _USUAL_FOR_OPENCL
        found = [
            k for k in kernels if k.width <= 8 and (k.rows, k.vectors, k.across, k.down, k.slices, k.staged) in usual
        ]
        return iter(found or [k for k in kernels if k._items <= PLAIN_GROUP][:1])

    @property
    def _height(self) -> int:
        return self.down * self.rows

    @property
    def _breadth(self) -> int:
        return self.across * self.vectors * self.width

    @property
    def _items(self) -> int:
        return self.across * self.down * self.slices

    @property
    def _local_floats(self) -> int:
        sums = (self.slices - 1) * self._height * self._breadth
        return sums + self.staged * (self._height + _SKEW + self._breadth)

    @property
    def name(self) -> str:
        return f"{self.family}_{self.rows}x{self.vectors * self.width}"

    @property
    def weights(self) -> Expr:
        return variable("weights", f"const {floats(self.width)} *", Region.WEIGHTS)

    def _length(self, shape: Shape) -> int:
        """Of a column of the packed weights."""
        step = self.staged or 1
        return -(-shape.taps * shape.depth // step) * step

    def packed(self, shape: Shape, matrices: Callable[[], Array]) -> Stream:
        """From matrices of (batches, columns, taps × depth): for each block of columns, all their weights in turn."""
        blocks, length = -(-shape.columns // self._breadth), self._length(shape)

        def make() -> Array:
            padding = (0, 0), (0, blocks * self._breadth - shape.columns), (0, length - shape.taps * shape.depth)
            return np.pad(matrices(), padding).reshape(-1, self._breadth, length).swapaxes(1, 2)

        return lazily(shape.batches * blocks * self._breadth * length, make)

    def multiply(
        self,
        code: Item,
        shape: Shape,
        locate: Callable[[Expr, Expr], Tap],
        keep: Callable[[Expr, Expr, Expr, Expr], None],
    ) -> Function:
        """`locate(batch, row)` finds a row. `keep(sums, batch, row, column)` stores a vector of its results."""
        blocks, bands = -(-shape.columns // self._breadth), -(-shape.rows // self._height)
        extents = {"across": self.across, "down": self.down, "slice": self.slices, "block": blocks, "band": bands}
        across, down, part, block, band, batch = code.coordinates(code.index, **extents, batch=shape.batches)
        top, line = code.named("top", band * self._height), self.across * self.vectors
        panel = code.let("panel", self.weights + (batch * blocks + block) * (self._length(shape) * line))
        sums = [[code.let("sum", splat(0, self.width)) for _ in range(self.vectors)] for _ in range(self.rows)]

        def find(row: Expr) -> Tap:
            """Rows past the last repeat it."""
            return locate(batch, code.named("row", minimum(row, shape.rows - 1) if shape.rows % self._height else row))

        if self.staged:
            self._through_local_memory(code, shape, sums, panel, lambda row: find(top + row), across, down)
        else:
            rows = [find(top + down * self.rows + row) for row in range(self.rows)]
            self._straight(code, shape, sums, panel + across, rows, part)
        if self.slices > 1:
            self._gather(code, list(itertools.chain(*sums)), down * self.across + across, part)
        for row, vector in np.ndindex(self.rows, self.vectors):
            y = top + down * self.rows + row
            x = block * self._breadth + (across + vector * self.across) * self.width
            limits = [(y, shape.rows, self._height), (x, shape.columns, self._breadth)]
            inside = [at < end for at, end, step in limits if end % step] + ([part < 1] if self.slices > 1 else [])
            with code.when(all_of(*inside) if inside else None, 0.9 / self.slices):
                keep(sums[row][vector], batch, y, x)
        return code.launched(shape.batches * blocks * bands, self._items)

    def _step(self, code: Item, sums: list[list[Expr]], values: Sequence[Expr], weights: Expr) -> None:
        factors = [code.let("factor", weights[vector * self.across]) for vector in range(self.vectors)]
        for value, row in zip(values, sums, strict=True):
            held = code.let("value", value)
            for factor, total in zip(factors, row, strict=True):
                code.set(total, total + factor * held)

    def _straight(
        self, code: Item, shape: Shape, sums: list[list[Expr]], panel: Expr, rows: list[Tap], part: Expr
    ) -> None:
        """Padding is read from a row of zeros."""
        line, share = self.across * self.vectors, shape.depth // self.slices
        with code.each("tap", shape.taps) as tap:
            places = (row(tap) for row in rows)
            starts = [code.let("start", select(all_of(*tests), at, ZEROS) if tests else at) for at, tests in places]
            with code.each("step", share) as step:
                k = code.named("k", step + part * share)
                self._step(code, sums, [start[k] for start in starts], panel + (tap * shape.depth + k) * line)

    def _through_local_memory(
        self,
        code: Item,
        shape: Shape,
        sums: list[list[Expr]],
        panel: Expr,
        find: Callable[[Expr], Tap],
        across: Expr,
        down: Expr,
    ) -> None:
        """Each item fetches one value of the depth, for a few of the group's rows."""
        line, pitch, length = self.across * self.vectors, self._height + _SKEW, shape.taps * shape.depth
        values = code.local("values", "float", self.staged * pitch)
        factors = code.local("factors", floats(self.width), self.staged * line)
        member, lines = code.let("member", down * self.across + across), self._items // self.staged
        own, first = code.coordinates(member, own=self.staged, first=lines)
        rows = [(first + row, find(first + row)) for row in range(0, self._height, lines)]
        with code.each("chunk", length, self.staged) as chunk:
            k, tap = code.coordinates(chunk + own, k=shape.depth, tap=shape.taps)
            for row, located in rows:
                at, tests = located(tap)
                tests += [tap < shape.taps] if length % self.staged else []
                with code.when(row < self._height if self._height % lines else None):
                    code.set(
                        values[own * pitch + row],
                        select(all_of(*tests), at[k], constant(0, "float")) if tests else at[k],
                    )
            for index in (member + start for start in range(0, self.staged * line, self._items)):
                with code.when(index < self.staged * line if self.staged * line % self._items else None):
                    code.set(factors[index], panel[chunk * line + index])
            code.barrier()
            with code.each("step", self.staged) as step:
                mine = [values[step * pitch + down * self.rows + row] for row in range(self.rows)]
                self._step(code, sums, mine, factors + (step * line + across))
            code.barrier()

    def _gather(self, code: Item, sums: list[Expr], member: Expr, part: Expr) -> None:
        """Adds the other slices' sums to those of the first."""
        members = self.across * self.down
        parts = code.local("parts", floats(self.width), (self.slices - 1) * len(sums) * members)
        with code.when(part > 0):
            for index, total in enumerate(sums):
                code.set(parts[((part - 1) * len(sums) + index) * members + member], total)
        code.barrier()
        with code.when(part < 1), code.each("other", self.slices - 1) as other:
            for index, total in enumerate(sums):
                code.set(total, total + parts[(other * len(sums) + index) * members + member])
