"""Candidates on the device: first whether they are right, and only then how long they take."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tvmicro import rpc
from tvmicro.boards import Board
from tvmicro.boards.posix import PosixBoard
from tvmicro.tuning.images import FINDINGS, TRIAL_STACK, Image
from tvmicro.tuning.records import Outcome
from tvmicro.tuning.task import Candidate, Exam

# Two, so that no stray byte passes for a guard. As floats they are huge and tiny, and as int8 of either sign.
_GUARDS = (0x7E, 0xA5)
_INTERRUPT_STACK = 108
_MOST_MACS = {"seconds": 1e15, "instructions": 1e3, "emulator ticks": 1e3}  # in one unit of time, on any core
_READINGS, _MOST_ROUNDS, _READING_MS = 3, 8, 1
_AGREEMENT, _CLEARLY_SLOWER = 1.01, 1.25


class TrialError(Exception):
    def __init__(self, outcome: Outcome, cause: str) -> None:
        super().__init__(cause)
        self.outcome, self.cause = outcome, cause


def shares_its_processor(board: Board) -> bool:
    """Its times drift with the computer's load, so only those that were taken in turns can be compared."""
    return board.unit != "instructions" and not board.physical


class Readings:
    """Of a noisy timer, which is read until a time is certain or clearly worse than a rival's."""

    def __init__(self, least: float) -> None:
        self._least, self._rounds = least, 0
        self._possible: list[float] = []

    def add(self, readings: Sequence[float]) -> None:
        self._rounds += 1
        self._possible = sorted([*self._possible, *(x for x in readings if self._least < x < math.inf)])

    def suffice(self, rival: float) -> bool:
        if len(self._possible) >= _READINGS:
            first, _, third = self._possible[:_READINGS]
            if third <= _AGREEMENT * first or (self._rounds > 1 and first > _CLEARLY_SLOWER * rival):
                return True
        return self._rounds >= _MOST_ROUNDS

    @property
    def time(self) -> float:
        """Noise only ever adds time, but for a glitch of the timer: so the second fastest, or infinity without one."""
        return self._possible[1] if len(self._possible) > 1 else math.inf


def _timeout(candidate: Candidate, board: Board) -> float | None:
    """In seconds of the device's clock: far more than the estimate could be wrong by, yet a hang is found quickly."""
    if not candidate.cost:
        return None
    if board.unit == "instructions":
        return 0.1 + candidate.cost.cycles / 2e7
    return 2 + candidate.cost.cycles / (1e6 if board.physical or board.emulated else 2e7)


def _place(exam: Exam, offset: int) -> str:
    region = min(exam.regions, key=lambda r: max(r.offset - offset, offset + 1 - r.offset - r.size, 0 if r.size else 1))
    name = "the output" if region.is_output else "the scratch" if region.content is None else "an input"
    return f"byte {offset - region.offset:,} of {name}, which has {region.size:,}"


class Examiner:
    def __init__(self, session: rpc.Session, image: Image) -> None:
        self._session, self._image, self._board = session, image, image.firmware.board
        self._allocate()

    def _allocate(self) -> None:
        self._arena = self._session.zeros(self._image.arena, np.uint8)
        self._findings = self._session.zeros(FINDINGS, np.uint32)

    def examine(self, indices: Sequence[int], rival: float) -> dict[int, float | TrialError]:
        """The time of each candidate that is right. They are timed in turns, until none is in doubt."""
        failures: dict[int, TrialError] = {}
        least = self._image.trials[indices[0]][0].task.macs / _MOST_MACS[self._session.unit]
        timers = {index: Readings(least) for index in indices}

        def take_turns(work: Callable[[int], None]) -> None:
            for index in list(timers):
                try:
                    self._attempt(work, index)
                except TrialError as failure:
                    failures[index] = failure
                    del timers[index]

        take_turns(self._verify)
        while not all(timer.suffice(min(rival, *(t.time for t in timers.values()))) for timer in timers.values()):
            take_turns(lambda index: timers[index].add(self._read(index)))
        impossible = TrialError("fault", "the board's timer gave only impossible readings")
        return failures | {index: t.time if t.time < math.inf else impossible for index, t in timers.items()}

    def _attempt(self, work: Callable[[int], None], index: int) -> None:
        """A candidate that fails leaves the board ready for the next."""
        if not self._arena.alive:
            self._allocate()
        try:
            work(index)
        except rpc.FaultError as error:
            outcomes: dict[type, Outcome] = {
                rpc.HangError: "timeout",
                rpc.StackOverflowError: "too_large",
                rpc.OverrunError: "wrong_output",
            }
            raise TrialError(outcomes.get(type(error), "fault"), str(error)) from None

    def _verify(self, index: int) -> None:
        for guard, rows in zip(_GUARDS, (1, self._image.trials[index][1].height), strict=True):
            self._judge(index, guard, rows)

    def _judge(self, index: int, guard: int, rows: int) -> None:
        session, (candidate, exam) = self._session, self._image.trials[index]
        session.function("prepare")(self._arena, index, guard)
        stack = session.function("run", _timeout(candidate, self._board))(self._arena, index, rows).stack
        declared = candidate.needs.stack
        # A process's stack is roomy, and also takes the C library's frames and those of signals.
        if not isinstance(self._board, PosixBoard) and stack > declared + TRIAL_STACK + _INTERRUPT_STACK:
            raise TrialError("too_large", f"it used {stack:,} bytes of stack, and declares {declared:,}")
        session.function("judge")(self._arena, index, guard, self._findings)
        stray, first_stray, wrong, first_wrong = self._findings.numpy().tolist()
        if stray:
            cause = f"it wrote {stray:,} bytes outside its output and scratch, first at {_place(exam, first_stray)}"
            raise TrialError("wrong_output", cause)
        if wrong:
            cause = f"it differs from the reference in {wrong:,} places, first at {_place(exam, first_wrong)}"
            raise TrialError("wrong_output", cause)

    def _read(self, index: int) -> Sequence[float]:
        unit, (candidate, exam) = self._session.unit, self._image.trials[index]
        is_exact = unit == "instructions"
        repeat, least_ms = (1, 0) if is_exact else (_READINGS, _READING_MS)
        evaluate = self._session.time_evaluator("run", 1, repeat, least_ms, _timeout(candidate, self._board))
        self._session.function("prepare")(self._arena, index, _GUARDS[0])
        return evaluate(self._arena, index, exam.height).results * (_READINGS if is_exact else 1)
