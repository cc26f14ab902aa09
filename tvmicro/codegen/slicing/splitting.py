"""A layer whose fast kernels take too long for a slice becomes several layers."""

import math
from collections.abc import Iterator
from dataclasses import replace

from tvmicro.codegen.passes.groups import some_channels, some_filters
from tvmicro.codegen.slicing.costs import BEARABLE_LOSS, Sliced
from tvmicro.graph import Graph, Node, ops
from tvmicro.graph.ops.delay import with_length
from tvmicro.graph.rewrite import rewrite
from tvmicro.graph.shapes import spans

_CHANNEL_MULTIPLE = 4
_MOST_PARTS = 48
_FILLING = 0.8  # of a slice, by a part along the outer axis
_WORD = 4


def _loses_much(node: Node, estimator: Sliced) -> bool:
    return estimator.least_cycles(node) > BEARABLE_LOSS * estimator.unsliced.least_cycles(node)


def _by_filters(node: Node, width: int) -> list[Node]:
    (data, *parameters), count, parts = node.inputs, node.output.shape[3], []
    for channels in (range(count)[first : first + width] for first in range(0, count, width)):
        inputs = data, *(some_filters(tensor, channels) for tensor in parameters)
        parts.append(Node(node.op, inputs, (some_channels(node.output, channels),), node.layers))
    return [*parts, Node(ops.Concat(3), tuple(part.output for part in parts), node.outputs, node.layers)]


def split_filters(graph: Graph, estimator: Sliced) -> Graph:
    """Each part of a convolution has some of its filters."""

    def estimate(nodes: list[Node]) -> float:
        """All parts are taken to cost what the first does."""
        *parts, last = nodes
        return estimator.least_cycles(last) + (len(parts) * estimator.least_cycles(parts[0]) if parts else 0)

    def best(node: Node) -> list[Node] | None:
        if not isinstance(node.op, ops.Conv) or node.op.groups > 1 or node.op.residual:
            return None
        if not _loses_much(node, estimator):
            return None
        images, height, _, count = node.output.shape
        fewest = estimator.unsliced.least_cycles(node) / (images * height) / estimator.cycles
        parts = {min(max(math.ceil(fewest * spare), 2), _MOST_PARTS) for spare in (1.15, 2.3)}
        widths = {max(count // number // _CHANNEL_MULTIPLE, 1) * _CHANNEL_MULTIPLE for number in parts}
        even = {math.ceil(count / math.ceil(count / width) / _CHANNEL_MULTIPLE) * _CHANNEL_MULTIPLE for width in widths}
        splits = (_by_filters(node, width) for width in sorted(even, reverse=True) if width < count)
        return min([[node], *splits], key=estimate)

    return rewrite(graph, best)


def _outer_axis(node: Node) -> int | None:
    """The result's first long axis, from the end, if each index along it is computed on its own."""
    shape = node.output.shape if len(node.outputs) == 1 else ()
    axis = next((at - len(shape) for at, length in enumerate(shape) if length > 1), 0)
    if node.op.is_elementwise:
        joint = 0
    elif isinstance(node.op, ops.Softmax | ops.Normalize | ops.MatMul):
        joint = 2 if isinstance(node.op, ops.MatMul) else 1
    else:
        return None
    return axis if axis < -joint and not any(t.is_constant and spans(t.shape, axis) for t in node.inputs) else None


def _by_outer(node: Node, axis: int, first: int, count: int) -> Iterator[Node]:
    """One part, after the slices that it reads. Those are views, and so is what joins the parts."""
    tensors = [tensor for tensor in (*node.activations, node.output) if spans(tensor.shape, axis)]
    cut = {t: replace(t, shape=with_length(t.shape, len(t.shape) + axis, count), origin=None) for t in tensors}
    for tensor in list(cut)[:-1]:
        rank = len(tensor.shape)
        yield Node(ops.Slice(with_length((0,) * rank, rank + axis, first), (1,) * rank), (tensor,), (cut[tensor],))
    yield replace(node, inputs=tuple(cut.get(tensor, tensor) for tensor in node.inputs), outputs=(cut[node.output],))


def split_outer(graph: Graph, estimator: Sliced) -> Graph:
    """For kernels on whole tensors. The parts cannot overwrite their input, so this may take more RAM."""

    def best(node: Node) -> list[Node] | None:
        if (axis := _outer_axis(node)) is None or not _loses_much(node, estimator):
            return None
        length = node.output.shape[axis]
        aligning = _WORD // math.gcd(node.output.size // length, _WORD)
        fitting = length * _FILLING * estimator.cycles / estimator.unsliced.least_cycles(node) // aligning * aligning
        if not length / _MOST_PARTS <= (count := int(fitting)) < length:
            return None
        parts = [list(_by_outer(node, axis, first, min(count, length - first))) for first in range(0, length, count)]
        if estimator.least_cycles(parts[0][-1]) * length / count >= estimator.least_cycles(node):
            return None
        results = tuple(part[-1].output for part in parts)
        joined = Node(ops.Concat(len(node.output.shape) + axis), results, node.outputs, node.layers)
        return [*(made for part in parts for made in part), joined]

    return rewrite(graph, best)
