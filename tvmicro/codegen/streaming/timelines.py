"""Which rows of a model's tensors only move along when its window does."""

import math
from dataclasses import replace
from typing import NamedTuple, TypeVar, cast

import numpy as np

from tvmicro.graph import Array, Graph, Node, Tensor, constant, ops
from tvmicro.graph.shapes import spans

_Axes = TypeVar("_Axes", bound=tuple[int, ...])


class Timeline(NamedTuple):
    """A tensor's rows along `axis` follow each other in time, `pitch` steps of the input apart.

    The `inner` ones see no padding, so each is the same function of the input around it.
    """

    axis: int
    pitch: int
    inner: range


class Reach(NamedTuple):
    """Output row r reads, of every activation, the rows r × stride - before + k × dilation for k below `size`."""

    stride: int = 1
    before: int = 0
    size: int = 1
    dilation: int = 1

    @property
    def extent(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def span(self, rows: range) -> range:
        """Padding included."""
        return range(rows.start * self.stride - self.before, rows[-1] * self.stride - self.before + self.extent)

    def within(self, inputs: range, length: int) -> range:
        """The output rows that read only those input rows."""
        first = -(-(inputs.start + self.before) // self.stride)
        return overlap(range(first, (inputs.stop + self.before - self.extent) // self.stride + 1), range(length))


def overlap(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))


def _regrouped(source: Tensor, result: Tensor, axis: int) -> tuple[int, Reach] | None:
    """A reshape keeps time if each of its rows is a whole number of the input's."""
    outer, length = math.prod(source.shape[:axis]), source.shape[axis]
    for at, rows in enumerate(result.shape):
        if math.prod(result.shape[:at]) == outer and rows > 1 and length % rows == 0:
            return at, Reach(stride=length // rows, size=length // rows)
    return None


def _framing(places: Array, length: int) -> Reach | None:
    """A gather keeps time if it cuts evenly spaced frames."""
    if places.ndim != 2 or len(places) < 2 or not places.size or places.min() < 0 or places.max() >= length:
        return None
    (count, size), first, step = places.shape, int(places[0, 0]), int(places[1, 0]) - int(places[0, 0])
    is_even = step > 0 and np.array_equal(places, first + step * np.arange(count)[:, None] + np.arange(size))
    return Reach(step, -first, size) if is_even else None


def _elementwise(node: Node, axis: int) -> tuple[int, Reach] | None:
    """It keeps time, unless a constant differs from step to step or the steps are broadcast."""
    data, result = node.activations[0], node.output
    from_end = axis - len(data.shape)
    varies = any(t.is_constant and spans(t.shape, from_end) for t in node.inputs)
    return None if varies or result.shape[from_end] != data.shape[axis] else (len(result.shape) + from_end, Reach())


def _follow(node: Node, axis: int) -> tuple[int, Reach] | None:
    """The output's time axis and how its rows read the input's, unless the node needs its whole window."""
    data, result, same = node.activations[0], node.output, (axis, Reach())
    if data is not node.inputs[0] and not node.op.is_elementwise:
        return None
    match node.op:
        case ops.Conv(window=window) | ops.Depthwise(window=window) | ops.Pool(window=window) if axis in (1, 2):
            reach = Reach(*(pair[axis - 1] for pair in (window.stride, window.before, window.size, window.dilation)))
            sees_data = max(reach.before, window.after[axis - 1]) < reach.extent
            return (axis, reach) if sees_data and len(node.inputs) <= 3 else None
        case ops.Conv() | ops.Depthwise() | ops.Pool() | ops.Dense():
            return same if axis == 0 else None
        case ops.MatMul() if len(node.activations) == 1 and node.inputs[1].size == math.prod(node.inputs[1].shape[-2:]):
            return (axis + len(result.shape) - len(data.shape), Reach()) if axis < len(data.shape) - 1 else None
        case ops.Softmax() | ops.Normalize():
            return same if axis < len(data.shape) - 1 else None
        case ops.Rfft():
            return same if axis < len(data.shape) - 1 and result.shape[: axis + 1] == data.shape[: axis + 1] else None
        case ops.Gather(axis=gathered) if gathered >= axis and node.inputs[1].is_constant:
            reach_of_frames = _framing(node.inputs[1].value, data.shape[axis]) if gathered == axis else Reach()
            return reach_of_frames and (axis, reach_of_frames)
        case ops.Reduce(axes=axes) if axis not in axes:
            dropped = sum(other < axis for other in axes) if len(result.shape) < len(data.shape) else 0
            return axis - dropped, Reach()
        case ops.Reshape():
            return _regrouped(data, result, axis)
        case ops.Transpose(order=order):
            return order.index(axis), Reach()
        case ops.Slice(starts=starts, steps=steps) if steps[axis] > 0:
            return axis, Reach(steps[axis], -starts[axis])
        case ops.Pad(before=before, after=after, mode=mode) if mode == "constant" or not before[axis] + after[axis]:
            return axis, Reach(before=before[axis])
        case ops.Concat(axis=joined):
            return same if joined != axis and len(node.activations) == len(node.inputs) else None
        case op if op.is_elementwise or isinstance(op, ops.Cast):
            return _elementwise(node, axis)
    return None


class Timelines(dict[Tensor, Timeline]):
    """Of the tensors that have one. `reaches` has the nodes that make them."""

    def __init__(self, model: Graph, axis: int) -> None:
        self[model.inputs[0]] = Timeline(axis, 1, range(model.inputs[0].shape[axis]))
        self.reaches: dict[Node, Reach] = {}
        for node in model.nodes:
            if len(node.outputs) > 1 or not node.activations or any(t not in self for t in node.activations):
                continue
            forms = {(self[t].axis - len(t.shape), t.shape[self[t].axis], self[t].pitch) for t in node.activations}
            first = self[node.activations[0]]
            if len(forms) == 1 and (followed := _follow(node, first.axis)):
                axis, reach = followed
                inner = first.inner
                for tensor in node.activations:
                    inner = overlap(inner, self[tensor].inner)
                if inner := reach.within(inner, node.output.shape[axis]):
                    self[node.output], self.reaches[node] = Timeline(axis, first.pitch * reach.stride, inner), reach

    def all_rows(self, tensor: Tensor) -> range:
        return range(tensor.shape[self[tensor].axis])

    def reading(self, node: Node, rows: range) -> tuple[ops.Op, list[range]]:
        """The operator that gives only these rows of the output, and the rows to lay end to end as its inputs."""
        op, reach, data = node.op, self.reaches[node], node.activations[0]
        axis, span = self[data].axis, reach.span(rows)
        read = overlap(span, self.all_rows(data))
        before, after = read.start - span.start, span.stop - read.stop
        match op:
            case ops.Conv() | ops.Depthwise() | ops.Pool() if axis > 0:
                window, at = op.window, axis - 1
                window = replace(window, before=_put(window.before, at, before), after=_put(window.after, at, after))
                if reach.stride == 1 and len(rows) < reach.dilation and overlap(span, self[data].inner) == span:
                    # Most rows between the taps are not read.
                    taps = [range(first, first + len(rows)) for first in span[:: reach.dilation][: reach.size]]
                    return replace(op, window=replace(window, dilation=_put(window.dilation, at, len(rows)))), taps
                op = replace(op, window=window)
            case ops.Slice():
                op = replace(op, starts=_put(op.starts, axis, 0))
            case ops.Pad():
                op = replace(op, before=_put(op.before, axis, before), after=_put(op.after, axis, after))
        return op, [read] if read else []

    def parameter(self, node: Node, given: Tensor, rows: range) -> Tensor:
        """What takes the place of a constant input where only these rows are computed."""
        if node.op != ops.Gather(self[node.activations[0]].axis):
            return given
        return constant(given.name, given.value[: len(rows)] - given.value[0, 0])


def _put(values: _Axes, index: int, value: int) -> _Axes:
    return cast(_Axes, (*values[:index], value, *values[index + 1 :]))
