"""TFLite Micro's fixed-point arithmetic as expressions of int32. Qn has n fraction bits."""

import math
from functools import cache

import numpy as np

from tvmicro import te
from tvmicro.graph.expressions.scaling import quantize_multiplier
from tvmicro.graph.ir import Array
from tvmicro.te import Expr
from tvmicro.te.expr import as_expr, call, is_const

Integer = Expr | int
INT32_MAX = 2**31 - 1
_BELOW_HALF = float(np.nextafter(np.float32(0.5), np.float32(0)))


def wide(value: Integer) -> Expr:
    return te.cast(value, "int64")


def saturate(value: Expr, bits: int) -> Expr:
    return te.clip(value, -(1 << bits - 1), (1 << bits - 1) - 1).astype("int32")


def round_to_steps(real: Expr, dtype: str = "int16") -> Expr:
    """Halves go away from zero, and the type's limits saturate."""
    return (real + call("copysign", _BELOW_HALF, real)).astype(dtype).astype("int32")


def multiply_high(a: Integer, b: Integer) -> Expr:
    """a × b / 2^31, with halves rounded up. At most one of them may be the lowest int32."""
    if not (doubled := as_expr(a) * 2).wraps:  # then the result is the product's high word as it stands
        return ((wide(doubled) * wide(b) + 2**31) >> 32).astype("int32")
    return ((wide(a) * wide(b) + 2**30) >> 31).astype("int32")


def round_shift(value: Expr, amount: Integer) -> Expr:
    """A right shift by up to 31, with halves rounded away from zero."""
    shift = as_expr(amount)
    lowered = value + (value >> 31)
    if shift.op == "const" and not (raised := lowered + (1 << shift.detail >> 1)).wraps:
        return raised >> shift if shift.detail else value
    halves = lowered >> (shift - 1)
    return te.select(shift == 0, value, (halves + 1) >> 1 if halves.range[1] < INT32_MAX else halves - (halves >> 1))


def multiply(value: Expr, multiplier: Integer, shift: Integer) -> Expr:
    raised, factor = value << te.maximum(shift, 0), as_expr(multiplier)
    if is_const(factor, 2**30) and not (raised + 1).wraps:
        product = (
            value << (shift - 1) if isinstance(shift, int) and shift > 0 and not raised.wraps else (raised + 1) >> 1
        )
    else:
        product = multiply_high(raised, factor)
    return round_shift(product, te.maximum(-as_expr(shift), 0))


def rescale(value: Expr, real: float) -> Expr:
    return multiply(value, *quantize_multiplier(real))


def short_multiplier(multiplier: int) -> int:
    return min((multiplier + 2**15) >> 16, 2**15 - 1)


def multiply_wide(value: Expr, short: Integer, shift: Integer) -> Expr:
    """For a 64-bit sum: a Q15 multiplier, and one rounding."""
    return ((((wide(value) * wide(short)) >> wide(14 - shift)) + 1) >> 1).astype("int32")


def multiply_once(value: Expr, short: Integer, shift: Integer) -> Expr:
    """`multiply_wide` of an int32, for shifts of -2 and less. The first 16 bits that it drops come off the product."""
    return ((((value >> 16) * short + ((value & 0xFFFF) * short >> 16)) >> (-2 - shift)) + 1) >> 1


def leading_zeros(value: Expr) -> Expr:
    """Of a positive value."""
    zeros = as_expr(1)
    for bits in (16, 8, 4, 2, 1):
        step = te.select(value < 1 << 31 - bits, bits, 0)
        value, zeros = value << step, zeros + step
    return zeros


def _q(real: float, bits: int = 31) -> int:
    return round(math.ldexp(real, bits))


def _raise(value: Expr, amount: Integer) -> Expr:
    return saturate(wide(value) << wide(amount), 32)


def exp(x: Expr, bits: int) -> Expr:
    """Q`bits`, at most 0, to Q31."""
    quarter = 1 << bits - 2
    rest = (x & (quarter - 1)) - quarter
    t = (rest << (31 - bits)) + _q(0.125)
    square = multiply_high(t, t)
    higher = multiply_high(round_shift(multiply_high(square, square), 2) + multiply_high(square, t), _q(1 / 3))
    centre = _q(math.exp(-0.125))
    result = multiply_high(t + round_shift(higher + square, 1), centre) + centre
    for bit in range(min(7, 33 - bits)):
        factor = _q(math.exp(-(2.0**bit) / 4))
        result = te.select((rest - x) & (quarter << bit), multiply_high(result, factor), result)
    return te.select(x == 0, INT32_MAX, result)


def _half_reciprocal(x: Expr) -> Expr:
    """2 / (1 + x) in Q29, of Q31 in [0, 1)."""
    half = (x >> 1) + 2**30
    guess = multiply_high(half, _q(-32 / 17, 29)) + _q(48 / 17, 29)
    for _ in range(3):
        guess += multiply_high(guess, 2**29 - multiply_high(half, guess)) << 2
    return guess


def reciprocal(x: Expr) -> Expr:
    """1 / (1 + x) in Q31, of Q31 in [0, 1)."""
    return _raise(_half_reciprocal(x), 1)


def sigmoid(x: Expr) -> Expr:
    """Q27 to Q31."""
    upper = reciprocal(exp(-abs(x), 27))
    return te.select(x == 0, 2**30, te.select(x > 0, upper, INT32_MAX - upper))


def tanh(x: Expr) -> Expr:
    """Q27 to Q31."""
    upper = _raise(_half_reciprocal(exp(-abs(x), 26)) - 2**29, 2)
    return te.select(x == 0, 0, te.select(x > 0, upper, -upper))


def log(x: Expr) -> Expr:
    """Q19, at least 1, to Q26."""
    root_half, centre, k = _q(2**-0.5), _q(2**-0.25), 2**0.25
    zeros_a, zeros_b = leading_zeros(x), leading_zeros(multiply_high(x, root_half)) - 1
    r = te.minimum(_raise(multiply_high(x << (zeros_a - 1), root_half), 1), _raise(x, zeros_b))
    quarter_octaves = te.maximum(49 - 4 * zeros_a, 47 - 4 * zeros_b)
    mean, q = ((wide(r) + centre + 1) >> 1).astype("int32"), (r - centre) * 2
    square = multiply_high(q, q)
    numerator = multiply_high(q, r) + multiply_high(multiply_high(q, square), _q(11 / 240 * k))
    denominator = multiply_high(mean, q + _q(2 / k - k) + multiply_high(square, _q(k / 20))) + multiply_high(
        q, _q(k / 4)
    )
    fraction = multiply_high(round_shift(numerator, 6), reciprocal(denominator))
    return _raise(multiply_high(quarter_octaves << 23, _q(math.log(2))) + fraction, 1)


def inverse_root(x: Expr) -> tuple[Expr, Expr]:
    """1 / sqrt(x) of a whole number, as a multiplier and a shift."""
    pairs = ((leading_zeros(te.maximum(x, 2)) - 1) >> 1) - 1
    half = round_shift(te.select(pairs < 0, x >> 2, x << (2 * pairs)) >> 1, 1)
    guess = as_expr(2**28)
    for _ in range(5):
        cube = _raise(multiply_high(multiply_high(guess, guess), guess), 6)
        guess = _raise(multiply_high(guess, 3 * 2**27) - multiply_high(half, cube), 3)
    multiplier = multiply_high(guess, _q(2**-0.5)) << (pairs - 11)
    return te.select(x <= 1, INT32_MAX, multiplier), te.select(x <= 1, 0, te.minimum(pairs - 11, 0))


def sigmoid_points() -> Array:
    """sigmoid(i / 24) - 1/2 in Q16. Each entry makes up for half of the sag of the chord that starts there."""
    at, middle, after = (65536 / (1 + np.exp(-(np.arange(255) + part) / 24)) - 32768 for part in (0, 0.5, 1))
    return np.append(np.round(at + (2 * middle - at - after) / 4), 32767).astype(np.int16)


@cache
def _sigmoid_table() -> te.Tensor:
    return te.constant(sigmoid_points(), "int16", "sigmoid_table")


def _interpolate(x: Expr, bits: int, beyond: int) -> Expr:
    table, magnitude = _sigmoid_table(), te.maximum(abs(x), 0)
    index = magnitude >> bits
    left, right = table[index].astype("int32"), table[index + 1].astype("int32")
    return te.select(index < 255, (left << bits) + (magnitude & (1 << bits) - 1) * (right - left), beyond)


def sigmoid16(x: Expr) -> Expr:
    """From steps of 1 / 12288 to Q15."""
    above_half = _interpolate(x, 9, (0x7FFF << 10) - 2**24)
    return ((above_half ^ (x >> 31)) + (2**24 + 512)) >> 10


def tanh16(x: Expr) -> Expr:
    """From steps of 1 / 12288 to Q15."""
    return ((_interpolate(x, 8, 0x7FFF << 8) ^ (x >> 31)) + 128) >> 8
