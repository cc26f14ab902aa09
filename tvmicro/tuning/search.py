"""Spreads one budget of trials over the tasks, by what each is expected to gain."""

import math
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tvmicro.errors import UsageError
from tvmicro.tuning.lab import Lab
from tvmicro.tuning.records import Record, RecordFile
from tvmicro.tuning.scores import scores
from tvmicro.tuning.stations import Station
from tvmicro.tuning.task import Candidate, Task
from tvmicro.tuning.tuners import TUNERS, Tuner

_LEAST_BATCH, _MOST_BATCH, _ROUNDS = 32, 128, 10  # a tuner that learns needs several rounds
_LEAST_SHARE = 0.001  # of the whole time; a smaller task is not worth a trial
_PROGRESS = 0.995  # a score below this share of the best counts as a gain
_HIDDEN_GAIN = 0.05  # that a task may have beyond what its estimates show


@dataclass(frozen=True)
class Settings:
    """`trials` includes those in the records. A task stops early after `patience` trials without a gain; 0 is never."""

    trials: int = 200
    tuner: str = "model"
    seed: int = 0
    patience: int = 60
    time_limit: float | None = None  # in seconds

    def __post_init__(self) -> None:
        if self.tuner not in TUNERS:
            raise UsageError(f"unknown tuner {self.tuner!r}. Choose one of {', '.join(TUNERS)}.")
        for name in ("trials", "seed", "patience"):
            if not isinstance(value := getattr(self, name), int) or value < 0:
                raise UsageError(f"{name} is {value!r}. Give a whole number from 0 up.")
        if self.time_limit is not None and not self.time_limit > 0:
            raise UsageError(f"the time limit is {self.time_limit}. Give a positive number of seconds.")


class Survey(NamedTuple):
    """How things stand with the records so far: each task's share of the time, and the candidates now chosen."""

    shares: Mapping[Task, float]
    chosen: Sequence[Candidate]


@dataclass(frozen=True)
class TaskStatus:
    """`first` and `best` are times: of the first trial that was ok, and of the one with the best score."""

    name: str
    share: float
    trials: int
    failures: int
    first: float | None
    best: float | None
    state: str


@dataclass(frozen=True)
class Status:
    """`trials` and `outcomes` are of this run, `resumed` of earlier ones."""

    tasks: Sequence[TaskStatus]
    unit: str
    trials: int
    resumed: int
    budget: int
    flashes: int
    outcomes: Mapping[str, int]


class _Campaign:
    """The search within one task."""

    def __init__(self, task: Task, earlier: Sequence[Record], settings: Settings) -> None:
        self.task, self.share, self._settings = task, 0.0, settings
        self.records = list(earlier)
        self.claimed = {record.key for record in earlier}  # measured, or on their way
        self._has_had_a_turn = self._is_exhausted = False

    def _scores(self) -> dict[str, float]:
        return scores(list(self.records), 1)

    @cached_property
    def _tuner(self) -> Tuner:
        space = self.task.space
        known = [c.cost.cycles * c.handicap if c.cost else 0 for c in space]
        rng = np.random.default_rng([self._settings.seed, zlib.crc32(self.task.name.encode())])
        worst = max(known, default=0) or 1
        return TUNERS[self._settings.tuner]([c.config for c in space], [cycles or worst for cycles in known], rng)

    def proposals(self) -> Iterator[Candidate]:
        self._has_had_a_turn = True
        space, score = self.task.space, self._scores()
        tried = {n: score.get(c.key, math.inf) * c.handicap for n, c in enumerate(space) if c.key in self.claimed}
        yield from (space[index] for index in self._tuner.propose(tried))
        self._is_exhausted = True

    def _since_gain(self) -> int:
        score, best, count = self._scores(), math.inf, 0
        for record in list(self.records):
            count += 1
            if score.get(record.key, math.inf) < _PROGRESS * best:
                best, count = score[record.key], 0
        return count

    @property
    def state(self) -> str:
        if len(self.claimed) > len(self.records):
            return "measuring"
        if self.share < _LEAST_SHARE:
            return "negligible" if self.share else "not in use"
        return "exhausted" if self._is_exhausted else "" if self.gain() else "settled"

    def gain(self) -> float:
        """Of the next trial, as a share of the whole time. It fades with each trial that gains nothing."""
        stalled = self._since_gain()
        if self._is_exhausted or self.share < _LEAST_SHARE or 0 < self._settings.patience <= stalled:
            return 0
        promised = 0.0
        if self._has_had_a_turn:  # to estimate a whole space takes time
            estimates = [(c.key in self.claimed, c.cost.cycles * c.handicap) for c in self.task.space if c.cost]
            tried, left = (min((x for c, x in estimates if c == side), default=math.inf) for side in (True, False))
            promised = 1 - left / tried if left < tried else 0
        return self.share * (promised + _HIDDEN_GAIN) / (1 + stalled + len(self.claimed) - len(self.records))

    def status(self) -> TaskStatus:
        records = list(self.records)
        times, score = {record.key: record.time for record in records if record.time}, scores(records, 1)
        first = next(iter(times.values()), None)
        best = times[min(score, key=score.__getitem__)] if score else None
        return TaskStatus(self.task.name, self.share, len(records), len(records) - len(times), first, best, self.state)


class Search:
    """`survey` is asked anew before each image, and the candidates that it has chosen are tried first."""

    def __init__(
        self,
        stations: Sequence[Station],
        file: RecordFile,
        settings: Settings,
        survey: Callable[[], Survey],
        is_current: Callable[[Record], bool],
    ) -> None:
        self._file, self._settings, self._survey = file, settings, survey
        self._boards, self.lab = len(stations), Lab(stations, self._report)
        everything = file.records(self.lab.board)
        records = list(filter(is_current, everything))
        file.report_skipped({"of kernels that have changed since, or of functions": len(everything) - len(records)})
        self._earlier = {(record.task, record.key): record for record in records}.values()
        self._campaigns: dict[str, _Campaign] = {}
        self._outcomes: Counter[str] = Counter()
        self._resumed, self._reporting = 0, threading.Lock()

    def _report(self, candidate: Candidate, record: Record) -> None:
        with self._reporting:
            self._file.append(record)
            self._campaigns[candidate.task.name].records.append(record)
            self._outcomes[record.outcome] += 1

    def status(self) -> Status:
        with self._reporting:
            tasks = [campaign.status() for campaign in list(self._campaigns.values())]
            outcomes = dict(self._outcomes)
        tasks.sort(key=lambda task: -task.share)
        counts = sum(outcomes.values()), self._resumed, self._settings.trials, self.lab.flashes
        return Status(tasks, self.lab.board.unit, *counts, outcomes)

    def _left(self) -> int:
        return self._settings.trials - sum(len(campaign.claimed) for campaign in self._campaigns.values())

    def _update_shares(self, shares: Mapping[Task, float]) -> None:
        for task in shares:
            if task.name not in self._campaigns:
                earlier = [record for record in self._earlier if record.task == task.name]
                self._campaigns[task.name] = _Campaign(task, earlier, self._settings)
                self._resumed += len(earlier)
                self.lab.fastest[task.name] = min((r.time for r in earlier if r.time), default=math.inf)
        for campaign in self._campaigns.values():
            campaign.share = shares.get(campaign.task, 0)

    def _batch(self) -> list[Candidate]:
        survey = self._survey()
        self._update_shares(survey.shares)
        trials = self._settings.trials
        most = _LEAST_BATCH if self._settings.time_limit else _MOST_BATCH  # an image is not stopped while it builds
        size = min(max(trials // _ROUNDS, _LEAST_BATCH), most, math.ceil(trials / self._boards), self._left())
        batch: list[Candidate] = []

        def claim(candidate: Candidate) -> None:
            claimed = self._campaigns[candidate.task.name].claimed
            if candidate.key not in claimed and len(batch) < size:
                claimed.add(candidate.key)
                batch.append(candidate)

        for candidate in sorted(survey.chosen, key=lambda candidate: -survey.shares[candidate.task]):
            if survey.shares[candidate.task] >= _LEAST_SHARE:
                claim(candidate)
        proposals = {campaign: campaign.proposals() for campaign in self._campaigns.values()}
        gains = {campaign: campaign.gain() for campaign in proposals}
        while len(batch) < size and any(gains.values()):
            campaign = max(gains, key=gains.__getitem__)
            if proposal := next(proposals[campaign], None):
                claim(proposal)
            gains[campaign] = campaign.gain()
        return batch

    def run(self, watch: Callable[[Status], None]) -> Status:
        self._file.prepare_to_append()
        deadline = time.monotonic() + (self._settings.time_limit or math.inf)
        running: set[Future[None]] = set()
        with ThreadPoolExecutor(self.lab.workers) as pool:
            try:
                has_news = True
                while (has_news or running) and time.monotonic() < deadline:
                    while has_news and len(running) < self.lab.workers and self._is_open() and (batch := self._batch()):
                        running.add(pool.submit(self.lab.measure, batch))
                    watch(self.status())
                    ended, running = wait(running, 0.5, FIRST_COMPLETED)
                    for future in ended:
                        future.result()
                    has_news = bool(ended)
            finally:
                self.lab.stopped.set()
        for future in running:
            future.result()
        for campaign in self._campaigns.values():
            campaign.claimed = {record.key for record in campaign.records}
        watch(status := self.status())
        return status

    def _is_open(self) -> bool:
        return self._left() > 0 or not self._campaigns
