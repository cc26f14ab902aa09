"""A cheaper form of the large int8 sums and differences that no row kernel takes."""

import numpy as np

from tvmicro import te
from tvmicro.graph import ops
from tvmicro.graph.expressions.operands import Operands, widen
from tvmicro.kernels.fixed_point import Addition
from tvmicro.kernels.nodes import adds_images

_WORTH_FROM = 256  # elements, where the search is worth its time


def affine_sum(operands: Operands) -> te.Tensor | None:
    node = operands.node
    is_sum = isinstance(node.op, ops.Binary) and node.op.kind in ("add", "sub") and node.output.dtype == np.int8
    if not is_sum or node.output.size < _WORTH_FROM or adds_images(node, np.int8):
        return None
    if not (form := (addition := Addition.of(node)).affine()):
        return None

    def element(a: te.Expr, b: te.Expr) -> te.Expr:
        total = widen(a) * form.first + widen(b) * form.second + form.offset
        return te.clip(total >> form.shift, addition.low, addition.high).astype("int8")

    return operands.elementwise(element)
