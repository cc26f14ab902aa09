"""Functions of one element. With eight bits, each becomes a table."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from tvmicro import te
from tvmicro.graph import Array, ops
from tvmicro.kernels.fixed_point import quantize_multiplier
from tvmicro.kernels.generic import fixed, floats
from tvmicro.kernels.generic.operands import NO_CLAMP, Format, Operands, apply_now, table_of
from tvmicro.te import Expr
from tvmicro.te.arithmetic import FLOAT32
from tvmicro.te.expr import call

_BELOW_HALF = float(np.nextafter(np.float32(0.5), np.float32(0)))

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
_QUICKER = {"sigmoid": floats.sigmoid, "tanh": floats.tanh}


def round_to_steps(real: Expr, dtype: str = "int16") -> Expr:
    """Halves go away from zero, and the type's limits saturate."""
    return (real + call("copysign", _BELOW_HALF, real)).astype(dtype).astype("int32")


def unary(op: ops.Unary, operands: Operands) -> te.Tensor:
    source, result = operands.formats[0], operands.result
    if not operands.node.output.quantization:
        return operands.elementwise(_QUICKER.get(op.kind) or (lambda x: _plain(op, x, result)))
    is_mere_clamp = op.kind == "clamp" and source.scale == result.scale
    if source.dtype.itemsize > 1 or is_mere_clamp:
        return operands.elementwise(lambda x: _quantized(op, x, source, result))
    table = te.constant(byte_table(op, source, result))
    return operands.elementwise(lambda x: table[x.astype("uint8")])


@lru_cache(256)
def byte_table(op: ops.Unary, source: Format, result: Format) -> Array:
    return table_of(lambda byte: _quantized(op, byte.astype(source.dtype), source, result), 0, 255)


def _plain(op: ops.Unary, x: Expr, result: Format) -> Expr:
    if op.kind == "clamp":
        return result.store(x, op.clamp)
    if op.kind in ("elu", "leaky_relu"):
        return te.select(x < 0, float(op.alpha) * (call("expm1", x) if op.kind == "elu" else x), x)
    return _REAL[op.kind](x)


def _quantized(op: ops.Unary, stored: Expr, source: Format, result: Format) -> Expr:
    return result.store(_steps(op, source.centre(stored), source, result), op.clamp if op.kind == "clamp" else NO_CLAMP)


def _steps(op: ops.Unary, x: Expr, source: Format, result: Format) -> Expr:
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
            return te.select(x > 0, fixed.multiply(fine, multiplier, shift - 20), 255)
        case "sigmoid" | "tanh" if result.dtype == np.int16:
            return _squash16(op.kind, x, source.scale)
        case "sigmoid" if result[1:] == (1 / 256, -128):
            return _squash8(fixed.sigmoid, x, source.scale, 23, 0)
        case "tanh" if result[1:] == (1 / 128, 0):
            return _squash8(fixed.tanh, x, source.scale, 24, -128)
    return round_to_steps(_plain(op, x * scale, Format(FLOAT32, 1, 0)) * (1 / np.float32(output_scale)))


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
