"""The sum of two tensors of one shape."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node
from tvmicro.kernels.base import Built, RowKernel
from tvmicro.kernels.fixed_point import Addition
from tvmicro.kernels.int8_c.common import Portable
from tvmicro.kernels.nodes import adds_images
from tvmicro.kernels.source import ADD_PARAMETERS
from tvmicro.machine.expr import Expr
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

    def build(self, node: Node, target: Target) -> Built:
        code, addition, length = Portable(target, ADD_PARAMETERS), Addition.of(node), node.output.strides[2]
        arena, first, second, out, rows = code.arguments
        with code.each("y", rows, trips=node.output.shape[1], by_rows=True) as y:
            a = code.let("a", arena.cast("const int8_t *") + first[y])
            b = code.let("b", arena.cast("const int8_t *") + second[y])
            result = code.let("result", arena.cast("int8_t *") + out[y])
            end, steps = code.let("end", result + length), [(pointer, self.unroll) for pointer in (a, b, result)]
            with code.loop(result.differs(end), length // self.unroll, *steps):
                for i in range(self.unroll):
                    total = _sum(code, addition, a[i], b[i])
                    code.clamp(total, addition.low, addition.high)
                    code.set(result[i], total.cast("int8_t"))
        return code.built()


def _sum(code: Portable, addition: Addition, a: Expr, b: Expr) -> Expr:
    if form := addition.affine():
        return code.let("sum", (a * form.first + b * form.second + form.offset) >> form.shift)
    terms = []
    for value, zero, (multiplier, shift) in zip((a, b), addition.zero_points, addition.scalings, strict=True):
        terms.append(code.let("term", (value - zero) * 2**addition.LEFT_SHIFT))
        code.rescale(terms[-1], multiplier, shift, shift)
    total = code.let("sum", terms[0] + terms[1])
    code.rescale(total, addition.multiplier, addition.shift, addition.shift)
    return code.named("sum", total + addition.zero_point)
