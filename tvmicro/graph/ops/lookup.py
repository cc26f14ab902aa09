"""Any function of one byte."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tvmicro import te
from tvmicro.graph.expressions.operands import Operands
from tvmicro.graph.ir import Array, Node
from tvmicro.graph.ops.base import Op
from tvmicro.graph.shapes import Shape


@dataclass(frozen=True)
class Lookup(Op):
    """Inputs: 8-bit data, and tables of the output's type: (1, 256), or one row for each index of the last axis.

    A byte's place in a table is its value as uint8.
    """

    input_count = 2
    parameters = range(1, 2)
    is_elementwise = True

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        data, tables = inputs
        return [data] if tables in ((1, 256), (*data[-1:], 256)) else []

    def reference(self, node: Node, data: Array, tables: Array) -> Array:
        return tables[np.arange(len(tables)), data.astype(np.uint8).reshape(-1, len(tables))]

    def kernel(self, operands: Operands) -> te.Tensor:
        tables = operands.view(1, name="tables")
        data = operands.view(0, -1, tables.shape[0])
        result = te.compute(data.shape, lambda n, c: tables[c, data[n, c].astype("uint8")], "output")
        return result.scheduled(te.Reorder("c n")) if min(data.shape) > 1 else result
