"""Runs nodes and graphs."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tvmicro.errors import UsageError
from tvmicro.graph import Array, Graph, Node, Tensor, limits, ops
from tvmicro.graph.nesting import all_nodes, bodies_of, endless

_KEPT_BYTES = 1 << 20  # of each tensor in a body


def evaluate(node: Node, inputs: Sequence[Array]) -> list[Array]:
    """The node's outputs, given one array for each of its inputs, constants included."""
    if isinstance(node.op, ops.Control):
        return _Run().evaluate(node, inputs)
    with np.errstate(all="ignore"):  # infinities and wrap-around are part of the arithmetic
        results = node.op.reference(node, *inputs)
        return [
            np.asarray(result, order="C").astype(tensor.dtype, copy=False).reshape(tensor.shape)
            for result, tensor in zip(results if isinstance(results, tuple) else (results,), node.outputs, strict=True)
        ]


class _Run:
    """Follows loops and branches, and keeps the first values that each tensor of their bodies takes."""

    def __init__(self) -> None:
        self.visits: dict[Tensor, list[Array]] = defaultdict(list)
        self._trips = 0

    def nodes(self, graph: Graph, values: dict[Tensor, Array]) -> dict[Tensor, Array]:
        for node in graph.nodes:
            values.update(zip(node.outputs, self.evaluate(node, node.arguments(values)), strict=True))
        return values

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> list[Array]:
        if not isinstance(node.op, ops.Control):
            return evaluate(node, inputs)

        def run(body: Graph, arguments: Sequence[Array]) -> list[Array]:
            self._trips += 1
            if self._trips > limits.TRIPS:
                raise endless(node)
            values = self.nodes(body, dict(zip(body.inputs, arguments, strict=True)))
            for tensor, value in values.items():
                if len(self.visits[tensor]) * tensor.nbytes < _KEPT_BYTES:
                    self.visits[tensor].append(value)
            return [values[tensor] for tensor in body.outputs]

        return list(node.op.follow(run, *inputs))


class Interpreter:
    """Runs a graph, and carries its state from one run to the next."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.reset()

    def reset(self) -> None:
        self._state = {state.current: state.initial for state in self.graph.states}

    def run(self, *inputs: Array) -> list[Array]:
        values = self.trace(*inputs)
        return [values[tensor] for tensor in self.graph.outputs]

    def trace(self, *inputs: Array) -> dict[Tensor, Array]:
        """One run, giving the value of every tensor that is not a constant.

        One in a body has a new first axis, for the times that it was computed: all of them, or the first megabyte.
        """
        run = _Run()
        values = run.nodes(self.graph, self._state | self._bind(inputs))
        for body in (body for node, _ in all_nodes(self.graph) for body in bodies_of(node)):
            values |= {
                t: np.array(run.visits[t], t.dtype).reshape(-1, *t.shape) for t in (*body.inputs, *body.producers)
            }
        self._state = {state.current: values[state.following].copy() for state in self.graph.states}
        return values

    def _bind(self, inputs: Sequence[Array]) -> dict[Tensor, Array]:
        if len(inputs) != len(self.graph.inputs):
            raise UsageError(f"the model takes {len(self.graph.inputs)} inputs, and {len(inputs)} were given")
        values = dict(zip(self.graph.inputs, map(np.asarray, inputs), strict=True))
        for tensor, array in values.items():
            if (array.dtype, array.shape) != (tensor.dtype, tensor.shape):
                raise UsageError(
                    f"input {tensor.name!r} is {tensor.dtype} {tensor.shape}, "
                    f"and the array given is {array.dtype} {array.shape}"
                )
        return values
