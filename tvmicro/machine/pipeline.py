"""When each instruction starts on an in-order core. Both the price and the order of instructions come from this."""

from tvmicro.machine.cores import Core
from tvmicro.machine.ir import Instr
from tvmicro.machine.operands import FLAGS, Holder, Region, Unit


class Pipeline:
    def __init__(self, core: Core, bus_switch: int) -> None:
        """`bus_switch` is what an access loses when it follows a load from the other of flash and RAM."""
        self._core, self._bus_switch = core, bus_switch
        self.now = 0.0  # when the next instruction starts, if it neither waits nor overlaps
        self.waited = 0.0
        self._last_unit, self._last_reads_weights = Unit.BRANCH, False
        self._open_slot: float | None = None  # the cycle that has room for a second instruction
        self._results: dict[Holder, tuple[float, Unit]] = {}
        self._pipes: dict[str, float] = {}

    @property
    def soonest(self) -> float:
        """No instruction could start before this."""
        return self.now + self._core.best_overlap[self._last_unit] if self._open_slot is None else self._open_slot

    def _unhindered(self, unit: Unit) -> float:
        neighbours = self._last_unit, unit
        if self._open_slot is not None and neighbours in self._core.pairs:
            return self._open_slot
        return self.now + min(self._core.between.get(neighbours, 0), 0)

    def start(self, instr: Instr) -> float:
        """The cycle in which it would start if it came next."""
        core, unit = self._core, instr.unit
        overlap = core.between.get((self._last_unit, unit), 0)
        at = self._unhindered(unit) + max(overlap, 0)
        if overlap < 0 and self._last_reads_weights != (instr.region is Region.WEIGHTS):
            at += self._bus_switch
        if pipe := core.timing[unit].pipe:
            at = max(at, self._pipes.get(pipe, 0))
        for holder, stage in instr.reads:
            if result := self._results.get(holder):
                started, producer = result
                latency = core.forwarding.get((producer, unit)) or core.timing[producer].latency
                if (ready := started + latency + core.leads[stage]) > at:
                    at = ready
        return at

    def issue(self, instr: Instr, at: float) -> None:
        unit, timing = instr.unit, self._core.timing[instr.unit]
        self.waited += at - self._unhindered(unit)
        is_second = at == self._open_slot
        extra = timing.per_word * instr.accessed / 4
        self.now = max(self.now, at + timing.cycles + extra) if is_second else at + timing.cycles + extra
        self._open_slot = at if self._core.pairs and not is_second and self.now == at + 1 else None
        self._last_unit, self._last_reads_weights = unit, instr.region is Region.WEIGHTS
        if timing.pipe:
            self._pipes[timing.pipe] = at + timing.held + extra
        for holder in instr.writes:
            if holder is not FLAGS:
                self._results[holder] = at + max(extra - 1, 0), unit
        if instr.moves:
            self._results[instr.moves] = at, Unit.ALU
