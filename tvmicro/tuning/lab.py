"""Boards of one kind, which share the trials."""

import itertools
import logging
import math
import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tvmicro import rpc
from tvmicro.boards import Board
from tvmicro.boards.connection import open_session
from tvmicro.boards.firmware import build_firmware
from tvmicro.boards.posix import PosixBoard
from tvmicro.module import Module
from tvmicro.tuning.images import Image, build_images
from tvmicro.tuning.records import Outcome, Record, compiler_of
from tvmicro.tuning.stations import Station
from tvmicro.tuning.task import Candidate
from tvmicro.tuning.trial import Examiner, TrialError, shares_its_processor

log = logging.getLogger(__name__)


def _heats(candidates: Sequence[Candidate], board: Board) -> list[list[int]]:
    """The indices of those that are timed in turns: a task's rivals, where times drift."""
    indices = range(len(candidates))
    if not shares_its_processor(board):
        return [[index] for index in indices]
    return [list(heat) for _, heat in itertools.groupby(indices, lambda index: candidates[index].task)]


class Lab:
    """`measure` is called from several threads: one builds while the others each have a board."""

    def __init__(self, stations: Sequence[Station], report: Callable[[Candidate, Record], None]) -> None:
        self.board, self._report = stations[0].board, report
        self.flashes, self.stopped = 0, threading.Event()
        self.fastest: dict[str, float] = {}
        self._idle: queue.SimpleQueue[Station | None] = queue.SimpleQueue()
        self.stations = list(stations)  # those that are not lost
        for station in stations:
            self._idle.put(station)
        self._building, self._counting = threading.Lock(), threading.Lock()
        # A build on this computer would disturb times that are measured on it.
        shares_cpu = isinstance(self.board, PosixBoard) and not (self.board.remote or stations[0].route.place)
        self.workers = 1 if shares_cpu else len(stations) + 1
        if (compiler := compiler_of(self.board)) is None:
            build_firmware(Module({}, ()), self.board)  # which says what is missing
        self.origin: dict[str, Any] = {"board": self.board.name, "cpu": self.board.cpu, "compiler": compiler or ""}

    def _record(self, candidate: Candidate, outcome: Outcome, cause: str | None, time: float | None = None) -> None:
        if outcome != "ok" and self.stopped.is_set():
            return  # Ctrl-C reaches the compiler too, which is not the candidate's fault
        cost = candidate.cost
        record = Record(
            **self.origin,
            task=candidate.task.name,
            config=candidate.config,
            kernel_version=candidate.version,
            outcome=outcome,
            cause=cause,
            time=time,
            unit=self.board.unit,
            cycles=(round(cost.cycles, 1) or None) if cost else None,
            flash=cost.flash if cost else None,
            scratch=cost.scratch if cost else None,
        )
        self._report(candidate, record)

    def measure(self, candidates: Sequence[Candidate]) -> None:
        images = build_images(candidates, self.board, self._record)
        while True:
            with self._building:
                image = None if self.stopped.is_set() else next(images, None)
            if not image:
                return
            left = self._run_somewhere(image)
            for part in filter(None, (left[::2], left[1::2])):
                self.measure(part)

    def lose(self, station: Station, error: rpc.LinkError) -> None:
        """Goes on without it, unless it is the last."""
        with self._counting:
            self.stations.remove(station)
            if not self.stations:
                self._idle.put(None)
                raise error
        log.warning("Going on without %s: %s", station, str(error).partition("\n")[0])

    def _run_somewhere(self, image: Image) -> list[Candidate]:
        """If a board is lost, another takes the trials that have no record yet."""
        recorded = set[int]()
        while station := self._idle.get():
            try:
                left = [] if self.stopped.is_set() else self._run(image, station, recorded)
            except rpc.LinkError as error:
                self.lose(station, error)
            except BaseException:
                self._idle.put(station)
                raise
            else:
                self._idle.put(station)
                return left
        self._idle.put(None)
        return []

    def _run(self, image: Image, station: Station, recorded: set[int]) -> list[Candidate]:
        """Returns the candidates if together their static data leaves no room for the arena."""
        firmware = replace(image.firmware, board=station.board)
        with open_session(firmware, station.route) as session:
            with self._counting:
                self.flashes += 1
            try:
                examiner = Examiner(session, image)
            except rpc.OutOfMemoryError as error:
                if len(image.trials) > 1:
                    return [candidate for index, (candidate, _) in enumerate(image.trials) if index not in recorded]
                self._record(image.trials[0][0], "too_large", str(error))
                return []
            candidates = [candidate for candidate, _ in image.trials]
            for heat in _heats(candidates, self.board):
                if self.stopped.is_set():
                    break
                if recorded.issuperset(heat):
                    continue
                name = candidates[heat[0]].task.name
                for index, result in sorted(examiner.examine(heat, self.fastest.get(name, math.inf)).items()):
                    if isinstance(result, TrialError):
                        self._record(candidates[index], result.outcome, result.cause)
                    else:
                        self.fastest[name] = min(self.fastest.get(name, math.inf), result)
                        self._record(candidates[index], "ok", None, result)
                recorded.update(heat)
        return []
