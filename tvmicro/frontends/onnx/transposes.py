"""Pushes transposes towards a graph's outputs, where most of them meet their inverse and vanish.

A transpose or reshape is not run where it stands, but noted in a `_View`. Operators that care little for the order of
axes work on the tensor beneath the view. The others get a real transpose, if one is left.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from tvmicro.graph import ops
from tvmicro.graph.ir import Graph, Layer, Node, Tensor
from tvmicro.graph.rewrite import prune

Axes = tuple[int, ...]
T = TypeVar("T")


def push_transposes(graph: Graph) -> Graph:
    """The same function of the same inputs and outputs."""
    rewriter = _Rewriter()
    for node in graph.nodes:
        rewriter.visit(node)
    for tensor in (*graph.outputs, *(state.following for state in graph.states)):
        rewriter.restore(tensor)
    return prune(replace(graph, nodes=tuple(rewriter.nodes)))


@dataclass(frozen=True)
class _View:
    """`source`, transposed by `order`, then reshaped to `shape`."""

    source: Tensor
    order: Axes
    shape: Axes
    layers: tuple[Layer, ...] = ()  # answerable for the copy, if it comes to one

    @property
    def extra_axes(self) -> int:
        return len(self.order) - len(self.shape)

    @property
    def has_axes(self) -> bool:
        """Whether the reshape at most drops leading ones, so that each axis of the view is an axis of the source."""
        return _permuted(self.source.shape, self.order) == self.widened(self.shape, 1)

    def widened(self, values: Sequence[T], filler: T) -> tuple[T, ...]:
        return (filler,) * (len(self.order) - len(values)) + tuple(values)

    def stored(self, values: Sequence[T], filler: T) -> tuple[T, ...]:
        """Values for the view's axes, as values for the source's."""
        return _permuted(self.widened(values, filler), _inverse(self.order))

    def stored_axis(self, axis: int) -> int:
        return self.order[self.extra_axes + axis]


class _Rewriter:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.views: dict[Tensor, _View] = {}
        self.copies: dict[tuple[Tensor, ops.Op, Axes], Tensor] = {}
        self.reshaped_from: dict[Tensor, Tensor] = {}

    def view(self, tensor: Tensor) -> _View:
        return self.views.get(tensor) or _View(tensor, tuple(range(len(tensor.shape))), tensor.shape)

    def visit(self, node: Node) -> None:
        views = [self.view(tensor) for tensor in node.inputs]
        match node.op:
            case ops.Transpose(order):
                self.views[node.output] = replace(self.transposed(views[0], order), layers=node.layers)
            case ops.Reshape() if node.output.quantization == node.inputs[0].quantization:
                view = replace(views[0], layers=views[0].layers or node.layers)
                self.views[node.output] = self.reshaped(view, node.output.shape)
            case _ if any(tensor in self.views for tensor in node.inputs):
                if not self.sink(node, views[0]):
                    self.nodes.append(replace(node, inputs=tuple(map(self.realize, views))))
            case _:
                self.nodes.append(node)

    def sink(self, node: Node, first: _View) -> bool:
        """Runs `node` beneath the views of its inputs, if it can."""
        others = node.inputs[1:]
        match op := node.op:
            case ops.Unary() | ops.Convert() | ops.Cast():
                self.views[node.output] = replace(first, source=self.emit(node, op, [first.source], first.source.shape))
                return True
            case ops.Dense():
                return self.sink_into_weights(node, first)
            case ops.Binary() | ops.Compare() | ops.Select() | ops.Concat():
                return self.sink_joining(node)
            case ops.Pad() | ops.Slice() | ops.Gather() | ops.Reduce() if not first.has_axes:
                return self.sink(node, self.with_axes(first))
            case ops.Pad(before, after):
                op = replace(op, before=first.stored(before, 0), after=first.stored(after, 0))
            case ops.Slice(starts, steps):
                op = ops.Slice(first.stored(starts, 0), first.stored(steps, 1))
            case ops.Gather(axis) if len(others[0].shape) == 1:
                op = ops.Gather(first.stored_axis(axis))
            case ops.Reduce(kind, axes):
                op = ops.Reduce(kind, tuple(sorted(map(first.stored_axis, axes))))
                kept = tuple(1 if axis in axes else length for axis, length in enumerate(first.shape))
                source = self.emit(node, op, [first.source], first.stored(kept, 1))
                self.views[node.output] = self.reshaped(replace(first, source=source, shape=kept), node.output.shape)
                return True
            case _:
                return False
        self.emit_beneath(node, op, [first.source, *(self.realize(self.view(tensor)) for tensor in others)], first)
        return True

    def sink_joining(self, node: Node) -> bool:
        """The inputs take the order of the largest, which is the dearest to move."""
        views = [self.view(tensor) for tensor in node.activations]
        leader = self.with_axes(max(views, key=lambda v: (v.source.size, _moves_data(v.source.shape, v.order))))
        if len(leader.order) < len(node.output.shape):
            return False
        leader = replace(leader, shape=node.output.shape)
        inputs = []
        for view in map(self.view, node.inputs):
            widened = self.reshaped(view, leader.widened(view.shape, 1))
            inputs.append(self.realize(self.transposed(widened, _inverse(leader.order))))
        op = ops.Concat(leader.stored_axis(node.op.axis)) if isinstance(node.op, ops.Concat) else node.op
        self.emit_beneath(node, op, inputs, leader)
        return True

    def sink_into_weights(self, node: Node, data: _View) -> bool:
        """Where a transpose shuffles every row of the data alike, the weights' columns are shuffled instead."""
        _, weights, bias = node.inputs
        if not (weights.is_constant and bias.is_constant and _moves_data(data.source.shape, data.order)):
            return False
        batch, depth = data.shape
        positions = np.arange(batch * depth).reshape(data.source.shape).transpose(data.order).reshape(batch, depth)
        if (positions != positions[0] + depth * np.arange(batch)[:, None]).any():
            return False
        shuffled = replace(weights, data=np.ascontiguousarray(weights.value[:, np.argsort(positions[0])]))
        self.nodes.append(replace(node, inputs=(self.reshape(data.source, data.shape, data.layers), shuffled, bias)))
        return True

    def emit(self, node: Node, op: ops.Op, inputs: Sequence[Tensor], shape: Axes) -> Tensor:
        output = replace(node.output, shape=shape)
        self.nodes.append(Node(op, tuple(inputs), (output,), node.layers))
        return output

    def emit_beneath(self, node: Node, op: ops.Op, inputs: Sequence[Tensor], view: _View) -> None:
        source = self.emit(node, op, inputs, view.stored(node.output.shape, 1))
        self.views[node.output] = replace(view, source=source, shape=node.output.shape)

    def with_axes(self, view: _View) -> _View:
        """Where axes were merged, as in a channel shuffle, moves each group together and leaves the rest in place."""
        if view.has_axes:
            return view
        lengths = view.source.shape
        waiting = [axis for axis in view.order if lengths[axis] > 1]
        groups: list[list[int]] = [[] for _ in view.shape]
        for group, length in zip(groups, view.shape, strict=True):
            while waiting and math.prod(_permuted(lengths, group)) < length:
                group.append(waiting.pop(0))
            if math.prod(_permuted(lengths, group)) != length:
                return self.view(self.realize(view))
        places = _sorted_axes(view.shape, [max(group, default=0) for group in groups])
        order = [axis for place in places for axis in groups[place]]
        order += [axis for axis in view.order if lengths[axis] == 1]
        source = self.realize(replace(view, order=tuple(order), shape=_permuted(view.shape, places)))
        return replace(view, source=source, order=_inverse(places))

    def transposed(self, view: _View, order: Axes) -> _View:
        view = self.with_axes(view)
        composed = view.order[: view.extra_axes] + tuple(map(view.stored_axis, order))
        return replace(view, order=composed, shape=_permuted(view.shape, order))

    def reshaped(self, view: _View, shape: Axes) -> _View:
        """Reshapes the source to match where it can, so that the view keeps its axes."""
        if shape == view.shape:
            return view
        long_axes = [axis for axis in view.order if view.source.shape[axis] > 1]
        if len(shape) <= len(view.order) and _squeezed(shape) == _permuted(view.source.shape, long_axes):
            long, unit = iter(long_axes), (axis for axis in range(len(view.order)) if axis not in long_axes)
            order = tuple(next(long if length > 1 else unit) for length in view.widened(shape, 1))
            return replace(view, order=order, shape=shape)
        places = _places(view, shape)
        if places is None:
            return replace(view, shape=shape)
        source = self.reshape(view.source, _permuted(shape, places), view.layers)
        return replace(view, source=source, order=_inverse(places), shape=shape)

    def realize(self, view: _View) -> Tensor:
        source = view.source
        if _moves_data(source.shape, view.order):
            source = self.copy(source, ops.Transpose(view.order), _permuted(source.shape, view.order), view.layers)
        return self.reshape(source, view.shape, view.layers)

    def restore(self, tensor: Tensor) -> None:
        """Writes `tensor` itself, where only a view of it exists."""
        if (view := self.views.pop(tensor, None)) is None:
            return
        twin = self.realize(view)
        self.nodes.append(Node(ops.Reshape(), (self.reshaped_from.get(twin, twin),), (tensor,), view.layers))

    def reshape(self, tensor: Tensor, shape: Axes, layers: tuple[Layer, ...]) -> Tensor:
        tensor = self.reshaped_from.get(tensor, tensor)
        if tensor.shape == shape:
            return tensor
        result = self.copy(tensor, ops.Reshape(), shape, layers)
        self.reshaped_from[result] = tensor
        return result

    def copy(self, tensor: Tensor, op: ops.Op, shape: Axes, layers: tuple[Layer, ...]) -> Tensor:
        key = (tensor, op, shape)
        if key not in self.copies:
            if tensor.is_constant:
                data = tensor.value.transpose(op.order) if isinstance(op, ops.Transpose) else tensor.value
                self.copies[key] = replace(tensor, shape=shape, data=data.copy().reshape(shape))
            else:
                self.copies[key] = replace(tensor, shape=shape)
                self.nodes.append(Node(op, (tensor,), (self.copies[key],), layers))
        return self.copies[key]


def _places(view: _View, shape: Axes) -> Axes | None:
    """The axes of `shape` in the order that they have in memory, or None if one of them is scattered."""
    lengths = view.source.shape
    digits = [(lengths[axis], math.prod(lengths[axis + 1 :])) for axis in view.order if lengths[axis] > 1]
    strides = [0] * len(shape)
    run, stride = 1, 1  # the evenly spaced elements that no axis has claimed yet
    for axis in reversed(range(len(shape))):
        while run % shape[axis]:
            length, next_stride = digits.pop()
            if run == 1:
                stride = next_stride
            elif next_stride != run * stride:
                return None
            run *= length
        strides[axis] = stride
        run, stride = run // shape[axis], stride * shape[axis]
    return _sorted_axes(shape, [-stride for stride in strides])


def _sorted_axes(shape: Axes, keys: Sequence[int]) -> Axes:
    """An axis of length one could stand anywhere. It keeps its place, as a batch should."""
    long = iter(sorted((axis for axis in range(len(shape)) if shape[axis] > 1), key=keys.__getitem__))
    return tuple(next(long) if length > 1 else axis for axis, length in enumerate(shape))


def _moves_data(shape: Axes, order: Axes) -> bool:
    long_axes = [axis for axis in order if shape[axis] > 1]
    return long_axes != sorted(long_axes)


def _permuted(values: Sequence[T], order: Sequence[int]) -> tuple[T, ...]:
    return tuple(values[axis] for axis in order)


def _inverse(order: Axes) -> Axes:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def _squeezed(shape: Axes) -> Axes:
    return tuple(length for length in shape if length > 1)
