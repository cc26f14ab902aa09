"""Requantisation as one product and a shift that all channels share.

TFLM's function of the sum is a staircase. Any other staircase that steps at the same sums is the same function, so
it is enough to meet at most 255 thresholds for each channel.
"""

from typing import NamedTuple

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.fixed_point import Requantization

_MAX_SHIFT = 12
_MAX_NUDGE = 2**20
_WORD = 2**32
_UNBOUNDED = 2**61


class Fit(NamedTuple):
    """output = clip((((sum + nudge) × factor >> 32) + addend) >> shift, low, high), for each channel."""

    factors: Array
    nudges: Array
    addends: Array
    shift: int


def fit_single_product(scaling: Requantization, least: Array, most: Array) -> Fit | None:
    """Exact for sums from `least` to `most`. Negative ties round the other way, so a ReLU must hide them."""
    right = -scaling.shifts[:, None]
    if scaling.low < scaling.zero_point or scaling.low == scaling.high or right.min() < 1:
        return None
    shift = min(int(right.min()) - 1, _MAX_SHIFT)
    levels, thresholds = np.arange(scaling.low + 1, scaling.high + 1), scaling.thresholds().T
    least, most, steps = least[:, None], most[:, None], levels << (32 + shift)
    first_at, last_below = np.clip(thresholds, least, most), np.clip(thresholds - 1, least, most)

    # Each factor leaves a window for the offset, which is nudge × factor + addend × 2^32. The widest is kept.
    nearest = scaling.multipliers >> (right[:, 0] - 1 - shift)
    factors = np.minimum(nearest + np.array([[0], [1]]), 2**31 - 1)
    starts = np.where(thresholds <= most, steps - first_at * factors[..., None], -_UNBOUNDED).max(axis=2)
    ends = np.where(thresholds > least, steps - last_below * factors[..., None], _UNBOUNDED).min(axis=2)
    # A channel that is constant has room on one side only.
    starts, ends = np.where(starts == -_UNBOUNDED, ends - _WORD, starts), np.minimum(ends, _UNBOUNDED)
    best = (np.minimum(ends - starts, _WORD).argmax(axis=0), np.arange(len(nearest)))
    factors, starts, ends = factors[best], starts[best], ends[best]

    nudges = []
    for factor, start, end in zip(factors.tolist(), starts.tolist(), ends.tolist(), strict=True):
        nudge = _first_multiple_within(factor, _WORD, start % _WORD, start % _WORD + end - start - 1)
        if nudge is None or nudge > _MAX_NUDGE:
            return None
        nudges.append(nudge)
    return Fit(factors, np.array(nudges), -((np.array(nudges) * factors - starts) // _WORD), shift)


def _first_multiple_within(step: int, modulus: int, low: int, high: int) -> int | None:
    """The least n with n × step in [low, high], modulo `modulus`. This is Euclid's descent."""
    if low > high:
        return None
    if low == 0 or high >= modulus:
        return 0
    if step == 0:
        return None
    count = -(-low // step)
    if count * step <= high:
        return count
    laps = _first_multiple_within(modulus % step, step, -high % step, -low % step)
    return None if laps is None else -(-(low + laps * modulus) // step)
