"""Finds cheaper arithmetic that steps from one output to the next at exactly the sums where TFLite Micro's does."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.fixed_point import Requantization

_NUDGES = (0, 1, -1, 2, -2, 3, -3)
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
