"""What an evaluation finds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tvmicro.graph import Array, Layer, Tensor

_NORMAL_95 = 1.959964


@dataclass
class Deviation:
    """Of real values from those that are expected, over all that were added."""

    count: int = 0
    largest: float = 0
    _absolute: float = 0
    _noise: float = 0
    _signal: float = 0

    def add(self, found: Array, expected: Array) -> float:
        """Returns their own root mean square error."""
        found, expected = found.ravel(), expected.ravel()
        with np.errstate(all="ignore"):
            errors = np.where(found == expected, 0, np.abs(found - expected))
            noise, finite = float(errors @ errors), expected[np.isfinite(expected)]
            self._signal += float(finite @ finite)
        self.count, self._noise = self.count + errors.size, self._noise + noise
        self.largest, self._absolute = float(errors.max(initial=self.largest)), self._absolute + float(errors.sum())
        return math.sqrt(noise / max(errors.size, 1))

    @property
    def mean(self) -> float:
        return self._absolute / max(self.count, 1)

    @property
    def rms(self) -> float:
        return math.sqrt(self._noise / max(self.count, 1))

    @property
    def relative(self) -> float:
        """`rms` as a share of the expected values' own."""
        return math.sqrt(self._noise / self._signal) if self._signal else math.inf if self._noise else 0


class Mistake(NamedTuple):
    """`severity` is how far the wrong class's score was ahead or, without classes, the root mean square error."""

    name: str
    expected: str | None
    found: str | None
    severity: float
    input: Array  # the first, as real values


class LayerError(NamedTuple):
    """What quantising one layer does, as relative errors: to its `own` output, and by that alone to the model's.

    `layers` are the quantised model's and `sources` the float one's. Both are empty for an input.
    """

    layers: Sequence[Layer]
    sources: Sequence[Layer]
    tensor: Tensor  # the float model's
    own: float
    effect: float

    @property
    def name(self) -> str:
        """TFLite joins the names of all that it has fused with semicolons."""
        return (self.sources[0].name if self.sources else self.tensor.name).partition(";")[0]

    @property
    def label(self) -> str:
        return "+".join(str(layer.index) for layer in self.layers) or "-"

    @property
    def operator(self) -> str:
        return "+".join(layer.operator for layer in self.layers) or "input"


@dataclass(frozen=True)
class Evaluation:
    """`errors` are against the outputs in the data, and `differences` against the other model's, by their indices."""

    board: str
    samples: int
    classes: Sequence[str]
    confusion: Array | None  # a row for each true class
    mistakes: Sequence[Mistake]
    errors: dict[int, Deviation]
    agreement: float | None = None
    against_accuracy: float | None = None
    differences: dict[int, Deviation] = field(default_factory=dict)
    layers: Sequence[LayerError] = ()

    @property
    def correct(self) -> int | None:
        return None if self.confusion is None else int(self.confusion.trace())

    @property
    def accuracy(self) -> float | None:
        return None if self.correct is None else self.correct / self.samples

    @property
    def interval(self) -> tuple[float, float] | None:
        """Wilson's, which holds the accuracy on all such data 95 times in 100."""
        if (share := self.accuracy) is None:
            return None
        spread = _NORMAL_95**2 / self.samples
        reach = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
        low, high = ((share + spread / 2 + side * reach) / (1 + spread) for side in (-1, 1))
        return max(low, 0), min(high, 1)

    def commonest_confusions(self, most: int) -> list[tuple[str, str, int]]:
        """The true class, the one found, and how often."""
        assert self.confusion is not None
        pairs = [(true, found) for true, found in np.argwhere(self.confusion) if true != found]
        rows = [(self.classes[true], self.classes[found], int(self.confusion[true, found])) for true, found in pairs]
        return sorted(rows, key=lambda row: -row[2])[:most]

    def shortfall(self, least: float) -> str | None:
        """A sentence, if the accuracy is below `least`."""
        if self.accuracy is None:
            return "there is no accuracy to hold to a minimum, since the data has no classes. Give it labels."
        if self.accuracy >= least:
            return None
        figures = f"{self.accuracy:.2%} ({self.correct:,} of {self.samples:,})"
        return f"the accuracy on {self.board} is {figures}, which is below {least * 100:g}%."
