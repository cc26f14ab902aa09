"""A cheaper form of the large int8 sums and differences that no row kernel takes."""

import numpy as np

from tvmicro import te
from tvmicro.graph.expressions.operands import Operands, widen
from tvmicro.kernels.fixed_point import Addition, worthwhile_affine
from tvmicro.kernels.nodes import adds_images


def affine_sum(operands: Operands) -> te.Tensor | None:
    node = operands.node
    if adds_images(node, np.int8) or not (form := worthwhile_affine(node)):
        return None
    addition = Addition.of(node)

    def element(a: te.Expr, b: te.Expr) -> te.Expr:
        total = widen(a) * form.first + widen(b) * form.second + form.offset
        return te.clip(total >> form.shift, addition.low, addition.high).astype("int8")

    return operands.elementwise(element)
