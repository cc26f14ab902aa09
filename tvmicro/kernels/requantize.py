"""Cheaper arithmetic than TFLite Micro's requantisation, with exactly its results. There are no instructions here.

That function of the accumulator is a staircase. Any other that steps at the same accumulators is the same function,
so it is enough to meet at most 255 thresholds for each channel.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.fixed_point import Requantization

_NUDGES = (0, 1, -1, 2, -2, 3, -3)
_MAX_SHIFT = 12
_MIN_LEFT, _MAX_LEFT = 7, 11  # between which both the offset and the factor are usually fine enough
_MAX_NUDGE = 2**20
_WORD = 2**32
_UNBOUNDED = 2**61


class Line(NamedTuple):
    """The output is (v × slope + offset) >> fraction bits. Negative results round differently, so have their own."""

    slope: Array
    offset: Array
    negative_offset: Array


@dataclass(frozen=True)
class Staircase:
    """Each channel's output against v = accumulator - start. It changes only between v = 0 and v = span."""

    start: Array
    span: Array
    turn: Array  # the least v whose result is not negative
    points: Array  # a row for each side of every step
    outputs: Array  # at those points

    @classmethod
    def of(cls, scaling: Requantization, least: Array, most: Array) -> Self:
        """For accumulators between `least` and `most`."""
        steps = scaling.thresholds()
        start, end = np.clip(steps[0] - 1, least, most), np.clip(steps[-1], least, most)
        points = np.clip(np.concatenate([steps - 1, steps]), start, end)
        levels = np.arange(scaling.low, scaling.high)[:, None]
        inner = np.concatenate([levels, levels + 1])
        outputs = np.where(points == start, scaling.apply(start), np.where(points == end, scaling.apply(end), inner))
        turns = scaling.low < scaling.zero_point <= scaling.high
        turn = np.clip(steps[scaling.zero_point - scaling.low - 1], start, end + 1) if turns else start
        return cls(start, end - start, turn - start, points - start, outputs)

    def fit(self, slopes: Array, fraction_bits: int, multiply: Callable[[Array, Array], Array]) -> Line | None:
        """A line near `slopes` for every channel, if there is one. `multiply` must not fall as v rises.

        Both functions then only ever rise, so where they agree on each side of every step, they agree everywhere.
        """
        line, left = np.zeros((3, len(slopes)), np.int64), np.arange(len(slopes))
        for nudge in _NUDGES:
            tried, points = np.maximum(slopes[left] + nudge, 0), self.points[:, left]
            slack = (self.outputs[:, left] << fraction_bits) - multiply(points, tried)
            negative = points < self.turn[left]
            (above, fits), (below, fits_below) = (_offset(slack, side, fraction_bits) for side in (~negative, negative))
            line[:, left] = tried, above, below
            left = left[~(fits & fits_below)]
            if not left.size:
                return Line(*line)
        return None


def _offset(slack: Array, counted: Array, fraction_bits: int) -> tuple[Array, Array]:
    """The least offset that lifts the counted points onto their steps, and whether it lifts none too far."""
    least = slack.max(axis=0, where=counted, initial=-_UNBOUNDED)
    return least, least < slack.min(axis=0, where=counted, initial=_UNBOUNDED) + 2**fraction_bits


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


class ScaledFit(NamedTuple):
    """output = clip(((((sum << left) + offset) × factor >> 31) + 2^(shift - 1)) >> shift, low, high), by channel."""

    left: int
    offsets: Array
    factors: Array
    shift: int


def fit_scaled_sum(scaling: Requantization, least: Array, most: Array) -> ScaledFit | None:
    """As `fit_single_product`, where nothing can be added after the product. The left shift makes the offset finer."""
    right = -scaling.shifts
    if (
        scaling.low < scaling.zero_point
        or scaling.low == scaling.high
        or right.min() < 0
        or not scaling.multipliers.all()
    ):
        return None
    zero = np.round(np.ldexp(scaling.zero_point / scaling.multipliers, 31 + right))
    left = min(30 - int(np.log2(np.maximum(-least - zero, most + zero).max() + 2)), _MAX_LEFT)
    if left < _MIN_LEFT:
        return None
    shift, thresholds = min(left + int(right.min()), 16), scaling.thresholds()
    steps = (2 * np.arange(scaling.low + 1, scaling.high + 1)[:, None] - 1) << (30 + shift)
    first_at, last_below = (np.clip(points, least, most) << left for points in (thresholds, thresholds - 1))
    nearest = np.round(np.ldexp(scaling.multipliers, shift - left - right)).astype(np.int64)
    fit, unmet = ScaledFit(left, zero.astype(np.int64) << left, nearest.copy(), shift), np.arange(len(nearest))
    for nudge in _NUDGES:
        factors = np.clip(nearest[unmet] + nudge * np.maximum(nearest[unmet] >> 27, 1), 1, 2**31 - 1)
        needed, at = -(-steps // factors), thresholds[:, unmet]
        starts = (needed - first_at[:, unmet]).max(axis=0, where=at <= most[unmet], initial=-_UNBOUNDED)
        ends = (needed - last_below[:, unmet]).min(axis=0, where=at > least[unmet], initial=_UNBOUNDED)
        fit.factors[unmet], fit.offsets[unmet] = factors, np.clip(fit.offsets[unmet], starts, ends - 1)
        if not (unmet := unmet[starts >= ends]).size:
            return fit if max(np.abs((end << left) + fit.offsets).max() for end in (least, most)) < 2**31 else None
    return None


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
