"""The time of each layer, by the board's own clock."""

from collections import defaultdict
from dataclasses import dataclass

from tvmicro.codegen.summary import StepSummary, summarize
from tvmicro.deploy.arena import Arena, Progress
from tvmicro.deploy.samples import random_samples
from tvmicro.rpc.timing import format_time


@dataclass(frozen=True)
class Profile:
    """`times` goes with `layers`. `total` is timed apart, on whole runs, as is the deepest `stack`."""

    board: str
    unit: str
    layers: tuple[StepSummary, ...]
    times: tuple[float, ...]
    total: float
    stack: int

    @property
    def label(self) -> str:
        return "measured time" if self.unit == "seconds" else f"emulated {self.unit.removeprefix('emulator ')}"

    def show(self, time: float) -> str:
        """To stand under `label`."""
        return format_time(time, self.unit) if self.unit == "seconds" else f"{time:,.0f}"


def profile(arena: Arena, progress: Progress) -> Profile:
    session, calls = arena.session, arena.calls
    repeat = 1 if session.unit == "instructions" else 5
    whole, part = (session.time_evaluator(f, repeat=repeat, timeout=arena.timeout) for f in ("run", "run_step"))
    (sample,) = random_samples(arena.program.model, 1)
    arena.write_inputs(sample)
    total = whole(arena.array)
    arena.write_inputs(sample)
    times = defaultdict[int, float](float)
    for done, call in enumerate(calls):
        progress(done, len(calls))
        times[call.step] += part(arena.array, *call).median
    arena.reset()
    layers = tuple(summarize(arena.program))
    by_layer = tuple(times[layer.step] for layer in layers)
    return Profile(session.board_name, session.unit, layers, by_layer, total.median, total.stack)
