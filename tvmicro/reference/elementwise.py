"""Arithmetic between two tensors, comparisons, and changes of type."""

from collections.abc import Callable

import numpy as np

from tvmicro.graph import Array, Node, Tensor, ops
from tvmicro.reference.quantized import (
    centred,
    high_product,
    multiply,
    rescale,
    round_away,
    split_multiplier,
    store,
    wrap,
)
from tvmicro.reference.transcendental import leading_zeros, reciprocal


def _divide(left: Array, right: Array) -> Array:
    if left.dtype.kind == "f":
        return np.asarray(left / right)
    return np.asarray((left - np.fmod(left, right)) // right)


_PLAIN: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "and": np.logical_and,
    "div": _divide,
    "floor_div": lambda left, right: np.floor(left / right) if left.dtype.kind == "f" else left // right,
    "floor_mod": np.mod,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "mul": np.multiply,
    "or": np.logical_or,
    "pow": lambda left, right: np.power(left.astype(np.float64), right),
    "prelu": lambda left, right: np.where(left >= 0, left, left * right),
    "squared_difference": lambda left, right: np.square(left - right),
    "sub": np.subtract,
}


def binary(op: ops.Binary, node: Node, left: Array, right: Array) -> Array:
    if node.output.quantization:
        return store(_quantized(op.kind, node, left, right), node.output, op.clamp)
    result = _PLAIN[op.kind](left, right)
    return result if op.clamp == ops.Clamp() else store(result, node.output, op.clamp)


def _quantized(kind: str, node: Node, left: Array, right: Array) -> Array:
    first, second, output = *node.inputs, node.output
    left, right = centred(left, first), centred(right, second)
    if kind in ("maximum", "minimum"):
        return _PLAIN[kind](left, right)
    if kind == "div":
        return _quotient(left, right, first.scale / (second.scale * output.scale))
    if kind in ("mul", "prelu"):
        product = rescale(left * right, first.scale * second.scale / output.scale)
        return product if kind == "mul" else np.where(left >= 0, rescale(left, first.scale / output.scale), product)

    # The rest bring both sides to one finer scale.
    common = 2 * max(first.scale, second.scale)
    is_wide = output.dtype == np.int16
    bits = (0 if is_wide else 7) if kind == "squared_difference" else (15 if is_wide else 20)
    left, right = rescale(left << bits, first.scale / common), rescale(right << bits, second.scale / common)
    if kind == "squared_difference":
        return rescale(wrap(np.square(left - right)), common * common / (4**bits * output.scale))
    return rescale(_PLAIN[kind](left, right), common / (2**bits * output.scale))


def _quotient(left: Array, right: Array, real: float) -> Array:
    """TFLM leaves a divisor of zero undefined. Here it counts as one step."""
    dividend = np.where(right < 0, -left, left)
    inverse, bits = reciprocal(np.maximum(np.abs(right), 1))
    headroom = leading_zeros(np.where(dividend < 0, ~dividend, dividend)) - 1
    mantissa, shift = split_multiplier(real)
    return multiply(high_product(dividend << headroom, inverse), mantissa, np.maximum(shift - bits - headroom, -40))


def compare(op: ops.Compare, node: Node, left: Array, right: Array) -> Array:
    def comparable(values: Array, tensor: Tensor) -> Array:
        return rescale(centred(values, tensor) << 8, tensor.scale) if tensor.quantization else values

    return np.asarray(getattr(np, op.kind)(comparable(left, node.inputs[0]), comparable(right, node.inputs[1])))


def _parameters(tensor: Tensor, dtype: type[np.floating]) -> tuple[Array, Array]:
    """The scales and zero points, shaped to broadcast."""
    if not tensor.quantization:
        return np.ones((), dtype), np.zeros((), dtype)
    shape = [-1 if axis == tensor.quantization.axis else 1 for axis in range(len(tensor.shape))]
    scales, zero_points = (np.array(v, dtype) for v in (tensor.quantization.scales, tensor.quantization.zero_points))
    return scales.reshape(shape), zero_points.reshape(shape)


def convert(op: ops.Convert, node: Node, data: Array) -> Array:
    source, output = node.inputs[0], node.output
    if output.dtype.kind == "f":
        scales, zero_points = _parameters(source, np.float64 if data.itemsize > 2 else np.float32)
        return np.asarray((data - zero_points) * scales)
    if source.dtype.kind == "f":
        scales, zero_points = _parameters(output, np.float32)
        return _to_integers(round_away(data / scales).astype(np.float64) + zero_points, output)
    return store(rescale(wrap(centred(data, source)), source.scale / output.scale), output)


def _to_integers(values: Array, tensor: Tensor) -> Array:
    limits = np.iinfo(tensor.dtype)
    too_large = values >= float(limits.max)  # which float64 may round upward
    inside = np.maximum(np.nan_to_num(np.where(too_large, 0, values), nan=tensor.zero_point), limits.min)
    return np.where(too_large, limits.max, inside.astype(tensor.dtype))


def cast(op: ops.Cast, node: Node, data: Array) -> Array:
    if data.dtype.kind == "f" and node.output.dtype.kind in "iu":
        return _to_integers(data.astype(np.float64), node.output)
    return data.astype(node.output.dtype)
