"""The kernel family that applies to every node."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from tvmicro.graph import Node, Quantization, Tensor, ops
from tvmicro.graph.expressions.operands import Operands
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.generic.affine import affine_sum
from tvmicro.kernels.generic.computation import Computation
from tvmicro.kernels.generic.matmul import projected_product
from tvmicro.kernels.generic.projection import Projection
from tvmicro.targets import Target
from tvmicro.te.arithmetic import DType


def computation_of(node: Node, target: Target) -> Computation:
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
    operands = Operands(Node(op, inputs, outputs), projector := Projection(target))
    results = affine_sum(operands) or projected_product(operands, projector) or op.kernel(operands)
    results = results if isinstance(results, tuple) else (results,)
    return Computation(operands.activations(), results, target, {}, operands.draft)


@dataclass(frozen=True)
class Generic(Kernel):
    family = "generic"
    keeps_weights_apart = True

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if hasattr(node.op, "kernel"):
            yield cls()

    @property
    def is_compact(self) -> bool:
        return True

    def build(self, node: Node, target: Target) -> Built:
        return computation_of(node, target).built

    def in_place(self, node: Node) -> bool:
        output = node.output
        rivals = [tensor for tensor in node.activations if tensor.nbytes == output.nbytes]
        # Bytes may alias anything in C; other types only themselves.
        alike = all(t.dtype == output.dtype or t.dtype.itemsize == output.dtype.itemsize == 1 for t in rivals)
        return alike and node.op.is_elementwise
