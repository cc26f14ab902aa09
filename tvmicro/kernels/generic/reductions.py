"""Reductions, and the operators that scale each row by one."""

import itertools
import math
from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np

from tvmicro import te
from tvmicro.graph import Array, ops
from tvmicro.kernels.fixed_point import mean_scaling, quantize_multiplier
from tvmicro.kernels.generic import fixed, floats
from tvmicro.kernels.generic.operands import Format, Operands, table_of, tiled, widen
from tvmicro.te import Expr
from tvmicro.te.arithmetic import FLOAT32

Row = Callable[[Expr], Expr]


def reduce(op: ops.Reduce, operands: Operands) -> te.Tensor:
    source, result = operands.formats[0], operands.result
    axes = [(axis in op.axes, length) for axis, length in enumerate(operands.node.inputs[0].shape) if length > 1]
    runs = [(key, math.prod(n for _, n in run)) for key, run in itertools.groupby(axes, lambda axis: axis[0])]
    if not any(is_reduced for is_reduced, _ in runs):
        runs.append((True, 1))
    data = operands.view(0, *(length for _, length in runs))
    over = [te.reduce_axis(length, f"k{n}") for n, (is_reduced, length) in enumerate(runs) if is_reduced]
    kept = [length for is_reduced, length in runs if not is_reduced]
    count = data.size // math.prod(kept)

    def element(*index: Expr) -> Expr:
        sources = {True: iter(over), False: iter(index)}
        value = data[[next(sources[is_reduced]) for is_reduced, _ in runs]]
        if op.kind in ("max", "min", "argmax", "argmin"):
            best = (te.max if op.kind.endswith("max") else te.min)(value, axis=over)
            if op.kind.startswith("arg"):
                best = te.minimum(te.min(over[0], axis=over, where=value == best), count - 1)
            return best.astype(result.dtype)
        if not operands.node.output.quantization:
            total = te.prod(value, over) if op.kind == "prod" else te.sum(value, over)
            return total * (1 / count) if op.kind == "mean" else total
        scaling = mean_scaling(operands.node) if op.kind == "mean" else quantize_multiplier(source.scale / result.scale)
        total = te.sum(widen(value), over) - te.const(count, "int32") * source.zero_point
        return result.store(fixed.multiply(total, *scaling))

    output = te.compute(kept, element, "output")
    return output if op.kind.startswith("arg") else tiled(output)


def _by_rows(operands: Operands, function: Callable[[Row, int, Expr], Expr]) -> te.Tensor:
    """What `function` derives from the whole row is computed once for each row."""
    data = operands.view(0, -1, operands.node.output.shape[-1])
    return te.compute(data.shape, lambda row, c: function(lambda k: data[row, k], data.shape[1], c), "output")


def softmax(op: ops.Softmax, operands: Operands) -> te.Tensor:
    source, result = operands.formats[0], operands.result

    def element(row: Row, depth: int, c: Expr) -> Expr:
        m, k = te.reduce_axis(depth, "m"), te.reduce_axis(depth)
        largest = widen(te.max(row(m), axis=m))

        def below(index: Expr) -> Expr:
            return widen(row(index)) - largest

        if source.dtype != FLOAT32:
            scaled = _softmax8 if source.dtype == np.int8 else _softmax16
            return scaled(op, below, k, c, source.scale * op.beta, result)
        exp = floats.exp_of_negative if op.beta >= 0 else te.exp
        total, exponent = te.sum(exp(below(k) * float(op.beta)), k), below(c) * float(op.beta)
        return exponent - te.log(total) if op.log else exp(exponent) * (1 / total)

    return _by_rows(operands, element)


def softmax_scaling(scale: float) -> tuple[int, int]:
    """The (multiplier, shift) that turn a distance between int8 values into Q26."""
    return quantize_multiplier(min(scale * 2**26, fixed.INT32_MAX))


@lru_cache(256)
def exponentials(multiplier: int, shift: int) -> Array:
    """In Q31, by the distance below a row's maximum, as far as TFLM looks."""
    return table_of(lambda gap: fixed.exp(fixed.multiply(-gap, multiplier, shift), 26), 0, min(31 << 26 >> shift, 255))


def _softmax8(op: ops.Softmax, below: Row, k: te.Axis, c: Expr, scale: float, result: Format) -> Expr:
    multiplier, shift = softmax_scaling(scale)
    powers = exponentials(multiplier, shift)
    table = te.constant(np.append(np.trim_zeros(powers, "b"), 0), "int32", "powers")

    def power(index: Expr) -> Expr:
        return table[te.clip(-below(index), 0, table.size - 1)]

    terms = fixed.round_shift(power(k), 12)
    total = te.sum(terms, k) if k.extent < 2**12 else fixed.saturate(te.sum(fixed.wide(terms), k), 32)
    if op.log:
        log_total = fixed.log(total)
        least = fixed.rescale(log_total + -(2**31), 2 ** (31 - shift) / multiplier)
        steps = fixed.round_shift(fixed.multiply(below(c), multiplier, shift) - log_total, 22)
        return result.store(te.select((below(c) >= 1 - len(powers)) & (below(c) > least), steps, -255))
    zeros = fixed.leading_zeros(total)
    share = fixed.multiply_high(fixed.reciprocal((total << zeros) & fixed.INT32_MAX), power(c))
    excess = 43 - 8 * result.dtype.itemsize - zeros
    return result.store(te.select(excess > 31, 0, fixed.round_shift(share, excess)))


def _round_away(values: Array) -> Array:
    return np.asarray(np.copysign(np.floor(np.abs(values.astype(float)) + 0.5), values), np.float32)


@cache
def _curve(name: str) -> te.Tensor:
    """513 points in Q15, with float32's roundings where TFLM has them. Each makes up for half of its chord's error."""
    low, width = {"exp": (-10, 10), "reciprocal": (0, 1)}[name]
    step, unit = np.float32(width / 512), np.float32(2) / np.float32(65535)
    gain = np.float32(65536) / (unit * np.float32(32767) - unit * np.float32(-32768))
    starts = np.float32(low) + np.arange(513, dtype=np.float32) * step
    at, middle = (
        (np.exp(x.astype(float)).astype(np.float32) if name == "exp" else 1 / (1 + x)) * gain
        for x in (starts, starts[:-1] + step / 2)
    )
    points = _round_away(at)
    error = _round_away((points[:-1] + at[1:]) / 2) - _round_away(middle)
    return te.constant(np.minimum(points - np.append(_round_away(error / 2), 0), 32767), "int16", f"{name}_table")


def _along(curve: str, x: Expr) -> Expr:
    inside = fixed.saturate(x, 16)
    left, right = (widen(_curve(curve)[(inside >> 7) + place]) for place in (256, 257))
    return left + (((right - left) * (inside & 127) + 64) >> 7)


def _softmax16(op: ops.Softmax, below: Row, k: te.Axis, c: Expr, scale: float, result: Format) -> Expr:
    def power(index: Expr) -> Expr:
        return _along("exp", fixed.rescale(below(index), scale / (10 / 65535)) + 32767)

    total = te.sum(power(k), k)
    zeros = fixed.leading_zeros(total)
    reciprocal = _along("reciprocal", ((((total << (zeros - 1)) >> 13) + 1) >> 1) - 3 * 2**15)
    return result.store((((power(c) * reciprocal) >> (30 - zeros)) + 1) >> 1)


def normalize(op: ops.Normalize, operands: Operands) -> te.Tensor:
    source = operands.formats[0]

    def element(row: Row, depth: int, c: Expr) -> Expr:
        k = te.reduce_axis(depth)
        squares = te.sum(source.centre(row(k)) ** 2, k)
        if source.dtype == FLOAT32:
            return row(c) * (1 / te.maximum(floats.sqrt(squares), 1e-6))
        multiplier, shift = fixed.inverse_root(squares)
        return operands.result.store(fixed.multiply(source.centre(row(c)), multiplier, shift + 7))

    return _by_rows(operands, element)
