"""Float functions without the C library, whose own are slower and bring a kilobyte of RAM with errno.

Each is within a few units in the last place.
"""

import math

from tvmicro import te
from tvmicro.te import Expr
from tvmicro.te.expr import reinterpret

_ROUNDER = 1.5 * 2**23  # adding this leaves a whole number in the low bits
_ROUNDER_BITS = 0x4B400000
_LEAST = -(2**31)
_BIAS = 127  # of a float's exponent
_LN2_HEAD = 0.693359375  # short enough that its multiples are exact
_LARGEST_EXPONENT = 87.0
_LIMIT_BITS, _INFINITY_BITS = 0x42AB0000, 0x7F800000  # the first is 85.5
_ROOT_HALF_BITS = 0x3F3504F3


def _split_exp(x: Expr) -> tuple[Expr, Expr]:
    """exp(x) = power × exp(rest), where power is a power of two and rest is small."""
    rounded = x * math.log2(math.e) + (_ROUNDER + _BIAS)
    octaves = rounded - (_ROUNDER + _BIAS)
    return reinterpret(reinterpret(rounded) << 23), x - octaves * _LN2_HEAD - octaves * (math.log(2) - _LN2_HEAD)


def exp_of_negative(x: Expr) -> Expr:
    power, rest = _split_exp(te.maximum(x, -_LARGEST_EXPONENT))
    series = te.const(1 / 720, "float32")
    for order in range(5, 0, -1):
        series = series * rest + 1 / math.factorial(order)
    return power * (series * rest) + power


def _limited(x: Expr) -> Expr:
    """To ±85.5, but NaN stays. On bits it takes no branch, so a compiler keeps a loop's constants in registers."""
    excess = (reinterpret(x) & 0x7FFFFFFF) - _LIMIT_BITS
    is_beyond = excess + _LEAST <= _LEAST + _INFINITY_BITS - _LIMIT_BITS  # what was negative wraps to the top
    return reinterpret(te.select(is_beyond, reinterpret(x) - excess, reinterpret(x)))


def _exp_as_ratio(x: Expr) -> tuple[Expr, Expr, Expr]:
    """exp(x) = power × (even + odd) / (even - odd), after Padé: for functions that must divide anyway."""
    power, rest = _split_exp(_limited(x))
    square = rest * rest
    return power, square + 10, (square + 60) * (rest * (1 / 12))


def sigmoid(x: Expr) -> Expr:
    power, even, odd = _exp_as_ratio(x)
    above = power * (even + odd)
    return above / (above + (even - odd))


def tanh(x: Expr) -> Expr:
    power, even, odd = _exp_as_ratio(x + x)
    less, more = power - 1, power + 1
    return (less * even + more * odd) / (more * even + less * odd)


def sqrt(x: Expr) -> Expr:
    """A compiler that knows the argument's sign uses the instruction alone."""
    return te.select(x < 0, math.nan, te.sqrt(abs(x)))


def nearest(x: Expr) -> Expr:
    """As an int32, with halves to even and NaN as zero. Saturates at 2^22."""
    return te.select(x == x, reinterpret(te.clip(x, -(2.0**22), 2.0**22) + _ROUNDER) - _ROUNDER_BITS, 0)


def inverse_root(x: Expr) -> Expr:
    """Of a positive normal number: a guess from its bits, and three steps of Newton's."""
    guess = reinterpret(0x5F3759DF - (reinterpret(x) >> 1))
    for _ in range(3):
        guess = guess * (1.5 - 0.5 * x * guess * guess)
    return guess


def log(x: Expr) -> Expr:
    """x = 2^octaves × m, with m about 1, and ln m = 2 artanh((m - 1) / (m + 1))."""
    is_tiny = x < 2.0**-126
    bits = reinterpret(te.select(is_tiny, x * 2.0**24, x))
    octaves = (bits - _ROOT_HALF_BITS) >> 23
    mantissa = reinterpret(bits - (octaves << 23))
    ratio = (mantissa - 1) / (mantissa + 1)
    series = te.const(2 / 9, "float32")
    for order in (7, 5, 3, 1):
        series = series * (ratio * ratio) + 2 / order
    value = series * ratio + (octaves - te.select(is_tiny, 24, 0)) * math.log(2)
    return te.select(
        (bits > 0) & (bits < _INFINITY_BITS), value, te.select(x == 0, -math.inf, te.select(x < 0, math.nan, x))
    )
