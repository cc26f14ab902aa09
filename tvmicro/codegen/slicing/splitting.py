"""A convolution whose rows are too long for a slice becomes several, each with some of its filters."""

import math
from dataclasses import replace
from functools import lru_cache

from tvmicro.codegen.slicing.costs import Sliced
from tvmicro.graph import Graph, Node, Origin, Tensor, constant, ops
from tvmicro.graph.rewrite import rewrite

_CHANNEL_MULTIPLE = 4
_MOST_PARTS = 48
_LOSS = 1.2  # of time to slicing that is borne, since parts cost their neighbours the layouts that they like


@lru_cache(1024)  # unrolled recurrent layers keep sharing their weights
def _some(parameter: Tensor, channels: range) -> Tensor:
    kept, quantization = slice(channels.start, channels.stop), parameter.quantization
    if quantization and len(quantization.scales) > 1:
        quantization = replace(
            quantization, scales=quantization.scales[kept], zero_points=quantization.zero_points[kept]
        )
    return constant(parameter.name, parameter.value[kept], quantization)


def _split(node: Node, width: int) -> list[Node]:
    (data, *parameters), result, parts = node.inputs, node.output, []
    origin, count = result.origin or Origin(result), result.shape[3]
    for first in range(0, count, width):
        channels = range(first, min(first + width, count))
        kept = tuple((origin.channels or range(count))[channels.start : channels.stop])
        is_image = origin.tensor.shape[-1:] == (count,) or origin.channels
        part = replace(
            result, shape=(*result.shape[:3], len(kept)), origin=Origin(origin.tensor, kept) if is_image else None
        )
        parts.append(Node(node.op, (data, *(_some(tensor, channels) for tensor in parameters)), (part,), node.layers))
    return [*parts, Node(ops.Concat(3), tuple(part.output for part in parts), node.outputs, node.layers)]


def split_filters(graph: Graph, estimator: Sliced) -> Graph:
    def estimate(nodes: list[Node]) -> float:
        """All parts are taken to cost what the first does."""
        return estimator.least_cycles(nodes[0]) * max(len(nodes) - 1, 1) + sum(
            map(estimator.least_cycles, nodes[1:][-1:])
        )

    def best(node: Node) -> list[Node] | None:
        if not isinstance(node.op, ops.Conv) or node.op.groups > 1 or node.op.residual:
            return None
        if estimator.least_cycles(node) <= _LOSS * (fastest := estimator.unsliced.least_cycles(node)):
            return None
        images, height, _, count = node.output.shape
        fewest = fastest / (images * height) / estimator.cycles
        parts = {min(max(math.ceil(fewest * spare), 2), _MOST_PARTS) for spare in (1.15, 2.3)}
        widths = {max(count // number // _CHANNEL_MULTIPLE, 1) * _CHANNEL_MULTIPLE for number in parts}
        even = {math.ceil(count / math.ceil(count / width) / _CHANNEL_MULTIPLE) * _CHANNEL_MULTIPLE for width in widths}
        return min(
            [[node], *(_split(node, width) for width in sorted(even, reverse=True) if width < count)], key=estimate
        )

    return rewrite(graph, best)
