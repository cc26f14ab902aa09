"""Scalar expressions. One node type carries them all, and equal expressions are the same object."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike

from tvmicro.te import arithmetic
from tvmicro.te.arithmetic import BOOL, COMPARISONS, FLOAT32, INT32, INT64, LIMITS, DType, Interval, within
from tvmicro.te.errors import DefinitionError

Value: TypeAlias = "Expr | float | np.generic"
_Method = Callable[["Expr", Value], "Expr"]


def _operator(op: str) -> tuple[_Method, _Method]:
    return (lambda self, other: binary(op, self, other)), (lambda self, other: binary(op, other, self))


class Expr:
    """`detail` is a constant's value, a load's tensor or a reduction's `Reduction`."""

    __slots__ = ("__weakref__", "args", "axes", "detail", "dtype", "op", "range", "reads", "wraps")
    __array_ufunc__ = None  # makes NumPy's scalars defer to the operators below

    def __init__(self, op: str, dtype: DType, args: tuple["Expr", ...], detail: Any, exact: Interval | None) -> None:
        self.op, self.dtype, self.args, self.detail = op, dtype, args, detail
        limits = LIMITS.get(dtype, (0, -1))
        self.wraps: bool = dtype != FLOAT32 and not (exact and within(exact, limits))
        self.range: Interval = exact if exact and not self.wraps else limits
        self.reads: bool = op == "load"
        self.axes: frozenset[Axis] = frozenset()
        for arg in args:
            self.reads |= arg.reads
            self.axes |= arg.axes
        if op == "reduce":
            self.axes -= frozenset(detail.axes)

    __add__, __radd__ = _operator("+")
    __sub__, __rsub__ = _operator("-")
    __mul__, __rmul__ = _operator("*")
    __floordiv__, __rfloordiv__ = _operator("//")
    __mod__, __rmod__ = _operator("%")
    __lshift__, __rlshift__ = _operator("<<")
    __rshift__, __rrshift__ = _operator(">>")
    __and__, __rand__ = _operator("&")
    __or__, __ror__ = _operator("|")
    __xor__, __rxor__ = _operator("^")
    __lt__, __gt__ = _operator("<")
    __le__, __ge__ = _operator("<=")
    __hash__ = object.__hash__

    def __eq__(self, other: Value) -> "Expr":  # type: ignore[override]
        return binary("==", self, other)

    def __ne__(self, other: Value) -> "Expr":  # type: ignore[override]
        return binary("!=", self, other)

    def __truediv__(self, other: Value) -> "Expr":
        return binary("/", self.astype(FLOAT32), other)

    def __rtruediv__(self, other: Value) -> "Expr":
        return binary("/", other, self.astype(FLOAT32))

    def __pow__(self, exponent: Value) -> "Expr":
        if isinstance(exponent, int) and 1 <= exponent <= 8:
            return self if exponent == 1 else self ** (exponent - 1) * self
        return call("pow", self, exponent)

    def __rpow__(self, base: Value) -> "Expr":
        return call("pow", base, self)

    def __neg__(self) -> "Expr":
        return self * -1 if self.dtype == FLOAT32 else 0 - self

    def __abs__(self) -> "Expr":
        return call("fabs", self) if self.dtype == FLOAT32 else select(self < 0, -self, self)

    def __invert__(self) -> "Expr":
        return make("not", BOOL, (self,)) if self.dtype == BOOL else self ^ np.int8(-1).astype(self.dtype)

    def __bool__(self) -> NoReturn:
        raise DefinitionError(
            f"Python asked whether {self} is true, which only the device can tell. Write te.select for `if`, "
            "& and | for `and` and `or`, (a <= i) & (i < b) for a <= i < b, and te.minimum or te.maximum."
        )

    def __float__(self) -> NoReturn:
        raise DefinitionError(f"{self} has a value only on the device. Use te's functions and .astype(), not Python's.")

    def astype(self, dtype: DTypeLike) -> "Expr":
        """Integers wrap. Floats are cut towards zero and saturate, and NaN gives zero."""
        wanted = arithmetic.element_type(dtype)
        if wanted == self.dtype:
            return self
        if self.op == "cast" and self.dtype != FLOAT32 and not self.wraps:
            return self.args[0].astype(wanted)
        if wanted == BOOL:
            return (self.astype(INT64) if self.dtype.itemsize == 8 else self) != 0
        return make("cast", wanted, (self,))

    def __repr__(self) -> str:
        return _describe(self, depth=8)


class Axis(Expr):
    """An index that runs over `extent` values from `start`."""

    __slots__ = ("extent", "name", "start")

    def __init__(self, name: str, extent: int, start: int = 0) -> None:
        super().__init__("axis", INT32, (), None, (start, start + max(extent, 1) - 1))
        self.name, self.extent, self.start = name, extent, start
        self.axes = frozenset([self])


class Reduction(NamedTuple):
    """Folds the node's first argument with `op`, at the points where its second holds."""

    op: str
    axes: tuple[Axis, ...]

    def identity(self, dtype: DType) -> Expr:
        low, high = LIMITS.get(dtype, (-math.inf, math.inf))
        return const({"+": 0, "*": 1, "max": low, "min": high}[self.op], dtype)


_interned: WeakValueDictionary[tuple[Any, ...], Expr] = WeakValueDictionary()


def const(value: float | np.generic, dtype: DTypeLike) -> Expr:
    kind = dtype if isinstance(dtype, np.dtype) and dtype in LIMITS else arithmetic.element_type(dtype)
    # Python's equality would take -0.0 for 0.0, and NaN for nothing.
    return _const(value, kind) if type(value) is int else _const.__wrapped__(value, kind)


@lru_cache(4096)
def _const(value: float | np.generic, kind: DType) -> Expr:
    if kind == FLOAT32:
        with np.errstate(over="ignore"):
            number: Any = float(np.float32(value))
    elif not LIMITS[kind][0] <= value <= LIMITS[kind][1] or (number := int(value)) != value:  # type: ignore[operator]
        raise DefinitionError(f"{value} is no value of {kind}. Convert the other operand with .astype().")
    exact = None if kind == FLOAT32 else (number, number)
    return _interned.setdefault((kind, repr(number)), Expr("const", kind, (), number, exact))


def make(op: str, dtype: DType, args: tuple[Expr, ...], detail: Any = None) -> Expr:
    """The simplest node for an operation whose operands have the right types."""
    identity = (detail.op, *map(id, detail.axes)) if op == "reduce" else id(detail)
    key = (op, dtype, identity, *map(id, args))
    if (known := _interned.get(key)) is not None:
        return known
    if op == "reduce" and is_const(args[1], 0):
        return Reduction.identity(detail, dtype)
    if detail is None:
        if all(arg.op == "const" for arg in args):
            return const(arithmetic.apply(op, dtype, [np.array(a.detail, a.dtype) for a in args]).item(), dtype)
        if (simpler := _simplify(op, args)) is not None:
            return simpler
    node = Expr(op, dtype, args, detail, exact_interval(op, dtype, args, detail, [arg.range for arg in args]))
    if node.range[0] == node.range[1] and (op in COMPARISONS or not node.reads):
        return const(node.range[0], dtype)
    _interned[key] = node
    return node


def exact_interval(
    op: str, dtype: DType, args: tuple[Expr, ...], detail: Any, ranges: list[Interval]
) -> Interval | None:
    if op == "load":
        return detail.range  # type: ignore[no-any-return]
    if dtype == FLOAT32 or args[0].dtype == FLOAT32:
        return None
    if op != "reduce":
        return arithmetic.interval(op, ranges)
    (low, high), terms = ranges[0], math.prod(axis.extent for axis in detail.axes)
    if detail.op == "+":
        return min(low * terms, 0), max(high * terms, 0)
    return ranges[0] if detail.op != "*" and is_const(args[1], 1) else None


def is_const(expr: Expr, value: float) -> bool:
    return expr.op == "const" and expr.detail == value


def _simplify(op: str, args: tuple[Expr, ...]) -> Expr | None:
    if op == "select":
        condition, a, b = args
        return a if is_const(condition, 1) or a is b else b if is_const(condition, 0) else None
    if len(args) != 2:
        return None
    a, b = args
    if a is b and op in ("min", "max", "&", "|"):
        return a
    if op in ("*", "/", "//") and is_const(b, 1):
        return a
    if a.dtype == FLOAT32:
        return a if op in ("min", "max") and is_const(b, math.inf if op == "min" else -math.inf) else None
    if op in ("+", "-", "<<", ">>", "|", "^") and is_const(b, 0):
        return a
    if (op in ("+", "|", "^") and is_const(a, 0)) or (op == "*" and is_const(a, 1)):
        return b
    if op == "&" and a.dtype == BOOL and (is_const(a, 1) or is_const(b, 1)):
        return b if is_const(a, 1) else a
    if op in ("min", "max") and (a.range[1] <= b.range[0] or b.range[1] <= a.range[0]):
        return a if (a.range[1] <= b.range[0]) == (op == "min") else b
    if op in COMPARISONS and a is b:
        return const(op in ("<=", "=="), BOOL)
    return None


def as_expr(value: Value) -> Expr:
    if isinstance(value, Expr):
        return value
    if isinstance(value, float | np.floating):
        return const(value, FLOAT32)
    if isinstance(value, np.integer | np.bool):
        return const(value, value.dtype)
    if isinstance(value, int):
        return const(value, BOOL if isinstance(value, bool) else INT32 if -(2**31) <= value < 2**31 else INT64)
    raise DefinitionError(f"{value!r} is not a scalar expression or a number. Index a tensor to get an element: a[i].")


def _promote(a: Value, b: Value, widen: bool = False) -> tuple[Expr, Expr]:
    """As in NumPy, a Python integer takes the type of the other operand; but all floats are float32."""
    if not widen and isinstance(a, Expr) and type(b) is int and a.dtype != BOOL:
        return a, const(b, a.dtype)
    if not widen and isinstance(b, Expr) and type(a) is int and b.dtype != BOOL:
        return const(a, b.dtype), b
    x, y = as_expr(a), as_expr(b)
    if x.dtype == y.dtype:
        return x, y
    common = FLOAT32 if FLOAT32 in (x.dtype, y.dtype) else np.promote_types(x.dtype, y.dtype)
    return x.astype(common), y.astype(common)


def operand(value: Value) -> Value:
    """uint32 and uint64 are only for storage."""
    if not isinstance(value, Expr | np.generic) or value.dtype.kind != "u" or value.dtype.itemsize < 4:
        return value
    if value.dtype.itemsize == 8:
        raise DefinitionError(f"{value} is uint64, which has no arithmetic. Convert it with .astype().")
    return as_expr(value).astype(INT64)


def binary(op: str, left: Value, right: Value) -> Expr:
    a, b = _promote(operand(left), operand(right), widen=op in COMPARISONS)
    if a.dtype == FLOAT32 and op in ("//", "%", "<<", ">>", "&", "|", "^"):
        raise DefinitionError(f"{op} needs integers, but ({a}) {op} ({b}) is float32. Convert with .astype().")
    if a.dtype == BOOL and op not in ("&", "|", "^"):
        a, b = a.astype(INT32), b.astype(INT32)
    if op in ("<<", ">>") and not within(b.range, (0, 8 * a.dtype.itemsize - 1)):
        b = binary("min", binary("max", b, 0), 8 * a.dtype.itemsize - 1)
    return make(op, BOOL if op in COMPARISONS else a.dtype, (a, b))


def select(condition: Value, if_true: Value, if_false: Value) -> Expr:
    """Only the chosen side is read, so the condition may guard an index."""
    a, b = _promote(if_true, if_false)
    return make("select", a.dtype, (as_expr(condition).astype(BOOL), a, b))


def call(function: str, *args: Value) -> Expr:
    return make(function, FLOAT32, tuple(as_expr(arg).astype(FLOAT32) for arg in args))


def reinterpret(value: Expr) -> Expr:
    """The bits of a float32 as an int32, or the other way round."""
    return make("reinterpret", INT32 if value.dtype == FLOAT32 else FLOAT32, (value,))


def walk(roots: Iterable[Expr], children: Callable[[Expr], Iterable[Expr]] = lambda node: node.args) -> list[Expr]:
    """Every node once, after its children."""
    seen: set[Expr] = set()
    order = []
    pending = [(root, False) for root in roots][::-1]
    while pending:
        node, finished = pending.pop()
        if finished:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            pending += [(node, True), *reversed([(child, False) for child in children(node)])]
    return order


def unconditional(roots: Iterable[Expr]) -> list[Expr]:
    """The nodes that are evaluated whatever the conditions say, leaving out the bodies of reductions."""

    def children(node: Expr) -> Iterable[Expr]:
        if node.op == "select":
            # Inner selections count only for their conditions here, which keeps the search linear.
            a, b = (walk([arm], lambda n: n.args[: {"select": 1, "reduce": 0}.get(n.op)]) for arm in node.args[1:])
            in_both = set(b)
            return [node.args[0], *(shared for shared in a if shared in in_both)]
        return () if node.op == "reduce" else node.args

    return walk(roots, children)


def substitute(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    """An axis is replaced only where it is free: a reduction over it keeps it."""

    def shields(node: Expr) -> bool:
        return node.op == "reduce" and any(axis in replacements for axis in node.detail.axes)

    done = dict(replacements)
    for node in walk([root], lambda node: () if node in replacements or shields(node) else node.args):
        if node not in done and shields(node):
            free = {old: new for old, new in replacements.items() if old not in set(node.detail.axes)}
            done[node] = substitute(node, free)
        elif node not in done:
            args = tuple(done[arg] for arg in node.args)
            same = all(new is old for new, old in zip(args, node.args, strict=True))
            done[node] = node if same else make(node.op, node.dtype, args, node.detail)
    return done[root]


def conjuncts(condition: Expr) -> list[Expr]:
    parts = walk([condition], lambda node: node.args if node.op == "&" else ())
    return [part for part in parts if part.op != "&" and not is_const(part, 1)]


def _describe(node: Expr, depth: int, nested: bool = False) -> str:
    if isinstance(node, Axis):
        return node.name
    if node.op == "const":
        return str(node.dtype.type(node.detail))
    if not depth:
        return "..."
    is_infix = not node.op[0].isalpha()
    args = [_describe(arg, depth - 1, is_infix) for arg in node.args]
    if is_infix:
        return ("({})" if nested else "{}").format(f" {node.op} ".join(args))
    if node.op == "load":
        return f"{node.detail.name}[{', '.join(args)}]"
    if node.op == "reduce":
        name = {"+": "sum", "*": "prod"}.get(node.detail.op, node.detail.op)
        where = "" if is_const(node.args[1], 1) else f", where={args[1]}"
        return f"{name}({args[0]}, axis={list(node.detail.axes)}{where})"
    return f"{node.dtype if node.op == 'cast' else node.op}({', '.join(args)})"
