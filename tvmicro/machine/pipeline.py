"""When each instruction starts on an in-order core. Both the price and the order of instructions come from this."""

from functools import cache

from tvmicro.machine.cores import Core
from tvmicro.machine.ir import Instr
from tvmicro.machine.operands import FLAGS, Holder, Region, Unit

_WEIGHTS = Region.WEIGHTS


class _Followers:
    """What a core's table says of one kind of instruction, and of each kind after it."""

    def __init__(self, core: Core, unit: Unit) -> None:
        between = {other: core.between.get((unit, other), 0) for other in Unit}
        self.cycles, _, self.per_word, self.pipe, self.held = core.timing[unit]
        self.overlaps = {other: min(cycles, 0) for other, cycles in between.items()}
        self.delays = {other: max(cycles, 0) for other, cycles in between.items()}
        self.pairs = {other: (unit, other) in core.pairs for other in Unit}
        self.latencies = {other: core.forwarding.get((unit, other), core.timing[unit].latency) for other in Unit}
        self.best_overlap = min(self.overlaps.values())


@cache
def _followers(core: Core) -> dict[Unit, _Followers]:
    return {unit: _Followers(core, unit) for unit in Unit}


class Pipeline:
    def __init__(self, core: Core, bus_switch: int) -> None:
        """`bus_switch` is what an access loses when it follows a load from the other of flash and RAM."""
        self._leads, self._issues_pairs, self._bus_switch = core.leads, bool(core.pairs), bus_switch
        self.now = 0.0  # when the next instruction starts, if it neither waits nor overlaps
        self.waited = 0.0
        self._followers = _followers(core)
        self._neighbours, self._last_reads_weights = self._followers[Unit.BRANCH], False
        self._after_write_back = self._followers[Unit.ALU]
        self._open_slot: float | None = None  # the cycle that has room for a second instruction
        self._results: dict[Holder, tuple[float, _Followers]] = {}
        self._pipes: dict[str, float] = {}

    @property
    def soonest(self) -> float:
        """No instruction could start before this."""
        return self.now + self._neighbours.best_overlap if self._open_slot is None else self._open_slot

    def unhindered(self, unit: Unit) -> float:
        """When an instruction of this kind would start, if nothing held it up."""
        if self._open_slot is not None and self._neighbours.pairs[unit]:
            return self._open_slot
        return self.now + self._neighbours.overlaps[unit]

    def reluctance(self, instr: Instr) -> float:
        """Where accesses overlap, a run of them is best begun late: other work first frees registers for it."""
        return 0.5 if self._followers[instr.unit].best_overlap and not self._neighbours.best_overlap else 0

    def start(self, instr: Instr) -> float:
        """The cycle in which it would start if it came next."""
        unit, neighbours, results = instr.unit, self._neighbours, self._results
        at = self.unhindered(unit) + neighbours.delays[unit]
        if neighbours.overlaps[unit] and self._last_reads_weights != (instr.region is _WEIGHTS):
            at += self._bus_switch
        if self._pipes and (free := self._pipes.get(self._followers[unit].pipe, 0)) > at:
            at = free
        for holder, stage in instr.reads:
            if holder in results:
                started, producer = results[holder]
                if (ready := started + producer.latencies[unit] + self._leads[stage]) > at:
                    at = ready
        return at

    def issue(self, instr: Instr, at: float) -> None:
        kind, is_second = self._followers[instr.unit], at == self._open_slot
        self.waited += at - self.unhindered(instr.unit)
        extra = kind.per_word and kind.per_word * instr.accessed / 4
        self.now = max(self.now, at + kind.cycles + extra) if is_second else at + kind.cycles + extra
        if self._issues_pairs:
            self._open_slot = at if not is_second and self.now == at + 1 else None
        self._neighbours, self._last_reads_weights = kind, instr.region is _WEIGHTS
        if kind.pipe:
            self._pipes[kind.pipe] = at + kind.held + extra
        for holder in instr.writes:
            if holder is not FLAGS:
                self._results[holder] = at + extra - 1 if extra > 1 else at, kind
        if instr.moves:
            self._results[instr.moves] = at, self._after_write_back
