"""The order of a branching graph's nodes that keeps the fewest bytes live."""

from dataclasses import replace
from typing import NamedTuple

from tvmicro.graph import Graph, Node

_BEAM = 24
_BRANCHING = 6  # of the nodes that are ready, only the first few in the model's own order are tried


class _Prefix(NamedTuple):
    peak: int
    live: int
    done: int  # a bit for each node
    ready: tuple[int, ...]
    last: int = -1
    before: "_Prefix | None" = None


class _Search:
    def __init__(self, graph: Graph) -> None:
        self._graph, nodes = graph, graph.nodes
        index = {node: at for at, node in enumerate(nodes)}

        def mask(members: list[Node]) -> int:
            return sum({1 << index[node] for node in members})

        self._needs = [mask([graph.producers[t] for t in node.inputs if t in graph.producers]) for node in nodes]
        self._feeds = [{index[reader] for t in node.outputs for reader in graph.consumers[t]} for node in nodes]
        self._makes = [sum(tensor.nbytes for tensor in node.outputs) for node in nodes]
        self._frees = [
            [(mask(graph.consumers[t]), t.nbytes) for t in set(node.activations) - graph.results] for node in nodes
        ]

    def _extended(self, prefix: _Prefix, node: int) -> _Prefix:
        done, live = prefix.done | 1 << node, prefix.live + self._makes[node]
        freed = sum(size for readers, size in self._frees[node] if not readers & ~done)
        ready = {*prefix.ready, *(reader for reader in self._feeds[node] if not self._needs[reader] & ~done)} - {node}
        return _Prefix(max(prefix.peak, live), live - freed, done, tuple(sorted(ready)), node, prefix)

    def best(self, branching: int) -> _Prefix:
        beam = [_Prefix(0, 0, 0, tuple(node for node, needs in enumerate(self._needs) if not needs))]
        for _ in self._graph.nodes:
            longer = (self._extended(prefix, node) for prefix in beam for node in prefix.ready[:branching])
            distinct: dict[int, _Prefix] = {}
            for prefix in sorted(longer, key=lambda prefix: (prefix.peak, prefix.live)):
                distinct.setdefault(prefix.done, prefix)
            beam = list(distinct.values())[:_BEAM]
        return beam[0]


def order_for_memory(graph: Graph) -> Graph:
    search = _Search(graph)
    prefix = min(search.best(1), search.best(_BRANCHING), key=lambda prefix: prefix.peak)
    nodes = []
    while prefix.before:
        nodes.append(graph.nodes[prefix.last])
        prefix = prefix.before
    return replace(graph, nodes=tuple(reversed(nodes)))
