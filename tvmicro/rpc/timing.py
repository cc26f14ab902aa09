"""Times of calls, measured by the device's own clock."""

import math
import statistics
from dataclasses import dataclass

_INSTRUCTIONS_PER_SECOND = 10**9
_RESOLVING_TICKS = 1000  # one tick is then a thousandth of the measurement
_RESOLVING_SECONDS = 1e-4  # a real clock's readings jitter by more than a tick
_MOST_CALLS = 2**31
_LEAST_SHARE = 0.1  # of a loop's time, what a function has even if it only returns; less is the overhead's noise


def format_time(value: float, unit: str) -> str:
    if unit != "seconds":
        return f"{value:,.{0 if value >= 100 else 1}f} {unit}"
    scale, name = next(((s, n) for s, n in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if value >= s), (1e-9, "ns"))
    return f"{value / scale:.4g} {name}"


@dataclass(frozen=True)
class MeasuredCall:
    """One call: its time in `unit`, to within a tick of the clock, and the bytes of stack that it used."""

    time: float
    unit: str
    stack: int


@dataclass(frozen=True)
class Timing:
    """Each result is the time of one call in `unit`, averaged over `number` calls in a row."""

    results: tuple[float, ...]
    unit: str
    number: int
    stack: int

    @property
    def mean(self) -> float:
        return statistics.fmean(self.results)

    @property
    def median(self) -> float:
        return statistics.median(self.results)

    @property
    def spread(self) -> float:
        """The slowest result less the fastest."""
        return max(self.results) - min(self.results)

    def __str__(self) -> str:
        mean, median, spread = (format_time(value, self.unit) for value in (self.mean, self.median, self.spread))
        return f"mean {mean}, median {median}, spread {spread} ({len(self.results)} × {self.number:,} calls)"


@dataclass(frozen=True)
class Batch:
    """What the device measured of `number` calls, and of as many calls of an empty function."""

    number: int
    ticks: int
    overhead: int
    stack: int


@dataclass(frozen=True)
class Clock:
    ticks_per_second: int
    unit: str

    def time(self, batch: Batch) -> float:
        """Of one call, in the unit. Every emulator's unit is a nanosecond of its own clock."""
        ticks = max(batch.ticks - batch.overhead, max(batch.ticks, 1) * _LEAST_SHARE)
        seconds = ticks / self.ticks_per_second / batch.number
        return seconds if self.unit == "seconds" else seconds * _INSTRUCTIONS_PER_SECOND

    def seconds(self, batch: Batch) -> float:
        """Of one call with its overhead, rounded up."""
        return (batch.ticks + 1) / self.ticks_per_second / batch.number

    def enough_calls(self, batch: Batch, least_seconds: float) -> int:
        """The batch's own number if it lasted long enough, and otherwise a number that should."""
        seconds = least_seconds if self.unit == "instructions" else max(least_seconds, _RESOLVING_SECONDS)
        wanted = max(_RESOLVING_TICKS, seconds * self.ticks_per_second)
        if batch.ticks >= wanted:
            return batch.number
        return min(math.ceil(1.1 * batch.number * wanted / max(batch.ticks, 1)), _MOST_CALLS)
