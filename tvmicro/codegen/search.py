"""Finds the plan that the options ask for, among forms of the graph, selections of kernels and schedules."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile

from tvmicro.codegen import interpreter
from tvmicro.codegen.estimator import Estimator
from tvmicro.codegen.flash import count_flash, rough_flash, shortfall
from tvmicro.codegen.forms import Fits, Form
from tvmicro.codegen.holding import holding_weights
from tvmicro.codegen.options import Options
from tvmicro.codegen.plan import Plan, cycles_of
from tvmicro.codegen.selection import Prices
from tvmicro.codegen.steps import Step
from tvmicro.errors import UsageError
from tvmicro.graph import Graph

# How much slower than the fastest plan a goal may be for the sake of memory. A budget goes further.
_SLOWDOWN = {"speed": 1.06, "ram": 2.0, "flash": 2.0}
# A model too deep for an interpreter's flash still gets this much more than its least.
_FLASH_HEADROOM = {"speed": 1.1, "ram": 1.5, "flash": 1.1}
_DEAR_RAM = 100  # as the share of the time that the whole of the RAM is worth
_RAM_WORTH = 0.04  # by default, halving the RAM is worth 2^this, or 3%, of the time
_ROOMY = 1.5  # by default, kernels that only save RAM are weighed where the others fit only this much slower
_NEXT_TO_NOTHING = 1.002
_ROOM_STEP = 0.84  # from one limit on RAM that kernels are selected for to the next
_PACKING_MARGIN = 0.95  # a plan this far within a limit is taken to stay there when it is packed
_LEAST_SCRATCH = 256
_PACKINGS = 10
_ROUGHNESS = 1.25  # a budget this far above the rough flash needs no count

Slowdown = Callable[[Plan], float]


class BudgetError(UsageError):
    """No plan fits the RAM or the flash."""


class Search:
    def __init__(self, forms: Sequence[Graph], estimator: Estimator, options: Options, model: Graph) -> None:
        self._default_ram, default_flash = interpreter.ram(model), interpreter.flash(model)
        self._least_ram = max((tensor.nbytes for tensor in (*model.inputs, *model.outputs)), default=0)
        wants_speed = options.optimize == "speed" and options.flash is None
        ample_flash = default_flash / _FLASH_HEADROOM["speed"] if wants_speed else 0
        self._options, self._forms = options, [Form(form, estimator, ample_flash) for form in forms]
        self._estimator = estimator
        self._budget: Fits = lambda steps: True
        if options.flash is not None:
            self._budget = _counted_within(options.flash, estimator)
            if not any(form.fits(self._budget) for form in self._forms):
                if problem := shortfall(count_flash(self._smallest, estimator.code), options.flash):
                    culprit = _culprit(self._smallest, lambda step: step.cost.flash)
                    raise BudgetError(
                        f"{problem}. The largest part is {culprit}. Allow more flash, or make that layer smaller."
                    )
                self._budget = _roughly_within(rough_flash(self._smallest))

        def by_default(steps: Sequence[Step]) -> bool:
            headroom = _FLASH_HEADROOM[options.optimize]
            return (flash := rough_flash(steps)) <= default_flash or flash <= rough_flash(self._smallest) * headroom

        self._flash: Fits = by_default if options.flash is None else self._budget
        if options.optimize == "flash":
            allowed = min(cycles_of(form.within(self._flash, Prices())) for form in self._forms) * _SLOWDOWN["flash"]
            lean = (form.leanest(allowed) for form in self._forms)
            if sizes := [rough_flash(steps) for steps in lean if cycles_of(steps) <= allowed and self._flash(steps)]:
                # Prices only approximate what steps share.
                least = _roughly_within(max(min(sizes), rough_flash(self._smallest)))
                self._flash = lambda steps: least(steps) and self._budget(steps)
        fitting = (form for form in self._forms if form.fits(self._flash))
        self._fastest = min(
            (next(form.schedules(form.within(self._flash, Prices()))) for form in fitting),
            key=lambda plan: plan.cycles,
        )

    @cached_property
    def _smallest(self) -> list[Step]:
        return min((form.smallest for form in self._forms), key=rough_flash)

    def _plans(self, flash: Fits, slowdown: Slowdown = lambda plan: math.inf, ram: float = math.inf) -> list[Plan]:
        """Plans within this much flash that trade time for RAM: up to `slowdown` times any that is within `ram`.

        Which plans are tried does not depend on `ram`, so that more room never gives a slower one.
        """
        forms = [form for form in self._forms if form.fits(flash)]
        plans: list[Plan] = []
        seen, allowed = [], math.inf

        def add(plan: Plan) -> None:
            nonlocal allowed
            plans.append(plan)
            if plan.least_ram <= ram * _PACKING_MARGIN:
                allowed = min(allowed, plan.cycles * slowdown(plan))

        def explore(prices: Prices) -> bool:
            is_affordable = False
            for form in forms:
                steps = form.within(flash, prices)
                is_affordable |= cycles_of(steps) <= allowed
                if cycles_of(steps) <= allowed and (chosen := (form, [step.kernel for step in steps])) not in seen:
                    seen.append(chosen)
                    for plan in takewhile(lambda plan: plan.cycles <= allowed, form.schedules(steps)):
                        add(plan)
            return is_affordable

        add(self._fastest)
        explore(Prices())
        room: float = self._fastest.least_ram
        while (room := room * _ROOM_STEP) > min(plan.least_ram for plan in plans) * _ROOM_STEP**2:
            if not explore(Prices(ram=self._fastest.cycles / room, free_ram=room)):
                break
        if not all(step.node.output.layout.is_plain for step in self._fastest.steps):
            explore(Prices(plain=True))
        if allowed <= self._fastest.cycles * (_ROOMY if self._options.ram is None else _SLOWDOWN["speed"] ** 2):
            return [plan for plan in plans if flash(plan.steps)]
        # Large scratch buffers also leave gaps when the arena is packed.
        lean = min(plans, key=lambda plan: plan.least_ram)
        prices = Prices(ram=self._fastest.cycles / lean.least_ram, free_ram=0.97 * lean.least_ram, thrifty=True)
        scratch = _scratch(lean)
        while explore(replace(prices, scratch=scratch)) and scratch > _LEAST_SCRATCH:
            scratch = scratch * 2 // 3
        dear = replace(prices, ram=_DEAR_RAM * prices.ram)
        explore(replace(dear, plain=True))
        explore(replace(dear, free_ram=0.8 * lean.least_ram))
        return [plan for plan in plans if flash(plan.steps)]

    def _chosen(self, plans: Sequence[Plan], ram: int) -> Plan | None:
        """By default time is traded for RAM. Within a budget, only RAM that buys next to nothing is given up."""
        if self._options.ram is None:
            return _first_within(plans, ram, lambda plan: _by_time_and_ram(plan.least_ram, plan.cycles))
        return _first_within(plans, ram, self._by_time_in_steps)

    def _worth_of_less_ram(self, plan: Plan) -> float:
        """How much slower a smaller plan could be, and still be chosen."""
        if self._options.ram is not None:
            return _NEXT_TO_NOTHING
        return min(math.pow(plan.least_ram / (self._least_ram or 1), _RAM_WORTH), _SLOWDOWN["speed"])

    def _by_time_in_steps(self, plan: Plan) -> tuple[float, float]:
        """Times that are next to nothing apart count as equal, and then RAM decides."""
        slower = max(plan.cycles / (self._fastest.cycles or 1), 1)
        return math.floor(math.log(slower, _NEXT_TO_NOTHING)), plan.least_ram

    def _holding(self, plan: Plan) -> list[Plan]:
        """Weights that have a fast memory need no copy."""
        others = () if self._options.fast_data else holding_weights(plan, self._estimator)
        return [plan, *(other for other in others if self._flash(other.steps))]

    def best(self) -> Plan:
        ram = self._default_ram if self._options.ram is None else self._options.ram
        plan = self._within(ram)
        if self._options.optimize != "speed":
            return plan
        key = _by_time_and_ram if self._options.ram is None else _by_time
        return _first_within(self._holding(plan), ram, lambda other: key(other.least_ram, other.cycles)) or plan

    def _within(self, ram: int) -> Plan:
        leanest = None
        if self._options.optimize == "ram":
            leanest = _least(self._plans(self._flash, lambda plan: _SLOWDOWN["ram"]), _by_ram)
            if leanest.ram <= ram:
                return leanest
        if chosen := self._chosen(self._plans(self._flash, self._worth_of_less_ram, ram), ram):
            return chosen
        plans = self._plans(self._flash)
        if chosen := self._chosen(plans, ram):
            return chosen
        if self._options.ram is None:
            return leanest or _least(plans, _by_time_and_ram)
        # A limit on flash that the user did not set gives way to their budget of RAM.
        if self._flash is not self._budget:
            plans += self._plans(self._budget)
            if fitting := _first_within(plans, ram, lambda plan: (plan.flash * plan.cycles, plan.flash)):
                return fitting
        plan = _least(plans, _by_ram, packings=len(plans))  # the refusal promises that there is none smaller
        tightest = max(plan.schedule.groups, key=lambda group: group.peak).steps if plan.steps else range(0)
        culprit = _culprit(plan.steps[tightest.start : tightest.stop], lambda step: step.node.output.nbytes)
        raise BudgetError(
            f"the model needs at least {plan.ram:,} bytes of RAM, and there are {ram:,}. That size is set by "
            f"{culprit}. Allow more RAM, or make that layer smaller."
        )

    def tradeoffs(self) -> list[Plan]:
        """From the fastest plan to the smallest, without those that a smaller one all but matches in time."""
        frontier: list[Plan] = []
        for plan in sorted(self._plans(self._flash), key=self._by_time_in_steps):
            if not frontier or (plan.least_ram < 0.97 * frontier[-1].ram and plan.ram < frontier[-1].ram):
                frontier = [*(faster for faster in frontier if faster.cycles < plan.cycles), plan]
        fastest = min(self._holding(frontier[0]), key=lambda plan: plan.cycles)
        return list(dict.fromkeys([fastest, *frontier]))


def _roughly_within(flash: float) -> Fits:
    return lambda steps: rough_flash(steps) <= flash


def _counted_within(flash: float, estimator: Estimator) -> Fits:
    return lambda steps: rough_flash(steps) * _ROUGHNESS <= flash or count_flash(steps, estimator.code).total <= flash


def _culprit(steps: Iterable[Step], size: Callable[[Step], int]) -> str:
    named = [step for step in steps if step.node.layers]
    return str(max(named, key=size).node.layers[-1]) if named else "the model's inputs and outputs"


def _scratch(plan: Plan) -> int:
    return max((step.cost.scratch for step in plan.steps), default=0)


def _by_ram(ram: int, cycles: float) -> tuple[float, float]:
    return ram, cycles


def _by_time(ram: int, cycles: float) -> tuple[float, float]:
    return cycles, ram


def _by_time_and_ram(ram: int, cycles: float) -> tuple[float, float]:
    return cycles * ram**_RAM_WORTH, ram


def _first_within(plans: Sequence[Plan], ram: int, key: Callable[[Plan], tuple[float, float]]) -> Plan | None:
    """Plans are packed only until one fits."""
    hopeful = sorted((plan for plan in plans if plan.least_ram <= ram), key=key)
    return next((plan for plan in hopeful if plan.ram <= ram), None)


def _least(plans: Sequence[Plan], key: Callable[[int, float], tuple[float, float]], packings: int = _PACKINGS) -> Plan:
    """By a key of RAM and cycles. Only the plans that could win are packed."""
    first, *others = sorted(plans, key=lambda plan: key(plan.least_ram, plan.cycles))[:packings]
    for plan in others:
        if key(plan.least_ram, plan.cycles) < key(first.ram, first.cycles):
            first = min(first, plan, key=lambda plan: key(plan.ram, plan.cycles))
    return first
