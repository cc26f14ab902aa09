"""Reductions and scalar functions. Several of the names hide Python's own, as they do in NumPy."""

import builtins
import functools
from collections.abc import Callable, Sequence

from numpy.typing import DTypeLike

from tvmicro.te.arithmetic import BOOL, INT32
from tvmicro.te.errors import DefinitionError
from tvmicro.te.expr import (
    Axis,
    Expr,
    Reduction,
    Value,
    as_expr,
    binary,
    call,
    is_const,
    make,
    operand,
    substitute,
    walk,
)
from tvmicro.te.tensor import as_shape

Axes = Axis | Sequence[Axis]


def reduce_axis(extent: int | tuple[int, int], name: str = "k") -> Axis:
    """An index to reduce over: from 0 to `extent`, or over a (start, stop) pair."""
    start, stop = extent if isinstance(extent, tuple | list) else (0, extent)
    return Axis(name, as_shape(stop - start)[0], int(start))


def _reduce(op: str, value: Value, axis: Axes | None, where: Value) -> Expr:
    axes = tuple(axis) if isinstance(axis, Sequence) else (axis,)
    checked = tuple(one for one in axes if isinstance(one, Axis))
    if len(set(checked)) != len(axes):
        raise DefinitionError(f"cannot reduce over {axis!r}. Give axis= distinct results of te.reduce_axis().")
    body, condition = as_expr(operand(value)), as_expr(where).astype(BOOL)
    if body.dtype == BOOL:
        body = body.astype(INT32)
    if op == "+" and body.op == "select" and is_const(body.args[2], 0) and is_const(condition, 1):
        condition, body = body.args[:2]
    if builtins.any(one.extent == 0 for one in checked):
        return Reduction(op, ()).identity(body.dtype)
    if not checked and is_const(condition, 1):
        return body

    # An axis that an inner reduction uses too would be two loops with one name.
    inner = {one for node in walk([body, condition]) if node.op == "reduce" for one in node.detail.axes}
    fresh = tuple(Axis(one.name, one.extent, one.start) if one in inner else one for one in checked)
    renames: dict[Expr, Expr] = {old: new for old, new in zip(checked, fresh, strict=True) if old is not new}
    return make("reduce", body.dtype, (substitute(body, renames), substitute(condition, renames)), Reduction(op, fresh))


def sum(value: Value, axis: Axes, where: Value = True) -> Expr:
    """Adds in the type of `value`. It is read only at the points `where` the condition holds."""
    return _reduce("+", value, axis, where)


def prod(value: Value, axis: Axes, where: Value = True) -> Expr:
    return _reduce("*", value, axis, where)


def _extreme(op: str, value: Value, other: "Value | Axes | None", axis: Axes | None, where: Value) -> Expr:
    if other is None or isinstance(other, Sequence):
        return _reduce(op, value, axis if other is None else other, where)
    if isinstance(other, Axis):
        raise DefinitionError(f"te.{op}(x, {other}) is ambiguous. Write axis={other} to reduce, or use te.{op}imum.")
    return binary(op, value, other)


def max(value: Value, other: "Value | Axes | None" = None, *, axis: Axes | None = None, where: Value = True) -> Expr:
    """The largest along `axis`, or the larger of two values."""
    return _extreme("max", value, other, axis, where)


def min(value: Value, other: "Value | Axes | None" = None, *, axis: Axes | None = None, where: Value = True) -> Expr:
    """The smallest along `axis`, or the smaller of two values."""
    return _extreme("min", value, other, axis, where)


def maximum(a: Value, b: Value) -> Expr:
    return binary("max", a, b)


def minimum(a: Value, b: Value) -> Expr:
    return binary("min", a, b)


def clip(value: Value, low: Value, high: Value) -> Expr:
    return minimum(maximum(value, low), high)


def all(*conditions: Value) -> Expr:
    return functools.reduce(lambda a, b: a & as_expr(b).astype(BOOL), conditions, as_expr(True))


def any(*conditions: Value) -> Expr:
    return functools.reduce(lambda a, b: a | as_expr(b).astype(BOOL), conditions, as_expr(False))


def cast(value: Value, dtype: DTypeLike) -> Expr:
    return as_expr(value).astype(dtype)


def abs(value: Value) -> Expr:
    return builtins.abs(as_expr(value))


def _math(function: str) -> Callable[[Value], Expr]:
    return lambda value: call(function, value)


ceil, cos, erf, exp, floor, log = map(_math, ["ceil", "cos", "erf", "exp", "floor", "log"])
sin, sqrt, tanh = map(_math, ["sin", "sqrt", "tanh"])


def round(value: Value) -> Expr:
    """Halves go to the even neighbour, as in NumPy."""
    return call("rint", value)


def power(base: Value, exponent: Value) -> Expr:
    return call("pow", base, exponent)


def rsqrt(value: Value) -> Expr:
    return 1.0 / sqrt(value)


def sigmoid(value: Value) -> Expr:
    return 1.0 / (1.0 + exp(-cast(value, "float32")))
