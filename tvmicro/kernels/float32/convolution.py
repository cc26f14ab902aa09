"""Convolutions and dense layers of any window, read in place or copied into patches."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tvmicro.ctext import c_type
from tvmicro.graph import Node, ops
from tvmicro.kernels.base import PADDING_ROW, Built, Kernel, added
from tvmicro.kernels.float32.assembled import Assembled, FpuProduct, HeliumProduct
from tvmicro.kernels.float32.common import FLOAT, Floats, floats_at, pointer_size
from tvmicro.kernels.float32.dense import FpuDense
from tvmicro.kernels.float32.integral import LARGEST, IntegralProduct
from tvmicro.kernels.float32.product import ScalarProduct, Shape, VectorProduct
from tvmicro.kernels.float32.tiled import Tiled, Tiles
from tvmicro.kernels.int8_c.windows import Taps
from tvmicro.kernels.nodes import own_shape, padding_rows, pool_of, window_of
from tvmicro.kernels.source import ROW_PARAMETERS
from tvmicro.kernels.staging import pays_to_stage, stager
from tvmicro.machine.expr import Expr, all_of, expr, select
from tvmicro.machine.library import memcpy, memset
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target

_STAGED_BLOCK = 6
_MOST_UNROLLED = 5  # taps in a row of the window
_SHALLOW = 8  # channels, up to which copying the patches may pay


def _has_runs(node: Node) -> bool:
    """Whether the taps of a row of the window lie side by side."""
    window, (_, _, width, depth) = window_of(node), node.inputs[0].shape
    return 1 < window.size[1] <= width and window.dilation[1] == 1 and depth == node.inputs[1].shape[3]


def _is_padded(node: Node) -> bool:
    return any(window_of(node).before + window_of(node).after)


@dataclass(frozen=True)
class _Convolution(Tiled):
    im2col: bool
    in_rows: bool = added(False)  # each row of a patch is a run of its own, and is copied only if it meets padding

    @classmethod
    def _methods(cls, node: Node, op: ops.Conv) -> Iterator[tuple[bool, bool]]:
        yield False, False
        if op.groups == 1 and op.window.size != (1, 1):
            yield True, False
        if _has_runs(node):
            yield True, True

    def _blocks(self, node: Node, target: Target) -> tuple[int, ...]:
        """Assembly takes one tile at a time. A block of them shares each panel of weights, staged in scratch."""
        (_, height, width, outputs), depth = own_shape(node), node.inputs[1].shape[3]
        has_panels = depth == node.inputs[0].shape[3] and outputs % self.channels == 0 == self.channels % self.lanes
        if issubclass(self.product, Assembled) and has_panels and pays_to_stage(target, height * width // self.pixels):
            return 1, _STAGED_BLOCK
        return super()._blocks(node, target)

    @property
    def _is_staged(self) -> bool:
        return issubclass(self.product, Assembled) and self.block > 1

    @property
    def _is_small(self) -> bool:
        return self.block == 1

    def _is_promising(self, node: Node) -> bool:
        depth = node.inputs[0].shape[3]
        if _has_runs(node) and not _is_padded(node):
            return self.in_rows
        return not self.im2col or (depth <= _SHALLOW and self.in_rows == _has_runs(node))

    def _problem(self, node: Node, op: ops.Conv) -> tuple[Shape, int]:
        outputs, height, width, depth = node.inputs[1].shape
        runs = height if self.in_rows else 1 if self.im2col else height * width
        skips, pool = not self.im2col and _is_padded(node), math.prod(op.pool)
        is_by_rows = skips and pool == 1 and node.output.shape[2] % self.pixels == 0
        present = 1 - float(padding_rows(node).mean()) if is_by_rows else 1
        outputs = self.channels if self._is_staged else outputs // op.groups
        shape = Shape(runs, height * width * depth // runs, outputs, op.groups, op.clamp, True, skips, present, pool)
        return shape, math.prod(own_shape(node)[1:3])

    def _band(self, node: Node) -> int:
        (_, height, width, _), slots = node.output.shape, self.block * self.pixels // math.prod(pool_of(node))
        return min(height, -(-slots // width) if self._is_staged else slots // math.gcd(width, slots))

    @property
    def name(self) -> str:
        return f"{super().name}_{'rows' if self.in_rows else 'im2col'}" if self.im2col else super().name

    def build(self, node: Node, target: Target) -> Built:
        (product, pixels), (data, filters, bias) = self._product(node, target), node.inputs
        shape, slots = product.shape, self.block * self.pixels
        staged = product.weight_bytes if self._is_staged else product.scratch
        zeros = ["const float *zeros"] if shape.skips else []
        code = Floats(
            "KERNEL", [*ROW_PARAMETERS, f"const {c_type(np.dtype(product.word))} *weights", *zeros, "void *scratch"]
        )
        sources = code.let("from", code.arguments[-1], "const float **")
        targets = code.let("to", (sources + slots * shape.runs).cast("float **"))
        spare = floats_at(targets + slots)
        copied = shape.runs * shape.depth if self.im2col and (_is_padded(node) or not self.in_rows) else 0

        def fill(walk: _Walk, tile: Expr) -> None:
            table = code.let("sources", sources + tile * (self.pixels * shape.runs))
            with code.each("p", self.pixels // shape.pool) as output:
                for pixel, own in walk.block(output * shape.pool):
                    slot = tile * self.pixels + pixel
                    code.set(targets[slot], walk.output())
                    patch = spare + staged // FLOAT + slot * copied
                    if self.in_rows:
                        own.point_at_rows(table + pixel, self.pixels, patch)
                    elif self.im2col:
                        own.copy(table[pixel], patch)
                    else:
                        own.point(table + pixel, self.pixels, code.arguments[5] if shape.skips else None)
                walk.step()
            if shape.skips:
                self._mark_skipped(code, table, shape, code.arguments[5])

        def multiply(tiles: Expr, usual: float) -> None:
            if isinstance(product, Assembled) and staged:
                self._multiply_staged(code, product, node, (sources, targets, spare, tiles), usual)
            else:
                product.call(code, sources, targets, code.arguments[4], tiles, round(usual))

        if pixels == 1:
            fill(_Walk(code, node, expr(0), expr(0), None), expr(0))
            multiply(expr(1), 1)
        else:
            left = code.let("left", code.arguments[3] * node.output.shape[2])
            walk, blocks = _Walk(code, node, code.let("y", 0), code.let("x", 0), left), -(-pixels // slots)
            with code.loop(left > 0, blocks, rereads=True, by_rows=True):
                tiles, usual = code.let("tiles", 0), -(-pixels // self.pixels) / blocks
                with code.loop(all_of(tiles < self.block, left > 0), usual, (tiles, 1)):
                    fill(walk, tiles)
                multiply(tiles, usual)
        whole = replace(product, shape=replace(shape, outputs=node.output.shape[3] // shape.groups))
        weights = whole.stream(lambda: whole.pack(filters.value, bias.value))
        slot_size = pointer_size(target) * (shape.runs + 1) + FLOAT * copied
        constants = (weights, np.zeros(data.shape[3], np.float32)) if shape.skips else (weights,)
        return Built(code.finish(), constants, slots * slot_size + staged, self._band(node), product.helpers)

    def _mark_skipped(self, code: Source, table: Expr, shape: Shape, zeros: Expr) -> None:
        """The runs that lie in the padding for a whole tile."""
        with code.each("run", shape.runs * self.pixels, self.pixels) as run:
            first, *others = (table[run + pixel].equals(zeros) for pixel in range(self.pixels))
            with code.when(first, 0.2), code.when(all_of(*others) if others else None):
                code.set(table[run], 0)

    def _multiply_staged(
        self, code: Source, product: Assembled, node: Node, given: tuple[Expr, ...], usual: float
    ) -> None:
        (sources, targets, staged, tiles), size = given, product.weight_bytes
        with code.each("panel", node.output.shape[3] // self.channels) as panel:
            words = (code.arguments[4] + panel * (size // FLOAT)).cast("const void *")
            code.call(stager(product.target, size), words, staged.cast("void *"))
            with code.each("tile", tiles, trips=usual) as tile:
                first = tile * self.pixels
                offset = panel * (FLOAT * self.channels)
                code.call(product.function(), sources + first * product.shape.runs, targets + first, staged, offset)


@dataclass(frozen=True)
class _Walk:
    """Over the output's pixels, of which the last fills up its tile."""

    code: Source
    node: Node
    y: Expr
    x: Expr
    left: Expr | None  # None where there is only one

    def output(self) -> Expr:
        arena, _, out = self.code.arguments[:3]
        return floats_at(arena + out[self.y]) + self.x * self.node.output.shape[3]

    def block(self, first: Expr) -> Iterator[tuple[Expr, "_Walk"]]:
        """The pixels of the convolution's own result that make this output, each with its number in the tile."""
        down, across = pool_of(self.node)
        with self.code.each("dy", down) as dy, self.code.each("dx", across) as dx:
            yield first + dy * across + dx, replace(self, y=self.y * down + dy, x=self.x * across + dx)

    def step(self) -> None:
        code, width = self.code, self.node.output.shape[2]
        if self.left is None:
            return
        code.set(self.left, self.left - 1)
        with code.when(self.left > 0, 1):
            code.set(self.x, self.x + 1)
            with code.when(self.x.equals(width), 1 / width):
                code.set(self.x, 0)
                code.set(self.y, self.y + 1)

    def _rows(self) -> Iterator[tuple[Expr, Expr, Expr]]:
        """Each row of the window with its offset, and the first column."""
        code, window = self.code, window_of(self.node)
        start = code.named("start", self.x * window.stride[1] - window.before[1])
        with code.each("ky", window.size[0]) as ky:
            yield ky, code.let("row", code.arguments[1][self.y * window.stride[0] + ky * window.dilation[0]]), start

    def _columns(self, row: Expr, start: Expr) -> Iterator[tuple[Expr, Expr, Expr]]:
        """Each tap of a row with its input, and whether that exists."""
        window, (_, _, width, depth) = window_of(self.node), self.node.inputs[0].shape
        limit = (
            self.code.let("limit", select(row.differs(PADDING_ROW), width, 0), "uint32_t")
            if _is_padded(self.node)
            else width
        )
        for kx in Taps(self.code, self.node).steps("kx", 1, unroll=window.size[1] <= _MOST_UNROLLED):
            column = start + kx * window.dilation[1]
            yield kx, floats_at(self.code.arguments[0] + row) + column * depth, column.cast("uint32_t") < limit

    def point(self, table: Expr, pitch: int, zeros: Expr | None) -> None:
        for ky, row, start in self._rows():
            for kx, source, exists in self._columns(row, start):
                entry = table[(ky * window_of(self.node).size[1] + kx) * pitch]
                self.code.set(entry, source if zeros is None else select(exists, source, zeros))

    def point_at_rows(self, table: Expr, pitch: int, place: Expr) -> None:
        code, (_, _, taps, depth) = self.code, self.node.inputs[1].shape
        for ky, row, start in self._rows():
            with self._when_inside(row, start):
                code.set(table[ky * pitch], floats_at(code.arguments[0] + row) + start * depth)
            if _is_padded(self.node):
                with code.otherwise():
                    code.set(table[ky * pitch], patch := code.let("patch", place + ky * (taps * depth)))
                    self._copy_taps(patch, row, start)

    def copy(self, entry: Expr, place: Expr) -> None:
        code, (_, _, taps, depth) = self.code, self.node.inputs[1].shape
        code.set(entry, patch := code.let("patch", place))
        for _, row, start in self._rows():
            if _has_runs(self.node):
                with self._when_inside(row, start):
                    source = floats_at(code.arguments[0] + row) + start * depth
                    code.call(memcpy(FLOAT * taps * depth), patch, source, FLOAT * taps * depth)
                if _is_padded(self.node):
                    with code.otherwise():
                        self._copy_taps(patch, row, start)
            else:
                self._copy_taps(patch, row, start)
            code.set(patch, patch + taps * depth)

    def _when_inside(self, row: Expr, start: Expr) -> AbstractContextManager[None]:
        window, width = window_of(self.node), self.node.inputs[0].shape[2]
        share = 1 - min((window.before[1] + window.after[1]) / width + float(padding_rows(self.node).mean()), 1)
        is_inside = all_of(row.differs(PADDING_ROW), start.cast("uint32_t") <= width - window.size[1])
        return self.code.when(is_inside if _is_padded(self.node) else None, share)

    def _copy_taps(self, patch: Expr, row: Expr, start: Expr) -> None:
        code, depth = self.code, self.node.inputs[0].shape[3]
        for kx, source, exists in self._columns(row, start):
            with code.when(exists, 0.7):
                code.call(memcpy(FLOAT * depth), patch + kx * depth, source, FLOAT * depth)
            with code.otherwise():
                code.call(memset(FLOAT * depth), patch + kx * depth, 0, FLOAT * depth)


@dataclass(frozen=True)
class ScalarConv(_Convolution):
    family = "conv_f32_c"
    product = ScalarProduct


@dataclass(frozen=True)
class ThumbConv(_Convolution):
    family = "conv_f32_thumb"
    needs = Feature.THUMB
    product = IntegralProduct
    work_varies = True

    @classmethod
    def _choices(cls, node: Node, target: Target, tiles: Tiles) -> Iterator[Self]:
        is_for_core = not target.has(Feature.FPU) and target.has(Feature.THUMB2) == (Feature.THUMB2 in cls.needs)
        kernels = list(super()._choices(node, target, tiles)) if is_for_core else []
        return iter(kernels if kernels and all(np.abs(t.value).max() < LARGEST for t in node.inputs[1:]) else ())


@dataclass(frozen=True)
class Thumb2Conv(ThumbConv):
    family = "conv_f32_thumb2"
    needs = Feature.THUMB2


@dataclass(frozen=True)
class VectorConv(_Convolution):
    family = "conv_f32_vector"
    needs = Feature.VECTOR
    product = VectorProduct


@dataclass(frozen=True)
class FpuConv(_Convolution):
    family = "conv_f32_fpu"
    version = 2
    needs = Feature.FPU
    product = FpuProduct
    fuses_pool = True

    @classmethod
    def outdone_by(cls, node: Node) -> tuple[type[Kernel], ...]:
        """A dense layer has a family of its own."""
        return (FpuDense,) if isinstance(node.op, ops.Conv) and node.inputs[0].shape[1] == 1 else ()


@dataclass(frozen=True)
class HeliumConv(_Convolution):
    family = "conv_f32_helium"
    version = 2
    needs = Feature.HELIUM
    product = HeliumProduct
    fuses_pool = True
