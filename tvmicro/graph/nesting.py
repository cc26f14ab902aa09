"""Graphs within graphs: making loops and branches of loose nodes, and reaching into their bodies."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tvmicro.errors import UsageError
from tvmicro.graph import limits, ops
from tvmicro.graph.ir import Graph, Layer, Node, Tensor, constant
from tvmicro.graph.rewrite import prune, substitute


def bodies_of(node: Node) -> tuple[Graph, ...]:
    return node.op.bodies if isinstance(node.op, ops.Control) else ()


def endless(loop: Node) -> UsageError:
    return UsageError(
        f"{loop.layers[0] if loop.layers else 'a loop'} is still running after {limits.TRIPS:,} trips, and may never "
        "end on these inputs. Give vectors of real data, or give the loop a bound."
    )


def all_nodes(graph: Graph, runs: int = 1) -> Iterator[tuple[Node, int]]:
    """At every depth, each with how often it runs as far as that is known."""
    for node in graph.nodes:
        yield node, runs
        if isinstance(node.op, ops.Control):
            for body in node.op.bodies:
                yield from all_nodes(body, runs * node.op.runs)


def everywhere(transform: Callable[[Graph], Graph], graph: Graph) -> Graph:
    """Transforms every body, the innermost first, and then the graph. What nothing changes stays the same object."""

    def entered(node: Node) -> Node:
        bodies = tuple(everywhere(transform, body) for body in bodies_of(node))
        if isinstance(node.op, ops.Control) and bodies != node.op.bodies:
            return replace(node, op=replace(node.op, bodies=bodies))
        return node

    nodes = tuple(map(entered, graph.nodes))
    return transform(graph if nodes == graph.nodes else replace(graph, nodes=nodes))


def like(tensor: Tensor) -> Tensor:
    """Another tensor of the same form, which is known only at run time and stands for none of the model's."""
    return replace(tensor, data=None, origin=None)


def _loose(nodes: Sequence[Node], results: Sequence[Tensor]) -> Graph:
    """A body without its inputs. Each output is a tensor of its own that one of its nodes writes."""
    listed, outputs = list(nodes), []
    unclaimed = {tensor for node in nodes for tensor in node.outputs}
    for tensor in results:
        if tensor not in unclaimed:
            listed.append(Node(ops.Reshape(), (tensor,), (like(tensor),)))
        outputs.append(tensor if tensor in unclaimed else listed[-1].output)
        unclaimed.discard(tensor)
    return prune(Graph("body", (), tuple(outputs), tuple(listed)))


def _from_outside(bodies: Sequence[Graph], own: Sequence[Tensor] = ()) -> list[Tensor]:
    read = (t for body in bodies for node in body.nodes for t in node.activations if t not in body.producers)
    return [tensor for tensor in dict.fromkeys(read) if tensor not in own]


def _closed(body: Graph, own: Sequence[Tensor], outside: Sequence[Tensor]) -> Graph:
    return substitute(replace(body, inputs=(*own, *outside)), {tensor: like(tensor) for tensor in outside})


def make_branch(
    condition: Tensor, sides: Sequence[tuple[Sequence[Node], Sequence[Tensor]]], layers: tuple[Layer, ...]
) -> Node:
    """Each side is its nodes, which may read any tensor from outside, and its results."""
    bodies = [_loose(*side) for side in sides]
    outside = _from_outside(bodies)
    op = ops.Branch(tuple(_closed(body, (), outside) for body in bodies))
    return Node(op, (condition, *outside), tuple(map(like, sides[0][1])), layers)


class Carried(NamedTuple):
    """A trip reads `current` and writes `following`. Outside, the loop reads `first` and writes `last`."""

    first: Tensor
    current: Tensor
    following: Tensor
    last: Tensor


@dataclass
class LoopDraft:
    """A loop that is being made. Its nodes may read any tensor from outside."""

    layers: tuple[Layer, ...] = ()
    nodes: list[Node] = field(default_factory=list)
    carried: list[Carried] = field(default_factory=list)
    _counters: dict[tuple[int, int], Tensor] = field(default_factory=dict)

    def carry(self, first: Tensor, current: Tensor, following: Tensor, last: Tensor | None = None) -> Tensor:
        self.carried.append(Carried(first, current, following, last or like(following)))
        return self.carried[-1].last

    def counter(self, start: int = 0, step: int = 1) -> Tensor:
        if (start, step) not in self._counters:
            first, stride = (constant("trip", np.array(value, np.int32)) for value in (start, step))
            current = self._counters[start, step] = like(first)
            self.nodes.append(Node(ops.Binary("add"), (current, stride), (like(first),), self.layers))
            self.carry(first, current, self.nodes[-1].output)
        return self._counters[start, step]

    def take(self, whole: Tensor, axis: int, index: Tensor, part: Tensor | None = None) -> Tensor:
        """What lies at one index of an axis."""
        part = part or replace(like(whole), shape=whole.shape[:axis] + whole.shape[axis + 1 :])
        self.nodes.append(Node(ops.Gather(axis), (whole, index), (part,), self.layers))
        return part

    def stack(self, part: Tensor, axis: int, index: Tensor, length: int, whole: Tensor | None = None) -> Tensor:
        """After the loop: every trip's value at its index of a new axis."""
        row, current = (replace(like(part), shape=(*part.shape[:axis], n, *part.shape[axis:])) for n in (1, length))
        self.nodes.append(Node(ops.Reshape(), (part,), (row,), self.layers))
        self.nodes.append(Node(ops.Update(axis), (current, row, index), (like(current),), self.layers))
        zeros = replace(current, data=np.broadcast_to(np.zeros((), part.dtype), current.shape))
        return self.carry(zeros, current, self.nodes[-1].output, whole)

    def finish(self, trips: int | None) -> Node:
        firsts, currents, followers, lasts = zip(*self.carried, strict=True)
        body = _loose(self.nodes, followers)
        outside = _from_outside([body], currents)
        return Node(ops.Loop((_closed(body, currents, outside),), trips), (*firsts, *outside), lasts, self.layers)


def opened(loop: Node) -> LoopDraft:
    """The loop as a draft again."""
    (closed,), count = bodies_of(loop), len(loop.outputs)
    body = substitute(closed, dict(zip(closed.inputs[count:], loop.inputs[count:], strict=True)))
    return LoopDraft(loop.layers, [*body.nodes], [*map(Carried, loop.inputs, body.inputs, body.outputs, loop.outputs)])


def needed_for(draft: LoopDraft, wanted: Sequence[Carried]) -> LoopDraft:
    """Only the nodes and the carried tensors on which these depend, over any number of trips."""
    producers = {tensor: node for node in draft.nodes for tensor in node.outputs}
    followers = {carried.current: carried.following for carried in draft.carried}
    live, pending = set[Tensor](), [carried.current for carried in wanted]
    while pending:
        if (tensor := pending.pop()) not in live:
            live.add(tensor)
            if tensor in followers:
                pending.append(followers[tensor])
            elif tensor in producers:
                pending += producers[tensor].inputs
    nodes = [node for node in draft.nodes if not live.isdisjoint(node.outputs)]
    return LoopDraft(draft.layers, nodes, [carried for carried in draft.carried if carried.current in live])
