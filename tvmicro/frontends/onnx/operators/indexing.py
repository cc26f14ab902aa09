"""Operators that pick or replace elements by their position."""

import math
from collections.abc import Sequence

import numpy as np

from tvmicro.frontends import composites
from tvmicro.frontends.onnx.assembler import OnnxAssembler
from tvmicro.frontends.onnx.operators.registry import axes_of, converts, integers, known, one_of
from tvmicro.graph import Array, Tensor, ops
from tvmicro.graph.shapes import axis_of, require


@converts("Slice")
def slice_(
    g: OnnxAssembler,
    x: Tensor,
    listed_starts: Tensor | None = None,
    listed_ends: Tensor | None = None,
    listed_axes: Tensor | None = None,
    listed_steps: Tensor | None = None,
    *,
    starts: Sequence[int] | None = None,
    ends: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
) -> Tensor:
    starts, ends = integers(listed_starts or starts, "starts"), integers(listed_ends or ends, "ends")
    axes = axes_of(integers(listed_axes or axes, "axes") or range(len(starts)), len(x.shape))
    steps = integers(listed_steps, "steps") or [1] * len(starts)
    kept = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Going backwards from before the first element, ONNX keeps that element and Python does not.
        kept[axis] = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
    return g.slice(x, kept)


@converts("ReverseSequence", remark="constant lengths")
def reverse_sequence(
    g: OnnxAssembler, x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    require({batch_axis, time_axis} == {0, 1}, "its batch and time must be the first two axes")
    time, rows = range(x.shape[time_axis]), []
    for row, length in zip(range(x.shape[batch_axis]), integers(lengths, "lengths"), strict=True):
        require(0 <= length <= len(time), f"a sequence has the length {length}")
        parts = [{batch_axis: range(row, row + 1), time_axis: part} for part in (time[:length][::-1], time[length:])]
        rows.append(g.concat([g.slice(x, part) for part in parts], time_axis))
    return g.concat(rows, batch_axis)


@converts("Gather")
def gather(g: OnnxAssembler, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_of(axis, len(x.shape))
    if indices.is_constant:
        return g.take(x, _positions(g, indices.value, x.shape[axis]), axis)
    return g.apply(ops.Gather(axis), x, indices)


@converts("GatherElements", remark="constant indices")
def gather_elements(g: OnnxAssembler, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_of(axis, len(x.shape))
    positions = _positions(g, known(indices, "indices"), x.shape[axis])
    coordinates = list(np.indices(indices.shape, sparse=True))
    coordinates[axis] = positions
    return g.take(g.reshape(x, (x.size,)), np.ravel_multi_index(coordinates, x.shape), 0)


@converts("GatherND", remark="constant indices, batch_dims = 0")
def gather_nd(g: OnnxAssembler, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    one_of("batch_dims", batch_dims, 0)
    depth = indices.shape[-1]
    rows = g.reshape(x, (math.prod(x.shape[:depth]), *x.shape[depth:]))
    return g.take(rows, _flat_positions(g, known(indices, "indices"), x.shape[:depth]), 0)


@converts("ScatterND", remark="constant indices, no reduction")
def scatter_nd(g: OnnxAssembler, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    """PyTorch writes `x[..., a:b] = y` so, with an index for each element. Such a box is joined to the rest."""
    one_of("reduction", reduction, "none")
    depth = indices.shape[-1]
    outer, inner = x.shape[:depth], x.shape[depth:]
    require(updates.shape == indices.shape[:-1] + inner, "the shapes of its updates and indices do not match")
    if not updates.size:
        return x
    if not depth:
        require(updates.size == x.size, "it writes an element twice")
        return g.reshape(updates, x.shape)
    targets = _flat_positions(g, known(indices, "indices"), outer).ravel()
    box = [range(int(axis.min()), int(axis.max()) + 1) for axis in np.unravel_index(targets, outer)]
    if math.prod(map(len, box)) == len(targets) and (np.diff(targets) > 0).all():
        return composites.paste(g, x, g.reshape(updates, (*map(len, box), *inner)), box)
    count = math.prod(outer)
    g.reserve(count)
    sources = np.arange(count)
    sources[targets] = count + np.arange(len(targets))
    rows = g.concat([g.reshape(x, (count, *inner)), g.reshape(updates, (len(targets), *inner))], 0)
    return g.reshape(g.take(rows, sources, 0), x.shape)


def _positions(g: OnnxAssembler, indices: Array, length: int) -> Array:
    g.reserve(indices.size)
    require(indices.dtype.kind == "i", "its indices are not integers")
    require(((-length <= indices) & (indices < length)).all(), f"an index lies outside its axis of {length}")
    return np.asarray(indices % length)


def _flat_positions(g: OnnxAssembler, coordinates: Array, shape: Sequence[int]) -> Array:
    g.reserve(math.prod(coordinates.shape[:-1]))
    flat = np.zeros(coordinates.shape[:-1], np.int64)
    for axis, length in enumerate(shape):
        flat = flat * length + _positions(g, coordinates[..., axis], length)
    return np.asarray(flat)
