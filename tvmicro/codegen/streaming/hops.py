"""Rewrites a model of windows as one of hops, with ordinary layers on a few rows and rings between them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tvmicro import reference
from tvmicro.codegen.streaming.demand import Demand, is_passage
from tvmicro.codegen.streaming.timelines import Timelines, overlap
from tvmicro.graph import Array, Graph, Node, State, Tensor, constant, ops
from tvmicro.graph.ops.delay import with_length
from tvmicro.graph.rewrite import prune


def silence(tensor: Tensor) -> Array:
    return np.full(tensor.shape, tensor.zero_point, tensor.dtype)


class _Rewriter:
    def __init__(self, model: Graph, timelines: Timelines, demand: Demand) -> None:
        self._model, self._timelines, self._demand = model, timelines, demand
        self._nodes: list[Node | Tensor] = []  # a tensor stands for its ring, whose readers are not yet known
        self._made: dict[tuple[Tensor, tuple[range, ...]], Tensor] = {}
        self._recalled: dict[Tensor, list[tuple[range, Tensor]]] = {tensor: [] for tensor in demand.histories}
        self._states: list[State] = []

    def _part(self, tensor: Tensor, count: int) -> Tensor:
        return replace(tensor, shape=with_length(tensor.shape, self._timelines[tensor].axis, count))

    def _add(self, node: Node) -> Tensor:
        """Rows that see nothing but padding are constants."""
        if node.activations:
            self._nodes.append(node)
            return node.output
        return replace(node.output, data=reference.evaluate(node, [tensor.value for tensor in node.inputs])[0])

    def _compute(self, node: Node, rows: range) -> Tensor:
        (op, read), result = self._timelines.reading(node, rows), self._part(node.output, len(rows))
        if not read:
            assert isinstance(op, ops.Pad)
            return constant(result.name, np.full(result.shape, op.value, result.dtype), result.quantization)
        inputs = tuple(
            self._timelines.parameter(node, t, rows) if t.is_constant else self._rows(t, *read) for t in node.inputs
        )
        if isinstance(op, ops.Slice | ops.Pad) and inputs[0].shape == result.shape and _keeps_order(op):
            return inputs[0]
        return self._add(Node(op, inputs, (result,), node.layers))

    def _pieces(self, tensor: Tensor, rows: range) -> Iterator[Tensor]:
        """What this hop has computed, and from the ring what lies between."""
        at, axis = rows.start, self._timelines[tensor].axis
        for run in (*self._demand.computed[tensor], range(rows.stop, rows.stop)):
            if missing := range(at, min(run.start, rows.stop)):
                self._recalled[tensor].append((missing, old := self._part(tensor, len(missing))))
                yield old
            if taken := overlap(run, rows):
                fresh, starts = self._made[tensor, (run,)], [0] * len(tensor.shape)
                starts[axis] = taken.start - run.start
                cut = Node(ops.Slice(tuple(starts), (1,) * len(starts)), (fresh,), (self._part(tensor, len(taken)),))
                yield fresh if taken == run else self._add(cut)
            at = max(at, run.stop)

    def _rows(self, tensor: Tensor, *spans: range) -> Tensor:
        """Those rows of one of the model's tensors, laid end to end."""
        if (tensor, spans) not in self._made:
            node = self._model.producers.get(tensor)
            if node and is_passage(node):
                parts = [self._compute(node, rows) for rows in spans]
            else:
                parts = [piece for rows in spans for piece in self._pieces(tensor, rows)]
            joined = Node(
                ops.Concat(self._timelines[tensor].axis), tuple(parts), (self._part(tensor, sum(map(len, spans))),)
            )
            self._made[tensor, spans] = self._add(joined) if len(parts) > 1 else parts[0]
        return self._made[tensor, spans]

    def _whole(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(self._rows(t, self._timelines.all_rows(t)) if t in self._timelines else t for t in tensors)

    def _keep(self, tensor: Tensor) -> None:
        if history := self._demand.histories.get(tensor):
            self._rows(tensor, history.added)
            self._nodes.append(tensor)

    def _ring(self, tensor: Tensor, silent: Array) -> Node:
        """In silence, all the inner rows of a tensor are equal."""
        (kept, added, phases), axis = self._demand.histories[tensor], self._timelines[tensor].axis
        ring = replace(self._part(tensor, phases * len(kept)), name=f"{tensor.name}/history")
        position = Tensor(f"{tensor.name}/position", (1,), np.dtype(np.int32))
        states = [
            State(ring, replace(ring), np.repeat(silent.take([kept.start], axis), ring.shape[axis], axis)),
            State(position, replace(position), np.zeros(1, np.int32)),
        ]
        self._states += states
        spans = tuple((rows.start - kept.start, len(rows)) for rows, _ in self._recalled[tensor])
        outputs = (*(old for _, old in self._recalled[tensor]), *(state.following for state in states))
        return Node(ops.Delay(axis, spans, phases), (self._rows(tensor, added), ring, position), outputs)

    def graph(self) -> Graph:
        model, window = self._model, self._model.inputs[0]
        (newest,) = self._demand.computed[window]
        hop = self._made[window, (newest,)] = self._part(window, len(newest))
        self._keep(window)
        for node in model.nodes:
            if node not in self._timelines.reaches:
                inputs = self._whole(*node.inputs)
                self._nodes.append(replace(node, inputs=inputs))
            elif not is_passage(node):
                for rows in self._demand.computed[node.output]:
                    self._made[node.output, (rows,)] = self._compute(node, rows)
                self._keep(node.output)
        outputs = self._whole(*model.outputs)
        self._states += [replace(state, following=self._whole(state.following)[0]) for state in model.states]
        silent = _in_silence(window, list(self._timelines.reaches))
        nodes = tuple(node if isinstance(node, Node) else self._ring(node, silent[node]) for node in self._nodes)
        return prune(Graph(model.name, (hop, *model.inputs[1:]), outputs, nodes, tuple(self._states)))


def _keeps_order(op: ops.Slice | ops.Pad) -> bool:
    return isinstance(op, ops.Pad) or min(op.steps) > 0


def _in_silence(window: Tensor, nodes: Sequence[Node]) -> dict[Tensor, Array]:
    values = {window: silence(window)}
    for node in nodes:
        (values[node.output],) = reference.evaluate(
            node, [t.value if t.is_constant else values[t] for t in node.inputs]
        )
    return values


def in_hops(model: Graph, timelines: Timelines, demand: Demand) -> Graph:
    return _Rewriter(model, timelines, demand).graph()
