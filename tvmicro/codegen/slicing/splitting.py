"""A convolution whose rows are too long for a slice becomes several, each with some of its filters."""

import math

from tvmicro.codegen.passes.groups import some_channels, some_filters
from tvmicro.codegen.slicing.costs import BEARABLE_LOSS, Sliced
from tvmicro.graph import Graph, Node, ops
from tvmicro.graph.rewrite import rewrite

_CHANNEL_MULTIPLE = 4
_MOST_PARTS = 48


def _split(node: Node, width: int) -> list[Node]:
    (data, *parameters), count, parts = node.inputs, node.output.shape[3], []
    for channels in (range(count)[first : first + width] for first in range(0, count, width)):
        inputs = data, *(some_filters(tensor, channels) for tensor in parameters)
        parts.append(Node(node.op, inputs, (some_channels(node.output, channels),), node.layers))
    return [*parts, Node(ops.Concat(3), tuple(part.output for part in parts), node.outputs, node.layers)]


def split_filters(graph: Graph, estimator: Sliced) -> Graph:
    def estimate(nodes: list[Node]) -> float:
        """All parts are taken to cost what the first does."""
        *parts, last = nodes
        return estimator.least_cycles(last) + (len(parts) * estimator.least_cycles(parts[0]) if parts else 0)

    def best(node: Node) -> list[Node] | None:
        if not isinstance(node.op, ops.Conv) or node.op.groups > 1 or node.op.residual:
            return None
        if estimator.least_cycles(node) <= BEARABLE_LOSS * (fastest := estimator.unsliced.least_cycles(node)):
            return None
        images, height, _, count = node.output.shape
        fewest = fastest / (images * height) / estimator.cycles
        parts = {min(max(math.ceil(fewest * spare), 2), _MOST_PARTS) for spare in (1.15, 2.3)}
        widths = {max(count // number // _CHANNEL_MULTIPLE, 1) * _CHANNEL_MULTIPLE for number in parts}
        even = {math.ceil(count / math.ceil(count / width) / _CHANNEL_MULTIPLE) * _CHANNEL_MULTIPLE for width in widths}
        splits = (_split(node, width) for width in sorted(even, reverse=True) if width < count)
        return min([[node], *splits], key=estimate)

    return rewrite(graph, best)
