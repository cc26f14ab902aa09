"""Users' tensor expressions as tasks: their named choices are the space."""

import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from tvmicro import te
from tvmicro.boards import Board
from tvmicro.deploy.tolerance import FLOAT_TOLERANCE, distance, shakes
from tvmicro.digest import digest
from tvmicro.errors import Error, UsageError
from tvmicro.graph import Array
from tvmicro.module import Module
from tvmicro.targets import Target
from tvmicro.tuning.records import Record, RecordFile
from tvmicro.tuning.search import Search, Settings, Status, Survey
from tvmicro.tuning.stations import Station
from tvmicro.tuning.task import Candidate, Exam, Needs, Region, Task

_MOST_CANDIDATES = 8192
_GUARD = 32


def _random(rng: np.random.Generator, tensor: te.Tensor) -> Array:
    if tensor.dtype.kind == "f":
        return np.asarray(rng.uniform(-1, 1, tensor.shape), tensor.dtype)
    low, high = {"b": (0, 1), "u": (0, 255), "i": (-128, 127)}[tensor.dtype.kind]
    return np.asarray(rng.integers(low, high, tensor.shape, endpoint=True), tensor.dtype)


def _as_released(source: str) -> str:
    """Records name a function by its C, as release 0.1 laid that out."""
    source = re.sub(r"#undef UNUSED\n.*\n\n", "", source).strip() + "\n"
    source = re.sub(r"\(\n    |(?<=,)\n   (?= (const )?\w+ \*)", lambda found: found[0].strip(), source)
    return re.sub(r"^( +)(?=\w+ t\d* = )", r"\1const ", source, flags=re.MULTILINE)


class FunctionTask(Task):
    """Choices that are already bound stay as they are. The C is part of the name, so no record outlives it."""

    def __init__(
        self,
        name: str,
        definition: te.Definition,
        inputs: Sequence[ArrayLike] | None = None,
        target: Target | None = None,
    ) -> None:
        if isinstance(definition, te.CFunction):
            raise UsageError(f"{name} is written in C, so it has no choices and no reference. Tune tensor expressions.")
        self._definition, self._inputs, self._target = te.bind(definition, {}), inputs, target
        self._choices = {
            c: options for c, options in te.choices(definition).items() if c not in self._definition.config
        }
        (source,) = te.lower(name, definition).files.values()
        self.name = f"{name}_{digest(_as_released(source), self._choices)[:8]}".lower()
        self.data_bytes = sum(tensor.nbytes for tensor in self._definition.arguments)
        places = (-(-tensor.nbytes // 16) * 16 + _GUARD for tensor in self._definition.arguments)
        *self._offsets, self._size = itertools.accumulate(places, initial=_GUARD)

    @cached_property
    def space(self) -> list[Candidate]:
        """The defaults first. A seeded sample stands for a space that is too large to list."""
        options, rng = list(self._choices.values()), np.random.default_rng(0)
        if math.prod(map(len, options)) <= _MOST_CANDIDATES:
            points = list(itertools.product(*options))
        else:
            drawn = (tuple(values[rng.integers(len(values))] for values in options) for _ in range(_MOST_CANDIDATES))
            points = [tuple(values[0] for values in options), *drawn]
        configs = (dict(zip(self._choices, point, strict=True)) for point in dict.fromkeys(points))
        return [Candidate(self, config, config) for config in configs]

    def bound(self, candidate: Candidate) -> te.Definition:
        return te.bind(self._definition, candidate.subject)

    def needs(self, candidate: Candidate) -> Needs:
        module = te.lower("candidate", self.bound(candidate))
        flash = sum(map(len, module.files.values())) // 4  # a guess, which the linker corrects
        return Needs(flash, self._size, module.functions[0].stack)

    @cached_property
    def regions(self) -> list[Region]:
        arguments, rng = self._definition.arguments, np.random.default_rng(0)
        drawn = [_random(rng, tensor) for tensor in arguments if tensor.is_placeholder]
        inputs = drawn if self._inputs is None else list(map(np.asarray, self._inputs))
        outputs = te.evaluate(self._definition, *inputs)
        tolerances = [FLOAT_TOLERANCE.allowed(values) for values in outputs]
        if any(values.dtype.kind == "f" for values in outputs):
            for shake in shakes():
                shaken = te.evaluate(self._definition, *map(shake, inputs))
                tolerances = list(map(max, tolerances, map(distance, outputs, shaken)))
        sources = {True: zip(inputs, itertools.repeat(0.0)), False: zip(outputs, tolerances, strict=True)}
        regions = []
        for tensor, offset in zip(arguments, self._offsets, strict=True):
            values, allowed = next(sources[tensor.is_placeholder])
            tolerance = allowed if tensor.dtype.kind == "f" else None
            content = np.frombuffer(values.tobytes(), np.uint8)
            regions.append(Region(offset, tensor.nbytes, content, not tensor.is_placeholder, tolerance))
        return regions

    @classmethod
    def assemble(cls, candidates: Sequence[Candidate]) -> tuple[Module, list[Exam]]:
        modules, exams = [], []
        for index, candidate in enumerate(candidates):
            task = candidate.task
            assert isinstance(task, cls)
            modules.append(te.lower(f"candidate{index}", task.bound(candidate), task._target))
            arguments = ", ".join(f"arena + {offset}" for offset in task._offsets)
            exams.append(Exam(f"{modules[-1].functions[0].symbol}({arguments})", task.regions, task._size))
        files = {name: text for module in modules for name, text in module.files.items()}
        return Module(files, tuple(module.functions[0] for module in modules)), exams

    def timed(self, records: Sequence[Record]) -> dict[Candidate, float]:
        times = {record.key: record.time for record in records if record.task == self.name and record.time}
        return {candidate: times[candidate.key] for candidate in self.space if candidate.key in times}


@dataclass(frozen=True)
class TunedFunction:
    """`definition` has the best `config` bound. `untuned` is the defaults' time, unless they failed."""

    definition: te.Definition
    config: Mapping[str, int | str]
    untuned: float | None
    measured: float


@dataclass(frozen=True)
class TunedFunctions:
    functions: Mapping[str, TunedFunction]
    search: Status


def replay_functions(
    functions: Mapping[str, te.Definition], file: RecordFile, board: Board
) -> dict[str, te.Definition]:
    """Each function with its fastest recorded choices, if it has any."""
    records, result = file.records(board), dict(functions)
    tasks = {name: FunctionTask(name, f) for name, f in functions.items() if not isinstance(f, te.CFunction)}
    for name, task in tasks.items():
        if times := task.timed(records):
            result[name] = task.bound(min(times, key=times.__getitem__))
    foreign = sum(all(record.task != task.name for task in tasks.values()) for record in records)
    file.report_skipped({"of other functions, or of these before they changed": foreign})
    return result


def tune_functions(
    functions: Mapping[str, te.Definition],
    inputs: Mapping[str, Sequence[ArrayLike]],
    stations: Sequence[Station],
    file: RecordFile,
    settings: Settings,
    watch: Callable[[Status], None],
) -> TunedFunctions:
    if unknown := sorted(inputs.keys() - functions.keys()):
        raise UsageError(f"there are inputs for {unknown[0]!r}, which is no function. Name one of {list(functions)}.")
    target = stations[0].board.target
    tasks = {name: FunctionTask(name, definition, inputs.get(name), target) for name, definition in functions.items()}
    for task in tasks.values():
        _ = task.regions  # inputs that do not suit are the caller's mistake, and no candidate's
    survey = Survey({task: 1 / len(tasks) for task in tasks.values()}, [task.space[0] for task in tasks.values()])
    status = Search(stations, file, settings, lambda: survey, lambda record: True).run(watch)
    records, results = file.records(stations[0].board, warn=False), {}
    for name, task in tasks.items():
        if not (times := task.timed(records)):
            causes = (f"the first gave {r.outcome}: {r.cause}" for r in records if r.task == task.name)
            raise Error(f"no trial of {name} was ok; {next(causes, 'it had none. Allow more trials or time.')}")
        best = min(times, key=times.__getitem__)
        results[name] = TunedFunction(task.bound(best), best.subject, times.get(task.space[0]), times[best])
    return TunedFunctions(results, status)
