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
from tvmicro.deploy import within_board
from tvmicro.deploy.samples import random_samples
from tvmicro.graph import Array, Graph, Tensor
from tvmicro.rpc import LinkError
from tvmicro.tuning.layers import LayerTask
from tvmicro.tuning.proof import Contest, Prover, times_before
from tvmicro.tuning.records import RecordFile, Verdict
from tvmicro.tuning.replay import Replay, is_current
from tvmicro.tuning.search import Search, Settings, Status, Survey
from tvmicro.tuning.stations import Station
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
    rejected: str | None  # why `program` is not all that the trials chose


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
        target = self._board.target  # with every register, so that records hold whichever a later compile reserves
        plan = Replay(self._file, target, self._board, warn=False).hopeful_plan(self._model, self._options)

        @cache
        def trace() -> Mapping[Tensor, Array]:
            return reference.Interpreter(plan.graph).trace(*random_samples(plan.graph, 1)[0])

        shares, chosen = defaultdict[Task, float](float), list[Candidate]()
        for step in sorted((step for step in plan.steps if step.kernel), key=lambda step: -step.cycles):
            if (name := task_name(step.node)) not in self._tasks:
                is_fed = any(t in plan.graph.producers and plan.graph.sole_consumer(t) for t in step.node.inputs[:1])
                self._tasks[name] = self._if_it_fits(LayerTask(step, target, trace, is_fed))
            if task := self._tasks[name]:
                shares[task] += step.cycles / (plan.cycles or 1)
                chosen += filter(None, [task.candidate_for(step)])
        return Survey(shares, chosen)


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

    replay = Replay(file, options.narrowed(board.target), board, warn=False)
    while True:
        contest = Contest(model, options, replay, prover := Prover(station := search.lab.stations[0]))
        try:
            contest.run()
            break
        except LinkError as error:
            search.lab.lose(station, error)
    plan, rejected = plan_name(contest.tuned.plan.steps), contest.rejected
    if rejected or (plan in replay.verdicts and replay.verdicts[plan].rejected):
        file.append(Verdict(**search.lab.origin, plan=plan, rejected=rejected, gained=contest.gained))
    if contest.gained:
        log.warning("Only the layers that gained are tuned, since with all of them %s.", rejected)
    elif rejected:
        log.warning("The untuned kernels stay, since with the tuned ones %s.", rejected)

    program, final, before = contest.winner, contest.profiles[contest.winner], contest.profiles[contest.untuned]
    estimates, estimated = replay.expected_times(program.plan)
    rows = zip(final.layers, times_before(final, before), estimates, final.times, strict=True)
    layers = [TunedLayer(*row) for row in rows]
    figures = before.total, estimated, final.total
    return TunedModel(program, status, *figures, layers, prover.flashes, prover.cycles_per_second, rejected)
