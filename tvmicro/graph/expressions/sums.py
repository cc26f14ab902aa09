"""Sums of products, and the windows that they run over."""

from collections.abc import Callable, Sequence

import numpy as np

from tvmicro import te
from tvmicro.graph.attributes import Window
from tvmicro.graph.expressions import fixed
from tvmicro.graph.expressions.operands import Format, Projector, compact, widen
from tvmicro.graph.expressions.scaling import quantize_multiplier
from tvmicro.graph.ir import Array, Tensor
from tvmicro.te import Expr
from tvmicro.te.arithmetic import FLOAT32
from tvmicro.te.tensor import flattened

GATE_SCALE = 2**-12

Reader = Callable[[Expr, Expr], Expr]


class Accumulator:
    """Sums products of `data` and `weights`, adds the channel's bias, and brings the total to the scale `scale`.

    As in TFLM, an int64 bias selects 64-bit totals and one rounding. `is_wide` is whether a total may need those bits.
    `channel_axis` is that of constant weights.
    """

    def __init__(self, data: Tensor, weights: Tensor, bias: Array, scale: float, channel_axis: int | None = 0) -> None:
        self._data, self._weights = Format.of(data), Format.of(weights)
        self._is_float, self.is_wide = data.dtype == FLOAT32, bias.dtype == np.int64
        if self._is_float:
            values = te.constant(bias, name="bias") if bias.any() else None
            self._bias: Callable[[Expr], Expr | None] = lambda channel: values[channel] if values else None
            return
        self._bias = compact(bias, "bias")
        scales = weights.quantization.scales if weights.quantization else (1.0,)
        multipliers, shifts = zip(*(quantize_multiplier(data.scale * own / scale) for own in scales), strict=True)
        if self.is_wide:
            multipliers = tuple(map(fixed.short_multiplier, multipliers))
        self._multiplier, self._shift = (
            compact(np.array(multipliers), "multipliers"),
            compact(np.array(shifts), "shifts"),
        )
        self._needs_64_bits = self.is_wide and (channel_axis is None or _largest_gain(weights, channel_axis) >= 2**16)
        self._multiply = fixed.multiply_wide if self.is_wide else fixed.multiply
        if self.is_wide and channel_axis is not None and min(shifts) >= -31 and max(shifts) <= -2:
            largest = _largest_gain(weights, channel_axis) * (2**15 + abs(data.zero_point))
            if largest + max(abs(int(bias.min())), int(bias.max())) < 2**31:
                self.is_wide, self._multiply = False, fixed.multiply_once

    def product(self, value: Expr, weight: Expr) -> Expr:
        a, b = self._data.centre(value), self._weights.centre(weight)
        return fixed.wide(a * b) if not self._is_float and self._needs_64_bits else a * b

    def finish(self, total: Expr, channel: Expr) -> Expr:
        if (bias := self._bias(channel)) is not None:
            total = (fixed.wide(total) if self.is_wide else total) + bias
        if self._is_float:
            return total
        return self._multiply(total, self._multiplier(channel), self._shift(channel))


def _largest_gain(weights: Tensor, channel_axis: int) -> int:
    magnitudes = np.abs(weights.value.astype(np.int32) - weights.zero_point)
    return int(np.moveaxis(magnitudes, channel_axis, 0).reshape(weights.shape[channel_axis], -1).sum(1).max())


def window_taps(window: Window) -> list[te.Axis]:
    return [te.reduce_axis(size, name) for size, name in zip(window.size, ("ky", "kx"), strict=True)]


def under_window(
    window: Window, size: Sequence[int], place: Sequence[Expr], taps: Sequence[Expr]
) -> tuple[Expr, Expr, Expr]:
    """The row and the column that a tap reads, and whether the data has them."""
    y, x = (place[a] * window.stride[a] - window.before[a] + taps[a] * window.dilation[a] for a in (0, 1))
    return y, x, te.all(y >= 0, y < size[0], x >= 0, x < size[1])


def row_products(
    vectors: Reader, batch: int, source: Tensor, weights: Tensor, is_wide: bool, projector: Projector
) -> Reader:
    """Sums of products, by batch and by row of the weights."""
    rows, depth = weights.shape
    data, factors = Format.of(source), Format.of(weights)
    if batch == 1 and projector.suits(weights):
        vector = te.compute(depth, lambda k: data.centre(vectors(te.const(0, "int32"), k)).astype("int16"))
        total = projector.project(vector, weights, is_wide)
        return lambda n, row: total(row)

    # Each tile's weights lie in the order in which they are read.
    tile = next(size for size in (8, 6, 4, 3, 2, 1) if rows % size == 0 and (size <= 4 or source.dtype == FLOAT32))
    matrix = te.constant(weights.value.reshape(-1, tile, depth).swapaxes(1, 2), name="weights")
    k, sized = te.reduce_axis(depth), fixed.wide if is_wide else widen

    def element(n: Expr, block: Expr, lane: Expr) -> Expr:
        return te.sum(sized(data.centre(vectors(n, k))) * sized(factors.centre(matrix[block, k, lane])), k)

    schedule = (te.Reorder("k lane"), te.Unroll("lane"))
    sums = flattened(te.compute((batch, rows // tile, tile), element, "sums", schedule))
    return lambda n, row: sums[n * rows + row]


def gate_sums(
    vectors: Reader, batch: int, source: Tensor, weights: Tensor, bias: Array, projector: Projector
) -> Reader:
    accumulator = Accumulator(source, weights, bias, GATE_SCALE)
    totals = row_products(vectors, batch, source, weights, accumulator.is_wide, projector)
    return lambda n, row: accumulator.finish(totals(n, row), row)
