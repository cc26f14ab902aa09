"""How many slices a run takes, and how long they are."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from tvmicro.codegen.control import Construct, Part, Repeat
from tvmicro.codegen.plan import Plan
from tvmicro.codegen.steps import SlicedCost

# So many trips are followed of one loop, and of it with those around it. The others are taken to go alike.
_FOLLOWED, _FOLLOWED_IN_ALL = 32, 1024


class Slices(NamedTuple):
    """Estimates for one run."""

    number: int
    longest: int


class _Filling:
    """As the driver fills slices: with one call after another, while the next still fits.

    A place in the run counts the cycles before it, with those that slices left unused.
    """

    def __init__(self, plan: Plan, cycles: int) -> None:
        self._plan, self._cycles, self._followed, self.longest = plan, cycles, _FOLLOWED_IN_ALL, 0

    def _after_call(self, charge: int, place: int) -> int:
        if (used := place % self._cycles) + charge > self._cycles:
            place, used = place - used + self._cycles, 0
        self.longest = max(self.longest, used + charge)
        return place + charge

    def _after_trips(self, trips: int, after_trip: Callable[[int], int], start: int) -> int:
        """The first trip may also end a slice that others began."""
        outer = self._followed
        followed = min(trips, _FOLLOWED, max(outer, 2))
        self._followed = outer // max(followed, 1)
        first = place = after_trip(start)
        for _ in range(followed - 1):
            place = after_trip(place)
        self._followed = outer
        return first + (place - first) * (trips - 1) // max(followed - 1, 1)

    def _after_construct(self, construct: Construct, place: int) -> int:
        ways = [partial(self.after, body) for body in construct.bodies]
        if isinstance(op := self._plan.steps[construct.mark].node.op, Repeat):
            return self._after_trips(op.expected_trips, ways[0], place)
        return max(way(place) for way in ways)

    def after(self, parts: Sequence[Part], place: int) -> int:
        for part in parts:
            if isinstance(part, Construct):
                place = self._after_construct(part, place)
                continue
            for call in self._plan.groups[part].calls if part in self._plan.groups else ():
                cost = (step := self._plan.steps[call.step]).cost
                assert isinstance(cost, SlicedCost)
                charge = min(cost.most_for_call + call.rows * cost.most_for_row, self._cycles)
                count = math.ceil(cost.stopping.parts * call.rows / step.height) if cost.stopping else 1
                place = self._after_trips(count, partial(self._after_call, charge), place)
        return place


def slices_of(plan: Plan, cycles: int) -> Slices:
    end = (filling := _Filling(plan, cycles)).after(plan.outline, 0)
    return Slices(max(-(-end // cycles), 1), filling.longest)
