"""One operation as a machine's expression that is defined for all its operands."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tvmicro.ctext import c_type
from tvmicro.machine import expr as machine
from tvmicro.machine import library
from tvmicro.te.arithmetic import BOOL, FLOAT32, INT64, LIMITS, MATH, DType
from tvmicro.te.expr import Expr, binary, select

Lowerer = Callable[[Expr], machine.Expr]

_RESERVED = re.compile(
    "auto|asm|bool|break|case|char|const|continue|default|do|double|else|enum|errno|extern|false|float|for|goto|if|"
    "inline|int|linux|long|memcpy|memset|register|restrict|return|short|signed|sizeof|static|struct|switch|true|"
    rf"typedef|typeof|union|unix|unsigned|void|volatile|while|scratch|.*_t|({'|'.join(MATH)})f"
)


class Names:
    """Hands out distinct C names that hide nothing which generated code uses."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._counts: dict[str, int] = {}

    def fresh(self, wish: str) -> str:
        stem = re.sub(r"[^0-9a-z]+", "_", str(wish).lower()).strip("_")
        name = stem = stem if stem[:1].isalpha() else f"v{stem}"
        while name in self._taken or _RESERVED.fullmatch(name):
            self._counts[stem] = self._counts.get(stem, 1) + 1
            name = f"{stem}{self._counts[stem]}"
        self._taken.add(name)
        return name


def held_as(dtype: DType) -> str:
    """The type of a variable for such values."""
    return c_type(dtype) if dtype.itemsize >= 4 else "int32_t"


def constant(node: Expr) -> machine.Expr:
    return machine.constant(node.detail, held_as(node.dtype))


def expand(node: Expr) -> Expr | None:
    """An operation that C lacks, in terms of those that it has."""
    if node.op not in ("//", "%"):
        return None
    a, b = node.args
    if a.range[0] >= 0 and b.range[0] > 0:
        return None
    if node.op == "%":
        return select(b == 0, 0, a - a // b * b)
    divisor = select((b == 0) | (b == -1), 1, b)
    quotient = binary("/", a, divisor)
    floored = quotient - ((quotient * divisor != a) & ((a ^ divisor) < 0)).astype(a.dtype)
    return select(b == 0, 0, select(b == -1, -a, floored))


def infix(op: str, dtype: DType, wraps: bool, a: machine.Expr, b: machine.Expr) -> machine.Expr:
    if op in ("min", "max"):
        return machine.select(b < a if op == "min" else a < b, b, a)
    if op == "<<" or (wraps and op in ("+", "-", "*")):
        unsigned = "uint64_t" if dtype == INT64 else "uint32_t"
        return machine.binary(op, a.cast(unsigned), b.cast(unsigned)).cast(c_type(dtype))
    if dtype == BOOL and op in ("&", "|"):
        return machine.condition(op * 2, a, b)
    return machine.binary("/" if op == "//" else op, a, b)


def operation(node: Expr, lowered: Lowerer, named: Lowerer) -> machine.Expr:
    """`named` gives an operand in a form that can be repeated."""
    op, (first, *rest) = node.op, node.args
    if op in MATH:
        return library.math(op, *map(lowered, node.args))
    if op == "not":
        return machine.Expr("not", machine.BOOL, (lowered(first),))
    if op == "reinterpret":
        return machine.Expr("reinterpret", c_type(node.dtype), (lowered(first),))
    if op == "cast":
        # A cast that is folded into a clamp hides the saturating instruction from GCC.
        return _cast(node.dtype, first, named if first.dtype == FLOAT32 or first.op in ("min", "max") else lowered)
    operand = named if op in ("min", "max") else lowered
    a, b = operand(first), operand(rest[0])
    if op in ("+", "-") and rest[0].op == "const" and -(2**31) < rest[0].detail < 0 and not node.wraps:
        op, b = "-" if op == "+" else "+", machine.constant(-rest[0].detail, b.type)
    value = infix(op, node.dtype, node.wraps, a, b)
    return replace(value, detail=machine.MODERATE) if node.detail == machine.MODERATE else value


def _cast(dtype: DType, source: Expr, lowered: Lowerer) -> machine.Expr:
    value = lowered(source)
    cast = value.cast(c_type(dtype))
    if source.dtype != FLOAT32:
        is_promoted_anyway = dtype == np.int32 and source.dtype.itemsize < 4 and source.dtype != BOOL
        return value if is_promoted_anyway else cast
    low, high = (machine.constant(limit, held_as(dtype)) for limit in LIMITS[dtype])
    lowest, highest = (machine.constant(float(limit), "float") for limit in LIMITS[dtype])
    above, below = machine.select(value < highest, cast, high), machine.select(value <= lowest, low, 0)
    return machine.select(value > lowest, above, below)
