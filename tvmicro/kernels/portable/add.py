"""The sum of two tensors of one shape."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node
from tvmicro.kernels.base import Code, Cost, RowKernel
from tvmicro.kernels.fixed_point import Addition
from tvmicro.kernels.nodes import adds_images
from tvmicro.kernels.portable.common import helpers, rescale_cycles, slowdown
from tvmicro.kernels.source import c_source
from tvmicro.targets import Target


@dataclass(frozen=True)
class PortableAdd(RowKernel):
    family = "add_c"

    unroll: int

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if adds_images(node, np.int8):
            yield from (cls(unroll) for unroll in (1, 2, 4, 8) if node.output.strides[2] % unroll == 0)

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
        text = c_source("portable/add", unroll=self.unroll, length=node.output.strides[2], addition=addition)
        return Code(text, helpers=() if addition.affine() else helpers("rescale"))
