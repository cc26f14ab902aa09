"""Operators that slide a window over each channel alone: depthwise convolution and pooling."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Built, RowKernel
from tvmicro.kernels.float32.common import Floats, floats_at, is_float_layer, vector_type, vector_widths
from tvmicro.kernels.int8_c.windows import Taps
from tvmicro.kernels.nodes import interior_of, window_of
from tvmicro.kernels.source import ROW_PARAMETERS
from tvmicro.machine.expr import Expr, Term, all_of, binary, expr
from tvmicro.machine.ir import Function
from tvmicro.machine.source import Source
from tvmicro.targets import Target

_MAX_UNROLLED = 16  # taps in a row of the window


@dataclass(frozen=True)
class _Sliding(RowKernel):
    pixels: int  # neighbours that share their loads; 1 keeps the taps in a loop
    vectors: int
    lanes: int
    channels_first: bool  # the outer loop, so that a few weights serve a whole row

    @classmethod
    def _choices(cls, node: Node, window: ops.Window, target: Target) -> Iterator[Self]:
        channels = node.output.shape[3]
        multiplied = channels != node.inputs[0].shape[3]
        most = len(interior_of(node)) if window.size[1] <= _MAX_UNROLLED else 1
        widths = [1] if multiplied else vector_widths(channels, target)[:2]
        for pixels, vectors, lanes, order in itertools.product((1, 2, 3, 4, 6), (1, 2, 4), widths, (False, True)):
            if pixels <= max(most, 1) and channels % (vectors * lanes) == 0 and pixels * vectors <= 12:
                yield cls(pixels, vectors, lanes, order)

    @property
    def name(self) -> str:
        return f"{self.family}_{self.pixels}x{self.vectors * self.lanes}"

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        """With the widest vectors: the smallest tile, the widest of one pixel, and some that share their loads."""
        kernels = list(cls.candidates(node, target))
        widest = [kernel for kernel in kernels if kernel.lanes == kernels[0].lanes]
        single = [kernel for kernel in widest if kernel.pixels == 1 and not kernel.channels_first]
        shared = [kernel for kernel in widest if kernel.pixels > 1 and kernel.vectors == single[:2][-1].vectors]
        if shared:
            best = min(
                (kernel.pixels for kernel in shared),
                key=lambda n: sum(divmod(len(interior_of(node)), n)),
            )
            shared = [kernel for kernel in shared if kernel.pixels == best]
        return iter(dict.fromkeys(single[:1] + single[-1:] + shared))

    def build(self, node: Node, target: Target) -> Built:
        window, (_, height, width, channels) = window_of(node), node.output.shape
        is_weighted, span, interior = (
            isinstance(node.op, ops.Depthwise),
            self.vectors * self.lanes,
            interior_of(node),
        )
        code = Source("KERNEL", [*ROW_PARAMETERS, *(["const float *weights"] if is_weighted else [])])
        arena, table, out, rows, *weights = code.arguments
        tiles = len(interior) // self.pixels if self.pixels > 1 else 0
        with code.each("y", rows, trips=height, rereads=True, by_rows=True) as y:
            to, taps = code.let("to", floats_at(arena + out[y])), table + y * window.stride[0]
            with code.each("first", channels if self.channels_first else span, span) as outer:
                x, trips = code.let("x", 0), width - tiles * (self.pixels - 1)

                def compute(pixels: int) -> None:
                    with code.each("c", span if self.channels_first else channels, span) as inner:
                        own = (first + (outer + inner) * (math.prod(window.size) + 1) for first in weights)
                        code.call(self._tile(node, pixels), arena, taps, to, x, outer + inner, *own)
                    code.set(x, x + pixels)

                with code.loop(x < width, trips, rereads=True):
                    if tiles:
                        with code.when(all_of(x >= interior.start, x <= interior.stop - self.pixels), tiles / trips):
                            compute(self.pixels)
                        with code.otherwise():
                            compute(1)
                    else:
                        compute(1)
        constants = []
        if is_weighted:
            matrix = np.vstack([node.inputs[2].value, node.inputs[1].value.reshape(math.prod(window.size), -1)])
            constants = [matrix.reshape(len(matrix), -1, span).swapaxes(0, 1).ravel()]
        return Built(code.finish(), tuple(constants), helpers=(vector_type(self.lanes),))

    def _tile(self, node: Node, pixels: int) -> Function:
        assert isinstance(node.op, ops.Depthwise | ops.Pool)
        window, kind, depth, channels = node.op.window, node.op.name, node.inputs[0].shape[3], node.output.shape[3]
        name, what = (
            ("tile", "Neighbours whose windows meet no padding at their sides")
            if pixels > 1
            else ("pixel", "One pixel")
        )
        parameters = ["const uint8_t *arena", "const int32_t *in", "float *to", "int32_t x", "int32_t c"]
        parameters += ["const float *weights"] if kind == "depthwise" else []
        code = Floats(f"KERNEL_{name}", parameters, f"{what}, from channel c on.", self.lanes)
        (arena, table, to, x, c, *weights), taps = code.arguments, Taps(code, node)
        offsets, start = range(0, self.vectors * self.lanes, self.lanes), code.named("start", taps.left(x))
        nothing = code.spread(-math.inf if kind == "max_pool" else 0)
        sums = [
            [code.let("sum", code.at(weights[0], at) if weights else nothing) for at in offsets] for _ in range(pixels)
        ]
        count = code.let("count", 0) if kind == "average_pool" else None

        def gather(line: Expr, tap: Expr, columns: Mapping[Expr, list[tuple[int, int]]], length: int) -> None:
            """`columns` has the (pixel, tap after `tap`) pairs that read each."""
            if count is not None:
                code.set(count, count + length)
            for vector, at in enumerate(offsets):
                places: list[Term] = [(tap + n + 1) * len(offsets) * self.lanes + at for n in range(length)]
                factors = [code.let("w", code.at(pointer, place)) for pointer in weights for place in places]
                for column, readers in columns.items():
                    value = code.let("value", code.at(line, column * depth + (c + at) // (channels // depth)))
                    for total, n in ((sums[pixel][vector], n) for pixel, n in readers):
                        if kind == "max_pool":
                            code.extreme("MAX", total, value)
                        else:
                            code.set(total, total + (value * factors[n] if factors else value))

        for ky in taps.steps("ky", 0, unroll=False):
            with taps.unless_padding(row := code.let("row", table[ky * window.dilation[0]])):
                line = code.let("line", floats_at(arena + row))
                if pixels > 1:
                    gather(
                        code.let("left", line + start * depth),
                        ky * window.size[1],
                        _readers(window, pixels),
                        window.size[1],
                    )
                else:
                    for kx, column in taps.columns(start, unroll=False):
                        gather(line, ky * window.size[1] + kx, {column: [(0, 0)]}, 1)
        for (pixel, totals), (vector, at) in itertools.product(enumerate(sums), enumerate(offsets)):
            if count is not None:
                code.set(totals[vector], binary("/", totals[vector], count.cast("float")))
            code.clamp(totals[vector], node.op.clamp)
            code.set(code.at(to, (x + pixel) * channels + c + at), totals[vector])
        return code.finish()


def _readers(window: ops.Window, pixels: int) -> dict[Expr, list[tuple[int, int]]]:
    """For each input column under a tile, the (pixel, tap) pairs that read it."""
    columns: dict[int, list[tuple[int, int]]] = {}
    for pixel, tap in itertools.product(range(pixels), range(window.size[1])):
        columns.setdefault(pixel * window.stride[1] + tap * window.dilation[1], []).append((pixel, tap))
    return {expr(column): readers for column, readers in sorted(columns.items())}


@dataclass(frozen=True)
class FloatDepthwise(_Sliding):
    family = "depthwise_f32"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Depthwise) and is_float_layer(node):
            yield from cls._choices(node, node.op.window, target)


@dataclass(frozen=True)
class FloatPool(_Sliding):
    family = "pool_f32"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Pool) and node.output.dtype == np.float32 and not node.inputs[0].is_constant:
            yield from (kernel for kernel in cls._choices(node, node.op.window, target) if not kernel.channels_first)
