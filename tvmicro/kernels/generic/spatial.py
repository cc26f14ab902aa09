"""Pooling and resizing of NHWC data."""

import math

from tvmicro import te
from tvmicro.graph import ops
from tvmicro.kernels.generic import fixed
from tvmicro.kernels.generic.operands import Operands, tiled, widen
from tvmicro.kernels.generic.weighted import under_window, window_taps
from tvmicro.te import Expr
from tvmicro.te.arithmetic import FLOAT32

_FRACTION_BITS = 10  # of a position, when integers are resized


def pool(op: ops.Pool, operands: Operands) -> te.Tensor:
    data, result, taps = operands.view(0), operands.result, window_taps(op.window)

    def element(n: Expr, y: Expr, x: Expr, c: Expr) -> Expr:
        row, column, inside = under_window(op.window, data.shape[1:3], (y, x), taps)
        value = widen(data[n, row, column, c])
        if op.kind == "max_pool":
            pooled = te.max(value, axis=taps, where=inside)
        else:
            total = te.sum(value, taps, inside)
            count = te.maximum(math.prod(op.window.size) if inside.op == "const" else te.sum(1, taps, inside), 1)
            if data.dtype == FLOAT32:
                pooled = total * (1 / count)
            else:
                size = (te.maximum(abs(total), 0) + count // 2) // count
                pooled = te.select(total < 0, -size, size)
        return result.store(result.centre(pooled), op.clamp)

    return tiled(te.compute(operands.node.output.shape, element, "output"))


def resize(op: ops.Resize, operands: Operands) -> te.Tensor:
    data, shape = operands.view(0), operands.node.output.shape
    is_float = data.dtype == FLOAT32

    def neighbours(index: te.Axis, length: int) -> list[tuple[Expr, Expr]]:
        """The two places that an output lies between, each with its weight."""
        ends = op.coordinates == "align_corners" and index.extent > 1
        span, steps = length - ends, index.extent - ends
        if is_float:
            common = math.gcd(span, steps)
            unit, stride = 2 * steps // common, 2 * span // common
        else:
            unit = 1 << _FRACTION_BITS
            stride = (span * unit + steps // 2) // steps
        start = stride // 2 - unit // 2 if op.coordinates == "half_pixel" else 0
        whole = index if max(index.extent * stride, length * unit) < 2**31 else fixed.wide(index)
        position = te.clip(whole * stride + start, 0, (length - 1) * unit)
        lower, share = position // unit, (position % unit).astype("int32")
        weights = [(unit - share) * (1 / unit), share * (1 / unit)] if is_float else [unit - share, share]
        return [(lower, weights[0]), (te.minimum(lower + 1, length - 1), weights[1])]

    def element(n: Expr, y: te.Axis, x: te.Axis, c: Expr) -> Expr:
        a, b, *rest = (
            widen(data[n, row, column, c]) * (row_weight * column_weight)
            for row, row_weight in neighbours(y, data.shape[1])
            for column, column_weight in neighbours(x, data.shape[2])
        )
        total = sum(rest, a + b)
        return total if is_float else fixed.round_shift(total, 2 * _FRACTION_BITS).astype(data.dtype)

    return te.compute(shape, element, "output")
