"""Reshapes: free where the planner can make a view of them, and a copy elsewhere."""

from dataclasses import replace

from tvmicro.codegen.aliasing import pinned_tensors
from tvmicro.graph import Graph, Node, State, Tensor, ops
from tvmicro.graph.rewrite import derived, rewrite


def merge_reshapes(graph: Graph) -> Graph:
    """Chains become one reshape, or none, so that the layers on both sides are neighbours."""
    sources: dict[Tensor, Tensor] = {}
    same: dict[Tensor, Tensor] = {}

    def merged(node: Node) -> list[Node]:
        inputs = tuple(same.get(tensor, tensor) for tensor in node.inputs)
        if isinstance(node.op, ops.Reshape):
            result, source = node.output, sources.get(inputs[0], inputs[0])
            if (source.shape, source.quantization) == (result.shape, result.quantization):
                same[result] = source
            sources[result], inputs = source, (source,)
        return [replace(node, inputs=inputs)]

    return rewrite(graph, merged)


def _is_updated_in_place(graph: Graph, state: State) -> bool:
    node, following = graph.sole_consumer(state.current), state.following
    is_private = following not in graph.outputs and not graph.consumers[following]
    is_private &= sum(other.following is following for other in graph.states) == 1
    return bool(node and is_private and node.op.updates(node).get(following) is state.current)


def store_results(graph: Graph) -> Graph:
    """Give every output a place that lasts, and end the run by copying the next state over the current one."""
    nodes, unsafe = list(graph.nodes), pinned_tensors(graph)

    def copy(tensor: Tensor) -> Tensor:
        nodes.append(Node(ops.Reshape(), (tensor,), (derived(tensor, data=None),)))
        return nodes[-1].output

    def safe(tensor: Tensor) -> Tensor:
        return copy(tensor) if tensor.is_constant or tensor in unsafe else tensor

    outputs = tuple(map(safe, graph.outputs))
    followers = {state: safe(state.following) for state in graph.states if not _is_updated_in_place(graph, state)}
    states = tuple(replace(s, following=copy(followers[s])) if s in followers else s for s in graph.states)
    return replace(graph, nodes=tuple(nodes), outputs=outputs, states=states)
