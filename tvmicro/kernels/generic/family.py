"""The kernel family that applies to every node."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

from tvmicro import te
from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Code, Cost, Kernel
from tvmicro.kernels.generic import activations, elementwise, movement, recurrent, reductions, spatial, weighted
from tvmicro.kernels.generic.computation import Computation
from tvmicro.kernels.generic.operands import Operands
from tvmicro.targets import Target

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


@lru_cache(4096)
def _define(node: Node) -> Computation:
    operands = Operands(node)
    outputs = _DEFINITIONS[type(node.op)](node.op, operands)
    return Computation(operands.activations(), outputs if isinstance(outputs, list) else [outputs], {})


@dataclass(frozen=True)
class Generic(Kernel):
    family = "generic"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if type(node.op) in _DEFINITIONS:
            yield cls()

    def cost(self, node: Node, target: Target) -> Cost:
        return _define(node).cost(target)

    def generate(self, node: Node, target: Target) -> Code:
        return _define(node).code()

    def in_place(self, node: Node) -> bool:
        output = node.output
        rivals = [tensor for tensor in node.activations if tensor.nbytes == output.nbytes]
        # Bytes may alias anything in C; other types only themselves.
        alike = all(t.dtype == output.dtype or t.dtype.itemsize == output.dtype.itemsize == 1 for t in rivals)
        if not (alike and isinstance(node.op, ops.Unary | ops.Binary | ops.Compare | ops.Convert | ops.Select)):
            return False
        computation = _define(node)
        body = computation.outputs[0].stages[0].body
        return body.op != "load" or body.detail not in computation.inputs  # a plain copy becomes memcpy
