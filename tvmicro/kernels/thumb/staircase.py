"""Finds 32-bit arithmetic that steps from one output to the next at exactly the sums where TFLite Micro's does."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.fixed_point import Requantization
from tvmicro.kernels.thumb.layer import Layer

FRACTION_BITS = 24
_MAX_DIGITS = 4
_MAX_SLOPE_BITS = 60
_NUDGES = (0, 1, -1, 2, -2, 3, -3)
_UNBOUNDED = 2**40


@dataclass(frozen=True)
class Staircase:
    """Each array has an entry for every channel, or one for all. Accumulators below `start` give the lowest output.

    Any other has v = min(accumulator - start, span), and gives (v × slope + offset) >> FRACTION_BITS. The slope is
    multiplied digit by digit, lowest first, and before each further digit `digit_bits` are shifted out.
    """

    start: Array
    span: Array
    digits: list[Array]
    digit_bits: int
    offset: Array
    turn: Array | None  # below this v, results are negative and ties round down, so the offset is
    negative_offset: Array


def _product(values: Array, digits: list[Array], digit_bits: int) -> Array:
    total = np.zeros_like(values)
    for digit in digits:
        total = (total >> digit_bits) + values * digit
    return total


def _offset(slack: Array, counted: Array) -> tuple[Array, Array]:
    """An offset that lifts all the counted points onto their steps, and whether there is one."""
    least = np.where(counted, slack, -_UNBOUNDED).max(axis=0)
    return least, least < np.where(counted, slack, _UNBOUNDED).min(axis=0) + 2**FRACTION_BITS


def _fit(scaling: Requantization, least: Array, most: Array) -> Staircase | None:
    steps = scaling.thresholds()
    start, end = np.clip(steps[0] - 1, least, most), np.clip(steps[-1], least, most)
    # Both functions only ever rise, so where they agree on each side of every step, they agree everywhere.
    points = np.clip(np.concatenate([steps - 1, steps]), start, end)
    wanted = np.concatenate([np.arange(scaling.low, scaling.high), np.arange(scaling.low, scaling.high) + 1])[:, None]
    wanted = np.where(points == start, scaling.apply(start), np.where(points == end, scaling.apply(end), wanted))
    two_sided = scaling.low < scaling.zero_point <= scaling.high
    turn = np.clip(steps[scaling.zero_point - scaling.low - 1], start, end + 1) if two_sided else start
    negative, values = points < turn, points - start
    digit_bits = min(32 - int((end - start).max()).bit_length(), 16)
    for count in range(2, _MAX_DIGITS + 1):
        exponents = scaling.shifts - 31 + FRACTION_BITS + digit_bits * (count - 1)
        if exponents.max() + 31 > _MAX_SLOPE_BITS:
            break
        nearest = np.round(np.ldexp(scaling.multipliers.astype(float), exponents)).astype(np.int64)
        found = np.zeros((count + 2, len(start)), np.int64)
        left = np.arange(len(start))
        for nudge in _NUDGES:
            slopes = np.maximum(nearest[left] + nudge, 0)
            digits = [slopes >> (digit_bits * place) for place in range(count)]
            digits = [*(digit % 2**digit_bits for digit in digits[:-1]), digits[-1]]
            slack = (wanted[:, left] << FRACTION_BITS) - _product(values[:, left], digits, digit_bits)
            (above, fits_above), (below, fits_below) = (_offset(slack, side[:, left]) for side in (~negative, negative))
            found[:, left] = [above, below, *digits]
            left = left[~(fits_above & fits_below)]
            if not left.size:
                relative_turn = turn - start if two_sided else None
                return Staircase(start, end - start, list(found[2:]), digit_bits, found[0], relative_turn, found[1])
    return None


@lru_cache(maxsize=256)
def staircase_of(layer: Layer) -> Staircase | None:
    scaling, least, most = layer.scaling, layer.bias + layer.least, layer.bias + layer.most
    if scaling.low == scaling.high:
        return None
    if not (np.ptp(scaling.multipliers) or np.ptp(scaling.shifts)) and most.max() - least.min() < 2**30:
        shared = replace(scaling, multipliers=scaling.multipliers[:1], shifts=scaling.shifts[:1])
        if staircase := _fit(shared, least.min(keepdims=True), most.max(keepdims=True)):
            return staircase
    return _fit(scaling, least, most)
