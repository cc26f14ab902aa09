"""The product of two int8 activations by the projection of RISC-V's vectors. The right one is packed as it runs."""

import math

import numpy as np

from tvmicro import te
from tvmicro.graph import ops
from tvmicro.graph.expressions.operands import Operands, widen
from tvmicro.graph.expressions.sums import Accumulator
from tvmicro.kernels.generic.projection import Projection
from tvmicro.kernels.nodes import is_all_int8
from tvmicro.targets import Feature
from tvmicro.te.tensor import each

_LEAST_SIDE = 6  # rows, columns and depth, from which packing pays


def projected_product(operands: Operands, projector: Projection) -> te.Tensor | None:
    node = operands.node
    if not (isinstance(node.op, ops.MatMul) and is_all_int8(node) and projector.target.has(Feature.RISCV_VECTOR)):
        return None
    (*batch, rows, depth), (*others, _, columns) = (tensor.shape for tensor in node.inputs)
    if batch != others or not node.output.size or min(rows, depth, columns) < _LEAST_SIDE:
        return None
    left, right = operands.view(0, -1, rows, depth, name="left"), operands.view(1, -1, depth, columns, name="right")
    accumulator = Accumulator(node.inputs[0], node.inputs[1], np.zeros(1, np.int32), operands.result.scale, None)

    def product(n: te.Expr) -> te.Tensor:
        project = projector.by_matrix(lambda column, k: right[n, k, column], columns, depth)

        def row(y: te.Expr) -> te.Tensor:
            vector = te.compute(depth, lambda k: operands.formats[0].centre(left[n, y, k]).astype("int16"), "vector")
            k, total = te.reduce_axis(depth), project(vector)
            excess = te.sum(widen(vector[k]), k) * node.inputs[1].zero_point
            return te.compute(columns, lambda x: operands.result.store(accumulator.finish(total(x) - excess, x)), "row")

        return each(rows, row)

    return each(math.prod(batch), product)
