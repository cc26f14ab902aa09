"""The kernel family that applies to every node."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

from tvmicro import te
from tvmicro.ctext import c_type
from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Code, Cost, Kernel
from tvmicro.kernels.generic import activations, elementwise, movement, recurrent, reductions, spatial, weighted
from tvmicro.kernels.generic.estimate import estimate
from tvmicro.kernels.generic.operands import Operands
from tvmicro.resources import render
from tvmicro.targets import Target
from tvmicro.te.loops import stack_bound, temporaries, write_body
from tvmicro.te.tensor import ancestry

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


@dataclass(frozen=True)
class Computation:
    """A node's outputs as tensor expressions of its activations. Other stages live in the scratch memory."""

    inputs: Sequence[te.Tensor]
    outputs: Sequence[te.Tensor]

    @cached_property
    def constants(self) -> list[te.Tensor]:
        return [tensor for tensor in ancestry(self.outputs) if tensor.data is not None]

    def cost(self, target: Target) -> Cost:
        arguments = [*self.inputs, *self.outputs]
        cycles, code = estimate(self.outputs, target)
        flash = round(code) + sum(tensor.nbytes for tensor in self.constants)
        return Cost(cycles, flash, sum(map(_room, temporaries(arguments, {}))), stack_bound(arguments, {}))

    def code(self) -> Code:
        body = write_body([*self.inputs, *self.outputs], {})
        operands = [*self.inputs, *self.outputs, *self.constants]
        lines = [f"(void){body.buffers[tensor]};" for tensor in operands if tensor not in body.used]
        offset = 0
        for tensor in body.temporaries:
            if tensor in body.used:
                lines.append(
                    f"{body.pointer(tensor)} = ({c_type(tensor.dtype)} *)scratch + {offset // tensor.dtype.itemsize};"
                )
            offset += _room(tensor)
        parameters = [*map(body.pointer, operands), *["void *scratch"] * (offset > 0)]
        source = render("kernels/generic/kernel.c.j2", parameters=parameters, lines=[*lines, *body.lines])
        return Code(
            source,
            tuple(t.data.astype("uint8") if t.dtype == bool else t.data for t in self.constants if t.data is not None),
        )


def _room(tensor: te.Tensor) -> int:
    return -(-max(tensor.nbytes, 1) // 8) * 8


@lru_cache(4096)
def _define(node: Node) -> Computation:
    operands = Operands(node)
    outputs = _DEFINITIONS[type(node.op)](node.op, operands)
    return Computation(operands.activations(), outputs if isinstance(outputs, list) else [outputs])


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
