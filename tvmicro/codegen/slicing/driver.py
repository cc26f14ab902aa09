"""The driver of a run in slices."""

from functools import cached_property

from tvmicro.codegen.driver import Driver
from tvmicro.codegen.emit import Emitter
from tvmicro.codegen.plan import Plan
from tvmicro.codegen.schedule import Group
from tvmicro.codegen.slicing import bookmark_of
from tvmicro.codegen.steps import SlicedCost
from tvmicro.machine.expr import BOOL, Expr, External, Term, call, expr, minimum
from tvmicro.machine.ir import Block, Function, Linkage, Return
from tvmicro.machine.pauses import pause, resumable
from tvmicro.machine.source import Source


class SlicedDriver(Driver):
    """It can stop before any call of a step."""

    def __init__(self, plan: Plan, emitter: Emitter, name: str, cycles: int) -> None:
        super().__init__(plan, emitter, name)
        self._cycles = cycles

    def _call(self, index: int, arena: Expr, first: Expr, rows: Term) -> Block:
        cost = self._plan.steps[index].cost
        assert isinstance(cost, SlicedCost)
        charge = expr(rows) * cost.most_for_row + cost.most_for_call
        before = pause(minimum(charge, self._cycles) if cost.stopping else charge)
        return self._emitter.call(index, arena, first, rows, before=(before,))

    def _take_turns(self, code: Source, arena: Expr, group: Group) -> None:
        self._turns(code, arena, group)

    @cached_property
    def run_slice(self) -> Function:
        (code, arena), bookmark = self._entry("run_slice"), bookmark_of(self._plan)
        self._parts(code, arena, self._plan.outline)
        code.add(Return(expr(1)))
        place = arena.cast("uint8_t *") + self._plan.memory.offset(bookmark)
        function, size = resumable(code.finish(BOOL, Linkage.PUBLIC), place, self._cycles, stopped=expr(0))
        assert size <= bookmark.nbytes
        return function

    @cached_property
    def run(self) -> Function:
        code, arena = self._entry("run")
        with code.loop(call(External(self.run_slice.name, ()), BOOL, arena).equals(0), trips=1):
            pass
        return code.finish(linkage=Linkage.PUBLIC)

    @property
    def entries(self) -> list[Function]:
        return [self.run_slice, *super().entries]
