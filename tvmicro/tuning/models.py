"""Tunes a whole model, and then proves the result on the board against the untuned one."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from tvmicro import reference
from tvmicro.boards import TooLargeError
from tvmicro.boards.firmware import check_fit
from tvmicro.codegen import Options, Program
from tvmicro.codegen.summary import StepSummary
from tvmicro.deploy import Profile, build_model, open_model, within_board
from tvmicro.deploy.samples import random_samples
from tvmicro.errors import Error
from tvmicro.graph import Array, Graph, Tensor
from tvmicro.rpc import FaultError
from tvmicro.rpc.timing import format_time
from tvmicro.tuning.lab import Station
from tvmicro.tuning.layers import LayerTask
from tvmicro.tuning.records import RecordFile, Verdict
from tvmicro.tuning.replay import Replay, is_current
from tvmicro.tuning.search import Search, Settings, Status, Survey
from tvmicro.tuning.task import Candidate, Task
from tvmicro.tuning.workloads import plan_name, task_name

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TunedLayer:
    summary: StepSummary
    untuned: float
    estimated: float
    measured: float


@dataclass(frozen=True)
class TunedModel:
    """Times are in `search.unit`. `estimated` comes from the trials alone; the other two are of whole runs."""

    program: Program
    search: Status
    untuned: float
    estimated: float
    measured: float
    layers: Sequence[TunedLayer]
    check_flashes: int  # with a whole model, after those with trials
    cycles_per_second: int | None  # of a physical board's core


class _Surveyor:
    """Finds the tasks in the plan that the records so far lead to."""

    def __init__(self, model: Graph, station: Station, options: Options, file: RecordFile) -> None:
        self._model, self._board, self._options, self._file = model, station.board, options, file
        self._tasks: dict[str, LayerTask | None] = {}
        self._last: tuple[int, Survey] | None = None

    def _if_it_fits(self, task: LayerTask) -> LayerTask | None:
        try:
            check_fit(self._board, task.data_bytes, [task.data_bytes])
        except TooLargeError as error:
            log.warning("%s is not tuned: on its own, its tensors do not fit the %s.", task.name, error.memory)
            return None
        return task

    def survey(self) -> Survey:
        if not self._last or self._last[0] != len(self._file.lines):
            self._last = len(self._file.lines), self._survey()
        return self._last[1]

    def _survey(self) -> Survey:
        target = self._board.target
        plan = Replay(self._file, target, self._board, warn=False).hopeful_plan(self._model, self._options)

        @cache
        def trace() -> Mapping[Tensor, Array]:
            return reference.Interpreter(plan.graph).trace(*random_samples(plan.graph, 1)[0])

        shares, chosen = defaultdict[Task, float](float), list[Candidate]()
        for step in sorted((step for step in plan.steps if step.kernel), key=lambda step: -step.cost.cycles):
            if (name := task_name(step.node)) not in self._tasks:
                is_fed = any(t in plan.graph.producers and plan.graph.sole_consumer(t) for t in step.node.inputs[:1])
                self._tasks[name] = self._if_it_fits(LayerTask(step, target, trace, is_fed))
            if task := self._tasks[name]:
                shares[task] += step.cost.cycles / (plan.cycles or 1)
                chosen += filter(None, [task.candidate_for(step)])
        return Survey(shares, chosen)


class _WrongModelError(Error):
    """A whole model is wrong on the board."""


class _Prover:
    def __init__(self, station: Station) -> None:
        self._station, self.flashes = station, 0
        self.cycles_per_second: int | None = None

    def profile(self, program: Program, check: bool) -> Profile:
        board, port, probe_serial = self._station.board, self._station.port, self._station.probe_serial
        with open_model(build_model(program, board), port, probe_serial) as session:
            self.flashes += 1
            self.cycles_per_second = session.device.clock.ticks_per_second if board.physical else None
            if check and (difference := session.check().difference):
                raise _WrongModelError(f"{difference} on {board.name}")
            return session.profile()


def _layers(final: Profile, untuned: Profile, estimates: Sequence[float]) -> list[TunedLayer]:
    """The two plans may fuse layers differently, so each untuned step goes to the first that shares a layer."""
    before = [0.0] * len(final.layers)
    for old, time in zip(untuned.layers, untuned.times, strict=True):
        same = (n for n, new in enumerate(final.layers) if (new.layers, new.name) == (old.layers, old.name))
        sharing = (n for n, new in enumerate(final.layers) if set(new.layers) & set(old.layers))
        if (place := next(same, next(sharing, None))) is not None:
            before[place] += time
    return [TunedLayer(*row) for row in zip(final.layers, before, estimates, final.times, strict=True)]


def tune_model(
    model: Graph,
    stations: Sequence[Station],
    file: RecordFile,
    settings: Settings,
    options: Options,
    watch: Callable[[Status], None],
) -> TunedModel:
    board = stations[0].board
    options = within_board(options, board)
    search = Search(stations, file, settings, _Surveyor(model, stations[0], options, file).survey, is_current)
    status = search.run(watch)

    replay, prover = Replay(file, board.target, board, warn=False), _Prover(stations[0])
    program, untuned = replay.tuned(model, "model", options), replay.untuned(model, "model", options)
    name, rejected = plan_name(program.plan.steps), None
    has_changed = name != plan_name(untuned.plan.steps) or program.plan.schedule.calls != untuned.plan.schedule.calls
    try:
        final = before = prover.profile(untuned, check=not has_changed)
        if has_changed:
            try:
                final = prover.profile(program, check=True)
                if final.total > before.total and options.optimize == "speed":
                    slow, fast = (format_time(profile.total, board.unit) for profile in (final, before))
                    rejected = f"the whole model took {slow} on {board.name}, against {fast}"
            except (_WrongModelError, FaultError) as error:
                rejected = str(error).rstrip(".")
            if rejected or replay.rejected.get(name):
                file.append(Verdict(**search.lab.origin, plan=name, rejected=rejected))
        if rejected:
            log.warning("The untuned kernels stay, since with the tuned ones %s.", rejected)
            program = untuned
            final = before = prover.profile(untuned, check=True)
    except _WrongModelError as error:
        raise Error(f"even untuned, {error}. See `tvmicro check`, and please report it.") from None
    estimates, estimated = replay.expected_times(program.plan)
    layers = _layers(final, before, estimates)
    return TunedModel(
        program, status, before.total, estimated, final.total, layers, prover.flashes, prover.cycles_per_second
    )
