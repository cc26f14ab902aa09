"""The selections and schedules of one form of the graph, at any price of flash."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from tvmicro.codegen.caching import warmed
from tvmicro.codegen.estimator import Estimator
from tvmicro.codegen.flash import rough_flash
from tvmicro.codegen.liveness import Liveness
from tvmicro.codegen.plan import Plan, cycles_of
from tvmicro.codegen.schedule import Interleavings, Scheduler
from tvmicro.codegen.selection import Prices, Selector
from tvmicro.codegen.steps import Step
from tvmicro.graph import Graph

_CHEAP_FLASH, _DEAR_FLASH = 0.002, 1e4  # as the share of the time that the whole of the flash is worth

Fits = Callable[[Sequence[Step]], bool]
"""A limit on flash."""


class Form:
    def __init__(self, graph: Graph, estimator: Estimator, ample_flash: float) -> None:
        """Kernels that only save flash are not priced if the others can get within `ample_flash`."""
        self._graph, self._estimator, self._ample_flash = graph, estimator, ample_flash
        self._usual = Selector(graph, estimator, estimator.contenders)
        self._interleavings: Interleavings = {}
        fastest = self._usual.select(Prices())
        self._cycles_per_flash = cycles_of(fastest) / rough_flash(fastest)
        self.fast = self._select(Prices(), _CHEAP_FLASH)

    @cached_property
    def _thrifty(self) -> Selector:
        return Selector(self._graph, self._estimator, self._estimator.kernels)

    @cached_property
    def _for_less_flash(self) -> Selector:
        lean = self._usual.select(Prices(flash=_DEAR_FLASH * self._cycles_per_flash))
        return self._usual if rough_flash(lean) <= self._ample_flash else self._thrifty

    @cached_property
    def smallest(self) -> list[Step]:
        return self._select(Prices(), _DEAR_FLASH)

    def fits(self, flash: Fits) -> bool:
        return flash(self.fast) or flash(self.smallest)

    def _select(self, prices: Prices, flash_price: float) -> list[Step]:
        selector = self._usual if flash_price <= _CHEAP_FLASH else self._for_less_flash
        selector = self._thrifty if prices.thrifty else selector
        steps = selector.select(replace(prices, flash=flash_price * self._cycles_per_flash))
        return warmed(steps, self._estimator.target.chip)

    def _bisect(self, prices: Prices, good: float, bad: float, holds: Callable[[list[Step]], bool]) -> list[Step]:
        """The selection at the price of flash nearest to `bad` for which `holds`, or else at `good`."""
        if holds(steps := self._select(prices, bad)):
            return steps
        best = self._select(prices, good)
        for _ in range(12):
            middle = math.sqrt(good * bad)
            if holds(steps := self._select(prices, middle)):
                best, good = steps, middle
            else:
                bad = middle
        return best

    def within(self, flash: Fits, prices: Prices) -> list[Step]:
        return self._bisect(prices, _DEAR_FLASH, _CHEAP_FLASH, flash)

    def leanest(self, cycles: float) -> list[Step]:
        """The least flash within so many cycles, or else the fastest."""
        return self._bisect(Prices(), _CHEAP_FLASH, _DEAR_FLASH, lambda steps: cycles_of(steps) <= cycles)

    def schedules(self, steps: Sequence[Step]) -> Iterator[Plan]:
        liveness = Liveness(replace(self._graph, nodes=tuple(step.node for step in steps)), steps)
        return (Plan(liveness, schedule) for schedule in Scheduler(liveness, self._interleavings).frontier())
