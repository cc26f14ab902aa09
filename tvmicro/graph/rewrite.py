"""What graph-to-graph passes are made of. No function takes more than linear time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tvmicro.graph.ir import Graph, Node, Origin, Tensor


def derived(tensor: Tensor, **changes: Any) -> Tensor:
    """A changed tensor that remembers which of the model's it stands for."""
    return replace(tensor, **{"origin": tensor.origin or Origin(tensor), **changes})


def rewrite(graph: Graph, rule: Callable[[Node], Sequence[Node] | None]) -> Graph:
    """Puts the nodes that `rule` returns in the place of the one that it was given; None keeps it.

    They must write whichever of its outputs are still read. To fuse, let the rule match the pattern's last node and
    look back through `graph.producers`: nodes that nothing reads any more are dropped.
    """
    nodes: list[Node] = []
    for node in graph.nodes:
        replacement = rule(node)
        nodes += [node] if replacement is None else replacement
    return prune(replace(graph, nodes=tuple(nodes)))


def substitute(graph: Graph, tensors: Mapping[Tensor, Tensor]) -> Graph:
    """Replaces tensors wherever they are read or written."""

    def swap(*old: Tensor) -> tuple[Tensor, ...]:
        return tuple(tensors.get(tensor, tensor) for tensor in old)

    nodes = (replace(node, inputs=swap(*node.inputs), outputs=swap(*node.outputs)) for node in graph.nodes)
    states = (replace(s, current=swap(s.current)[0], following=swap(s.following)[0]) for s in graph.states)
    return Graph(graph.name, swap(*graph.inputs), swap(*graph.outputs), tuple(nodes), tuple(states))


def prune(graph: Graph) -> Graph:
    """Drops the nodes and states on which no output depends. Inputs stay."""
    following = {state.current: state.following for state in graph.states}
    live_tensors: set[Tensor] = set()
    live_nodes: set[Node] = set()
    pending = list(graph.outputs)
    while pending:
        tensor = pending.pop()
        if tensor in live_tensors:
            continue
        live_tensors.add(tensor)
        if tensor in following:
            pending.append(following[tensor])
        elif (node := graph.producers.get(tensor)) and node not in live_nodes:
            live_nodes.add(node)
            pending += node.inputs
    return replace(
        graph,
        nodes=tuple(node for node in graph.nodes if node in live_nodes),
        states=tuple(state for state in graph.states if state.current in live_tensors),
    )
