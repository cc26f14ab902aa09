"""Float functions without the C library, whose own are slower and bring a kilobyte of RAM with errno.

Each is within a few units in the last place.
"""

import math
from collections.abc import Sequence

from tvmicro import te
from tvmicro.machine.expr import MODERATE
from tvmicro.te import Expr
from tvmicro.te.expr import as_expr, make, reinterpret

_ROUNDER = 1.5 * 2**23  # adding this leaves a whole number in the low bits
_ROUNDER_BITS = 0x4B400000
_LEAST = -(2**31)
_BIAS = 127  # of a float's exponent
_LN2_HEAD = 0.693359375  # short enough that its multiples are exact
_LARGEST_EXPONENT = 87.0
_INFINITY_BITS = 0x7F800000
_SQUASHED_BITS, _UNDERFLOW_BITS = 0x42AB0000, 0x42D00000  # 85.5 and 104
_ROOT_HALF_BITS = 0x3F3504F3
# A least-squares fit of the normal distribution's tail beyond x, times exp(x²/2) / u, in powers of u = 1 / (x + 3.5).
_TAIL = 0.398526408, 1.4226842, 3.79042627, 22.9094252, -52.2290627, 472.28539, -1018.92188, 671.414843


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """From the constant one up."""
    total = te.const(coefficients[-1], "float32")
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _over(dividend: Expr, divisor: Expr) -> Expr:
    """A kernel may refine a guess instead of dividing, since this divisor is far from zero and from infinity."""
    return make("/", dividend.dtype, (dividend, divisor), MODERATE)


def _split_exp(x: Expr) -> tuple[Expr, Expr]:
    """exp(x) = 2^octaves × exp(rest), where rest is small. The low bits of the first are octaves + _BIAS."""
    rounded = x * math.log2(math.e) + (_ROUNDER + _BIAS)
    octaves = rounded - (_ROUNDER + _BIAS)
    return reinterpret(rounded), x - octaves * _LN2_HEAD - octaves * (math.log(2) - _LN2_HEAD)


def _power(exponent: Expr) -> Expr:
    return reinterpret(exponent << 23)


def _small_expm1(x: Expr) -> Expr:
    return _polynomial(x, [1 / math.factorial(order) for order in range(1, 7)]) * x


def exp_of_negative(x: Expr) -> Expr:
    exponent, rest = _split_exp(te.maximum(x, -_LARGEST_EXPONENT))
    return _power(exponent) * _small_expm1(rest) + _power(exponent)


def expm1_of_negative(x: Expr) -> Expr:
    exponent, rest = _split_exp(te.maximum(x, -_LARGEST_EXPONENT))
    return _power(exponent) * _small_expm1(rest) + (_power(exponent) - 1)


def exp(x: Expr) -> Expr:
    """The power of two comes in two factors, so that the result can overflow or be subnormal."""
    exponent, rest = _split_exp(_limited(x, _UNDERFLOW_BITS))
    half = (exponent + _BIAS) >> 1
    return (_power(half) * _small_expm1(rest) + _power(half)) * _power(exponent + _BIAS - half)


def _limited(x: Expr, bits: int) -> Expr:
    """In size, but NaN stays. On bits it takes no branch, so a compiler keeps a loop's constants in registers."""
    excess = (reinterpret(x) & 0x7FFFFFFF) - bits
    is_beyond = excess + _LEAST <= _LEAST + _INFINITY_BITS - bits  # what was negative wraps to the top
    return reinterpret(te.select(is_beyond, reinterpret(x) - excess, reinterpret(x)))


def _exp_as_ratio(x: Expr) -> tuple[Expr, Expr, Expr]:
    """exp(x) = power × (even + odd) / (even - odd), after Padé: for functions that must divide anyway."""
    exponent, rest = _split_exp(_limited(x, _SQUASHED_BITS))
    twelfth = rest * (1 / 12)
    square = twelfth * rest
    return _power(exponent), square + 10 / 12, (square + 5) * twelfth


def sigmoid(x: Expr) -> Expr:
    power, even, odd = _exp_as_ratio(x)
    above = power * (even + odd)
    return _over(above, above + (even - odd))


def tanh(x: Expr) -> Expr:
    """It keeps its precision near zero, where `power` is 1."""
    power, even, odd = _exp_as_ratio(x + x)
    common = (power * 0.5 - 0.5) * (even + odd)
    return _over(common + odd, common + even)


def _tail(size: Expr) -> Expr:
    """The share of the normal distribution that lies above this."""
    u = _over(as_expr(1.0), te.minimum(size, 1e37) + 3.5)
    return _polynomial(u, _TAIL) * u * exp_of_negative(size * size * -0.5)


def gelu(x: Expr) -> Expr:
    tail = _tail(abs(x))
    return x * te.select(x < 0, tail, 1 - tail)


def erf(x: Expr) -> Expr:
    """Near zero, where the tail would lose its precision, Taylor's series."""
    taylor = [2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(6)]
    size = 1 - 2 * _tail(abs(x) * math.sqrt(2))
    signed = reinterpret(reinterpret(size) | (reinterpret(x) & _LEAST))
    return te.select(abs(x) < 0.6, _polynomial(x * x, taylor) * x, signed)


def softplus(x: Expr) -> Expr:
    """ln(1 + p) = 2 artanh(p / (2 + p))."""
    power = exp_of_negative(-abs(x))
    ratio = _over(power, power + 2)
    return _polynomial(ratio * ratio, [2 / order for order in range(1, 14, 2)]) * ratio + te.maximum(x, 0)


def sqrt(x: Expr) -> Expr:
    """A compiler that knows the argument's sign uses the instruction alone."""
    return te.select(x > 0, te.sqrt(abs(x)), te.select(x < 0, math.nan, x))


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
    ratio = _over(mantissa - 1, mantissa + 1)
    series = _polynomial(ratio * ratio, [2 / order for order in range(1, 10, 2)])
    value = series * ratio + (octaves - te.select(is_tiny, 24, 0)) * math.log(2)
    return te.select(
        (bits > 0) & (bits < _INFINITY_BITS), value, te.select(x == 0, -math.inf, te.select(x < 0, math.nan, x))
    )
