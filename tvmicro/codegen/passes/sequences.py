"""A sequence is the same bytes as one long row, which kernels run fastest along, or as many short ones, which
the planner can free one by one."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from tvmicro.codegen.passes.copies import merge_reshapes
from tvmicro.graph import Graph, Node, Tensor, constant, ops
from tvmicro.graph.rewrite import derived, rewrite

HEIGHT, WIDTH = 1, 2


def _runs_along(node: Node, axis: int) -> bool:
    if not isinstance(node.op, ops.Conv | ops.Depthwise | ops.Pool | ops.Binary):
        return False
    images = node.inputs if isinstance(node.op, ops.Binary) else node.inputs[:1]
    across = HEIGHT + WIDTH - axis
    is_flat = all(len(t.shape) == 4 and t.shape[across] == 1 and not t.is_constant for t in (*images, node.output))
    return is_flat and node.inputs[0].shape[axis] > 1


def turn_sequences(graph: Graph, away_from: int) -> Graph:
    """Layers that run only along one axis of their images run along the other. Without any, the graph itself."""

    @cache
    def turned(tensor: Tensor) -> Tensor:
        if tensor.is_constant:
            values = tensor.value.swapaxes(HEIGHT, WIDTH) if len(tensor.shape) == 4 else tensor.value
            return constant(tensor.name, values, tensor.quantization)
        return derived(tensor, shape=(tensor.shape[0], tensor.shape[WIDTH], tensor.shape[HEIGHT], tensor.shape[3]))

    made: set[Tensor] = set()

    def rewritten(node: Node) -> Iterator[Node]:
        if not _runs_along(node, away_from):
            yield node
            return
        for tensor in dict.fromkeys(node.activations):
            if tensor not in made:
                yield Node(ops.Reshape(), (tensor,), (turned(tensor),))
        made.update((*node.activations, node.output))
        op = node.op
        if isinstance(op, ops.Conv | ops.Depthwise | ops.Pool):
            op = replace(op, window=ops.Window(**{key: pair[::-1] for key, pair in vars(op.window).items()}))
        yield Node(op, tuple(map(turned, node.inputs)), (turned(node.output),), node.layers)
        yield Node(ops.Reshape(), (turned(node.output),), node.outputs)

    result = rewrite(graph, lambda node: list(rewritten(node)))
    return merge_reshapes(result) if made else graph
