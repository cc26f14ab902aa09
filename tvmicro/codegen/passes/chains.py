"""Elementwise layers that no table can stand for share one loop, where that is cheaper than each one's own kernel."""

from collections.abc import Sequence

from tvmicro.codegen.estimator import Estimator
from tvmicro.graph import Graph, Node, ops
from tvmicro.graph.ops.chain import Link
from tvmicro.graph.rewrite import rewrite

_MOST_LINKS = 8  # so that the loop fits the registers and a small cache


def _is_link(node: Node) -> bool:
    is_known = isinstance(node.op, ops.Unary | ops.Binary | ops.Convert | ops.Compare | ops.Select)
    return is_known and bool(node.activations)


def _chained(nodes: Sequence[Node]) -> Node:
    made = [node.output for node in nodes]
    inputs = list(dict.fromkeys(tensor for node in nodes for tensor in node.inputs if tensor not in made))
    links = (
        Link(node.op, tuple(map((inputs + made).index, node.inputs)), (node.output.dtype, node.output.quantization))
        for node in nodes
    )
    layers = tuple(dict.fromkeys(layer for node in nodes for layer in node.layers))
    return Node(ops.Chain(tuple(links)), tuple(inputs), nodes[-1].outputs, layers)


def _ending_in(graph: Graph, last: Node, position: dict[Node, int]) -> list[Node]:
    """The links whose results only this chain reads, in their order."""
    members = [last]
    for member in members:
        for node in filter(None, map(graph.producers.get, member.inputs)):
            is_private = node.output not in graph.results and set(graph.consumers[node.output]) <= set(members)
            fits = _is_link(node) and node.output.shape == last.output.shape and len(members) < _MOST_LINKS
            if is_private and fits and node not in members:
                members.append(node)
    return sorted(members, key=position.__getitem__)


def fuse_chains(graph: Graph, estimator: Estimator) -> Graph:
    position = {node: index for index, node in enumerate(graph.nodes)}
    chains, taken = dict[Node, list[Node]](), set[Node]()
    for last in reversed(graph.nodes):
        if last in taken or not _is_link(last) or len(members := _ending_in(graph, last, position)) == 1:
            continue
        if estimator.least_cycles(chain := _chained(members)) < sum(map(estimator.least_cycles, members)):
            chains[last] = [chain]
            taken.update(members)
    return rewrite(graph, chains.get)
