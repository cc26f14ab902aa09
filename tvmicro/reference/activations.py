"""Functions of one element."""

import math
from collections.abc import Callable

import numpy as np

from tvmicro.graph import Array, Node, Tensor, ops
from tvmicro.reference import transcendental
from tvmicro.reference.quantized import (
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

_erf = np.vectorize(math.erf, otypes=[np.float64])

_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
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
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sign": np.sign,
    "sin": np.sin,
    "softplus": lambda x: np.logaddexp(x, 0),
    "sqrt": np.sqrt,
    "tanh": np.tanh,
}
sigmoid = _FUNCTIONS["sigmoid"]


def _plain(op: ops.Unary, values: Array) -> Array:
    x = values.astype(np.float64) if values.dtype.kind == "f" else values
    match op.kind:
        case "clamp":
            low, high = np.array([op.clamp.low, op.clamp.high]).astype(x.dtype)
            return np.where(x > op.clamp.high, high, np.where(x < op.clamp.low, low, x))
        case "elu":
            return np.where(x < 0, op.alpha * np.expm1(x), x)
        case "leaky_relu":
            return np.where(x < 0, op.alpha * x, x)
    return _FUNCTIONS[op.kind](x)


def unary(op: ops.Unary, node: Node, data: Array) -> Array:
    source, output = node.inputs[0], node.output
    if not output.quantization:
        return _plain(op, data)
    clamp = op.clamp if op.kind == "clamp" else ops.Clamp()
    return store(_quantized(op, centred(data, source), source, output), output, clamp)


def _quantized(op: ops.Unary, values: Array, source: Tensor, output: Tensor) -> Array:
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
            return _hard_swish(values, scale, output_scale)
        case "rsqrt":
            mantissa, shift = transcendental.inverse_root(values)
            factor, power = split_multiplier(1 / (math.sqrt(scale) * output_scale))
            result = multiply(multiply(np.ones_like(values), mantissa, shift + 20), factor, power - 20)
            return np.where(values <= 0, 255, result)
        case "sigmoid" | "tanh" if output.dtype == np.int16:
            return _squash16(op.kind, values, source.scale)
        case "sigmoid" if (output.scale, output.zero_point) == (1 / 256, -128):
            return _squash8(transcendental.sigmoid, values, source.scale, 23, (0, 255))
        case "tanh" if (output.scale, output.zero_point) == (1 / 128, 0):
            return _squash8(transcendental.tanh, values, source.scale, 24, (-128, 127))
    real = _plain(op, values.astype(np.float32) * np.float32(scale)).astype(np.float32)
    return saturate(np.nan_to_num(round_away(real * (1 / np.float32(output_scale)))), 16).astype(np.int64)


def _squash8(
    function: Callable[[Array], Array], values: Array, scale: float, dropped_bits: int, ends: tuple[int, int]
) -> Array:
    mantissa, shift = split_multiplier(scale * 2**27)
    radius = math.floor(15 * 2.0 ** (27 - int(shift)))
    inside = shift_right(function(multiply(values, mantissa, shift)), dropped_bits)
    return np.select([values <= -radius, values >= radius], ends, inside)


def _squash16(kind: str, values: Array, scale: float) -> Array:
    power = math.log2(scale)
    multiplier, shift = scale * 4096 * 3, 0
    if abs(power - round(power)) < 1e-3 and round(power) in ((-12,) if kind == "sigmoid" else (-12, -11)):
        multiplier = 3 << round(power) + 12
    else:
        while multiplier <= 32767 / 2 and shift <= 30:
            multiplier, shift = multiplier * 2, shift + 1
    argument = wrap(values * int(multiplier) + (1 << shift >> 1)) >> shift  # it does wrap in real models
    return transcendental.sigmoid16(argument) if kind == "sigmoid" else transcendental.tanh16(argument)


def _hard_swish(values: Array, scale: float, output_scale: float) -> Array:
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
