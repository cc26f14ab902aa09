"""Finds the plan that the options ask for, among selections of kernels and schedules of each."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, takewhile

from tvmicro.codegen.liveness import Liveness
from tvmicro.codegen.options import Options
from tvmicro.codegen.plan import Plan, cycles_of, flash_of
from tvmicro.codegen.schedule import Scheduler
from tvmicro.codegen.selection import Estimator, Prices, Selector
from tvmicro.codegen.steps import Step
from tvmicro.errors import UsageError
from tvmicro.graph import Graph, ops

# How much slower than the fastest plan a goal may be for the sake of memory. A budget goes further.
_SLOWDOWN = {"speed": 1.012, "ram": 1.3, "flash": 1.6}
# Prices, as the share of the time that the whole of the RAM or the flash is worth.
_RAM_PRICES = (0.01, 0.05, 0.2, 1, 100)
_FLASH_PRICES = (0.002, 1e4)
_PACKINGS = 5  # of the plans that look smallest, this many are packed to see which is


class BudgetError(UsageError):
    """No plan fits the RAM or the flash."""


def interpreter_flash(model: Graph) -> int:
    """A little less than an interpreter with optimised kernels takes: the default budget."""
    constants = {tensor for node in model.nodes for tensor in node.inputs if tensor.is_constant}
    scales = sum(len(tensor.quantization.scales) for tensor in constants if tensor.quantization)
    convolves = any(isinstance(node.op, ops.Conv | ops.Depthwise) for node in model.nodes)
    return sum(tensor.nbytes for tensor in constants) + 12 * scales + 1024 * (44 if convolves else 24)


def _culprit(steps: Iterable[Step], size: Callable[[Step], int]) -> str:
    layers = max(steps, key=lambda step: (bool(step.node.layers), size(step))).node.layers
    return str(layers[-1]) if layers else "the model's inputs and outputs"


class Search:
    def __init__(self, graph: Graph, estimator: Estimator, options: Options, default_flash: int) -> None:
        self._graph, self._options = graph, options
        self._selector = Selector(graph, estimator)
        fastest = self._selector.select(Prices())
        self._cycles_per_flash = cycles_of(fastest) / flash_of(fastest)
        self._smallest = self._select(Prices(), _FLASH_PRICES[1])
        self._flash = max(default_flash, flash_of(self._smallest) * 1.1) if options.flash is None else options.flash
        self._fastest = self._within_flash(Prices())

    def _select(self, prices: Prices, flash_price: float) -> list[Step]:
        return self._selector.select(replace(prices, flash=flash_price * self._cycles_per_flash))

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

    def _within_flash(self, prices: Prices) -> list[Step]:
        cheap, dear = _FLASH_PRICES
        return self._bisect(prices, dear, cheap, lambda steps: flash_of(steps) <= self._flash)

    def _selection(self, prices: Prices) -> list[Step]:
        if self._options.optimize == "flash":
            allowed = cycles_of(self._fastest) * _SLOWDOWN["flash"]
            steps = self._bisect(prices, *_FLASH_PRICES, lambda steps: cycles_of(steps) <= allowed)
            if flash_of(steps) <= self._flash:
                return steps
        return self._within_flash(prices)

    def _schedules(self, steps: Sequence[Step]) -> Iterator[Plan]:
        liveness = Liveness(replace(self._graph, nodes=tuple(step.node for step in steps)), steps)
        return (Plan(liveness, schedule) for schedule in Scheduler(liveness).frontier())

    def plans(self, slowdown: float = math.inf) -> list[Plan]:
        """Plans within the flash budget that trade up to this much time for RAM."""
        first = self._selection(Prices())
        allowed, plans, seen = cycles_of(first) * slowdown, list[Plan](), []
        for price in (0, *_RAM_PRICES):
            ram = min((plan.least_ram for plan in plans), default=1)
            steps = self._selection(Prices(ram=price * cycles_of(first) / ram, free_ram=0.8 * ram)) if price else first
            if cycles_of(steps) > allowed:
                break
            if (kernels := [step.kernel for step in steps]) not in seen:
                seen.append(kernels)
                plans += takewhile(lambda plan: plan.cycles <= allowed, self._schedules(steps))
        return [plan for plan in plans if plan.flash <= self._flash]

    def best(self) -> Plan:
        goal, ram = self._options.optimize, self._options.ram
        if flash_of(self._smallest) > self._flash:
            raise BudgetError(
                f"the model needs at least {flash_of(self._smallest):,} bytes of flash, and there are {self._flash:,}. "
                f"The largest part is {_culprit(self._smallest, lambda step: step.cost.flash)}. "
                "Allow more flash, or make that layer smaller."
            )
        if ram is None or goal == "ram":
            plan = _smallest(self.plans(_SLOWDOWN["ram" if goal == "ram" else "speed"]))
        else:
            plan = next(self._schedules(self._selection(Prices())))
        if ram is None or plan.ram <= ram:
            return plan
        plans = self.plans()
        hopeful = sorted((plan for plan in plans if plan.least_ram <= ram), key=lambda plan: plan.cycles)
        if fitting := next((plan for plan in hopeful if plan.ram <= ram), None):
            return fitting
        plan = _smallest(plans)
        tightest = max(plan.schedule.groups, key=lambda group: group.peak).steps if plan.steps else range(0)
        culprit = _culprit(plan.steps[tightest.start : tightest.stop], lambda step: step.node.output.nbytes)
        raise BudgetError(
            f"the model needs at least {plan.ram:,} bytes of RAM, and there are {ram:,}. That size is set by "
            f"{culprit}. Allow more RAM, or make that layer smaller."
        )

    def tradeoffs(self) -> list[Plan]:
        """From the fastest plan to the smallest, each needing less RAM than the one before."""
        frontier: list[Plan] = []
        for plan in sorted(self.plans(), key=lambda plan: (plan.cycles, plan.least_ram)):
            if not frontier or (plan.least_ram < 0.97 * frontier[-1].ram and plan.ram < frontier[-1].ram):
                frontier.append(plan)
        return frontier


def _smallest(plans: Sequence[Plan]) -> Plan:
    ordered = sorted(plans, key=lambda plan: (plan.least_ram, plan.cycles))
    best = ordered[0]
    for plan in islice(ordered, 1, _PACKINGS):
        if plan.least_ram < best.ram and (plan.ram, plan.cycles) < (best.ram, best.cycles):
            best = plan
    return best
