"""The one walker that prices a function on a chip: cycles by cause, bytes of code, and stack.

Each part of the tree is priced as if the caches held none of it. A loop then pays for its body's misses once if what
one trip touches fits the cache, and otherwise again on every trip.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple, cast

from tvmicro.machine.chips import Chip
from tvmicro.machine.compiled import Part, Tally, float_path
from tvmicro.machine.expr import Expr
from tvmicro.machine.ir import Block, Call, Function, If, Instr, Linkage, Loop, Statement, Switch, walk, with_callees
from tvmicro.machine.operands import Region, Unit
from tvmicro.machine.pipeline import Pipeline
from tvmicro.machine.target import Target

_ALIGNMENT_LOSS = 32  # bytes of cache that a function wastes at its two ends
_LAUNCH = 4000  # cycles, for a kernel on a GPU
_COMPILED_ENTRY = 12  # cycles, and bytes, that a compiled function spends on saving and restoring registers
_USUAL = 0.25  # a call in at least this share of a loop's trips keeps its function in the cache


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


class _Work:
    __slots__ = (*Cycles._fields, "by_rows", "callees", "code", "size", "weights")

    def __init__(self, execute: float = 0, branches: float = 0, size: float = 0) -> None:
        self.execute, self.branches = execute, branches
        self.interlock = self.fetch = self.flash_data = 0.0
        self.by_rows = 0.0  # of the cycles, those that a call for fewer rows spends in proportion
        self.size = size  # of its own code
        self.code = size  # bytes of its own code that usually run
        self.callees: dict[Function, float] = {}  # those that usually run, with such bytes of theirs
        self.weights = 0.0  # distinct bytes

    def add_time(self, other: "_Work", share: float = 1) -> None:
        self.execute += other.execute * share
        self.interlock += other.interlock * share
        self.branches += other.branches * share
        self.fetch += other.fetch * share
        self.flash_data += other.flash_data * share
        self.by_rows += other.by_rows * share
        self.weights += other.weights * share
        if other.callees and share >= _USUAL:
            self.callees.update(other.callees)

    def add(self, other: "_Work", share: float = 1) -> None:
        self.add_time(other, share)
        self.size += other.size
        self.code += other.code * min(2 * share, 1)


def price(function: Function, target: Target, rows: float = 1) -> Price:
    """Of one call with empty caches. `rows` is the share of its trips that a loop by rows makes."""
    work = _called(function, target, False)
    cycles = Cycles(work.execute, work.interlock, work.branches, work.fetch, work.flash_data)
    if rows < 1:
        cycles = Cycles().plus(cycles, 1 - (1 - rows) * min(work.by_rows / cycles.total, 1))
    return Price(cycles, _size(function, target), stack_bound(function))


@lru_cache(maxsize=16)
def _size(function: Function, target: Target) -> int:
    reached = (callee for callee in with_callees(function) if callee.linkage is not Linkage.ELSEWHERE)
    return round(sum(_called(callee, target, False).size for callee in reached))


@lru_cache(maxsize=16)
def stack_bound(function: Function) -> int:
    calls = () if function.isa else (s for s in walk(function.body) if isinstance(s, Call))
    return function.stack + max((stack_bound(call.function) for call in calls), default=0)


@lru_cache(maxsize=4096)
def _called(function: Function, target: Target, staged: bool) -> _Work:
    entry = 0 if function.isa else _COMPILED_ENTRY
    work = _Work(entry, 2 * target.core.taken_branch + 1, entry)
    work.code += _ALIGNMENT_LOSS
    _Walker(target, staged).add_block(work, function.body)
    return work


@lru_cache(maxsize=8192)
def _straight(instrs: tuple[Instr, ...], target: Target, staged: bool) -> _Work:
    pipeline = Pipeline(target.core, 0 if staged else target.chip.bus_switch)
    size = weights = 0
    for instr in instrs:
        pipeline.issue(instr, pipeline.start(instr))
        size += instr.size
        if instr.region is Region.WEIGHTS and not staged:
            weights += instr.accessed
    work = _Work(pipeline.now - pipeline.waited, 0, size)
    work.interlock = pipeline.waited
    return _from_flash(work, weights, target.chip)


def _from_flash(work: _Work, weights: float, chip: Chip) -> _Work:
    """Weights are taken to be read in order. A prefetch hides as much of the wait as the core has work for."""
    reads, busy = work.size / chip.flash_width, work.execute + work.interlock + work.branches
    work.fetch = max(reads * (chip.flash_wait + 1) - busy, 0) if chip.prefetches else reads * chip.flash_wait
    work.weights, work.flash_data = weights, weights / chip.flash_width * chip.flash_wait
    return work


class _Walker(NamedTuple):
    target: Target
    staged: bool  # the caller gave a pointer to RAM for the weights

    def add_block(self, work: _Work, block: Iterable[Statement | Expr]) -> None:
        run: list[Instr] = []
        for statement in (*block, None):
            if type(statement) is Instr:
                run.append(statement)
                continue
            if run:
                work.add(_straight(tuple(run), self.target, self.staged))
                run = []
            if type(statement) is Loop:
                work.add(self._loop(statement))
            elif type(statement) is If:
                self._add_choice(work, statement)
            elif type(statement) is Switch:
                work.add(self._tested((), statement.value))
                work.add(_Work(4, 2 * self.target.core.taken_branch))
                for _, body in statement.cases:
                    work.add(self._block(body), 1 / len(statement.cases))
            elif statement is not None:
                self._add_compiled(work, cast(Part, statement))

    def _block(self, block: Iterable[Statement | Expr]) -> _Work:
        self.add_block(work := _Work(), block)
        return work

    def _add_compiled(self, work: _Work, part: Part) -> None:
        core = self.target.core
        counted = Tally(part, core)
        execute = sum([count * core.timing[unit].cycles for unit, count in counted.counts.items()])
        own = _Work(execute, counted.counts[Unit.BRANCH] * core.taken_branch / 2, counted.size)
        work.add(_from_flash(own, 0 if self.staged else counted.weight_bytes, self.target.chip))
        if type(part) is Call:
            pairs = zip(part.arguments, part.function.parameters, strict=False)
            weights = [given.region for given, wanted in pairs if wanted.region is Region.WEIGHTS]
            staged = self.staged or (bool(weights) and Region.WEIGHTS not in weights)
            callee = _called(part.function, self.target, staged)
            if grid := part.function.grid:
                work.execute += _LAUNCH
            work.add_time(callee, max(grid.groups * grid.group / self.target.core.items, 1) if grid else 1)
            work.callees[part.function] = callee.code

    def _tested(self, body: Block, test: Instr | Expr) -> _Work:
        work = self._block([*body, test])
        if not isinstance(test, Instr):
            work.add(_Work(1, 0, 2))
        return work

    def _add_choice(self, work: _Work, choice: If) -> None:
        work.add(self._tested((), choice.test))
        work.branches += (1 if choice.otherwise else 1 - choice.share) * self.target.core.taken_branch
        work.add(self._block(choice.then), choice.share)
        if choice.otherwise:
            work.add(self._block(choice.otherwise), 1 - choice.share)

    def _loop(self, loop: Loop) -> _Work:
        core, chip, trips = self.target.core, self.target.chip, loop.trips
        work = self._tested(loop.body + loop.steps, loop.test)
        if not isinstance(loop.test, Instr):  # a compiler does not overlap trips, and fills a third of the waits
            path = float_path(loop.body, core)
            work.interlock += max(path - work.execute, path * 2 / 3)
        code = work.code + sum(work.callees.values())
        if chip.data_cache is None:
            data_misses = chip.code_cache.misses(code + work.weights)
            code_misses = max(data_misses, 0 if loop.rereads else chip.code_cache.displaced_by(work.weights))
        else:
            code_misses, data_misses = chip.code_cache.misses(code), chip.data_cache.misses(work.weights)
        is_counted = isinstance(loop.test, Instr) and loop.test.unit is Unit.LOOP_END
        first, again = min(trips, 1), max(trips - 1, 0)
        fetch, flash_data = work.fetch * code_misses, work.flash_data * (data_misses if loop.rereads else 1)
        trip = work.execute + work.interlock + work.branches + fetch + flash_data
        work.by_rows = trips * (trip + (0 if is_counted else core.taken_branch) if loop.by_rows else work.by_rows)
        work.execute *= trips
        work.interlock *= trips
        work.branches *= trips
        work.branches += (min(again, 1) if is_counted else again) * core.taken_branch + core.loop_exit * first
        work.fetch = work.fetch * first + fetch * again
        work.flash_data = work.flash_data * first + flash_data * again
        work.weights *= first if loop.rereads else trips
        return work
