"""The sum of two float32 tensors of one shape."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Built, RowKernel, added
from tvmicro.kernels.float32.common import FLOAT, Floats, floats_at, vector_type, vector_widths
from tvmicro.kernels.float32.routines import assembled
from tvmicro.kernels.nodes import adds_images
from tvmicro.kernels.source import ADD_PARAMETERS
from tvmicro.targets import Feature, Target


@dataclass(frozen=True)
class FloatAdd(RowKernel):
    family = "add_f32"

    lanes: int
    unroll: int
    in_assembly: int = added(0)  # the operations in a trip of its loop, or 0 for C

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if adds_images(node, np.float32):
            length = node.output.strides[2] // FLOAT
            lanes = vector_widths(length, target)[0]
            yield from (cls(lanes, unroll) for unroll in (1, 4, 8) if length % (lanes * unroll) == 0)
            yield from (cls(1, 1, operations) for operations in (32, 96) if target.has(Feature.FPU))

    @property
    def name(self) -> str:
        return f"{self.family}_{self.lanes * self.unroll}"

    def in_place(self, node: Node) -> bool:
        return True

    def build(self, node: Node, target: Target) -> Built:
        assert isinstance(node.op, ops.Binary)
        code, span = Floats("KERNEL", ADD_PARAMETERS, lanes=self.lanes), self.lanes * self.unroll
        arena, *tables, rows = code.arguments
        with code.each("y", rows, trips=node.output.shape[1], by_rows=True) as y:
            a, b, to = (code.let(name, floats_at(arena + table[y])) for name, table in zip("abc", tables, strict=True))
            with code.each("i", node.output.strides[2] // FLOAT, span) as first:
                places = [first + offset for offset in range(0, span, self.lanes)]
                sums = [code.let("sum", code.at(a, place) + code.at(b, place)) for place in places]
                for place, total in zip(places, sums, strict=True):
                    code.clamp(total, node.op.clamp)
                    code.set(code.at(to, place), total)
        function = assembled(code.finish(), target, self.in_assembly) if self.in_assembly else code.finish()
        return Built(function, helpers=(vector_type(self.lanes),))
