"""A tensor that changes only in part, which a tensor expression cannot say."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.ctext import c_type
from tvmicro.graph import Node, ops
from tvmicro.kernels.base import SYMBOL, Built, Kernel
from tvmicro.machine.expr import INDEX, expr, minimum, select
from tvmicro.machine.ir import Linkage
from tvmicro.machine.library import memcpy
from tvmicro.machine.source import Source
from tvmicro.targets import Target


@dataclass(frozen=True)
class Update(Kernel):
    family = "update"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Update) and not any(tensor.is_constant for tensor in node.inputs[:2]):
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        op, (whole, part, position) = node.op, node.inputs
        assert isinstance(op, ops.Update)
        (outer, length, row), rows, element = op.folded(whole.shape), op.folded(part.shape)[1], c_type(whole.dtype)
        parameters = [f"const {element} *data", f"const {element} *part"]
        if not position.is_constant:
            parameters.append(f"const {c_type(position.dtype)} *index")
        code = Source(SYMBOL, [*parameters, f"{element} *output"])
        data, new, *_, output = code.arguments
        if rows < length:
            with code.when(data.differs(output), 0):
                code.call(memcpy(whole.nbytes), output, data, whole.nbytes)
        if position.is_constant or rows == length:
            start = expr(np.clip(position.value.item(), 0, length - rows) if rows < length else 0)
        else:
            index = code.arguments[2][0]
            start = code.let("start", select(index < 0, 0, minimum(index, length - rows)), INDEX)
        with code.each("outer", outer) as line:
            there, here = line * (length * row) + start * row, line * (rows * row)
            if rows * row == 1:
                code.set(output[there], new[here])
            else:
                code.call(memcpy(part.nbytes // outer), output + there, new + here, part.nbytes // outer)
        return Built(code.finish(linkage=Linkage.APART))
