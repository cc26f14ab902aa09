"""Float functions without the C library, whose own are slower and bring a kilobyte of RAM with errno.

Each is within a few units in the last place.
"""

import math

from tvmicro import te
from tvmicro.te import Expr
from tvmicro.te.expr import reinterpret

_ROUNDER = 1.5 * 2**23  # adding this leaves a whole number in the low bits
_ROUNDER_BITS = 0x4B400000
_LN2_HEAD = 0.693359375  # short enough that its multiples are exact
_LARGEST_EXPONENT = 87.0
_ROOT_HALF_BITS = 0x3F3504F3


def _split_exp(x: Expr) -> tuple[Expr, Expr]:
    """exp(x) = power × (1 + excess), where power is a power of two."""
    octaves = reinterpret(x * math.log2(math.e) + _ROUNDER) - _ROUNDER_BITS
    rest = x - octaves * _LN2_HEAD - octaves * (math.log(2) - _LN2_HEAD)
    series = te.const(1 / 720, "float32")
    for order in range(5, 0, -1):
        series = series * rest + 1 / math.factorial(order)
    return reinterpret((octaves + 127) << 23), series * rest


def exp_of_negative(x: Expr) -> Expr:
    power, excess = _split_exp(te.maximum(x, -_LARGEST_EXPONENT))
    return power * excess + power


def expm1(x: Expr) -> Expr:
    """Saturates near 1e37."""
    power, excess = _split_exp(te.clip(x, -_LARGEST_EXPONENT, _LARGEST_EXPONENT - 1))
    return power * excess + (power - 1)


def sigmoid(x: Expr) -> Expr:
    return 1 / (expm1(-x) + 2)


def tanh(x: Expr) -> Expr:
    excess = expm1(x + x)
    return excess / (excess + 2)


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
        (bits > 0) & (bits < 0x7F800000), value, te.select(x == 0, -math.inf, te.select(x < 0, math.nan, x))
    )
