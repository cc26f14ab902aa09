"""The time of each layer, by the board's own clock."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tvmicro.codegen.control import Construct
from tvmicro.codegen.steps import StepCall
from tvmicro.codegen.summary import StepSummary, summarize
from tvmicro.deploy.arena import Arena, Progress
from tvmicro.deploy.samples import random_samples
from tvmicro.rpc.timing import Timing, format_time

_LAPS = 5


@dataclass(frozen=True)
class Profile:
    """`times` goes with `layers`. `total` is timed apart, on whole runs, as is the deepest `stack`."""

    board: str
    unit: str
    layers: tuple[StepSummary, ...]
    times: tuple[float, ...]
    total: float
    stack: int
    slices: tuple[float, ...] = ()  # the time of each, where the model runs in slices

    @property
    def label(self) -> str:
        return "measured time" if self.unit == "seconds" else f"emulated {self.unit.removeprefix('emulator ')}"

    def show(self, time: float) -> str:
        """To stand under `label`."""
        return format_time(time, self.unit) if self.unit == "seconds" else f"{time:,.0f}"


def _undisturbed(readings: Sequence[float]) -> float:
    """The second fastest: noise only ever adds time, but for a glitch of the timer."""
    return sorted(readings)[:2][-1]


class _Stopwatch:
    """A lap times a whole run, and then each of its calls in order, so that they meet the caches as a run does."""

    def __init__(self, arena: Arena) -> None:
        self._arena, self._session = arena, arena.session
        self._wholes: list[Timing] = []
        self._slices: list[list[float]] = []
        self._parts: dict[StepCall, list[float]] = defaultdict(list)  # a sum for each lap
        self._numbers: dict[StepCall, int] = {}  # of calls in a row that the clock can resolve
        (self._sample,) = random_samples(arena.program.model, 1)
        arena.write_inputs(self._sample)

    @cached_property
    def _calls(self) -> list[StepCall]:
        """Where there are conditions, a run of its own finds the way: timing may repeat a call, and change them."""
        if not any(isinstance(part, Construct) for part in self._arena.plan.outline):
            return list(self._arena.calls())
        self._arena.write_inputs(self._sample)
        calls = []
        for call in self._arena.calls():
            self._arena.make(call)
            calls.append(call)
        self._arena.write_inputs(self._sample)
        return calls

    def _time(self, call: StepCall) -> float:
        session, arena, number = self._session, self._arena, self._numbers.get(call)
        if number == 1:
            return session.function("run_step", arena.timeout)(arena.array, *call).time
        timing = session.time_evaluator("run_step", number or 1, timeout=arena.timeout)(arena.array, *call)
        self._numbers[call] = timing.number
        return timing.median

    def lap(self, progress: Progress) -> None:
        arena, calls = self._arena, self._calls  # first, since finding them tells of a loop that does not end
        self._wholes.append(self._session.time_evaluator("run", timeout=arena.timeout)(arena.array))
        if arena.program.slices:
            arena.write_inputs(self._sample)
            self._slices.append(arena.time_slices())
        times = defaultdict[StepCall, float](float)
        for index, call in enumerate(calls):
            progress(index, len(calls))
            times[call] += self._time(call)
        for call, time in times.items():
            self._parts[call].append(time)

    def profile(self) -> Profile:
        times = defaultdict[int, float](float)
        for call, readings in self._parts.items():
            times[call.step] += _undisturbed(readings[1:] or readings)  # the first was taken with warm caches
        layers = tuple(summarize(self._arena.program))
        by_layer = tuple(times[layer.step] for layer in layers)
        total, stack = _undisturbed([whole.median for whole in self._wholes]), self._wholes[0].stack
        slices = tuple(map(_undisturbed, zip(*self._slices, strict=False)))
        return Profile(self._session.board_name, self._session.unit, layers, by_layer, total, stack, slices)


def profile(arenas: Sequence[Arena], progress: Progress, laps: int = _LAPS) -> list[Profile]:
    """Several take turns, so that they meet the same load."""
    stopwatches = list(map(_Stopwatch, arenas))
    turns = stopwatches * (1 if arenas[0].session.unit == "instructions" else laps)

    def advance(done: int, total: int) -> None:
        progress(turn * total + done, len(turns) * total)

    for turn in range(len(turns)):
        turns[turn].lap(advance)
    for arena in arenas:
        arena.reset()
    return [stopwatch.profile() for stopwatch in stopwatches]
