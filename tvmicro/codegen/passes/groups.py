"""A grouped convolution of integers becomes ordinary ones, which have the fast kernels."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from tvmicro.codegen.estimator import Estimator
from tvmicro.graph import Graph, Node, Origin, Tensor, constant, ops
from tvmicro.graph.rewrite import rewrite

_MOST_PARTS = 8  # that one copy by rows joins
_MOST_MERGED = 4  # groups in a part, whose filters are that many times as large


@lru_cache(1024)  # unrolled recurrent layers keep sharing their weights
def some_filters(parameter: Tensor, channels: range) -> Tensor:
    """Of weights or a bias."""
    kept, quantization = slice(channels.start, channels.stop), parameter.quantization
    if quantization and len(quantization.scales) > 1:
        quantization = replace(
            quantization, scales=quantization.scales[kept], zero_points=quantization.zero_points[kept]
        )
    return constant(parameter.name, parameter.value[kept], quantization)


def some_channels(image: Tensor, channels: range) -> Tensor:
    origin, count = image.origin or Origin(image), image.shape[3]
    kept = tuple((origin.channels or range(count))[channels.start : channels.stop])
    is_named = origin.tensor.shape[-1:] == (count,) or origin.channels
    return replace(
        image, shape=(*image.shape[:3], len(kept)), origin=replace(origin, channels=kept) if is_named else None
    )


def _filled(weights: Tensor, groups: int) -> Tensor:
    """Each filter has zeros for the channels of the other groups."""
    count, *window, depth = weights.shape
    values = np.full((groups, count // groups, *window, groups, depth), weights.zero_point, weights.dtype)
    for group, own in enumerate(np.split(weights.value, groups)):
        values[group, ..., group, :] = own
    return constant(weights.name, values.reshape(count, *window, -1), weights.quantization)


def _in_parts(node: Node, count: int) -> Iterator[Node]:
    assert isinstance(node.op, ops.Conv)
    (data, weights, bias), op, merged = node.inputs, replace(node.op, groups=1), node.op.groups // count
    if count == 1:
        yield replace(node, op=op, inputs=(data, _filled(weights, merged), bias))
        return
    depth, width, results = data.shape[3] // count, node.output.shape[3] // count, []
    for part in range(count):
        given, channels = (
            replace(data, shape=(*data.shape[:3], depth), origin=None),
            range(part * width, (part + 1) * width),
        )
        yield Node(ops.Slice((0, 0, 0, part * depth), (1,) * 4), (data,), (given,), node.layers)
        results.append(some_channels(node.output, channels))
        parameters = _filled(some_filters(weights, channels), merged), some_filters(bias, channels)
        yield Node(op, (given, *parameters), (results[-1],), node.layers)
    yield Node(ops.Concat(3), tuple(results), node.outputs, node.layers)


def split_groups(graph: Graph, estimator: Estimator) -> Graph:
    """Without any that gains, the graph itself."""

    def estimate(nodes: list[Node]) -> float:
        """All parts are taken to cost what the first does."""
        joining = estimator.least_cycles(nodes[-1]) if nodes[1:] else 0
        return sum(map(estimator.least_cycles, nodes[:2])) * max(len(nodes) // 2, 1) + joining

    splits = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Conv) and node.op.groups > 1 and node.activations == node.inputs[:1]:
            groups, is_integer = node.op.groups, node.inputs[1].dtype == np.int8
            counts = [n for n in range(1, _MOST_PARTS + 1) if groups % n == 0 and groups <= n * _MOST_MERGED]
            ways = [list(_in_parts(node, count)) for count in dict.fromkeys(counts[:1] + counts[-1:]) if is_integer]
            if ways and estimate(best := min(ways, key=estimate)) < estimator.least_cycles(node):
                splits[node] = best
    return rewrite(graph, splits.get) if splits else graph
