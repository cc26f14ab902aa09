"""Operators that only move elements."""

import numpy as np

from tvmicro.graph import Array, Node, ops


def strided_slice(op: ops.Slice, node: Node, data: Array) -> Array:
    from_starts = data[tuple(slice(start, None, step) for start, step in zip(op.starts, op.steps, strict=True))]
    return np.asarray(from_starts[tuple(slice(length) for length in node.output.shape)])


def gather(op: ops.Gather, node: Node, data: Array, indices: Array) -> Array:
    positions = indices.astype(np.int64)
    return np.take(data, np.where(positions < 0, positions + data.shape[op.axis], positions), op.axis, mode="clip")


def pad(op: ops.Pad, node: Node, data: Array) -> Array:
    widths = list(zip(op.before, op.after, strict=True))
    if not widths:
        return data
    return np.pad(data, widths, constant_values=op.value) if op.mode == "constant" else np.pad(data, widths, op.mode)
