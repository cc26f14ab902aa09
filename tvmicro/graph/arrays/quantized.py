"""TFLite Micro's integer rescaling, on int64 arrays that hold 32-bit values.

Multipliers are worked out in float64, as the pinned wheel does, even where TFLM's published source uses float32.
"""

import numpy as np
from numpy.typing import ArrayLike

from tvmicro.graph.attributes import NO_CLAMP, Clamp
from tvmicro.graph.ir import Array, Tensor

INT32_MAX = 2**31 - 1


def round_away(values: ArrayLike) -> Array:
    """To the nearest whole number, halves away from zero."""
    whole = np.trunc(values)
    return np.where(np.abs(values - whole) >= 0.5, whole + np.sign(values), whole)


def wrap(values: Array) -> Array:
    return values.astype(np.int32).astype(np.int64)


def saturate(values: Array, bits: int) -> Array:
    return np.asarray(np.clip(values, -(1 << bits - 1), (1 << bits - 1) - 1))


def high_product(left: Array | int, right: Array | int, bits: int = 32) -> Array:
    """The product of two fractions of `bits` bits, halves rounded upward."""
    return saturate((np.multiply(left, right, dtype=np.int64) + (1 << bits - 2)) >> bits - 1, bits)


def shift_right(values: Array, amount: Array | int) -> Array:
    """Halves are rounded away from zero."""
    half = (np.int64(1) << amount) >> 1
    return np.asarray(np.sign(values) * ((np.abs(values) + half) >> amount))


def split_multiplier(real: ArrayLike) -> tuple[Array, Array]:
    """`real` as a Q31 fraction times a power of two."""
    fraction, exponent = np.frexp(np.asarray(real, np.float64))
    mantissa = round_away(fraction * 2**31).astype(np.int64)
    carried = mantissa == 2**31
    shift = exponent.astype(np.int64) + carried
    return np.where(shift < -31, 0, mantissa >> carried), np.where(shift < -31, 0, shift)


def multiply(values: Array, mantissa: Array | int, shift: Array | int) -> Array:
    return shift_right(high_product(wrap(values << np.maximum(shift, 0)), mantissa), np.maximum(-shift, 0))


def rescale(values: Array, real: ArrayLike) -> Array:
    return multiply(values, *split_multiplier(real))


def rescale_wide(values: Array, real: ArrayLike) -> Array:
    """For a 64-bit accumulator: the multiplier keeps 16 bits, and there is one rounding."""
    mantissa, shift = split_multiplier(real)
    reduced = np.minimum((mantissa + 0x8000) >> 16, 0x7FFF)
    return wrap((values * reduced + (1 << 14 - shift)) >> 15 - shift)


def centred(values: Array, tensor: Tensor) -> Array:
    """Without the zero point, in a type wide enough for sums of products."""
    if tensor.dtype.kind == "f":
        return values.astype(np.float64)
    return np.asarray(values.astype(np.int64) - tensor.zero_point)


def store(values: Array, tensor: Tensor, clamp: Clamp = NO_CLAMP) -> Array:
    """The inverse of `centred`, under a fused activation and the limits of the type."""
    if tensor.dtype.kind == "f":
        return np.asarray(np.clip(values, clamp.low, clamp.high), tensor.dtype)
    bounds = round_away(np.array([clamp.low, clamp.high], np.float32) / np.float32(tensor.scale)).astype(np.float64)
    limits = np.iinfo(tensor.dtype)
    low, high = np.clip(bounds + tensor.zero_point, limits.min, limits.max)
    return np.asarray(np.clip(values + tensor.zero_point, int(low), int(high)), tensor.dtype)


def scales(tensor: Tensor) -> Array:
    return np.array(tensor.quantization.scales if tensor.quantization else [1.0])
