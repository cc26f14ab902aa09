"""The kernel family that applies to every node."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

from tvmicro import te
from tvmicro.graph import Node, Quantization, Tensor, ops
from tvmicro.kernels.base import Code, Cost, Kernel
from tvmicro.kernels.generic import activations, elementwise, movement, recurrent, reductions, spatial, weighted
from tvmicro.kernels.generic.computation import Computation
from tvmicro.kernels.generic.operands import Operands
from tvmicro.targets import Target
from tvmicro.te.arithmetic import DType

_DEFINITIONS: dict[type[ops.Op], Callable[[Any, Operands], te.Tensor | list[te.Tensor]]] = {
    ops.Binary: elementwise.binary,
    ops.Broadcast: movement.broadcast,
    ops.Cast: elementwise.cast,
    ops.Compare: elementwise.compare,
    ops.Concat: movement.concat,
    ops.Conv: weighted.convolve,
    ops.Convert: elementwise.convert,
    ops.Dense: weighted.dense,
    ops.Depthwise: weighted.convolve,
    ops.Gather: movement.gather,
    ops.Gru: recurrent.gru,
    ops.Lstm: recurrent.lstm,
    ops.MatMul: weighted.matmul,
    ops.Normalize: reductions.normalize,
    ops.Pad: movement.pad,
    ops.Pool: spatial.pool,
    ops.Reduce: reductions.reduce,
    ops.Reshape: movement.reshape,
    ops.Resize: spatial.resize,
    ops.Select: elementwise.select,
    ops.Slice: movement.strided_slice,
    ops.Softmax: reductions.softmax,
    ops.Svdf: recurrent.svdf,
    ops.Transpose: movement.transpose,
    ops.TransposedConv: weighted.convolve,
    ops.Unary: activations.unary,
}


def _define(node: Node, target: Target) -> Computation:
    """Nodes that differ only in the names of their activations share a computation."""
    inputs, outputs = (
        tuple(t if t.is_constant else _nameless(t.shape, t.dtype, t.quantization) for t in tensors)
        for tensors in (node.inputs, node.outputs)
    )
    return _computation(node.op, inputs, outputs, target)


@lru_cache(4096)
def _nameless(shape: tuple[int, ...], dtype: DType, quantization: Quantization | None) -> Tensor:
    return Tensor("", shape, dtype, quantization)


@lru_cache(2048)
def _computation(op: ops.Op, inputs: tuple[Tensor, ...], outputs: tuple[Tensor, ...], target: Target) -> Computation:
    operands = Operands(Node(op, inputs, outputs), target)
    results = _DEFINITIONS[type(op)](op, operands)
    return Computation(operands.activations(), results if isinstance(results, list) else [results], target, {})


@dataclass(frozen=True)
class Generic(Kernel):
    family = "generic"
    keeps_weights_apart = True

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if type(node.op) in _DEFINITIONS:
            yield cls()

    def cost(self, node: Node, target: Target) -> Cost:
        return _define(node, target).cost

    def generate(self, node: Node, target: Target) -> Code:
        return _define(node, target).code()

    def in_place(self, node: Node) -> bool:
        output = node.output
        rivals = [tensor for tensor in node.activations if tensor.nbytes == output.nbytes]
        # Bytes may alias anything in C; other types only themselves.
        alike = all(t.dtype == output.dtype or t.dtype.itemsize == output.dtype.itemsize == 1 for t in rivals)
        return alike and isinstance(node.op, ops.Unary | ops.Binary | ops.Compare | ops.Convert | ops.Select)
