"""Runs nodes and graphs."""

from collections.abc import Sequence

import numpy as np

from tvmicro.errors import UsageError
from tvmicro.graph import Array, Graph, Node, Tensor


def evaluate(node: Node, inputs: Sequence[Array]) -> list[Array]:
    """The node's outputs, given one array for each of its inputs, constants included."""
    with np.errstate(all="ignore"):  # infinities and wrap-around are part of the arithmetic
        results = node.op.reference(node, *inputs)
        return [
            np.asarray(result, order="C").astype(tensor.dtype, copy=False).reshape(tensor.shape)
            for result, tensor in zip(results if isinstance(results, tuple) else (results,), node.outputs, strict=True)
        ]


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
        """One run, giving the value of every tensor that is not a constant."""
        values = self._state | self._bind(inputs)
        for node in self.graph.nodes:
            arguments = [tensor.value if tensor.is_constant else values[tensor] for tensor in node.inputs]
            values.update(zip(node.outputs, evaluate(node, arguments), strict=True))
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
