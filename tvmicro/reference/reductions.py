"""Reductions, and the operators that scale a row by one."""

import math

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.reference import transcendental
from tvmicro.reference.quantized import (
    INT32_MAX,
    centred,
    high_product,
    multiply,
    rescale,
    saturate,
    shift_right,
    split_multiplier,
    store,
    wrap,
)


def reduce(op: ops.Reduce, node: Node, data: Array) -> Array:
    source, output = node.inputs[0], node.output
    count = math.prod(data.shape[axis] for axis in op.axes)
    if op.kind in ("argmax", "argmin"):
        return np.asarray(getattr(np, op.kind)(data, op.axes[0]))
    if op.kind in ("max", "min") or not output.quantization:
        return np.asarray(getattr(np, op.kind)(data.astype(np.float64) if data.dtype.kind == "f" else data, op.axes))
    mantissa, shift = map(int, split_multiplier(source.scale / output.scale))
    if op.kind == "mean":
        extra = min(count.bit_length() - 1, 31 + shift)
        mantissa, shift = (mantissa << extra) // count, shift - extra
    return store(multiply(wrap(np.asarray(centred(data, source).sum(op.axes))), mantissa, shift), output)


def softmax(op: ops.Softmax, node: Node, data: Array) -> Array:
    source, output = node.inputs[0], node.output
    values = centred(data, source)
    below = values - values.max(-1, keepdims=True)
    if data.dtype.kind == "f":
        logs = op.beta * below - np.log(np.exp(op.beta * below).sum(-1, keepdims=True))
        return np.asarray(logs if op.log else np.exp(logs))
    if data.dtype == np.int16:
        return _softmax16(below, source.scale * op.beta)

    mantissa, shift = map(int, split_multiplier(min(op.beta * source.scale * 2**26, INT32_MAX)))
    counted = below >= -((31 << 26) >> shift)
    exponents = multiply(np.where(counted, below, 0), mantissa, shift)
    powers = np.where(counted, transcendental.exp_of_negative(exponents, 26), 0)
    total = saturate(shift_right(powers, 12).sum(-1, keepdims=True), 32)
    if op.log:
        log_total = transcendental.log(total)
        counted &= below > rescale(log_total - 2**31, 2 ** (31 - shift) / mantissa)
        return store(np.where(counted, shift_right(exponents - log_total, 22), -255), output)
    reciprocal, bits = transcendental.reciprocal(total)
    return store(shift_right(high_product(reciprocal, powers), 12 + bits - 8 * output.dtype.itemsize), output)


def _softmax16(below: Array, scale: float) -> Array:
    def exp(values: Array) -> Array:
        return np.exp(values.astype(np.float64)).astype(np.float32)

    powers = transcendental.look_up16(exp, -10, 0, saturate(rescale(below, scale / (10 / 65535)) + 32767, 16))
    total = powers.sum(-1, keepdims=True)
    zeros = transcendental.leading_zeros(total)
    excess = saturate((((total << zeros - 1) + (1 << 13)) >> 14) - (3 << 15), 16)
    reciprocal = transcendental.look_up16(lambda x: 1 / (1 + x), 0, 1, excess)
    return np.asarray(np.clip((powers * reciprocal + (1 << 30 - zeros)) >> 31 - zeros, 0, 32767))


def normalize(op: ops.Normalize, node: Node, data: Array) -> Array:
    values = centred(data, node.inputs[0])
    squares = np.square(values).sum(-1, keepdims=True)
    if data.dtype.kind == "f":
        return np.asarray(values / np.maximum(np.sqrt(squares), 1e-6))
    mantissa, shift = transcendental.inverse_root(squares)
    return store(multiply(values, mantissa, shift + 7), node.output)
