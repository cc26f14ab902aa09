"""Measured times as cycles, so that they can stand beside static estimates."""

from collections.abc import Sequence

from tvmicro.machine.cores import CORES
from tvmicro.targets import Feature
from tvmicro.tuning.records import Record

EMULATOR_MARGIN = 1.005  # a static estimate that is worse by more than this outweighs an emulator's count


def cycles_per_unit(records: Sequence[Record]) -> float:
    """Of one board: what makes the best times of its tasks add up to their estimates."""
    best: dict[str, tuple[float, float]] = {}
    for record in records:
        if record.time and record.cycles:
            trial = record.time, record.cycles
            best[record.task] = min(best.get(record.task, trial), trial)
    return sum(cycles for _, cycles in best.values()) / sum(time for time, _ in best.values()) if best else 1.0


def scores(records: Sequence[Record], rate: float) -> dict[str, float]:
    """For the trials of one task on one board that were ok, by their keys. `rate` is that board's cycles per unit."""
    times = {record.key: record.time for record in records if record.time}
    estimates = {record.key: record.cycles for record in records if record.time and record.cycles}
    if not times or records[0].unit == "seconds" or len(estimates) < len(times):
        return {key: time * rate for key, time in times.items()}
    # An estimate of fewer cycles than the core needs to issue the instructions is known to be wrong.
    issue = _least_cycles(records[0].cpu) if records[0].unit == "instructions" else 0
    return _on_emulator(times, {key: max(estimates[key], issue * times[key]) for key in times})


def _least_cycles(cpu: str) -> float:
    """For each instruction. A core may start two at once, or overlap its vectors."""
    core = CORES.get(cpu)
    return 0.5 if core and (core.pairs or Feature.HELIUM in core.features) else 0.9


def _on_emulator(counts: dict[str, float], cycles: dict[str, float]) -> dict[str, float]:
    """A count favours instructions that take several cycles, so a candidate is as slow as the worse of both says.

    Counts become cycles at the rate of the best estimate among the candidates that run no longer than the first,
    which is the untuned choice.
    """
    untuned = next(iter(counts.values()))
    anchor = min((key for key in counts if counts[key] <= untuned), key=cycles.__getitem__)
    rate = cycles[anchor] / counts[anchor]
    return {key: max(counts[key] * rate, cycles[key] / EMULATOR_MARGIN) for key in counts}
