"""Operators that only move elements."""

import math

import numpy as np

from tvmicro import te
from tvmicro.graph import ops
from tvmicro.kernels.generic.operands import Access, Operands, compact, dense_strides, widen


def _copy(operands: Operands, strides: list[int], offset: int = 0) -> te.Tensor:
    return operands.gather([Access(0, strides, offset)], lambda x: x)


def reshape(op: ops.Reshape, operands: Operands) -> te.Tensor:
    return _copy(operands, dense_strides(operands.node.output.shape))


def transpose(op: ops.Transpose, operands: Operands) -> te.Tensor:
    strides = dense_strides(operands.node.inputs[0].shape)
    return _copy(operands, [strides[axis] for axis in op.order])


def strided_slice(op: ops.Slice, operands: Operands) -> te.Tensor:
    axes = list(
        zip(dense_strides(operands.node.inputs[0].shape), op.starts, op.steps, operands.node.output.shape, strict=True)
    )
    strides = [stride * step * (length > 1) for stride, _, step, length in axes]
    return _copy(operands, strides, sum(stride * start for stride, start, _, _ in axes))


def broadcast(op: ops.Broadcast, operands: Operands) -> te.Tensor:
    return operands.elementwise(lambda x: x, may_overlap=False)


def concat(op: ops.Concat, operands: Operands) -> te.Tensor:
    rows = math.prod(operands.node.output.shape[: op.axis])
    return te.concatenate([operands.view(n, rows, -1) for n in range(len(operands.formats))], 1, "output")


def gather(op: ops.Gather, operands: Operands) -> te.Tensor:
    source, chosen = operands.node.inputs
    length = source.shape[op.axis]
    data = operands.view(0, math.prod(source.shape[: op.axis]), length, -1)
    if chosen.is_constant:
        given = chosen.value.ravel().astype(np.int64)
        position = compact(np.clip(given + length * (given < 0), 0, length - 1), "indices")
    else:
        indices = operands.view(1, -1, name="indices")

        def position(n: te.Axis) -> te.Expr:
            index = widen(indices[n])
            return te.clip(te.select(index < 0, index + length, index), 0, length - 1)

    shape = (data.shape[0], chosen.size, data.shape[2])
    return te.compute(shape, lambda outer, n, inner: data[outer, position(n), inner], "output")


def pad(op: ops.Pad, operands: Operands) -> te.Tensor:
    data = operands.view(0)
    if op.mode == "constant":
        return te.pad(data, op.before, op.after, op.value, "output")

    def source(position: te.Axis, before: int, length: int) -> te.Expr:
        if op.mode == "edge" or length in (1, position.extent):
            return te.clip(position - before, 0, length - 1)
        repeats_edge = op.mode == "symmetric"
        period = 2 * (length - 1 + repeats_edge)
        phase = (position + -before % period) % period
        return te.minimum(phase, period - repeats_edge - phase)

    shape = operands.node.output.shape
    return te.compute(shape, lambda *axes: data[tuple(map(source, axes, op.before, data.shape))], "output")
