"""The meaning of every operation: its values in NumPy, and the interval that an integer result lies in.

Every operation is total. Integers wrap, a division by zero gives zero, and a cast from float saturates.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tvmicro.te.errors import DefinitionError

Array = NDArray[Any]
DType = np.dtype[Any]
Interval = tuple[int, int]

BOOL, INT32, INT64, FLOAT32 = (np.dtype(name) for name in ("bool", "int32", "int64", "float32"))
_INTEGERS = [np.iinfo(name) for name in ("int8", "uint8", "int16", "int32", "int64", "uint32", "uint64")]
LIMITS: dict[DType, Interval] = {BOOL: (0, 1)} | {info.dtype: (int(info.min), int(info.max)) for info in _INTEGERS}

COMPARISONS = ("<", "<=", "==", "!=")
MATH: dict[str, Callable[..., Any]] = {
    "ceil": np.ceil,
    "copysign": np.copysign,
    "cos": np.cos,
    "erf": np.vectorize(math.erf, otypes=[float]),
    "erfc": np.vectorize(math.erfc, otypes=[float]),
    "exp": np.exp,
    "expm1": np.expm1,
    "fabs": np.fabs,
    "floor": np.floor,
    "fmod": np.fmod,
    "log": np.log,
    "log1p": np.log1p,
    "pow": np.power,
    "rint": np.rint,
    "sin": np.sin,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
}
"""Functions of math.h, without their suffix."""

_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": lambda a, b: a / b if a.dtype == FLOAT32 else (a - np.fmod(a, b)) // b,
    "//": np.floor_divide,
    "%": np.mod,
    "<<": np.left_shift,
    ">>": np.right_shift,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
    "<": np.less,
    "<=": np.less_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "not": np.logical_not,
    "min": lambda a, b: np.where(b < a, b, a),
    "max": lambda a, b: np.where(a < b, b, a),
    "select": np.where,
}


def element_type(dtype: DTypeLike) -> DType:
    with suppress(TypeError):
        if (found := np.dtype(dtype)) in LIMITS or found == FLOAT32:
            return found
    known = [*LIMITS, FLOAT32]
    raise DefinitionError(f"{dtype!r} is not an element type. Choose one of {', '.join(map(str, known))}.")


def within(inner: Interval, outer: Interval) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def apply(op: str, dtype: DType, operands: Sequence[Array]) -> Array:
    with np.errstate(all="ignore"):
        if op == "cast":
            return _cast(operands[0], dtype)
        if op == "reinterpret":
            return np.asarray(operands[0]).view(dtype)
        if op in MATH:
            return np.asarray(MATH[op](*(operand.astype(float) for operand in operands))).astype(dtype)
        return np.asarray(_OPERATORS[op](*operands), dtype)


def _cast(values: Array, dtype: DType) -> Array:
    if values.dtype != FLOAT32 or dtype.kind not in "iu":
        return values.astype(dtype)
    low, high = LIMITS[dtype]
    inside = np.where(values < high, values.astype(dtype), high)
    return np.where(values > low, inside, np.where(values <= low, low, 0)).astype(dtype)


def interval(op: str, operands: Sequence[Interval]) -> Interval | None:
    """Where the result of an operation on integers lies before it wraps, if that is known."""
    if op == "cast":
        return operands[0]
    if op == "not":
        return 1 - operands[0][1], 1 - operands[0][0]
    (a, b), (c, d) = operands[-2:]
    match op:
        case "+":
            return a + c, b + d
        case "-":
            return a - d, b - c
        case "*":
            return _hull(a * c, a * d, b * c, b * d)
        case "/" | "//" if c > 0:
            low, high = _hull(a // c, a // d, b // c, b // d)
            return low, high + (op == "/" and high < 0)
        case "%" if c > 0:
            return 0, d - 1 if a < 0 else min(b, d - 1)
        case "<<" if c >= 0 and d < 64:
            return _hull(a << c, a << d, b << c, b << d)
        case ">>" if c >= 0:
            return _hull(a >> c, a >> d, b >> c, b >> d)
        case "&" if a >= 0 or c >= 0:
            return 0, min(high for low, high in operands if low >= 0)
        case "|" | "^" if a >= 0 and c >= 0:
            return 0, (1 << max(b, d).bit_length()) - 1
        case "<":
            return int(b < c), int(a < d)
        case "<=":
            return int(b <= c), int(a <= d)
        case "==" | "!=" if b < c or d < a:
            return int(op == "!="), int(op == "!=")
        case "min":
            return min(a, c), min(b, d)
        case "max":
            return max(a, c), max(b, d)
        case "select":
            return min(a, c), max(b, d)
    return None


def _hull(*values: int) -> Interval:
    return min(values), max(values)
