"""Convolution and depthwise convolution of int16 data, where the weights prove that 32 bits hold the sums."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.graph.expressions.fixed import short_multiplier
from tvmicro.kernels.activations.cores import best_of, elements_of
from tvmicro.kernels.activations.elements import Elements
from tvmicro.kernels.activations.rescale import LIMIT, saturating
from tvmicro.kernels.base import SYMBOL, Built, RowKernel
from tvmicro.kernels.layer import QuantizedLayer
from tvmicro.kernels.nodes import per_layer, window_of
from tvmicro.kernels.scalar.rows import Rows
from tvmicro.kernels.scalar.strips import Strip, tile_sizes
from tvmicro.kernels.scalar.tiling import tiles
from tvmicro.kernels.source import ROW_PARAMETERS
from tvmicro.kernels.stream import WORD, Field, Run, Stream
from tvmicro.machine.expr import Expr
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Holder
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target

_ITEM = 2
_LEAST_REUSE = 64  # pixels; with fewer, words take longer to read from flash than they save


class _Numbers(NamedTuple):
    layer: QuantizedLayer
    is_short: bool  # a bias of 64 bits selects TFLM's multiplier of 16 bits, and its single rounding
    multipliers: Array
    shifts: Array  # between the product and the last bit, which rounds

    def rows(self, elements: type[Elements]) -> Array:
        """The words of each channel. Its shift is in the upper half of the first."""
        if self.is_short:
            return np.stack([self.shifts << 16 | self.multipliers], axis=1)
        return np.stack([self.shifts << 16, *elements.multiplier_words(self.multipliers)], axis=1)


@per_layer
def _analyse(node: Node) -> _Numbers | None:
    layer = QuantizedLayer.of(node, wide=True)
    if not layer or layer.weight_zero or layer.sums(-(2**15), 2**15 - 1).plus(layer.bias).reach.max() >= LIMIT:
        return None
    multipliers, shifts = layer.scaling.multipliers, -1 - layer.scaling.shifts
    if is_short := node.inputs[2].dtype == np.int64:
        multipliers = np.array(list(map(short_multiplier, multipliers.tolist())))
        shifts = np.where(multipliers, shifts - 1, 0)
    return _Numbers(layer, is_short, multipliers, shifts) if 0 <= shifts.min() <= shifts.max() < 32 else None


def _numbers(node: Node) -> _Numbers | None:
    if not isinstance(op := node.op, ops.Conv | ops.Depthwise):
        return None
    data = node.inputs[0]
    is_plain = op.groups == 1 if isinstance(op, ops.Conv) else data.shape[3] == node.output.shape[3]
    is_wide = all(tensor.dtype == np.int16 and not tensor.zero_point for tensor in (data, node.output))
    return _analyse(node) if is_plain and is_wide else None


@dataclass(frozen=True)
class ThumbWide(RowKernel):
    family, needs = "wide_thumb", Feature.THUMB

    pixels: int
    lanes: int
    widened: bool  # weights are words, so that one instruction loads several

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if best_of(target) is cls.needs and _numbers(node):
            formats = (False, True) if cls.needs is Feature.THUMB else (False,)
            sizes = (size for size in tile_sizes(target) if size[0] <= node.output.shape[2])
            yield from (cls(*size, widened) for size in sizes for widened in formats)

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        kernels = list(cls.candidates(node, target))
        is_reused = kernels and node.output.size >= _LEAST_REUSE * node.output.shape[3]
        narrow = [kernel for kernel in kernels if not kernel.widened]
        return iter(dict.fromkeys(narrow[-1:] + (kernels[-1:] if is_reused else [])))

    @property
    def name(self) -> str:
        return f"{self.family}_{self.pixels}x{self.lanes}{'_widened' * self.widened}"

    def build(self, node: Node, target: Target) -> Built:
        numbers, (_, height, _, channels) = _numbers(node), node.output.shape
        rows = Rows(node.inputs[0], window_of(node), elements_of(target).idioms, target)
        assert numbers
        code = Source(SYMBOL, [*ROW_PARAMETERS, "const int32_t *weights", *(["void *scratch"] if rows.scratch else [])])
        arena, _, rows_out, count, weights = code.arguments[:5]
        strips = {self._strip(node, rows, numbers, n): (at, number) for at, number, n in tiles(channels, self.lanes)}
        runs = [_run(numbers, target, strip, *place) for strip, place in strips.items()]

        def each_tile() -> Iterator[tuple[Function, Expr, Expr]]:
            """Within a loop: its routine, its first channel and its part of the stream."""
            start = weights
            for (strip, (first, number)), run in zip(strips.items(), runs, strict=True):
                function, words = strip.routine(target, partial(_finishing, node, numbers)), run.stride // WORD
                with code.each("tile", number) as tile:
                    yield function, tile * strip.lanes + first, start + tile * words
                start += number * words

        def outputs(y: Expr) -> Expr:
            return (arena + rows_out[y]).cast("void *").cast("int16_t *")

        def inputs(y: Expr) -> Expr:
            return rows.first_tap(code, staged, y, height).cast("const void *").cast("const int16_t *")

        staged = rows.begin(code)
        if isinstance(node.op, ops.Depthwise):
            with code.each("y", count, trips=height, rereads=True, by_rows=True) as y:
                first = code.named("inputs", inputs(y))
                for function, channel, part in each_tile():
                    code.call(function, first + channel, outputs(y) + channel, part)
        else:  # a tile does all its rows while its weights are in the cache
            for function, channel, part in each_tile():
                with code.each("y", count, trips=height, rereads=True, by_rows=True) as y:
                    code.call(function, inputs(y), outputs(y) + channel, part)
        return Built(code.finish(), (Stream(*runs),), rows.scratch)

    def _strip(self, node: Node, rows: Rows, numbers: _Numbers, lanes: int) -> Strip:
        window, axes, (_, _, width, channels) = rows.window, rows.axes, node.output.shape
        if not (is_depthwise := isinstance(node.op, ops.Depthwise)):
            axes.append((rows.pixel // _ITEM, _ITEM))
        step, pitch, lends = window.stride[1] * rows.pixel, _ITEM * channels, int(not numbers.is_short)
        return Strip(_ITEM, tuple(axes), width, step, pitch, self.pixels, lanes, self.widened, is_depthwise, lends)


class Thumb2Wide(ThumbWide):
    family, needs = "wide_thumb2", Feature.THUMB2


class Rv32Wide(ThumbWide):
    family, needs = "wide_rv32", Feature.RISCV


def _run(numbers: _Numbers, target: Target, strip: Strip, first: int, count: int) -> Run:
    chosen = slice(first, first + count * strip.lanes)
    columns = numbers.layer.bias[chosen], numbers.rows(elements_of(target))[chosen]
    biases, rows = (Field(values.size // count, values.copy) for values in columns)
    return Run(count, biases=biases, weights=strip.weights(target, numbers.layer.matrix[chosen]), rows=rows)


def _finishing(node: Node, numbers: _Numbers, each: Elements) -> Callable[[Holder, int], Holder]:
    assert isinstance(node.op, ops.Conv | ops.Depthwise)
    code, epilogue = each.code, saturating(node.output, node.op.clamp)
    table, size = code.arguments[2], WORD * numbers.rows(type(each)).shape[1]
    saturate, rounding = each.saturation(epilogue, 1), each.centring(2 * epilogue.lowered_by - 1)

    def finish(total: Holder, lane: int) -> Holder:
        if numbers.is_short:
            product = each.short_product(total, code.load_half(table, size * lane, signed=False))
        else:
            product = each.stored_product(total, table, size * lane + WORD)
            if epilogue.low < 0:
                product = each.add(product, each.shift_right(product, 31))
        return saturate(rounding(each.shift_by(product, code.load_half(table, size * lane + 2, signed=False))))

    return finish
