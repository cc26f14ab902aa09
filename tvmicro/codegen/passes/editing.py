"""Small edits that the passes share."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from tvmicro.graph import Graph, Node, Origin, Tensor


def derived(tensor: Tensor, **changes: Any) -> Tensor:
    """A new tensor that holds the same values, and remembers whose they are."""
    return replace(tensor, **{"origin": tensor.origin or Origin(tensor), **changes})


def substituted(node: Node, tensors: Mapping[Tensor, Tensor]) -> Node:
    inputs, outputs = (tuple(tensors.get(t, t) for t in operands) for operands in (node.inputs, node.outputs))
    return replace(node, inputs=inputs, outputs=outputs)


def with_nodes(graph: Graph, nodes: Iterable[Node]) -> Graph:
    """The graph with these nodes, less those that no result depends on."""
    needed, kept = set(graph.results), []
    for node in reversed(list(nodes)):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    return replace(graph, nodes=tuple(reversed(kept)))
