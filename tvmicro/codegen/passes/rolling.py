"""Rolls an unrolled recurrent network up into a loop, in which each step keeps its own scales."""

import math
from collections.abc import Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from tvmicro.codegen.estimator import Estimator
from tvmicro.codegen.passes.convolutions import as_convolutions
from tvmicro.codegen.passes.periods import Period, recurrences, unshaped
from tvmicro.graph import Graph, Node, Origin, Tensor, constant, ops
from tvmicro.graph.nesting import LoopDraft, all_nodes, like
from tvmicro.graph.rewrite import prune

_MOVES = ops.Reshape | ops.Slice | ops.Transpose | ops.Concat
_MOST_SLOWDOWN = 1.6


def _are_equal(steps: Sequence[Node]) -> bool:
    """Whether one of them computes the same as all the others."""
    operands = [node.inputs + node.outputs for node in steps]
    numbers = {tuple((t.quantization, t.is_constant and t.value.tobytes()) for t in tensors) for tensors in operands}
    return isinstance(steps[0].op, _MOVES) or len(numbers) == 1


class _Roller:
    """Has the nodes that take the place of a run of periods: some before the loop, the loop, and some after it."""

    def __init__(self, graph: Graph, periods: Sequence[Period]) -> None:
        self._graph, self._periods, self.draft = graph, periods, LoopDraft()
        self.around: list[Node] = []
        made = zip(*(period.made for period in periods), strict=True)
        self._inner = {steps[0]: replace(steps[0], origin=Origin(steps[0], trips=steps)) for steps in made}
        self._lasts: dict[Tensor, Tensor] = {}
        for steps in zip(*(period.given for period in periods), strict=True):
            self._inner[steps[0]] = self._given(steps)
        for nodes in zip(*(period.nodes for period in periods), strict=True):
            self.draft.nodes.append(self._layer(nodes))
        self._hand_out()

    def _reshaped(self, nodes: list[Node], source: Tensor, result: Tensor) -> Tensor:
        nodes.append(Node(ops.Reshape(), (source,), (result,)))
        return result

    def _given(self, steps: Sequence[Tensor]) -> Tensor:
        """What the body reads in place of a tensor that each step gets from outside."""
        first, periods = steps[0], self._periods
        if len(set(steps)) == 1:
            return first
        if steps[1] in periods[0].made:
            position = periods[0].made.index(steps[1])
            if all(tensor is period.made[position] for tensor, period in zip(steps[1:], periods, strict=False)):
                following = self._inner[steps[1]]
                start, current = self._reshaped(self.around, first, like(following)), like(following)
                self._lasts[steps[1]] = self.draft.carry(start, current, following)
                return self._reshaped(self.draft.nodes, current, like(first))
        sequence, index = self._sequence(steps)
        return self._reshaped(self.draft.nodes, self.draft.take(sequence, 0, index), like(first))

    def _sequence(self, steps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """A tensor with a row for each step, and the counter that finds them."""
        row = replace(like(steps[0]), shape=(1, steps[0].size))
        sources, places = zip(*(self._place(tensor) for tensor in steps), strict=True)
        if len(set(sources)) == 1 and len(strides := set(np.diff(places).tolist())) == 1:
            rows = replace(row, shape=(sources[0].size // row.size, row.size))
            return self._reshaped(self.around, sources[0], rows), self.draft.counter(places[0], strides.pop())
        parts = tuple(self._reshaped(self.around, tensor, like(row)) for tensor in steps)
        self.around.append(join := Node(ops.Concat(0), parts, (replace(row, shape=(len(steps), row.size)),)))
        return join.output, self.draft.counter()

    def _place(self, tensor: Tensor) -> tuple[Tensor, int]:
        """Of a step that was cut from the first axis of a sequence: that, and its index."""
        part, node = unshaped(self._graph, tensor)
        if node and isinstance(node.op, ops.Slice) and node.activations and set(node.op.steps) == {1}:
            whole = node.inputs[0]
            cut = [axis for axis, length in enumerate(part.shape) if length < whole.shape[axis]]
            if len(cut) == 1 and math.prod(whole.shape[: cut[0]]) == part.shape[cut[0]] == 1:
                return whole, node.op.starts[cut[0]]
        return tensor, 0

    def _layer(self, steps: Sequence[Node]) -> Node:
        first, layers = steps[0], tuple(dict.fromkeys(layer for node in steps for layer in node.layers))
        outputs = tuple(self._inner[tensor] for tensor in first.outputs)
        if _are_equal(steps):
            return Node(first.op, tuple(self._inner.get(t, t) for t in first.inputs), outputs, layers)
        inputs = (*(self._inner[tensor] for tensor in first.activations), self.draft.counter())
        return Node(ops.Varying(tuple(steps)), inputs, outputs, layers)

    def _hand_out(self) -> None:
        """Writes every tensor of a step that anything else reads."""
        graph, periods = self._graph, self._periods
        rolled = {node for period in periods for node in period.nodes}
        outside = graph.results | {t for node in graph.nodes if node not in rolled for t in node.inputs}
        outside |= {tensor for node in self.around for tensor in node.inputs}
        for steps in zip(*(period.made for period in periods), strict=True):
            inner, read = self._inner[steps[0]], [step for step, tensor in enumerate(steps) if tensor in outside]
            if read == [len(steps) - 1]:
                zeros = constant(inner.name, np.zeros(inner.shape, inner.dtype), inner.quantization)
                last = self._lasts.get(steps[0]) or self.draft.carry(zeros, like(inner), inner)
                self._reshaped(self.around, last, steps[-1])
            elif read:
                stack = self.draft.stack(inner, 0, self.draft.counter(), len(steps))
                for step in read:
                    cut = ops.Slice((step, *(0,) * len(inner.shape)), (1,) * len(stack.shape))
                    self.around.append(Node(cut, (stack,), (row := replace(stack, shape=(1, *inner.shape)),)))
                    self._reshaped(self.around, row, steps[step])


def _in_order(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """As near to the given order as lets them run. Raises CycleError if nothing does."""
    producers = {tensor: node for node in nodes for tensor in node.outputs}
    sorter = TopologicalSorter({node: [producers[t] for t in node.inputs if t in producers] for node in nodes})
    sorter.prepare()
    positions, ready, ordered = {node: at for at, node in enumerate(nodes)}, list[Node](), list[Node]()
    while ready := sorted([*ready, *sorter.get_ready()], key=positions.__getitem__, reverse=True):
        ordered.append(ready.pop())
        sorter.done(ordered[-1])
    return tuple(ordered)


def _rolled(graph: Graph, periods: Sequence[Period], estimator: Estimator) -> Graph | None:
    roller = _Roller(graph, periods)
    varying = (node for node in roller.draft.nodes if isinstance(node.op, ops.Varying))
    has_kernels = all(estimator.least_cycles(node) < math.inf for node in varying)
    if not (has_kernels and roller.draft.carried):
        return None
    gone = {node for period in periods for node in period.nodes}
    kept = [node for node in graph.nodes if node not in gone]
    try:
        return prune(replace(graph, nodes=_in_order([*kept, *roller.around, roller.draft.finish(len(periods))])))
    except CycleError:  # a step needs what is made outside from an earlier one
        return None


def _may_not_pay(rolled: Graph, estimator: Estimator) -> bool:
    """Whether its kernels only save flash, or are much slower than one for each step's own scales."""
    shared = own = 0.0
    for node, runs in all_nodes(rolled):
        if isinstance(node.op, ops.Varying):
            if all(kernel.is_compact for kernel in estimator.kernels(node)):
                return True
            step = node.op.steps[0]
            parts = as_convolutions(Graph("step", step.activations, step.outputs, (step,))).nodes
            own += runs * sum(estimator.least_cycles(part) for part in parts if not isinstance(part.op, ops.Reshape))
            shared += runs * estimator.least_cycles(node)
    return shared > _MOST_SLOWDOWN * own


def roll_up(unrolled: Graph, estimator: Estimator) -> list[Graph]:
    """The rolled-up graph and, where it may be much faster, the given one too.

    Steps that differ from the rest, as the first often does, stay outside the loop.
    """
    graph = unrolled
    while rolled := next(filter(None, (_rolled(graph, periods, estimator) for periods in recurrences(graph))), None):
        graph = rolled
    return [graph, unrolled] if _may_not_pay(graph, estimator) else [graph]
