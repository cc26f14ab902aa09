"""Typed expressions, for functions that a C compiler finishes. Python's operators build them, and drop idle terms."""

from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import NamedTuple

from tvmicro.machine.operands import Region, Unit

INDEX, BOOL = "int32_t", "int"
MODERATE = "moderate"
"""The detail of a division by a float between 2^-100 and 2^125, or by NaN."""

ATOM, UNARY, PRODUCT, SUM, SHIFT, RELATION, BITWISE, LOGIC, CHOICE = range(9)


class Operation(NamedTuple):
    text: str  # with {} for each operand
    binding: int


class External(NamedTuple):
    """A function of values that is defined elsewhere, with the operations that one call does."""

    name: str
    work: tuple[tuple[Unit, float], ...] = ()
    stack: int = 0


OPERATIONS = {
    "name": Operation("", ATOM),
    "symbol": Operation("", ATOM),
    "constant": Operation("", ATOM),
    "load": Operation("{}[{}]", ATOM),
    "cast": Operation("{}", UNARY),
    "reinterpret": Operation("{}", ATOM),  # the same bits as another type
    "call": Operation("", ATOM),  # of an `External`, with any number of operands
    "~": Operation("~{}", UNARY),
    "not": Operation("!{}", UNARY),
    "*": Operation("{} * {}", PRODUCT),
    **{op: Operation(f"{{}} {op} {{}}", PRODUCT) for op in "/%"},
    **{op: Operation(f"{{}} {op} {{}}", SUM) for op in "+-"},
    **{op: Operation(f"{{}} {op} {{}}", SHIFT) for op in ("<<", ">>")},
    **{op: Operation(f"{{}} {op} {{}}", RELATION) for op in ("<", "<=", ">", ">=", "==", "!=")},
    **{op: Operation(f"{{}} {op} {{}}", BITWISE) for op in "&|^"},
    **{op: Operation(f"{{}} {op} {{}}", LOGIC) for op in ("&&", "||")},
    "select": Operation("{} ? {} : {}", CHOICE),
}
_ARITY = {op: operation.text.count("{}") for op, operation in OPERATIONS.items()}
_RANKS = {type: rank for rank, type in enumerate((INDEX, "uint32_t", "ptrdiff_t", "int64_t", "uint64_t", "float"))}
_NARROW = {BOOL, "int8_t", "uint8_t", "int16_t", "uint16_t"}


@dataclass(frozen=True, slots=True)
class Expr:
    """`type` is spelt as in C. A pointer knows the region that it points into."""

    op: str
    type: str
    operands: tuple["Expr", ...] = ()
    detail: str | int | float | External = ""  # a variable's name, a constant's value, or what is called
    region: Region = Region.ARENA

    def __post_init__(self) -> None:
        if _ARITY.get(self.op) != len(self.operands) and self.op != "call":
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
            return addend if self.number == 0 else binary("+", self, addend)
        base, total = _without_constant(self)
        total += addend.number
        if base is None:
            return expr(total)
        return binary("+" if total > 0 else "-", base, expr(abs(total))) if total else base

    def __radd__(self, other: int) -> "Expr":
        return self + other

    def __sub__(self, other: "Term") -> "Expr":
        subtrahend = expr(other)
        if subtrahend.is_pointer:
            return Expr("-", "ptrdiff_t", (self, subtrahend))
        return binary("-", self, subtrahend) if subtrahend.number is None else self + -subtrahend.number

    def __rsub__(self, other: int) -> "Expr":
        return expr(other) - self

    def __mul__(self, other: "Term") -> "Expr":
        factor = expr(other)
        if self.number is not None and factor.number is not None:
            return expr(self.number * factor.number)
        if self.number in (0, 1) and factor.type == INDEX:
            return factor * self
        return self if factor.number == 1 else factor if factor.number == 0 else binary("*", self, factor)

    def __rmul__(self, other: int) -> "Expr":
        return self * other

    def __floordiv__(self, divisor: int) -> "Expr":
        """Of a value that is not negative, like `%`."""
        if self.number is not None:
            return expr(self.number // divisor)
        return self if divisor == 1 else binary("/", self, expr(divisor))

    def __mod__(self, divisor: int) -> "Expr":
        if self.number is not None or divisor == 1:
            return expr((self.number or 0) % divisor)
        return binary("%", self, expr(divisor))

    def __lshift__(self, bits: "Term") -> "Expr":
        return self if expr(bits).number == 0 else binary("<<", self, bits)

    def __rshift__(self, bits: "Term") -> "Expr":
        return self if expr(bits).number == 0 else binary(">>", self, bits)

    def __and__(self, other: "Term") -> "Expr":
        return binary("&", self, other)

    def __or__(self, other: "Term") -> "Expr":
        return binary("|", self, other)

    def __xor__(self, other: "Term") -> "Expr":
        return binary("^", self, other)

    def __invert__(self) -> "Expr":
        return Expr("~", _common_type(self, self), (self,))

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
    return term if isinstance(term, Expr) else _index(int(term))


@lru_cache(maxsize=4096)
def _index(number: int) -> Expr:
    return Expr("constant", INDEX, detail=number)


def constant(value: float, type: str) -> Expr:
    return Expr("constant", type, detail=float(value) if type == "float" else int(value))


def call(function: External, type: str, *arguments: Term) -> Expr:
    return Expr("call", type, tuple(map(expr, arguments)), function)


def floats(width: int) -> str:
    """The type of a GPU's vector."""
    return f"float{width}" if width > 1 else "float"


def width_of(type: str) -> int:
    return int(type[5:]) if type.startswith("float") and type[5:].isdigit() else 1


def variable(name: str, type: str = INDEX, region: Region = Region.ARENA) -> Expr:
    return Expr("name", type, detail=name, region=region)


def symbol(name: str, type: str) -> Expr:
    """A constant array that is defined outside the function."""
    return Expr("symbol", type, detail=name, region=Region.WEIGHTS)


@lru_cache(maxsize=256)
def declared(declaration: str) -> Expr:
    """A variable from its declaration in C. One named `weights` points at constants."""
    type, _, name = declaration.replace("*", "* ").rpartition(" ")
    return variable(name, type.replace("* ", "*").strip(), Region.WEIGHTS if name == "weights" else Region.ARENA)


def condition(op: str, first: Term, second: Term) -> Expr:
    """A comparison, `&&` or `||`."""
    return Expr(op, BOOL, (expr(first), expr(second)))


def all_of(*tests: Expr) -> Expr:
    return reduce(lambda first, second: condition("&&", first, second), tests)


def select(test: Expr, chosen: Term, otherwise: Term) -> Expr:
    first, second = expr(chosen), expr(otherwise)
    return Expr("select", _common_type(first, second), (test, first, second), region=first.region)


def minimum(first: Term, second: Term) -> Expr:
    a, b = expr(first), expr(second)
    return select(a < b, a, b) if a.number is None or b.number is None else expr(min(a.number, b.number))


def maximum(first: Term, second: Term) -> Expr:
    a, b = expr(first), expr(second)
    return select(a < b, b, a) if a.number is None or b.number is None else expr(max(a.number, b.number))


def binary(op: str, first: Term, second: Term) -> Expr:
    """Just as it is written, and of the type that C gives it."""
    a, b = expr(first), expr(second)
    if OPERATIONS[op].binding == RELATION:
        return condition(op, a, b)
    if b.is_pointer:
        raise TypeError(f"a pointer cannot stand to the right of {op}")
    return Expr(op, _common_type(a, a if op in ("<<", ">>") else b), (a, b), region=a.region)


def _common_type(first: Expr, second: Expr) -> str:
    """Pointers and vectors outrank the scalars."""
    a, b = (INDEX if type in _NARROW else type for type in (first.type, second.type))
    return b if _RANKS.get(b, len(_RANKS)) > _RANKS.get(a, len(_RANKS)) else a


def _without_constant(value: Expr) -> tuple[Expr | None, int]:
    if value.number is not None:
        return None, value.number
    if value.op in ("+", "-") and (last := value.operands[1].number) is not None:
        return value.operands[0], last if value.op == "+" else -last
    return value, 0
