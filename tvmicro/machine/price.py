"""The one walker that prices a function on a chip: cycles by cause, bytes of code, and stack.

Each part of the tree is priced as if the caches held none of it. A loop then pays for its body's misses once if what
one trip touches fits the cache, and otherwise again on every trip.
"""

from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from tvmicro.machine.compiled import Tally
from tvmicro.machine.expr import Expr
from tvmicro.machine.ir import Block, Call, Function, If, Instr, Linkage, Loop, Statement, Switch, walk, with_callees
from tvmicro.machine.operands import Region, Unit
from tvmicro.machine.pipeline import Pipeline
from tvmicro.machine.target import Target

_ALIGNMENT_LOSS = 32  # bytes of cache that a function wastes at its two ends
_COMPILED_ENTRY = 12  # cycles, and bytes, that a compiled function spends on saving and restoring registers


class Cycles(NamedTuple):
    """By cause."""

    execute: float = 0
    interlock: float = 0  # waits for an operand or for a unit
    branches: float = 0
    fetch: float = 0  # waits for instructions from flash
    flash_data: float = 0  # waits for weights

    @property
    def total(self) -> float:
        return sum(self)

    def plus(self, other: "Cycles", times: float = 1) -> "Cycles":
        return Cycles(*[mine + theirs * times for mine, theirs in zip(self, other, strict=True)])


class Price(NamedTuple):
    cycles: Cycles
    size: int  # of the code, with all that it calls
    stack: int


class _Work(NamedTuple):
    cycles: Cycles = Cycles()
    size: float = 0  # of its own code
    code: float = 0  # bytes of its own code that usually run
    callees: frozenset[Function] = frozenset()
    weights: float = 0  # distinct bytes

    def then(self, other: "_Work", share: float = 1) -> "_Work":
        return _Work(
            self.cycles.plus(other.cycles, share),
            self.size + other.size,
            self.code + other.code * min(2 * share, 1),
            self.callees | other.callees if share >= 0.25 else self.callees,
            self.weights + other.weights * share,
        )


def price(function: Function, target: Target, rows: float = 1) -> Price:
    """Of one call with empty caches. `rows` is the share of its trips that a loop by rows makes."""
    reached = [callee for callee in with_callees(function) if callee.linkage is not Linkage.ELSEWHERE]
    size = sum(_called(callee, target, 1).size for callee in reached)
    return Price(_called(function, target, rows).cycles, round(size), stack_bound(function))


def stack_bound(function: Function) -> int:
    calls = () if function.isa else (s for s in walk(function.body) if isinstance(s, Call))
    return function.stack + max((stack_bound(call.function) for call in calls), default=0)


@lru_cache(maxsize=4096)
def _called(function: Function, target: Target, rows: float) -> _Work:
    walker = _Walker(target, rows)
    entry = Cycles(0 if function.isa else _COMPILED_ENTRY, branches=2 * target.core.taken_branch + 1)
    return _Work(entry, 0 if function.isa else _COMPILED_ENTRY, _ALIGNMENT_LOSS).then(walker.block(function.body))


@lru_cache(maxsize=8192)
def _straight(instrs: tuple[Instr, ...], target: Target) -> _Work:
    pipeline = Pipeline(target.core, target.chip.bus_switch)
    size = weights = 0
    for instr in instrs:
        pipeline.issue(instr, pipeline.start(instr))
        size += instr.size
        if instr.region is Region.WEIGHTS:
            weights += instr.accessed
    return _from_flash(Cycles(pipeline.now - pipeline.waited, pipeline.waited), size, weights, target)


def _compiled(counted: Tally, target: Target) -> _Work:
    core = target.core
    execute = sum(count * core.timing[unit].cycles for unit, count in counted.counts.items())
    cycles = Cycles(execute, branches=counted.counts[Unit.BRANCH] * core.taken_branch / 2)
    return _from_flash(cycles, counted.size, counted.weight_bytes, target)


def _from_flash(cycles: Cycles, size: float, weights: float, target: Target) -> _Work:
    """Weights are taken to be read in order. A prefetch hides as much of the wait as the core has work for."""
    chip = target.chip
    reads = size / chip.flash_width
    fetch = max(reads * (chip.flash_wait + 1) - cycles.total, 0) if chip.prefetches else reads * chip.flash_wait
    waits = cycles._replace(fetch=fetch, flash_data=weights / chip.flash_width * chip.flash_wait)
    return _Work(waits, size, size, weights=weights)


class _Walker(NamedTuple):
    target: Target
    rows: float

    def block(self, block: Iterable[Statement | Expr]) -> _Work:
        work = _Work()
        for is_straight, run in groupby(block, lambda statement: type(statement) is Instr):
            if is_straight:
                work = work.then(_straight(tuple(run), self.target))  # type: ignore[arg-type]
            else:
                for statement in run:
                    work = work.then(self._statement(statement))
        return work

    def _statement(self, statement: Statement | Expr) -> _Work:
        if isinstance(statement, Loop):
            return self._loop(statement)
        if isinstance(statement, If):
            return self._choice(statement)
        if isinstance(statement, Switch):
            work = self._tested((), statement.value).then(_Work(Cycles(4, branches=2 * self.target.core.taken_branch)))
            for _, body in statement.cases:
                work = work.then(self.block(body), 1 / len(statement.cases))
            return work
        assert not isinstance(statement, Instr)
        work = _compiled(Tally(statement, self.target.core), self.target)
        if isinstance(statement, Call):
            callee = _called(statement.function, self.target, self.rows)
            return work.then(callee._replace(size=0, code=0, callees=callee.callees | {statement.function}))
        return work

    def _tested(self, body: Block, test: Instr | Expr) -> _Work:
        work = self.block([*body, test])
        return work if isinstance(test, Instr) else work.then(_Work(Cycles(1), 2, 2))

    def _choice(self, choice: If) -> _Work:
        jumps = 1 if choice.otherwise else 1 - choice.share
        work = self._tested((), choice.test).then(_Work(Cycles(branches=jumps * self.target.core.taken_branch)))
        return work.then(self.block(choice.then), choice.share).then(self.block(choice.otherwise), 1 - choice.share)

    def _loop(self, loop: Loop) -> _Work:
        core, chip = self.target.core, self.target.chip
        body = self._tested(loop.body + loop.steps, loop.test)
        trips = max(loop.trips * self.rows, min(loop.trips, 1)) if loop.by_rows else loop.trips
        first, again = min(trips, 1), max(trips - 1, 0)
        code = body.code + sum(_called(callee, self.target, 1).code for callee in body.callees)
        if chip.data_cache is None:
            code_misses = data_misses = chip.code_cache.misses(code + body.weights)
        else:
            code_misses, data_misses = chip.code_cache.misses(code), chip.data_cache.misses(body.weights)
        is_counted = isinstance(loop.test, Instr) and loop.test.unit is Unit.LOOP_END
        execute, interlock, branches, fetch, flash_data = body.cycles
        cycles = Cycles(
            execute * trips,
            interlock * trips,
            branches * trips + (min(again, 1) if is_counted else again) * core.taken_branch + core.loop_exit * first,
            fetch * (first + again * code_misses),
            flash_data * (first + again * (data_misses if loop.rereads else 1)),
        )
        return body._replace(cycles=cycles, weights=body.weights * (first if loop.rereads else trips))
