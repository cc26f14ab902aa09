"""A ring of rows. It changes only in part, which a tensor expression cannot say."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tvmicro.ctext import c_type
from tvmicro.graph import Node, ops
from tvmicro.kernels.base import SYMBOL, Built, Kernel
from tvmicro.machine.expr import INDEX, Expr, minimum, select
from tvmicro.machine.ir import Linkage
from tvmicro.machine.library import memcpy
from tvmicro.machine.source import Source
from tvmicro.targets import Target


@dataclass(frozen=True)
class Ring(Kernel):
    family = "ring"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Delay) and len(node.activations) == len(node.inputs):
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        op, (added, stored, _) = node.op, node.inputs
        assert isinstance(op, ops.Delay)
        element, size = c_type(stored.dtype), stored.dtype.itemsize
        outer, row = math.prod(stored.shape[: op.axis]), math.prod(stored.shape[op.axis + 1 :])
        length, count = stored.shape[op.axis] // op.phases, added.shape[op.axis]
        inputs = [f"const {element} *added", f"const {element} *ring", "const int32_t *position"]
        results = [f"{element} *span{index}" for index in range(len(op.spans))]
        code = Source(SYMBOL, [*inputs, *results, f"{element} *next_ring", "int32_t *next_position"])
        new, ring, position, *spans, next_ring, next_position = code.arguments

        def pieces(name: str, first: Expr, rows: int) -> Iterator[tuple[Expr, Expr | int, Expr | int]]:
            """Of rows that may wrap around: where each piece lies in the line and among the rows, and its size."""
            if rows == 1:
                yield first * row, 0, row * size
                return
            part = code.let(name, minimum(length - first, rows))
            yield first * row, 0, part * (row * size)
            with code.when(part < rows, (rows - 1) / length):
                yield first * 0, part * row, (rows - part) * (row * size)

        with code.when(ring.differs(next_ring), 0):
            code.call(memcpy(stored.nbytes), next_ring, ring, stored.nbytes)
        at = code.let("at", (position[0].cast("uint32_t") % (op.phases * length)).cast(INDEX))
        oldest = code.named("oldest", at % length if op.phases > 1 else at)
        with code.each("outer", outer) as index:
            line = next_ring + index * (op.phases * length * row)
            line = code.named("line", line + (at - oldest) * row if op.phases > 1 else line)
            for number, (span, (start, rows)) in enumerate(zip(spans, op.spans, strict=True)):
                first = code.named(f"first{number}", _wrapped(oldest, start, length))
                for there, here, amount in pieces(f"part{number}", first, rows):
                    code.call(
                        memcpy(_typical(rows, length) * row * size),
                        span + index * (rows * row) + here,
                        line + there,
                        amount,
                    )
            for there, here, amount in pieces("part", oldest, count):
                code.call(
                    memcpy(_typical(count, length) * row * size),
                    line + there,
                    new + index * (count * row) + here,
                    amount,
                )
        onward = _wrapped(oldest, count, length)
        code.set(
            next_position[0], select(at < (op.phases - 1) * length, at + length, onward) if op.phases > 1 else onward
        )
        return Built(code.finish(linkage=Linkage.APART))


def _wrapped(row: Expr, distance: int, length: int) -> Expr:
    return select(row < length - distance, row + distance, row + (distance - length)) if distance % length else row


def _typical(rows: int, length: int) -> int:
    """The rows in one copy, on average."""
    return math.ceil(rows / (1 + (rows - 1) / length))
