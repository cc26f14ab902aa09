"""Which steps get the fast memories: those that wait longest for flash, for each byte that they would take there."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from tvmicro.codegen.flash import content
from tvmicro.codegen.options import Options
from tvmicro.codegen.plan import Plan
from tvmicro.codegen.steps import Step
from tvmicro.kernels import Code

_CODE_MARGIN = 1.25  # the size of compiled C is an estimate, and a far call needs a veneer
_PADDING = 4


@dataclass(frozen=True)
class Placement:
    """The indices of the steps whose kernel, and whose constants, go into the named section. None means all."""

    code: frozenset[int] | None = None
    weights: frozenset[int] | None = None


WHOLE = Placement()


def _hottest(
    steps: Sequence[Step], needs: Mapping[int, Mapping[Hashable, int]], cause: str, budget: int | None
) -> frozenset[int] | None:
    """`needs` has the size of each thing that a step reads. Steps that read the same things move together."""
    if budget is None:
        return None
    groups = defaultdict[frozenset[Hashable], list[int]](list)
    for index, things in needs.items():
        groups[frozenset(things)].append(index)

    def gain_per_byte(group: list[int]) -> float:
        return sum(steps[i].wait(cause) * steps[i].runs for i in group) / (sum(needs[group[0]].values()) or math.inf)

    chosen, taken = set[int](), dict[Hashable, int]()
    for group in sorted(filter(gain_per_byte, groups.values()), key=gain_per_byte, reverse=True):
        if sum((both := {**taken, **needs[group[0]]}).values()) <= budget:
            chosen, taken = chosen.union(group), both
    return frozenset(chosen)


def choose(steps: Sequence[Step], code_of: Callable[[Step], Code], options: Options) -> Placement:
    kernels: dict[int, dict[Hashable, int]] = {}
    constants: dict[int, dict[Hashable, int]] = {}
    for index, step in enumerate(steps):
        if step.kernel:
            code = code_of(step)
            size = max(step.cost.flash - sum(values.nbytes for values in code.constants), 0)
            kernels[index] = {code.source: math.ceil(size * _CODE_MARGIN) + _PADDING}
            constants[index] = {content(values): values.nbytes + _PADDING for values in code.constants}
    return Placement(
        _hottest(steps, kernels, "fetch", options.fast_code),
        _hottest(steps, constants, "flash_data", options.fast_data),
    )


def repriced(plan: Plan, placement: Placement) -> Plan:
    """The same calls and memory, without the waits that the placement removes."""
    steps = list(plan.steps)
    for cause, indices in ("fetch", placement.code), ("flash_data", placement.weights):
        for index in indices or ():
            steps[index] = steps[index].spared(cause)
    liveness = copy.copy(plan.liveness)
    liveness.steps = steps
    return replace(plan, liveness=liveness)
