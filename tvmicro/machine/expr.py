"""Typed expressions, for functions that a C compiler finishes. Python's operators build them, and drop idle terms."""

from dataclasses import dataclass
from typing import NamedTuple

from tvmicro.machine.operands import Region, Unit

INDEX, BOOL = "int32_t", "int"
ATOM, UNARY, PRODUCT, SUM, SHIFT, RELATION, BITWISE, LOGIC, CHOICE = range(9)


class Operation(NamedTuple):
    text: str  # with {} for each operand
    binding: int
    unit: Unit | None = Unit.ALU  # None where it takes no instruction


OPERATIONS = {
    "name": Operation("", ATOM, None),
    "symbol": Operation("", ATOM, None),
    "constant": Operation("", ATOM, None),
    "load": Operation("{}[{}]", ATOM, Unit.LOAD),
    "cast": Operation("{}", UNARY, None),
    "not": Operation("!{}", UNARY),
    "*": Operation("{} * {}", PRODUCT, Unit.MULTIPLY),
    **{op: Operation(f"{{}} {op} {{}}", PRODUCT, Unit.DIVIDE) for op in "/%"},
    **{op: Operation(f"{{}} {op} {{}}", SUM) for op in "+-"},
    **{op: Operation(f"{{}} {op} {{}}", SHIFT) for op in ("<<", ">>")},
    **{op: Operation(f"{{}} {op} {{}}", RELATION) for op in ("<", "<=", ">", ">=", "==", "!=")},
    **{op: Operation(f"{{}} {op} {{}}", BITWISE) for op in "&|^"},
    **{op: Operation(f"{{}} {op} {{}}", LOGIC, Unit.BRANCH) for op in ("&&", "||")},
    "select": Operation("{} ? {} : {}", CHOICE),
}


@dataclass(frozen=True, slots=True)
class Expr:
    """`type` is spelt as in C. A pointer knows the region that it points into."""

    op: str
    type: str
    operands: tuple["Expr", ...] = ()
    detail: str | int | float = ""  # a variable's name, or a constant's value
    region: Region = Region.ARENA

    def __post_init__(self) -> None:
        if self.op not in OPERATIONS or OPERATIONS[self.op].text.count("{}") != len(self.operands):
            raise TypeError(f"no operation {self.op!r} takes {len(self.operands)} operands")

    @property
    def is_pointer(self) -> bool:
        return self.type.endswith("*")

    @property
    def number(self) -> int | None:
        """The value of an integer constant."""
        return self.detail if self.op == "constant" and isinstance(self.detail, int) else None

    def __add__(self, other: "Term") -> "Expr":
        addend = expr(other)
        if addend.number is None:
            return addend if self.number == 0 else _binary("+", self, addend)
        base, total = _without_constant(self)
        total += addend.number
        if base is None:
            return expr(total)
        return _binary("+" if total > 0 else "-", base, expr(abs(total))) if total else base

    def __radd__(self, other: int) -> "Expr":
        return self + other

    def __sub__(self, other: "Term") -> "Expr":
        subtrahend = expr(other)
        if subtrahend.is_pointer:
            return Expr("-", "ptrdiff_t", (self, subtrahend))
        return _binary("-", self, subtrahend) if subtrahend.number is None else self + -subtrahend.number

    def __rsub__(self, other: int) -> "Expr":
        return expr(other) - self

    def __mul__(self, other: "Term") -> "Expr":
        factor = expr(other)
        if self.number is not None and factor.number is not None:
            return expr(self.number * factor.number)
        return self if factor.number == 1 else factor if factor.number == 0 else _binary("*", self, factor)

    def __rmul__(self, other: int) -> "Expr":
        return self * other

    def __floordiv__(self, divisor: int) -> "Expr":
        """Of a value that is not negative, like `%`."""
        if self.number is not None:
            return expr(self.number // divisor)
        return self if divisor == 1 else _binary("/", self, expr(divisor))

    def __mod__(self, divisor: int) -> "Expr":
        if self.number is not None or divisor == 1:
            return expr((self.number or 0) % divisor)
        return _binary("%", self, expr(divisor))

    def __lt__(self, other: "Term") -> "Expr":
        return condition("<", self, other)

    def __le__(self, other: "Term") -> "Expr":
        return condition("<=", self, other)

    def __gt__(self, other: "Term") -> "Expr":
        return condition(">", self, other)

    def __ge__(self, other: "Term") -> "Expr":
        return condition(">=", self, other)

    def equals(self, other: "Term") -> "Expr":
        return condition("==", self, other)

    def differs(self, other: "Term") -> "Expr":
        return condition("!=", self, other)

    def __getitem__(self, index: "Term") -> "Expr":
        if not self.is_pointer:
            raise TypeError(f"a {self.type} cannot be indexed")
        element = self.type[:-1].rstrip().removesuffix("const").rstrip()
        return Expr("load", element if element.endswith("*") else element.removeprefix("const "), (self, expr(index)))

    def cast(self, type: str) -> "Expr":
        return self if type == self.type else Expr("cast", type, (self,), region=self.region)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no value until it runs")


Term = Expr | int


def expr(term: Term) -> Expr:
    return term if isinstance(term, Expr) else Expr("constant", INDEX, detail=int(term))


def variable(name: str, type: str = INDEX, region: Region = Region.ARENA) -> Expr:
    return Expr("name", type, detail=name, region=region)


def symbol(name: str, type: str) -> Expr:
    """A constant array that is defined outside the function."""
    return Expr("symbol", type, detail=name, region=Region.WEIGHTS)


def declared(declaration: str) -> Expr:
    """A variable from its declaration in C. One named `weights` points at constants."""
    type, _, name = declaration.replace("*", "* ").rpartition(" ")
    return variable(name, type.replace("* ", "*").strip(), Region.WEIGHTS if name == "weights" else Region.ARENA)


def condition(op: str, first: Term, second: Term) -> Expr:
    """A comparison, `&&` or `||`."""
    return Expr(op, BOOL, (expr(first), expr(second)))


def select(test: Expr, chosen: Term, otherwise: Term) -> Expr:
    first, second = expr(chosen), expr(otherwise)
    return Expr("select", first.type, (test, first, second), region=first.region)


def minimum(first: Term, second: Term) -> Expr:
    a, b = expr(first), expr(second)
    return select(a < b, a, b) if a.number is None or b.number is None else expr(min(a.number, b.number))


def _binary(op: str, first: Expr, second: Expr) -> Expr:
    if second.is_pointer:
        raise TypeError(f"a pointer cannot stand to the right of {op}")
    return Expr(op, first.type, (first, second), region=first.region)


def _without_constant(value: Expr) -> tuple[Expr | None, int]:
    if value.number is not None:
        return None, value.number
    if value.op in ("+", "-") and (last := value.operands[1].number) is not None:
        return value.operands[0], last if value.op == "+" else -last
    return value, 0
