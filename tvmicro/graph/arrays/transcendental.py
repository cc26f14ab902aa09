"""The fixed-point approximations that TFLite Micro uses. Qn has n fraction bits."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from tvmicro.graph.arrays.quantized import INT32_MAX, high_product, round_away, saturate, shift_right
from tvmicro.graph.ir import Array


def _fixed(real: float, fraction_bits: int = 31) -> int:
    return round(math.ldexp(real, fraction_bits))


def _shift_left(values: Array, amount: Array | int) -> Array:
    return saturate(values << amount, 32)


def leading_zeros(values: Array) -> Array:
    return np.asarray(32 - np.frexp(values)[1], np.int64)


def exp_of_negative(values: Array, fraction_bits: int) -> Array:
    """Q31. A Taylor series about -1/8 covers the last quarter, and each higher bit contributes a factor."""
    quarter = 1 << fraction_bits - 2
    last_quarter = (values & quarter - 1) - quarter
    x = _shift_left(last_quarter, 31 - fraction_bits) + _fixed(1 / 8)
    x2 = high_product(x, x)
    x3, x4 = high_product(x2, x), high_product(x2, x2)
    series = x + shift_right(high_product(shift_right(x4, 2) + x3, _fixed(1 / 3)) + x2, 1)
    centre = _fixed(math.exp(-1 / 8))
    result = centre + high_product(centre, series)
    quarters = last_quarter - values
    for power in range(-2, min(5, 31 - fraction_bits)):
        factor = _fixed(math.exp(-(2.0**power)))
        result = np.where(quarters & 1 << fraction_bits + power, high_product(result, factor), result)
    return np.where(values == 0, INT32_MAX, result)


def _two_over_one_plus(values: Array) -> Array:
    """Q31 in [0, 1) to Q29, by three Newton steps."""
    half = (values + INT32_MAX + 1) >> 1
    x = _fixed(48 / 17, 29) + high_product(half, _fixed(-32 / 17, 29))
    for _ in range(3):
        x = x + _shift_left(high_product(x, (1 << 29) - high_product(half, x)), 2)
    return x


def _one_over_one_plus(values: Array) -> Array:
    """Q31 to Q31."""
    return _shift_left(_two_over_one_plus(values), 1)


def reciprocal(values: Array) -> tuple[Array, Array]:
    """Of positive whole numbers: a Q31 mantissa, and the shift to the right that goes with it."""
    zeros = leading_zeros(values)
    return _one_over_one_plus((values << zeros) - 2**31), 31 - zeros


def sigmoid(values: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-values)))


def sigmoid32(values: Array) -> Array:
    """Q27 to Q31."""
    positive = _one_over_one_plus(exp_of_negative(-np.abs(values), 27))
    return np.select([values > 0, values < 0], [positive, INT32_MAX - positive], 1 << 30)


def tanh32(values: Array) -> Array:
    """Q27 to Q31."""
    positive = _shift_left(_two_over_one_plus(exp_of_negative(-np.abs(values), 26)) - (1 << 29), 2)
    return np.asarray(np.sign(values) * positive)


def log(values: Array) -> Array:
    """Q19, at least 1, to Q26. A rational function covers the half octave about 2 ** -0.25."""
    root, fourth_root = _fixed(0.5**0.5), _fixed(0.5**0.25)
    zeros, lowered_zeros = leading_zeros(values), leading_zeros(high_product(values, root)) - 1
    r = np.minimum(
        _shift_left(high_product(_shift_left(values, zeros - 1), root), 1), _shift_left(values, lowered_zeros)
    )
    octaves = np.maximum(((12 - zeros) << 25) + (1 << 23), ((12 - lowered_zeros) << 25) - (1 << 23))
    p, q = (r + fourth_root + 1) >> 1, 2 * (r - fourth_root)
    square, k = high_product(q, q), 2**0.25
    numerator = high_product(q, r) + high_product(high_product(q, square), _fixed(11 / 240 * k))
    inner = _fixed(2 / k - k) + q + high_product(_fixed(k / 20), square)
    inverse = _one_over_one_plus(high_product(p, inner) + high_product(_fixed(k / 4), q))
    total = high_product(octaves, _fixed(math.log(2))) + high_product(shift_right(numerator, 6), inverse)
    return _shift_left(total, 1)


def inverse_root(values: Array) -> tuple[Array, Array]:
    """1 / sqrt of whole numbers, as a Q31 mantissa and a shift, by five Newton steps in Q28."""
    pairs = (leading_zeros(np.maximum(values, 2)) - 1) // 2 - 1
    normal = np.where(pairs < 0, values >> 2, values << 2 * np.maximum(pairs, 0))
    half = shift_right(normal >> 1, 1)
    x = np.full_like(values, 1 << 28)
    for _ in range(5):
        cube = _shift_left(high_product(high_product(x, x), x), 6)
        x = _shift_left(high_product(_fixed(1.5, 28), x) - high_product(half, cube), 3)
    mantissa = high_product(x, _fixed(0.5**0.5)) << np.maximum(pairs - 11, 0)
    return np.where(values <= 1, INT32_MAX, mantissa), np.where(values <= 1, 0, np.minimum(pairs - 11, 0))


@cache
def _sigmoid_table() -> Array:
    """Q16 at steps of 1/24, each entry raised by half of the error that interpolation makes after it."""
    exact = 65536 / (1 + np.exp(-np.arange(513) / 48))
    here, middle, following = exact[:-1:2], exact[1::2], exact[2::2]
    return np.append(np.round(here + (middle - (here + following) / 2) / 2)[:-1], 65535).astype(np.int64)


def _interpolate_sigmoid(values: Array, step_bits: int, beyond: int) -> Array:
    table, (index, rest) = _sigmoid_table(), np.divmod(np.abs(values), 1 << step_bits)
    inside = np.minimum(index, 254)
    return np.where(index > 254, beyond, (table[inside] << step_bits) + rest * (table[inside + 1] - table[inside]))


def sigmoid16(values: Array) -> Array:
    """From units of 1 / (3 × 4096) to Q15."""
    positive = _interpolate_sigmoid(values, 9, 0x7FFF << 10)
    return np.asarray(np.where(values >= 0, positive + 512, (1 << 25) - positive + 511) >> 10)


def tanh16(values: Array) -> Array:
    """From units of 1 / (3 × 4096) to Q15."""
    positive = _interpolate_sigmoid(values, 8, 0xFFFF << 8) - (1 << 23)
    return np.asarray(np.where(values >= 0, positive + 128, 127 - positive) >> 8)


def look_up16(function: Callable[[Array], Array], low: float, high: float, values: Array) -> Array:
    """Q15 of `function`, interpolated in 512 steps, where the int16 range stands for `low` to `high`.

    The table is made in float32, step by step as TFLM makes it.
    """
    width = np.float32(high - low)
    starts = np.float32(low) + np.arange(513, dtype=np.float32) * (width / 512)
    unit = np.float32(2) / np.float32(65535)
    gain = np.float32(65536) / (unit * np.float32(32767) + unit * np.float32(32768))
    exact, middle = function(starts) * gain, function(starts[:-1] + width / 1024) * gain
    table = round_away(exact)
    table[:-1] -= round_away((round_away((exact[1:] + table[:-1]) / 2) - round_away(middle)) / 2)
    table = saturate(table.astype(np.int64), 16)
    index = 256 + (values >> 7)
    return np.asarray(table[index] + (((table[index + 1] - table[index]) * (values & 127) + 64) >> 7))
