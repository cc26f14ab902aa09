"""Convolutions and matrix products. Sums run in float64, which holds the integer ones exactly."""

from dataclasses import replace

import numpy as np

from tvmicro.graph import Array, Node, Quantization, Tensor, ops
from tvmicro.reference.elementwise import binary
from tvmicro.reference.quantized import centred, rescale, rescale_wide, scales, store, wrap
from tvmicro.reference.spatial import windows


def _operands(node: Node, data: Array, weights: Array) -> tuple[Array, Array]:
    return centred(data, node.inputs[0]).astype(np.float64), centred(weights, node.inputs[1]).astype(np.float64)


def rescale_sums(sums: Array, bias: Array, real: Array) -> Array:
    """The bias's type picks the accumulator's."""
    total = sums.astype(np.int64) + bias
    return rescale_wide(total, real) if bias.dtype == np.int64 else rescale(wrap(total), real)


def _finish(node: Node, sums: Array, bias: Array, output: Tensor, clamp: ops.Clamp) -> Array:
    if output.dtype.kind == "f":
        return store(sums + bias, output, clamp)
    return store(rescale_sums(sums, bias, node.inputs[0].scale * scales(node.inputs[1]) / output.scale), output, clamp)


def _mix_channels(pixels: Array, weights: Array, groups: int) -> Array:
    """(..., groups × inputs) by (groups × outputs, inputs), each group apart from the others."""
    depth = weights.shape[1]
    sums = pixels.reshape(-1, groups, depth).swapaxes(0, 1) @ weights.reshape(groups, -1, depth).swapaxes(1, 2)
    return np.asarray(sums.swapaxes(0, 1).reshape(*pixels.shape[:-1], -1))


def conv(op: ops.Conv, node: Node, data: Array, weights: Array, bias: Array, addend: Array | None = None) -> Array:
    data, weights = _operands(node, data, weights)
    patches, sums = windows(data, op.window, 0), np.zeros(node.output.shape)
    for row, column in np.ndindex(op.window.size):
        sums += _mix_channels(patches[..., row, column], np.ascontiguousarray(weights[:, row, column]), op.groups)
    if op.residual is None or addend is None:
        return _finish(node, sums, bias, node.output, op.clamp)
    own = node.output
    if own.quantization:
        own = replace(own, quantization=Quantization((op.residual.scale,), (op.residual.zero_point,)))
    add, convolved = ops.Binary("add", op.residual.clamp), _finish(node, sums, bias, own, op.clamp)
    return binary(add, Node(add, (own, node.inputs[3]), node.outputs), convolved, addend)


def depthwise(op: ops.Depthwise, node: Node, data: Array, weights: Array, bias: Array) -> Array:
    data, weights = _operands(node, data, weights)
    patches = windows(np.repeat(data, weights.shape[3] // data.shape[3], axis=3), op.window, 0)
    return _finish(node, np.einsum("nhwcyx,yxc->nhwc", patches, weights[0]), bias, node.output, op.clamp)


def dense(op: ops.Dense, node: Node, data: Array, weights: Array, bias: Array) -> Array:
    data, weights = _operands(node, data, weights)
    return _finish(node, data @ weights.T, bias, node.output, op.clamp)


def transposed_conv(op: ops.TransposedConv, node: Node, data: Array, weights: Array, bias: Array) -> Array:
    data, weights = _operands(node, data, weights)
    window, sums = op.window, np.zeros(node.output.shape)

    def reached(axis: int, tap: int) -> tuple[Array, Array]:
        """The inputs that reach the output through this tap, and where."""
        targets = np.arange(data.shape[axis + 1]) * window.stride[axis] + tap * window.dilation[axis]
        targets -= window.before[axis]
        inside = (targets >= 0) & (targets < sums.shape[axis + 1])
        return np.flatnonzero(inside), targets[inside]

    for row, column in np.ndindex(window.size):
        (rows, to_rows), (columns, to_columns) = reached(0, row), reached(1, column)
        mixed = _mix_channels(data, weights[:, row, column], op.groups)
        sums[:, to_rows[:, None], to_columns] += mixed[:, rows[:, None], columns]
    return _finish(node, sums, bias, node.output, op.clamp)


def matmul(op: ops.MatMul, node: Node, left: Array, right: Array) -> Array:
    left, right = _operands(node, left, right)
    no_bias = np.zeros((), np.int64 if node.output.dtype == np.int16 else np.int32)
    return _finish(node, left @ right, no_bias, node.output, ops.Clamp())
