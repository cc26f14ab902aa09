"""The sum of two tensors of one shape."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Code, Cost, RowKernel
from tvmicro.kernels.fixed_point import Addition
from tvmicro.kernels.portable.common import helpers, is_all_int8, rescale_cycles, slowdown, source
from tvmicro.targets import Target


@dataclass(frozen=True)
class PortableAdd(RowKernel):
    family = "add_c"

    unroll: int

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        shape = node.output.shape
        is_add = isinstance(node.op, ops.Binary) and node.op.kind == "add" and is_all_int8(node)
        if is_add and len(shape) == 4 and all(tensor.shape == shape for tensor in node.inputs):
            yield from (cls(unroll) for unroll in (1, 2, 4, 8) if shape[2] * shape[3] % unroll == 0)

    @property
    def name(self) -> str:
        return f"{self.family}_{self.unroll}"

    def in_place(self, node: Node) -> bool:
        return True

    def cost(self, node: Node, target: Target) -> Cost:
        cycles, code = (8 * slowdown(target), 28) if Addition.of(node).affine() else (rescale_cycles(target) * 1.5, 110)
        return Cost(node.output.size * (cycles + 7 / self.unroll), 100 + code * self.unroll, call_cycles=30)

    def generate(self, node: Node, target: Target) -> Code:
        addition = Addition.of(node)
        text = source("add", unroll=self.unroll, length=node.output.strides[2], addition=addition)
        return Code(text, helpers=() if addition.affine() else helpers("rescale"))
