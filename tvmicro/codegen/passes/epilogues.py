"""An addition, a max pooling or a table joins the convolution before it, where some kernel makes that cheaper."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from tvmicro.codegen.estimator import Estimator
from tvmicro.codegen.passes.copies import merge_reshapes
from tvmicro.graph import Graph, Node, Tensor, ops
from tvmicro.graph.attributes import NO_CLAMP, NO_POOL, POINT
from tvmicro.graph.rewrite import derived, rewrite

_WORTH_OF_FLOATS = 1.01  # a near tie joins them, since the tensor that is spared leaves RAM for faster kernels

_Ways = Iterator[tuple[Node, list[Node]]]
"""Each is a convolution, and the nodes that can stand for it and for the one after it."""


def add_as_images(graph: Graph) -> Graph:
    """An addition after a sequence's or a dense layer's convolution gets that one's shape, and so its row kernels."""

    def as_images(add: Node) -> list[Node] | None:
        if not (isinstance(add.op, ops.Binary) and add.op.kind == "add" and add.output.dtype in (np.int8, np.float32)):
            return None
        if len(add.output.shape) == 4 or any(t.is_constant or t.shape != add.output.shape for t in add.inputs):
            return None
        reshapes = (node for t in add.inputs if (node := graph.producers.get(t)) and isinstance(node.op, ops.Reshape))
        images = [node.inputs[0] for node in reshapes if len(node.inputs[0].shape) == 4]
        if not images:
            return None
        *addends, total = (derived(tensor, shape=images[-1].shape) for tensor in (*add.inputs, add.output))
        return [
            *(Node(ops.Reshape(), (tensor,), (image,)) for tensor, image in zip(add.inputs, addends, strict=True)),
            replace(add, inputs=tuple(addends), outputs=(total,)),
            Node(ops.Reshape(), (total,), add.outputs),
        ]

    return merge_reshapes(rewrite(graph, as_images))


def fuse_epilogues(graph: Graph, estimator: Estimator) -> Graph:
    """Where none joins, the graph itself."""
    for ways in (_with_addition, _with_pooling, _with_table):
        graph = _fused(graph, estimator, ways)
    return graph


def _fused(graph: Graph, estimator: Estimator, ways: Callable[[Graph, Node], _Ways]) -> Graph:
    def cycles(*nodes: Node) -> float:
        return sum(map(estimator.least_cycles, nodes))

    def gain(last: Node, way: tuple[Node, list[Node]]) -> float:
        conv, nodes = way
        worth = _WORTH_OF_FLOATS if conv.output.dtype == np.float32 else 1
        return worth * cycles(conv, last) - cycles(*nodes) if estimator.kernels(nodes[0]) else 0

    fusions = {}
    for node in graph.nodes:
        if (best := max(ways(graph, node), key=partial(gain, node), default=None)) and gain(node, best) > 0:
            fusions[node] = best[1]
    return rewrite(graph, fusions.get) if fusions else graph


def _private_maker(graph: Graph, tensor: Tensor) -> Node | None:
    """Of a tensor that one node reads: the convolution that makes it, unless that ends in a sum or a table."""
    node = graph.producers.get(tensor)
    if not (node and isinstance(node.op, ops.Conv | ops.Depthwise) and graph.sole_consumer(tensor)):
        return None
    return None if node.op.table or len(node.inputs) > 3 else node


def _with_addition(graph: Graph, add: Node) -> _Ways:
    if not (isinstance(add.op, ops.Binary) and add.op.kind == "add" and add.output.dtype in (np.int8, np.float32)):
        return
    if len(set(add.activations)) < 2 or any(tensor.shape != add.output.shape for tensor in add.inputs):
        return
    for own, other in itertools.permutations(add.inputs):
        if (conv := _private_maker(graph, own)) and isinstance(conv.op, ops.Conv):
            op = replace(conv.op, residual=ops.Residual(own.scale, own.zero_point, add.op.clamp))
            yield conv, [Node(op, (*conv.inputs, other), add.outputs, conv.layers + add.layers)]


def _with_pooling(graph: Graph, pool: Node) -> _Ways:
    """The largest of a window is the largest of its blocks' largest, so a convolution may take a part of the work."""
    if not (isinstance(pool.op, ops.Pool) and pool.op.kind == "max_pool"):
        return
    (own,), window = pool.inputs, pool.op.window
    conv = _private_maker(graph, own)
    if not (conv and isinstance(conv.op, ops.Conv) and own.quantization == pool.output.quantization):
        return
    for down, across in itertools.product(_blocks(window, 0), _blocks(window, 1)):
        op = replace(conv.op, pool=(down, across))
        size, stride = ((height // down, width // across) for height, width in (window.size, window.stride))
        rest = replace(pool.op, window=replace(window, size=size, stride=stride))
        if (rest.window, rest.clamp) == (POINT, NO_CLAMP):
            yield conv, [Node(op, conv.inputs, pool.outputs, conv.layers + pool.layers)]
        elif op.pool != NO_POOL:
            images, height, width, channels = own.shape
            part = replace(own, shape=(images, height // down, width // across, channels), origin=None)
            yield conv, [replace(conv, op=op, outputs=(part,)), replace(pool, op=rest, inputs=(part,))]


def _blocks(window: ops.Window, axis: int) -> list[int]:
    """Lengths along an axis of which every window is a whole number."""
    is_plain = (window.before[axis], window.after[axis], window.dilation[axis]) == (0, 0, 1)
    longest = math.gcd(window.size[axis], window.stride[axis]) if is_plain else 1
    return list(dict.fromkeys([longest, math.gcd(longest, 2), 1]))


def _with_table(graph: Graph, lookup: Node) -> _Ways:
    if not (isinstance(lookup.op, ops.Lookup) and (conv := _private_maker(graph, lookup.inputs[0]))):
        return
    (own, tables), result = lookup.inputs, lookup.output
    if conv.inputs[0].dtype == own.dtype == result.dtype == np.int8 and result.quantization and tables.shape[0] == 1:
        assert isinstance(conv.op, ops.Conv | ops.Depthwise)
        op = replace(conv.op, table=ops.Table(own.scale, own.zero_point, tables.value.tobytes()))
        yield conv, [Node(op, conv.inputs, lookup.outputs, conv.layers + lookup.layers)]
