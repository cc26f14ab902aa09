"""Pooling and resizing of NHWC data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tvmicro import te
from tvmicro.graph.arrays.quantized import shift_right, store
from tvmicro.graph.arrays.sums import windows
from tvmicro.graph.attributes import NO_CLAMP, Clamp, Window
from tvmicro.graph.expressions import fixed
from tvmicro.graph.expressions.operands import Operands, tiled, widen
from tvmicro.graph.expressions.sums import under_window, window_taps
from tvmicro.graph.ir import Array, Node, Tensor
from tvmicro.graph.ops.base import Op
from tvmicro.graph.shapes import Shape, slide
from tvmicro.graph.types import NARROW, NUMBERS, alike
from tvmicro.te import Expr
from tvmicro.te.arithmetic import FLOAT32

_FRACTION_BITS = 10  # of a position, when integers are resized


@dataclass(frozen=True)
class Pool(Op):
    """Over NHWC data. Padding takes no part, not even in an average's divisor."""

    kind: Literal["max_pool", "average_pool"]
    window: Window
    clamp: Clamp = NO_CLAMP

    types = alike("max_pool average_pool", 2, *NUMBERS, *NARROW)
    is_folded = False

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        result = slide(self.window, inputs[0])
        return [result] if result and all(_sees_data(self.window, axis, inputs[0], result) for axis in (0, 1)) else []

    def unscaled_inputs(self, node: Node) -> Sequence[Tensor]:
        return node.inputs

    def reference(self, node: Node, data: Array) -> Array:
        """Integers are pooled as stored, so an average rounds away from stored zero."""
        values = data.astype(np.float64)
        if self.kind == "max_pool":
            pooled = np.fmax.reduce(
                windows(values, self.window, -np.inf), (4, 5), initial=-np.inf
            )  # TFLM passes over NaN
        else:
            counts = windows(np.ones_like(values[:1, :, :, :1]), self.window, 0).sum(axis=(4, 5))
            sums = windows(values, self.window, 0).sum(axis=(4, 5))
            pooled = (
                sums / counts if data.dtype.kind == "f" else np.sign(sums) * ((np.abs(sums) + counts // 2) // counts)
            )
        return store(pooled - node.output.zero_point, node.output, self.clamp)

    def kernel(self, operands: Operands) -> te.Tensor:
        data, result, taps = operands.view(0), operands.result, window_taps(self.window)

        def element(n: Expr, y: Expr, x: Expr, c: Expr) -> Expr:
            row, column, inside = under_window(self.window, data.shape[1:3], (y, x), taps)
            value = widen(data[n, row, column, c])
            if self.kind == "max_pool":
                pooled = te.max(value, axis=taps, where=inside)
            else:
                total = te.sum(value, taps, inside)
                count = te.maximum(math.prod(self.window.size) if inside.op == "const" else te.sum(1, taps, inside), 1)
                if data.dtype == FLOAT32:
                    pooled = total * (1 / count)
                else:
                    size = (te.maximum(abs(total), 0) + count // 2) // count
                    pooled = te.select(total < 0, -size, size)
            return result.store(result.centre(pooled), self.clamp)

        return tiled(te.compute(operands.node.output.shape, element, "output"))


def _sees_data(window: Window, axis: int, data: Shape, result: Shape) -> bool:
    """Whether every position of the window has a tap outside the padding."""
    starts = np.arange(result[axis + 1]) * window.stride[axis] - window.before[axis]
    skipped = np.maximum(-(starts // window.dilation[axis]), 0)
    return bool(np.all((skipped < window.size[axis]) & (starts + skipped * window.dilation[axis] < data[axis + 1])))


@dataclass(frozen=True)
class Resize(Op):
    """Bilinear, of NHWC data to the output's height and width. (Nearest neighbour is a `Gather` along each axis.)

    Output i reads position i × n / m, i × (n - 1) / (m - 1) or (i + 0.5) × n / m - 0.5, kept inside the input.
    """

    coordinates: Literal["asymmetric", "align_corners", "half_pixel"] = "half_pixel"

    types = alike("resize", 2, *NUMBERS, "int8")

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        (data,) = inputs
        return [wanted] if wanted and len(data) == len(wanted) == 4 and data[::3] == wanted[::3] else []

    def unscaled_inputs(self, node: Node) -> Sequence[Tensor]:
        return node.inputs

    def reference(self, node: Node, data: Array) -> Array:
        is_float = data.dtype.kind == "f"
        values, one = (data.astype(np.float64), 1) if is_float else (data.astype(np.int64), 1024)
        for axis in (1, 2):
            length, count = data.shape[axis], node.output.shape[axis]
            spanned, steps = (
                (length - 1, count - 1) if self.coordinates == "align_corners" and count > 1 else (length, count)
            )
            step = spanned / steps if is_float else (one * spanned + steps // 2) // steps
            positions = np.arange(count) * step
            if self.coordinates == "half_pixel":
                positions = positions + ((step - 1) / 2 if is_float else step // 2 - one // 2)
            positions = np.clip(positions, 0, (length - 1) * one)
            lower = (positions // one).astype(np.int64)
            share = (positions - lower * one).reshape(-1, *[1] * (3 - axis))
            values = (
                values.take(lower, axis) * (one - share) + values.take(np.minimum(lower + 1, length - 1), axis) * share
            )
        return values if is_float else shift_right(values, 20)

    def kernel(self, operands: Operands) -> te.Tensor:
        data, shape = operands.view(0), operands.node.output.shape
        is_float = data.dtype == FLOAT32

        def neighbours(index: te.Axis, length: int) -> list[tuple[Expr, Expr]]:
            """The two places that an output lies between, each with its weight."""
            ends = self.coordinates == "align_corners" and index.extent > 1
            span, steps = length - ends, index.extent - ends
            if is_float:
                common = math.gcd(span, steps)
                unit, stride = 2 * steps // common, 2 * span // common
            else:
                unit = 1 << _FRACTION_BITS
                stride = (span * unit + steps // 2) // steps
            start = stride // 2 - unit // 2 if self.coordinates == "half_pixel" else 0
            whole = index if max(index.extent * stride, length * unit) < 2**31 else fixed.wide(index)
            position = te.clip(whole * stride + start, 0, (length - 1) * unit)
            lower, share = position // unit, (position % unit).astype("int32")
            weights = [(unit - share) * (1 / unit), share * (1 / unit)] if is_float else [unit - share, share]
            return [(lower, weights[0]), (te.minimum(lower + 1, length - 1), weights[1])]

        def element(n: Expr, y: te.Axis, x: te.Axis, c: Expr) -> Expr:
            sized = fixed.wide if data.dtype == np.int16 else widen
            a, b, *rest = (
                sized(data[n, row, column, c]) * (row_weight * column_weight)
                for row, row_weight in neighbours(y, data.shape[1])
                for column, column_weight in neighbours(x, data.shape[2])
            )
            total = sum(rest, a + b)
            if data.dtype == np.int16:
                return ((total + (total >> 63) + (1 << 2 * _FRACTION_BITS - 1)) >> 2 * _FRACTION_BITS).astype("int16")
            return total if is_float else fixed.round_shift(total, 2 * _FRACTION_BITS).astype(data.dtype)

        return te.compute(shape, element, "output")
