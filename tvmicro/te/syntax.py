"""One operation as C that is defined for all its operands."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tvmicro.ctext import c_type, literal
from tvmicro.te.arithmetic import BOOL, COMPARISONS, FLOAT32, INT64, LIMITS, MATH, DType
from tvmicro.te.expr import Expr, binary, select

ATOM, UNARY, PRODUCT, SUM, RELATION, OTHER = range(6)
_BINDING = {"*": PRODUCT, "/": PRODUCT, "//": PRODUCT, "%": PRODUCT, "+": SUM, "-": SUM}
_RESERVED = re.compile(
    "auto|asm|bool|break|case|char|const|continue|default|do|double|else|enum|errno|extern|false|float|for|goto|if|"
    "inline|int|linux|long|memcpy|memset|register|restrict|return|short|signed|sizeof|static|struct|switch|true|"
    rf"typedef|typeof|union|unix|unsigned|void|volatile|while|scratch|.*_t|({'|'.join(MATH)})f"
)


class Text(NamedTuple):
    code: str
    binding: int = ATOM

    def within(self, loosest: int) -> str:
        return self.code if self.binding <= loosest else f"({self.code})"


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


def constant(node: Expr) -> Text:
    code = literal(np.float32(node.detail) if node.dtype == FLOAT32 else node.detail)
    if node.dtype == INT64:
        return Text(f"(int64_t){code}", UNARY)
    return Text(code, UNARY if code[0] == "-" else ATOM)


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


def infix(op: str, dtype: DType, wraps: bool, a: Text, b: Text) -> Text:
    if op in ("min", "max"):
        left, right = (b, a) if op == "min" else (a, b)
        return Text(f"{left.code} < {right.code} ? {b.code} : {a.code}", OTHER)
    if op == "<<" or (wraps and op in ("+", "-", "*")):
        unsigned = "(uint64_t)" if dtype == INT64 else "(uint32_t)"
        return Text(f"({c_type(dtype)})({unsigned}{a.within(UNARY)} {op} {unsigned}{b.within(UNARY)})", UNARY)
    if op in _BINDING:
        return Text(f"{a.within(_BINDING[op])} {op[0]} {b.within(_BINDING[op] - 1)}", _BINDING[op])
    if op in COMPARISONS:
        return Text(f"{a.within(SUM)} {op} {b.within(SUM)}", RELATION)
    if dtype == BOOL and op != "^":
        return Text(f"{a.within(RELATION)} {op}{op} {b.within(RELATION)}", OTHER)
    return Text(f"{a.within(UNARY)} {op} {b.within(UNARY)}", OTHER)


def operation(node: Expr, text: Callable[[Expr], Text], named: Callable[[Expr], Text]) -> Text:
    """`named` gives an operand in a form that can be repeated."""
    op, (first, *rest) = node.op, node.args
    if op in MATH:
        return Text(f"{op}f({', '.join(text(arg).code for arg in node.args)})")
    if op == "not":
        return Text(f"!{text(first).within(ATOM)}", RELATION)
    if op == "reinterpret":
        return Text(f"((union {{ {c_type(first.dtype)} from; {c_type(node.dtype)} to; }}){{{text(first).code}}}).to")
    if op == "cast":
        # A cast that is folded into a clamp hides the saturating instruction from GCC.
        return _cast(node.dtype, first, named if first.dtype == FLOAT32 or first.op in ("min", "max") else text)
    operand = named if op in ("min", "max") else text
    a, b = operand(first), operand(rest[0])
    if op in ("+", "-") and rest[0].op == "const" and -(2**31) < rest[0].detail < 0 and not node.wraps:
        op, b = "-" if op == "+" else "+", constant(-rest[0]) if node.dtype.itemsize >= 4 else Text(b.code[1:])
    return infix(op, node.dtype, node.wraps, a, b)


def _cast(dtype: DType, source: Expr, text: Callable[[Expr], Text]) -> Text:
    value = text(source)
    cast = f"({c_type(dtype)}){value.within(UNARY)}"
    if source.dtype != FLOAT32:
        is_promoted_anyway = dtype.name == "int32" and source.dtype.itemsize < 4 and source.dtype != BOOL
        return value if is_promoted_anyway else Text(cast, UNARY)
    low, high = LIMITS[dtype]
    x, lowest = value.code, literal(float(low))
    above = f"{x} < {literal(float(high))} ? {cast} : {literal(high)}"
    return Text(f"{x} > {lowest} ? ({above}) : ({x} <= {lowest} ? {literal(low)} : 0)", OTHER)
