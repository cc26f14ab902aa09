"""Operators that scale each row by something worked out from all of it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, ClassVar

import numpy as np

from tvmicro import te
from tvmicro.graph.arrays import transcendental
from tvmicro.graph.arrays.quantized import (
    INT32_MAX,
    centred,
    high_product,
    multiply,
    rescale,
    saturate,
    shift_right,
    split_multiplier,
    store,
)
from tvmicro.graph.expressions import fixed, floats
from tvmicro.graph.expressions.operands import Format, Operands, table_of, widen
from tvmicro.graph.expressions.scaling import quantize_multiplier
from tvmicro.graph.ir import Array, Node, Tensor
from tvmicro.graph.ops.base import Op, Ratio
from tvmicro.graph.shapes import Shape, require
from tvmicro.graph.types import alike
from tvmicro.te import Expr
from tvmicro.te.arithmetic import FLOAT32
from tvmicro.te.tensor import each

Row = Callable[[Expr], Expr]


@dataclass(frozen=True)
class Softmax(Op):
    """Along the last axis."""

    beta: float = 1.0
    log: bool = False

    types: ClassVar = {
        "softmax": [("float32", "float32"), ("q8", "q8"), ("q8", "q16"), ("q16", "q16")],
        **alike("log_softmax", 2, "float32", "q8"),
    }
    takes_int16_zero_point = True

    @property
    def key(self) -> str:
        return "log_softmax" if self.log else "softmax"

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        return list(inputs) if inputs[0] else []

    def check(self, node: Node) -> None:
        require(math.isfinite(self.beta), "beta is not finite")
        require(self.beta > 0, "beta is not positive")

    def fixed_output(self, source: Tensor, dtype: np.dtype[Any]) -> tuple[float, int] | None:
        if self.log:
            return 1 / 16, 127
        if dtype == np.int16:
            return (1 / 32768, 0) if source.dtype == np.int16 else (1 / 65536, -32768)
        return (1 / 256, -128) if dtype == np.int8 else None

    def ratios(self, node: Node) -> Iterator[Ratio]:
        low, high = (0, 4) if node.inputs[0].dtype == np.int16 else (2**-25, math.inf)
        yield Ratio(node.inputs[0].scale * self.beta, low, high)

    def reference(self, node: Node, data: Array) -> Array:
        source, output = node.inputs[0], node.output
        values = centred(data, source)
        below = values - values.max(-1, keepdims=True)
        if data.dtype.kind == "f":
            logs = self.beta * below - np.log(np.exp(self.beta * below).sum(-1, keepdims=True))
            return np.asarray(logs if self.log else np.exp(logs))
        if data.dtype == np.int16:
            return _reference_softmax16(below, source.scale * self.beta)

        mantissa, shift = map(int, split_multiplier(min(self.beta * source.scale * 2**26, INT32_MAX)))
        counted = below >= -((31 << 26) >> shift)
        exponents = multiply(np.where(counted, below, 0), mantissa, shift)
        powers = np.where(counted, transcendental.exp_of_negative(exponents, 26), 0)
        total = saturate(shift_right(powers, 12).sum(-1, keepdims=True), 32)
        if self.log:
            log_total = transcendental.log(total)
            counted &= below > rescale(log_total - 2**31, 2 ** (31 - shift) / mantissa)
            return store(np.where(counted, shift_right(exponents - log_total, 22), -255), output)
        reciprocal, bits = transcendental.reciprocal(total)
        return store(shift_right(high_product(reciprocal, powers), 12 + bits - 8 * output.dtype.itemsize), output)

    def kernel(self, operands: Operands) -> te.Tensor:
        source, result = operands.formats[0], operands.result
        if source.dtype == np.int16:
            return _softmax16(operands.view(0, -1, operands.node.output.shape[-1]), source.scale * self.beta, result)
        if source.dtype == FLOAT32 and not self.log:
            return _float_softmax(operands, float(self.beta))

        def element(row: Row, depth: int, c: Expr) -> Expr:
            m, k = te.reduce_axis(depth, "m"), te.reduce_axis(depth)
            largest = widen(te.max(row(m), axis=m))

            def below(index: Expr) -> Expr:
                return widen(row(index)) - largest

            if source.dtype != FLOAT32:
                return _softmax8(self, below, k, c, source.scale * self.beta, result)
            return below(c) * float(self.beta) - floats.log(
                te.sum(floats.exp_of_negative(below(k) * float(self.beta)), k)
            )

        return _by_rows(operands, element)


@dataclass(frozen=True)
class Normalize(Op):
    """Divides by the L2 norm along the last axis, or by 1e-6 if that is more."""

    types = alike("normalize", 2, "float32", "q8")

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        return list(inputs) if inputs[0] else []

    def fixed_output(self, source: Tensor, dtype: np.dtype[Any]) -> tuple[float, int] | None:
        return 1 / 128, 0

    def reference(self, node: Node, data: Array) -> Array:
        values = centred(data, node.inputs[0])
        squares = np.square(values).sum(-1, keepdims=True)
        if data.dtype.kind == "f":
            return np.asarray(values / np.maximum(np.sqrt(squares), 1e-6))
        mantissa, shift = transcendental.inverse_root(squares)
        return store(multiply(values, mantissa, shift + 7), node.output)

    def kernel(self, operands: Operands) -> te.Tensor:
        source = operands.formats[0]

        def element(row: Row, depth: int, c: Expr) -> Expr:
            k = te.reduce_axis(depth)
            squares = te.sum(source.centre(row(k)) ** 2, k)
            if source.dtype == FLOAT32:
                return row(c) * (1 / te.maximum(floats.sqrt(squares), 1e-6))
            multiplier, shift = fixed.inverse_root(squares)
            return operands.result.store(fixed.multiply(source.centre(row(c)), multiplier, shift + 7))

        return _by_rows(operands, element)


# The reference's arithmetic


def _reference_softmax16(below: Array, scale: float) -> Array:
    def exp(values: Array) -> Array:
        return np.exp(values.astype(np.float64)).astype(np.float32)

    powers = transcendental.look_up16(exp, -10, 0, saturate(rescale(below, scale / (10 / 65535)) + 32767, 16))
    total = powers.sum(-1, keepdims=True)
    zeros = transcendental.leading_zeros(total)
    excess = saturate((((total << zeros - 1) + (1 << 13)) >> 14) - (3 << 15), 16)
    reciprocal = transcendental.look_up16(lambda x: 1 / (1 + x), 0, 1, excess)
    return np.asarray(np.clip((powers * reciprocal + (1 << 30 - zeros)) >> 31 - zeros, 0, 32767))


# The kernel's arithmetic


def _by_rows(operands: Operands, function: Callable[[Row, int, Expr], Expr], name: str = "output") -> te.Tensor:
    """What `function` derives from the whole row is computed once for each row."""
    data = operands.view(0, -1, operands.node.output.shape[-1])
    return te.compute(data.shape, lambda row, c: function(lambda k: data[row, k], data.shape[1], c), name)


def _float_softmax(operands: Operands, beta: float) -> te.Tensor:
    """The exponentials wait in the output, so each is computed once."""

    def exponential(row: Row, depth: int, c: Expr) -> Expr:
        m = te.reduce_axis(depth, "m")
        return floats.exp_of_negative((row(c) - te.max(row(m), axis=m)) * beta)

    powers = operands.draft = _by_rows(operands, exponential, "powers")
    k = te.reduce_axis(powers.shape[1])
    shares = te.compute(powers.shape[0], lambda row: 1 / te.sum(powers[row, k], k), "shares")
    return te.compute(powers.shape, lambda row, c: powers[row, c] * shares[row], "output")


def softmax_scaling(scale: float) -> tuple[int, int]:
    """The (multiplier, shift) that turn a distance between int8 values into Q26."""
    return quantize_multiplier(min(scale * 2**26, fixed.INT32_MAX))


@lru_cache(256)
def exponentials(multiplier: int, shift: int) -> Array:
    """In Q31, by the distance below a row's maximum, as far as TFLM looks."""
    return table_of(lambda gap: fixed.exp(fixed.multiply(-gap, multiplier, shift), 26), 0, min(31 << 26 >> shift, 255))


def _softmax8(op: Softmax, below: Row, k: te.Axis, c: Expr, scale: float, result: Format) -> Expr:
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
def softmax_curve(name: str) -> te.Tensor:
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
    left, right = (widen(softmax_curve(curve)[(inside >> 7) + place]) for place in (256, 257))
    return left + (((right - left) * (inside & 127) + 64) >> 7)


def _softmax16(data: te.Tensor, scale: float, result: Format) -> te.Tensor:
    """A row's powers are kept, since each takes an interpolation."""
    rows, depth = data.shape

    def shares(row: Expr) -> te.Tensor:
        m, k = te.reduce_axis(depth, "m"), te.reduce_axis(depth)
        largest = widen(te.max(data[row, m], axis=m))

        def power(c: Expr) -> Expr:
            return _along("exp", fixed.rescale(widen(data[row, c]) - largest, scale / (10 / 65535)) + 32767).astype(
                "int16"
            )

        powers = te.compute(depth, power, "powers")
        total = te.sum(widen(powers[k]), k)
        zeros = fixed.leading_zeros(total)
        reciprocal = _along("reciprocal", ((((total << (zeros - 1)) >> 13) + 1) >> 1) - 3 * 2**15)
        return te.compute(depth, lambda c: result.store((((widen(powers[c]) * reciprocal) >> (30 - zeros)) + 1) >> 1))

    return each(rows, shares) if rows > 1 else shares(te.const(0, "int32"))
