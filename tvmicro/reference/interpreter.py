"""Runs nodes and graphs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tvmicro.errors import UsageError
from tvmicro.graph import Array, Graph, Node, Tensor, custom, ops
from tvmicro.reference import activations, elementwise, movement, recurrent, reductions, spatial, weighted


def _custom(op: ops.Custom, node: Node, *inputs: Array) -> tuple[Array, ...]:
    if not (operator := custom.find(op.kind)):
        raise UsageError(f"the operator {op.kind} is not registered. Call tvmicro.register_operator() first.")
    return tuple(operator.reference(node, inputs))


# Each takes the operator, the node and one array for each input, and returns an array or a tuple of them.
_OPERATORS: dict[type[ops.Op], Callable[..., Any]] = {
    ops.Conv: weighted.conv,
    ops.Depthwise: weighted.depthwise,
    ops.Dense: weighted.dense,
    ops.TransposedConv: weighted.transposed_conv,
    ops.MatMul: weighted.matmul,
    ops.Lstm: recurrent.lstm,
    ops.Gru: recurrent.gru,
    ops.Svdf: recurrent.svdf,
    ops.Pool: spatial.pool,
    ops.Resize: spatial.resize,
    ops.Unary: activations.unary,
    ops.Binary: elementwise.binary,
    ops.Compare: elementwise.compare,
    ops.Convert: elementwise.convert,
    ops.Cast: elementwise.cast,
    ops.Reduce: reductions.reduce,
    ops.Softmax: reductions.softmax,
    ops.Normalize: reductions.normalize,
    ops.Select: lambda op, node, condition, chosen, other: np.where(condition, chosen, other),
    ops.Reshape: lambda op, node, data: data,
    ops.Transpose: lambda op, node, data: data.transpose(op.order),
    ops.Broadcast: lambda op, node, data: np.broadcast_to(data, node.output.shape),
    ops.Concat: lambda op, node, *parts: np.concatenate(parts, op.axis),
    ops.Slice: movement.strided_slice,
    ops.Gather: movement.gather,
    ops.Pad: movement.pad,
    ops.Custom: _custom,
}


def evaluate(node: Node, inputs: Sequence[Array]) -> list[Array]:
    """The node's outputs, given one array for each of its inputs, constants included."""
    with np.errstate(all="ignore"):  # infinities and wrap-around are part of the arithmetic
        results = _OPERATORS[type(node.op)](node.op, node, *inputs)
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
