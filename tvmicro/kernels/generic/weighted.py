"""Convolutions and matrix products."""

from collections.abc import Callable, Sequence

import numpy as np

from tvmicro import graph, te
from tvmicro.graph import Array, ops
from tvmicro.kernels.fixed_point import quantize_multiplier
from tvmicro.kernels.generic import fixed
from tvmicro.kernels.generic.operands import NO_CLAMP, Format, Operands, compact, tiled
from tvmicro.kernels.generic.projection import can_project, project
from tvmicro.te import Expr
from tvmicro.te.arithmetic import FLOAT32
from tvmicro.te.tensor import each


class Accumulator:
    """Sums products of `data` and `weights`, adds the channel's bias, and brings the total to the scale `scale`.

    As in TFLM, an int64 bias selects 64-bit totals. `channel_axis` is that of constant weights.
    """

    def __init__(
        self, data: graph.Tensor, weights: graph.Tensor, bias: Array, scale: float, channel_axis: int | None = 0
    ) -> None:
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

    def product(self, value: Expr, weight: Expr) -> Expr:
        a, b = self._data.centre(value), self._weights.centre(weight)
        return fixed.wide(a) * fixed.wide(b) if not self._is_float and self._needs_64_bits else a * b

    def finish(self, total: Expr, channel: Expr) -> Expr:
        if (bias := self._bias(channel)) is not None:
            total = (fixed.wide(total) if self.is_wide else total) + bias
        if self._is_float:
            return total
        multiply = fixed.multiply_wide if self.is_wide else fixed.multiply
        return multiply(total, self._multiplier(channel), self._shift(channel))


def _largest_gain(weights: graph.Tensor, channel_axis: int) -> int:
    magnitudes = np.abs(weights.value.astype(np.int32) - weights.zero_point)
    return int(np.moveaxis(magnitudes, channel_axis, 0).reshape(weights.shape[channel_axis], -1).sum(1).max())


def _accumulator(operands: Operands, channel_axis: int = 0) -> Accumulator:
    data, weights, bias = operands.node.inputs
    return Accumulator(data, weights, bias.value, operands.result.scale, channel_axis)


def window_taps(window: ops.Window) -> list[te.Axis]:
    return [te.reduce_axis(size, name) for size, name in zip(window.size, ("ky", "kx"), strict=True)]


def under_window(
    window: ops.Window, size: Sequence[int], place: Sequence[Expr], taps: Sequence[Expr]
) -> tuple[Expr, Expr, Expr]:
    """The row and the column that a tap reads, and whether the data has them."""
    y, x = (place[a] * window.stride[a] - window.before[a] + taps[a] * window.dilation[a] for a in (0, 1))
    return y, x, te.all(y >= 0, y < size[0], x >= 0, x < size[1])


def _reaching(
    window: ops.Window, size: Sequence[int], place: Sequence[Expr], taps: Sequence[Expr]
) -> tuple[Expr, Expr, Expr]:
    """As `under_window`, for a transposed convolution."""
    found, tests = [], []
    for axis, stride in enumerate(window.stride):
        spread = place[axis] + window.before[axis] - taps[axis] * window.dilation[axis]
        found.append(te.maximum(spread, 0) // stride)
        tests += [spread >= 0, found[-1] * stride == te.maximum(spread, 0), found[-1] < size[axis]]
    return found[0], found[1], te.all(*tests)


def convolve(op: ops.Conv | ops.Depthwise | ops.TransposedConv, operands: Operands) -> te.Tensor:
    node, window = operands.node, op.window
    if isinstance(op, ops.Conv) and op.groups == 1 and can_project(node.inputs[1], operands.target):
        return _convolve_patches(op, operands)
    groups = node.inputs[0].shape[3] if isinstance(op, ops.Depthwise) else op.groups
    is_depthwise, per_group = isinstance(op, ops.Depthwise), node.output.shape[3] // groups
    data = operands.view(0, *node.inputs[0].shape[:3], groups, -1)
    shape = (*window.size, groups, per_group) if is_depthwise else (groups, per_group, *window.size, -1)
    weights = operands.view(1, *shape, name="weights")
    accumulator = _accumulator(operands, 3 if is_depthwise else 0)
    locate = _reaching if isinstance(op, ops.TransposedConv) else under_window
    (ky, kx), k = window_taps(window), te.reduce_axis(data.shape[4])

    def element(n: Expr, y: Expr, x: Expr, group: Expr, c: Expr) -> Expr:
        row, column, inside = locate(window, data.shape[1:3], (y, x), (ky, kx))
        weight = weights[ky, kx, group, c] if is_depthwise else weights[group, c, ky, kx, k]
        total = te.sum(accumulator.product(data[n, row, column, group, k], weight), [ky, kx, k], inside)
        return operands.result.store(accumulator.finish(total, group * per_group + c), op.clamp)

    return tiled(
        te.compute((*node.output.shape[:3], groups, per_group), element, "output"), -1 if per_group > 1 else -2
    )


def _convolve_patches(op: ops.Conv, operands: Operands) -> te.Tensor:
    """Copies out what the window covers, for one pixel at a time, and projects that."""
    data, weights, accumulator = operands.view(0), operands.node.inputs[1], _accumulator(operands)
    batch, height, width, units = operands.node.output.shape

    def pixel(index: Expr) -> te.Tensor:
        def patch(ky: Expr, kx: Expr, k: Expr) -> Expr:
            place = index // width % height, index % width
            row, column, inside = under_window(op.window, data.shape[1:3], place, (ky, kx))
            value = operands.formats[0].centre(data[index // (height * width), row, column, k])
            return te.select(inside, value, 0).astype("int16")

        total = project(te.compute(weights.shape[1:], patch), weights, accumulator.is_wide, operands.target)
        return te.compute(units, lambda c: operands.result.store(accumulator.finish(total(c), c), op.clamp), "pixel")

    count = batch * height * width
    return each(count, pixel) if count > 1 else pixel(te.const(0, "int32"))


def dense(op: ops.Dense, operands: Operands) -> te.Tensor:
    data, weights, accumulator = operands.view(0), operands.view(1, name="weights"), _accumulator(operands)
    k = te.reduce_axis(data.shape[1])

    def element(row: Expr, unit: Expr) -> Expr:
        total = te.sum(accumulator.product(data[row, k], weights[unit, k]), k)
        return operands.result.store(accumulator.finish(total, unit), op.clamp)

    return tiled(te.compute(operands.node.output.shape, element, "output"))


def matmul(op: ops.MatMul, operands: Operands) -> te.Tensor:
    shape = operands.node.output.shape
    left, right = (
        operands.view(n, *(1,) * (len(shape) - len(tensor.shape)), *tensor.shape, name=name)
        for n, (tensor, name) in enumerate(zip(operands.node.inputs, ("left", "right"), strict=True))
    )
    no_bias = np.zeros(1, np.int64 if operands.result.dtype == np.int16 else np.int32)
    accumulator = Accumulator(operands.node.inputs[0], operands.node.inputs[1], no_bias, operands.result.scale, None)
    k = te.reduce_axis(left.shape[-1])

    def element(*index: Expr) -> Expr:
        a, b = ([i * int(length > 1) for i, length in zip(index[:-2], t.shape, strict=False)] for t in (left, right))
        total = te.sum(accumulator.product(left[*a, index[-2], k], right[*b, k, index[-1]]), k)
        return operands.result.store(accumulator.finish(total, index[-1]), NO_CLAMP)

    return tiled(te.compute(shape, element, "output"))
