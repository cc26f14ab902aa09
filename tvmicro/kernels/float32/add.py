"""The sum of two float32 tensors of one shape."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Code, Cost, RowKernel
from tvmicro.kernels.float32.common import FLOAT, clamp_steps, core, source, vector_type, vector_widths
from tvmicro.kernels.nodes import adds_images
from tvmicro.targets import Target


@dataclass(frozen=True)
class FloatAdd(RowKernel):
    family = "add_f32"

    lanes: int
    unroll: int

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if adds_images(node, np.float32):
            length = node.output.strides[2] // FLOAT
            lanes = vector_widths(length, target)[0]
            yield from (cls(lanes, unroll) for unroll in (1, 4, 8) if length % (lanes * unroll) == 0)

    @property
    def name(self) -> str:
        return f"{self.family}_{self.lanes * self.unroll}"

    def in_place(self, node: Node) -> bool:
        return True

    def cost(self, node: Node, target: Target) -> Cost:
        assert isinstance(node.op, ops.Binary)
        unit, steps = core(target), 1 + 3 * len(clamp_steps(node.op.clamp))
        vector = steps * unit.add + (3 + 4 / self.unroll) * unit.load
        return Cost(node.output.size / self.lanes * vector, 100 + (12 + 8 * steps) * self.unroll, call_cycles=30)

    def generate(self, node: Node, target: Target) -> Code:
        assert isinstance(node.op, ops.Binary)
        text = source("add", self.lanes, op=node.op, unroll=self.unroll, length=node.output.strides[2] // FLOAT)
        return Code(text, helpers=(vector_type(self.lanes),))
