"""What a C compiler is likely to make of statements: counts of operations, from which the price follows."""

from collections import Counter
from typing import NamedTuple

from tvmicro.machine.expr import OPERATIONS, Expr
from tvmicro.machine.ir import Assign, Call, Declare, Opaque, Return
from tvmicro.machine.operands import Region, Unit

_BYTES_PER_OPERATION = 3
_ELEMENT_BYTES = {"int8_t": 1, "uint8_t": 1, "int16_t": 2, "uint16_t": 2, "int64_t": 8}


class Tally(NamedTuple):
    counts: Counter[Unit]
    weight_bytes: float
    size: int


def tally(part: Declare | Assign | Return | Call | Opaque | Expr) -> Tally:
    """Of a call, only the caller's side."""
    if isinstance(part, Opaque):
        return Tally(Counter(part.counts), part.weight_bytes, part.size)
    counts: Counter[Unit] = Counter()
    roots: list[Expr | None] = []
    match part:
        case Expr():
            roots = [part]
        case Declare(_, value) | Return(value):
            roots = [value]
        case Assign(target, value):
            roots = [value, *target.operands]
            counts[Unit.STORE] += target.op == "load"
        case Call(_, arguments):
            roots = list(arguments)
            counts.update({Unit.ALU: len(arguments), Unit.BRANCH: 1})
    weight_bytes = 0
    while roots:
        if (node := roots.pop()) is not None:
            roots += node.operands
            if unit := _unit(node):
                counts[unit] += 1
            if node.op == "load" and node.operands[0].region is Region.WEIGHTS:
                weight_bytes += _ELEMENT_BYTES.get(node.type, 4)
    return Tally(counts, weight_bytes, _BYTES_PER_OPERATION * counts.total())


def _unit(node: Expr) -> Unit | None:
    unit = OPERATIONS[node.op].unit
    if unit in (Unit.MULTIPLY, Unit.DIVIDE) and (number := node.operands[1].number) and number.bit_count() == 1:
        return Unit.ALU
    return unit
