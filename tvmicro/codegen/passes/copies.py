"""Reshapes: free where the planner can make a view of them, and a copy elsewhere."""

from dataclasses import replace

from tvmicro.codegen.aliasing import pinned_tensors
from tvmicro.codegen.passes.editing import derived, substituted, with_nodes
from tvmicro.graph import Graph, Node, Tensor, ops


def merge_reshapes(graph: Graph) -> Graph:
    """Chains become one reshape, or none, so that the layers on both sides are neighbours."""
    sources: dict[Tensor, Tensor] = {}
    same: dict[Tensor, Tensor] = {}
    nodes = []
    for node in (substituted(node, same) for node in graph.nodes):
        if isinstance(node.op, ops.Reshape):
            result, source = node.output, sources.get(node.inputs[0], node.inputs[0])
            if (source.shape, source.quantization) == (result.shape, result.quantization):
                same[result] = source
            sources[result] = source
            node = replace(node, inputs=(source,))
        nodes.append(node)
    return with_nodes(graph, nodes)


def store_results(graph: Graph) -> Graph:
    """Give every output a place that lasts, and end the run by copying the next state over the current one."""
    nodes, unsafe = list(graph.nodes), pinned_tensors(graph)

    def copy(tensor: Tensor) -> Tensor:
        nodes.append(Node(ops.Reshape(), (tensor,), (derived(tensor, data=None),)))
        return nodes[-1].output

    def safe(tensor: Tensor) -> Tensor:
        return copy(tensor) if tensor.is_constant or tensor in unsafe else tensor

    outputs = tuple(map(safe, graph.outputs))
    followers = [safe(state.following) for state in graph.states]
    states = tuple(replace(state, following=copy(t)) for state, t in zip(graph.states, followers, strict=True))
    return replace(graph, nodes=tuple(nodes), outputs=outputs, states=states)
