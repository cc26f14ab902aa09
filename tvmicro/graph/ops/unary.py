"""Functions of one element. With eight bits, each kernel is a table."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, Literal, get_args

import numpy as np

from tvmicro import te
from tvmicro.graph.arrays import transcendental
from tvmicro.graph.arrays.quantized import (
    centred,
    high_product,
    multiply,
    rescale,
    round_away,
    saturate,
    shift_right,
    split_multiplier,
    store,
    wrap,
)
from tvmicro.graph.attributes import NO_CLAMP, Clamp
from tvmicro.graph.expressions import fixed, floats
from tvmicro.graph.expressions.operands import Format, Operands, apply_now, table_of
from tvmicro.graph.expressions.scaling import quantize_multiplier
from tvmicro.graph.ir import Array, Node, Tensor
from tvmicro.graph.ops.base import Op, Ratio
from tvmicro.graph.shapes import Shape, require
from tvmicro.graph.types import INDICES, NUMBERS, alike
from tvmicro.te import Expr
from tvmicro.te.arithmetic import FLOAT32
from tvmicro.te.expr import call

Function = Literal[
    "abs",
    "ceil",
    "clamp",
    "cos",
    "elu",
    "erf",
    "exp",
    "floor",
    "gelu",
    "gelu_tanh",
    "hard_swish",
    "leaky_relu",
    "log",
    "neg",
    "not",
    "round",
    "rsqrt",
    "sigmoid",
    "sign",
    "sin",
    "softplus",
    "sqrt",
    "tanh",
]


@dataclass(frozen=True)
class Unary(Op):
    """Only "clamp" reads `clamp`, and only "elu" and "leaky_relu" read `alpha`. "round" takes halves to even."""

    kind: Function
    alpha: float = 0.0
    clamp: Clamp = NO_CLAMP

    types: ClassVar = {
        **alike(" ".join(get_args(Function)), 2, "float32", "q8"),
        **alike("leaky_relu rsqrt sigmoid tanh", 2, *NUMBERS),
        **alike("abs", 2, *NUMBERS, *INDICES, "int16"),
        **alike("clamp", 2, *NUMBERS, *INDICES),
        **alike("neg", 2, "float32", "q8", *INDICES),
        **alike("not", 2, "bool"),
    }
    is_elementwise = True

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        return list(inputs)

    def check(self, node: Node) -> None:
        require(math.isfinite(self.alpha), "alpha is not finite")
        super().check(node)

    def fixed_output(self, source: Tensor, dtype: np.dtype[Any]) -> tuple[float, int] | None:
        return (1 / 32768, 0) if self.kind in ("sigmoid", "tanh") and dtype == np.int16 else None

    def ratios(self, node: Node) -> Iterator[Ratio]:
        scale, ratio = node.inputs[0].scale, node.inputs[0].scale / node.output.scale
        match self.kind:
            case "sigmoid" | "tanh":
                yield Ratio(scale, 2**-40, 2**17)
            case "hard_swish":
                yield Ratio(ratio, 2**-20, 127.99)
                yield Ratio(scale, 2**-20, 2**7)
            case "rsqrt":
                yield Ratio(1 / (math.sqrt(scale) * node.output.scale), 2**-11, 2**30)
            case "leaky_relu":
                yield Ratio(ratio * max(1, abs(self.alpha)), 0, 2**30)
            case "abs" | "clamp":
                yield Ratio(ratio, 0, 2**30)

    def reference(self, node: Node, data: Array) -> Array:
        source, output = node.inputs[0], node.output
        if not output.quantization:
            return _reference_plain(self, data)
        clamp = self.clamp if self.kind == "clamp" else Clamp()
        return store(_reference_quantized(self, centred(data, source), source, output), output, clamp)

    def kernel(self, operands: Operands) -> te.Tensor:
        source, result = operands.formats[0], operands.result
        if not operands.node.output.quantization:
            return operands.elementwise(lambda x: _quickly(self, x, result))
        is_mere_clamp = self.kind == "clamp" and source.scale == result.scale
        if source.dtype.itemsize > 1 or is_mere_clamp:
            return operands.elementwise(lambda x: _quantized(self, x, source, result))
        table = te.constant(byte_table(self, source, result))
        return operands.elementwise(lambda x: table[x.astype("uint8")])


# The reference's arithmetic


_erf = np.vectorize(math.erf, otypes=[np.float64])

_REFERENCES: dict[str, Callable[[Array], Array]] = {
    "abs": np.abs,
    "ceil": np.ceil,
    "cos": np.cos,
    "erf": _erf,
    "exp": np.exp,
    "floor": np.floor,
    "gelu": lambda x: x / 2 * (1 + _erf(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "log": np.log,
    "neg": np.negative,
    "not": np.logical_not,
    "round": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": transcendental.sigmoid,
    "sign": np.sign,
    "sin": np.sin,
    "softplus": lambda x: np.logaddexp(x, 0),
    "sqrt": np.sqrt,
    "tanh": np.tanh,
}


def _reference_plain(op: Unary, values: Array) -> Array:
    x = values.astype(np.float64) if values.dtype.kind == "f" else values
    match op.kind:
        case "clamp":
            low, high = np.array([op.clamp.low, op.clamp.high]).astype(x.dtype)
            return np.where(x > op.clamp.high, high, np.where(x < op.clamp.low, low, x))
        case "elu":
            return np.where(x < 0, op.alpha * np.expm1(x), x)
        case "leaky_relu":
            return np.where(x < 0, op.alpha * x, x)
    return _REFERENCES[op.kind](x)


def _reference_quantized(op: Unary, values: Array, source: Tensor, output: Tensor) -> Array:
    scale, output_scale = source.scale, output.scale
    match op.kind:
        case "clamp":
            return rescale(values, scale / output_scale)
        case "abs":
            return rescale(np.abs(values), scale / output_scale)
        case "leaky_relu":
            leaked = rescale(values, scale * abs(op.alpha) / output_scale)
            return np.where(values >= 0, rescale(values, scale / output_scale), -leaked if op.alpha < 0 else leaked)
        case "hard_swish":
            return _reference_hard_swish(values, scale, output_scale)
        case "rsqrt":
            mantissa, shift = transcendental.inverse_root(values)
            factor, power = split_multiplier(1 / (math.sqrt(scale) * output_scale))
            result = multiply(multiply(np.ones_like(values), mantissa, shift + 20), factor, power - 20)
            return np.where(values <= 0, 65535, result)
        case "sigmoid" | "tanh" if output.dtype == np.int16:
            return _reference_squash16(op.kind, values, source.scale)
        case "sigmoid" if (output.scale, output.zero_point) == (1 / 256, -128):
            return _reference_squash8(transcendental.sigmoid32, values, source.scale, 23, (0, 255))
        case "tanh" if (output.scale, output.zero_point) == (1 / 128, 0):
            return _reference_squash8(transcendental.tanh32, values, source.scale, 24, (-128, 127))
    real = _reference_plain(op, values.astype(np.float32) * np.float32(scale)).astype(np.float32)
    return saturate(np.nan_to_num(round_away(real * (1 / np.float32(output_scale)))), 16).astype(np.int64)


def _reference_squash8(
    function: Callable[[Array], Array], values: Array, scale: float, dropped_bits: int, ends: tuple[int, int]
) -> Array:
    mantissa, shift = split_multiplier(scale * 2**27)
    radius = math.floor(15 * 2.0 ** (27 - int(shift)))
    inside = shift_right(function(multiply(values, mantissa, shift)), dropped_bits)
    return np.select([values <= -radius, values >= radius], ends, inside)


def _reference_squash16(kind: str, values: Array, scale: float) -> Array:
    power = math.log2(scale)
    multiplier, shift = scale * 4096 * 3, 0
    if abs(power - round(power)) < 1e-3 and round(power) in ((-12,) if kind == "sigmoid" else (-12, -11)):
        multiplier = 3 << round(power) + 12
    else:
        while multiplier <= 32767 / 2 and shift <= 30:
            multiplier, shift = multiplier * 2, shift + 1
    argument = wrap(values * int(multiplier) + (1 << shift >> 1)) >> shift  # it does wrap in real models
    return transcendental.sigmoid16(argument) if kind == "sigmoid" else transcendental.tanh16(argument)


def _reference_hard_swish(values: Array, scale: float, output_scale: float) -> Array:
    """In 16 bits throughout: x on the output's scale, times a ramp from 0 at -3 to 1 at 3."""

    def short_multiplier(real: float) -> tuple[int, int]:
        mantissa, shift = split_multiplier(real)
        return min((int(mantissa) + 0x8000) >> 16, 0x7FFF), int(shift)

    fine, fine_scale = values << 7, scale / 128
    mantissa, shift = short_multiplier(fine_scale / (3 / 32768))
    ramp = high_product(saturate(fine << max(shift - 1, 0), 16), mantissa, 16)
    ramp = saturate(ramp << 1, 16) if shift > 0 else shift_right(ramp, -shift)
    mantissa, shift = short_multiplier(fine_scale / output_scale)
    product = ((ramp + 0x8000) >> 1) * high_product(fine, mantissa, 16)
    return shift_right(np.sign(product) * (np.abs(product) >> 15), -shift)


# The kernel's arithmetic


_REAL: dict[str, Callable[[Expr], Expr]] = {
    "abs": abs,
    "ceil": te.ceil,
    "cos": te.cos,
    "erf": te.erf,
    "exp": te.exp,
    "floor": te.floor,
    "gelu": lambda x: 0.5 * x * call("erfc", x * -math.sqrt(0.5)),
    "gelu_tanh": lambda x: x * floats.sigmoid(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x)),
    "hard_swish": lambda x: x * te.clip(x + 3, 0, 6) * (1 / 6),
    "log": te.log,
    "neg": lambda x: -x,
    "not": lambda x: ~x,
    "round": te.round,
    "rsqrt": lambda x: 1 / floats.sqrt(x),
    "sigmoid": te.sigmoid,
    "sign": lambda x: te.select(x > 0, 1, te.select(x < 0, -1, x)),
    "sin": te.sin,
    "softplus": lambda x: te.maximum(x, 0) + call("log1p", te.exp(-abs(x))),
    "sqrt": floats.sqrt,
    "tanh": te.tanh,
}

# Tables keep the library's functions, whose last bit can decide an entry.
_QUICKER = {
    function.__name__: function
    for function in (floats.erf, floats.exp, floats.gelu, floats.log, floats.sigmoid, floats.softplus, floats.tanh)
}


@lru_cache(256)
def byte_table(op: Unary, source: Format, result: Format) -> Array:
    return table_of(lambda byte: _quantized(op, byte.astype(source.dtype), source, result), 0, 255)


def _quickly(op: Unary, x: Expr, result: Format) -> Expr:
    if op.kind == "elu":
        return te.select(x < 0, float(op.alpha) * floats.expm1_of_negative(x), x)
    return _QUICKER[op.kind](x) if op.kind in _QUICKER else _plain(op, x, result)


def _plain(op: Unary, x: Expr, result: Format) -> Expr:
    if op.kind == "clamp":
        return result.store(x, op.clamp)
    if op.kind in ("elu", "leaky_relu"):
        return te.select(x < 0, float(op.alpha) * (call("expm1", x) if op.kind == "elu" else x), x)
    return _REAL[op.kind](x)


def _quantized(op: Unary, stored: Expr, source: Format, result: Format) -> Expr:
    return result.store(_steps(op, source.centre(stored), source, result), op.clamp if op.kind == "clamp" else NO_CLAMP)


def _steps(op: Unary, x: Expr, source: Format, result: Format) -> Expr:
    scale, output_scale = source.scale, result.scale
    match op.kind:
        case "abs" | "clamp":
            return fixed.rescale(abs(x) if op.kind == "abs" else x, scale / output_scale)
        case "leaky_relu":
            leak = fixed.rescale(x, scale * abs(op.alpha) / output_scale)
            return te.select(x < 0, -leak if op.alpha < 0 else leak, fixed.rescale(x, scale / output_scale))
        case "hard_swish":
            return _hard_swish(x, scale / 128, output_scale)
        case "rsqrt":
            root, root_shift = fixed.inverse_root(x)
            multiplier, shift = quantize_multiplier(1 / (math.sqrt(scale) * output_scale))
            fine = fixed.multiply(te.const(1, "int32"), root, root_shift + 20)
            return te.select(x > 0, fixed.multiply(fine, multiplier, shift - 20), 65535)
        case "sigmoid" | "tanh" if result.dtype == np.int16:
            return _squash16(op.kind, x, source.scale)
        case "sigmoid" if result[1:] == (1 / 256, -128):
            return _squash8(fixed.sigmoid, x, source.scale, 23, 0)
        case "tanh" if result[1:] == (1 / 128, 0):
            return _squash8(fixed.tanh, x, source.scale, 24, -128)
    return fixed.round_to_steps(_plain(op, x * scale, Format(FLOAT32, 1, 0)) * (1 / np.float32(output_scale)))


def _squash8(function: Callable[[Expr], Expr], x: Expr, scale: float, surplus_bits: int, lowest: int) -> Expr:
    multiplier, shift = quantize_multiplier(scale * 2**27)
    radius = math.floor(math.ldexp(15, 27 - shift))
    curve = te.constant(apply_now(function, table_of(lambda x: fixed.multiply(x, multiplier, shift), -255, 255)))
    inside = fixed.round_shift(curve[x + 255], surplus_bits)
    return te.select(x <= -radius, lowest, te.select(x >= radius, lowest + 255, inside))


def _squash16(kind: str, x: Expr, scale: float) -> Expr:
    exponent = round(math.log2(scale))
    if abs(math.log2(scale) - exponent) < 1e-3 and (exponent == -12 or (exponent, kind) == (-11, "tanh")):
        argument = x * (3 << exponent + 12)
    else:
        shift = next((shift for shift in range(31) if math.ldexp(scale * 12288, shift) > 32767 / 2), 31)
        argument = (x * int(math.ldexp(scale * 12288, shift)) + (1 << shift >> 1)) >> shift
    return fixed.sigmoid16(argument) if kind == "sigmoid" else fixed.tanh16(argument)


def _hard_swish(x: Expr, fine_scale: float, output_scale: float) -> Expr:
    def scaled(value: Expr, multiplier: int) -> Expr:
        return fixed.saturate((value * fixed.short_multiplier(multiplier) + 2**14) >> 15, 16)

    multiplier, shift = quantize_multiplier(fine_scale / (3 / 32768))
    ramp = scaled(fixed.saturate(fixed.wide(x) << (7 + max(shift - 1, 0)), 16), multiplier)
    ramp = fixed.saturate(ramp * 2, 16) if shift > 0 else fixed.round_shift(ramp, -shift)
    multiplier, shift = quantize_multiplier(fine_scale / output_scale)
    product = ((ramp + 2**15) >> 1) * scaled(x << 7, multiplier)
    return fixed.round_shift(te.select(product < 0, -(-product >> 15), product >> 15), -shift)
