"""Finds the plan that the options ask for, among forms of the graph, selections of kernels and schedules."""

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
_CHEAP_FLASH, _DEAR_FLASH = 0.002, 1e4
_PACKINGS = 5  # of the plans that look smallest, this many are packed to see which is


class BudgetError(UsageError):
    """No plan fits the RAM or the flash."""


def interpreter_flash(model: Graph) -> int:
    """A little less than an interpreter with optimised kernels takes: the default budget."""
    constants = {tensor for node in model.nodes for tensor in node.inputs if tensor.is_constant}
    scales = sum(len(tensor.quantization.scales) for tensor in constants if tensor.quantization)
    convolves = any(isinstance(node.op, ops.Conv | ops.Depthwise) for node in model.nodes)
    return sum(tensor.nbytes for tensor in constants) + 12 * scales + 1024 * (44 if convolves else 24)


class _Form:
    """The selections and schedules of one form of the graph."""

    def __init__(self, graph: Graph, estimator: Estimator) -> None:
        self._graph, self._selector = graph, Selector(graph, estimator)
        fastest = self._selector.select(Prices())
        self._cycles_per_flash = cycles_of(fastest) / flash_of(fastest)
        self.smallest = self._select(Prices(), _DEAR_FLASH)

    def _select(self, prices: Prices, flash_price: float) -> list[Step]:
        return self._selector.select(replace(prices, flash=flash_price * self._cycles_per_flash))

    def bisect(self, prices: Prices, good: float, bad: float, holds: Callable[[list[Step]], bool]) -> list[Step]:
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

    def within(self, flash: float, prices: Prices) -> list[Step]:
        return self.bisect(prices, _DEAR_FLASH, _CHEAP_FLASH, lambda steps: flash_of(steps) <= flash)

    def schedules(self, steps: Sequence[Step]) -> Iterator[Plan]:
        liveness = Liveness(replace(self._graph, nodes=tuple(step.node for step in steps)), steps)
        return (Plan(liveness, schedule) for schedule in Scheduler(liveness).frontier())


class Search:
    def __init__(self, forms: Sequence[Graph], estimator: Estimator, options: Options, default_flash: int) -> None:
        self._options, self._forms = options, [_Form(form, estimator) for form in forms]
        smallest = min((form.smallest for form in self._forms), key=flash_of)
        self._flash = max(default_flash, flash_of(smallest) * 1.1) if options.flash is None else options.flash
        if flash_of(smallest) > self._flash:
            raise BudgetError(
                f"the model needs at least {flash_of(smallest):,} bytes of flash, and there are {self._flash:,}. "
                f"The largest part is {_culprit(smallest, lambda step: step.cost.flash)}. "
                "Allow more flash, or make that layer smaller."
            )
        if options.optimize == "flash":
            allowed = min(cycles_of(form.within(self._flash, Prices())) for form in self._forms) * _SLOWDOWN["flash"]
            lean = (
                form.bisect(Prices(), _CHEAP_FLASH, _DEAR_FLASH, lambda steps: cycles_of(steps) <= allowed)
                for form in self._forms
            )
            self._flash = min([self._flash, *(flash_of(steps) for steps in lean if cycles_of(steps) <= allowed)])
        self._forms = [form for form in self._forms if flash_of(form.smallest) <= self._flash]
        self._fastest = min(
            (next(form.schedules(form.within(self._flash, Prices()))) for form in self._forms),
            key=lambda plan: plan.cycles,
        )

    def _plans(self, slowdown: float = math.inf) -> list[Plan]:
        """Plans within the flash budget that trade up to this much time for RAM."""
        plans, seen, allowed = [self._fastest], [], self._fastest.cycles * slowdown
        for price in (0, *_RAM_PRICES):
            ram = min(plan.least_ram for plan in plans)
            for form in self._forms:
                steps = form.within(self._flash, Prices(ram=price * self._fastest.cycles / ram, free_ram=0.8 * ram))
                if cycles_of(steps) <= allowed and (chosen := (form, [step.kernel for step in steps])) not in seen:
                    seen.append(chosen)
                    plans += takewhile(lambda plan: plan.cycles <= allowed, form.schedules(steps))
        return [plan for plan in plans if plan.flash <= self._flash]

    def best(self) -> Plan:
        goal, ram = self._options.optimize, self._options.ram
        if goal == "ram" or ram is None:
            plan = _smallest(self._plans(_SLOWDOWN["ram" if goal == "ram" else "speed"]))
        else:
            plan = self._fastest
        if ram is None or plan.ram <= ram:
            return plan
        plans = self._plans()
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
        for plan in sorted(self._plans(), key=lambda plan: (plan.cycles, plan.least_ram)):
            if not frontier or (plan.least_ram < 0.97 * frontier[-1].ram and plan.ram < frontier[-1].ram):
                frontier.append(plan)
        return frontier


def _culprit(steps: Iterable[Step], size: Callable[[Step], int]) -> str:
    named = [step for step in steps if step.node.layers]
    return str(max(named, key=size).node.layers[-1]) if named else "the model's inputs and outputs"


def _smallest(plans: Sequence[Plan]) -> Plan:
    ordered = sorted(plans, key=lambda plan: (plan.least_ram, plan.cycles))
    best = ordered[0]
    for plan in islice(ordered, 1, _PACKINGS):
        if plan.least_ram < best.ram and (plan.ram, plan.cycles) < (best.ram, best.cycles):
            best = plan
    return best
