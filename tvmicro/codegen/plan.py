"""One complete way to run a model, with its time, RAM and flash."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tvmicro.codegen.control import Part, outline
from tvmicro.codegen.flash import rough_flash
from tvmicro.codegen.liveness import Liveness
from tvmicro.codegen.memory import MemoryPlan, plan_memory
from tvmicro.codegen.schedule import CallSchedule, Group
from tvmicro.codegen.steps import Step
from tvmicro.graph import Graph

DRIVER_STACK = 160  # for the code around the kernels, at -O0 too


def cycles_of(steps: Sequence[Step]) -> float:
    return sum(step.cycles for step in steps)


@dataclass(frozen=True, eq=False)
class Plan:
    """Cycles and flash are static estimates. The arena is exact, and the stack is an upper bound."""

    liveness: Liveness
    schedule: CallSchedule

    @property
    def graph(self) -> Graph:
        return self.liveness.graph

    @property
    def steps(self) -> Sequence[Step]:
        return self.liveness.steps

    @cached_property
    def memory(self) -> MemoryPlan:
        return plan_memory(self.liveness, self.schedule)

    @cached_property
    def outline(self) -> list[Part]:
        return outline(self.graph.nodes)

    @cached_property
    def groups(self) -> Mapping[int, Group]:
        """Those that run kernels, by their first step."""
        return {group.steps.start: group for group in self.schedule.groups if self.steps[group.steps.start].kernel}

    @cached_property
    def cycles(self) -> float:
        return cycles_of(self.steps) + self.schedule.extra_cycles

    @cached_property
    def stack(self) -> int:
        return max((step.cost.stack for step in self.steps), default=0) + DRIVER_STACK

    @property
    def least_ram(self) -> int:
        """What `ram` would be if the arena had no gaps. It takes no packing to know."""
        return self.schedule.peak + self.stack

    @property
    def ram(self) -> int:
        return self.memory.size + self.stack

    @cached_property
    def flash(self) -> int:
        return rough_flash(self.steps)
