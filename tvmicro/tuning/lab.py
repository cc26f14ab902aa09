"""Boards of one kind, which share the trials."""

import itertools
import math
import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tvmicro import boards, rpc
from tvmicro.boards import Board
from tvmicro.boards.access import ANY, Route
from tvmicro.boards.connection import open_session
from tvmicro.boards.firmware import build_firmware
from tvmicro.errors import UsageError
from tvmicro.module import Module
from tvmicro.tuning.images import Image, build_images
from tvmicro.tuning.records import Outcome, Record, compiler_of
from tvmicro.tuning.task import Candidate
from tvmicro.tuning.trial import Examiner, TrialError, shares_its_processor

_OWN_KEYS = {"name", "aliases", "description", "remote"}  # boards of one kind may differ in these


@dataclass(frozen=True)
class Station:
    """One board, and the way to it."""

    board: Board
    route: Route = ANY


def stations(names: Sequence[Board | str], ports: Sequence[str], probe_serials: Sequence[str]) -> list[Station]:
    """The nth board goes with the nth port and the nth probe. One board's name may stand for all."""
    found, count = list(map(boards.find_board, names)), max(len(names), len(ports), len(probe_serials))
    if len(found) not in (1, count) or {len(ports), len(probe_serials)} - {0, count} or not found:
        raise UsageError(
            f"{len(found)} boards, {len(ports)} ports and {len(probe_serials)} probes do not pair up. "
            "Name one board or each, and give each a port or none, and each a probe or none."
        )
    first = found[0]
    for board in found:
        if (board.model_dump(exclude=_OWN_KEYS), board.unit) != (first.model_dump(exclude=_OWN_KEYS), first.unit):
            raise UsageError(f"{first.name} and {board.name} are not of one kind. Tune for each in a run of its own.")
    if not first.physical and (ports or probe_serials):
        raise UsageError(f"{first.name} is started anew for each image, so it has no port or probe. Leave them out.")
    if any(len(set(links)) < len(links) for links in (ports, probe_serials)):
        raise UsageError("a port or a probe is given twice. Give each board its own.")
    if first.physical and count > 1 and not (ports or probe_serials):
        raise UsageError(f"{count} boards need telling apart. Give each a --probe-serial; `tvmicro boards` lists them.")
    return [
        Station(found[n % len(found)], Route(*(x[n] if x else None for x in (ports, probe_serials))))
        for n in range(count)
    ]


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
        self._idle: queue.SimpleQueue[Station] = queue.SimpleQueue()
        for station in stations:
            self._idle.put(station)
        self._building, self._counting = threading.Lock(), threading.Lock()
        # A build on this computer would disturb times that are measured on it.
        shares_cpu = self.board.platform == "posix" and not getattr(self.board, "remote", ())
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
            station = self._idle.get()
            try:
                left = [] if self.stopped.is_set() else self._run(image, station)
            finally:
                self._idle.put(station)
            for part in filter(None, (left[::2], left[1::2])):
                self.measure(part)

    def _run(self, image: Image, station: Station) -> list[Candidate]:
        """Returns the candidates if together their static data leaves no room for the arena."""
        firmware = replace(image.firmware, board=station.board)
        with open_session(firmware, station.route) as session:
            with self._counting:
                self.flashes += 1
            try:
                examiner = Examiner(session, image)
            except rpc.OutOfMemoryError as error:
                if len(image.trials) > 1:
                    return [candidate for candidate, _ in image.trials]
                self._record(image.trials[0][0], "too_large", str(error))
                return []
            candidates = [candidate for candidate, _ in image.trials]
            for heat in _heats(candidates, self.board):
                if self.stopped.is_set():
                    break
                name = candidates[heat[0]].task.name
                for index, result in sorted(examiner.examine(heat, self.fastest.get(name, math.inf)).items()):
                    if isinstance(result, TrialError):
                        self._record(candidates[index], result.outcome, result.cause)
                    else:
                        self.fastest[name] = min(self.fastest.get(name, math.inf), result)
                        self._record(candidates[index], "ok", None, result)
        return []
