"""One candidate on the device: first whether it is right, and only then how long it takes."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tvmicro import rpc
from tvmicro.boards import Board
from tvmicro.tuning.images import FINDINGS, TRIAL_STACK, Image
from tvmicro.tuning.records import Outcome
from tvmicro.tuning.task import Candidate, Exam

# Two, so that no stray byte passes for a guard. As floats they are huge and tiny, and as int8 of either sign.
_GUARDS = (0x7E, 0xA5)
_INTERRUPT_STACK = 108
_MOST_MACS = {"seconds": 1e12, "instructions": 1e3, "emulator ticks": 1e3}  # in one unit of time, on any core
_READINGS, _MOST_ROUNDS, _READING_MS = 3, 8, 1
_AGREEMENT, _CLEARLY_SLOWER = 1.01, 1.25


class TrialError(Exception):
    def __init__(self, outcome: Outcome, cause: str) -> None:
        super().__init__(cause)
        self.outcome, self.cause = outcome, cause


def settle(read: Callable[[], Sequence[float]], least: float, rival: float) -> float:
    """A time from a noisy timer, read until it is certain or clearly worse than the rival's.

    Noise only ever adds time, but for a glitch of the timer: so this is the second fastest of the possible readings.
    """
    readings: list[float] = []
    for rounds in range(1, _MOST_ROUNDS + 1):
        readings = sorted([*readings, *(reading for reading in read() if least < reading < math.inf)])
        if len(readings) >= _READINGS:
            is_certain = readings[2] <= _AGREEMENT * readings[0]
            if is_certain or (rounds > 1 and readings[0] > _CLEARLY_SLOWER * rival):
                break
    if len(readings) < 2:
        raise TrialError("fault", "the board's timer gave only impossible readings")
    return readings[1]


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

    def time(self, index: int, rival: float) -> float:
        """Of a candidate that is right. Any other raises TrialError, and leaves the board ready for the next."""
        if not self._arena.alive:
            self._allocate()
        try:
            for guard, rows in zip(_GUARDS, (1, self._image.trials[index][1].height), strict=True):
                self._verify(index, guard, rows)
            return self._measure(index, rival)
        except rpc.FaultError as error:
            outcomes: dict[type, Outcome] = {
                rpc.HangError: "timeout",
                rpc.StackOverflowError: "too_large",
                rpc.OverrunError: "wrong_output",
            }
            raise TrialError(outcomes.get(type(error), "fault"), str(error)) from None

    def _verify(self, index: int, guard: int, rows: int) -> None:
        session, (candidate, exam) = self._session, self._image.trials[index]
        session.function("prepare")(self._arena, index, guard)
        stack = session.function("run", _timeout(candidate, self._board))(self._arena, index, rows).stack
        declared = candidate.needs.stack
        # A process's stack is roomy, and also takes the C library's frames and those of signals.
        if self._board.platform != "posix" and stack > declared + TRIAL_STACK + _INTERRUPT_STACK:
            raise TrialError("too_large", f"it used {stack:,} bytes of stack, and declares {declared:,}")
        session.function("judge")(self._arena, index, guard, self._findings)
        stray, first_stray, wrong, first_wrong = self._findings.numpy().tolist()
        if stray:
            cause = f"it wrote {stray:,} bytes outside its output and scratch, first at {_place(exam, first_stray)}"
            raise TrialError("wrong_output", cause)
        if wrong:
            cause = f"it differs from the reference in {wrong:,} places, first at {_place(exam, first_wrong)}"
            raise TrialError("wrong_output", cause)

    def _measure(self, index: int, rival: float) -> float:
        unit, (candidate, exam) = self._session.unit, self._image.trials[index]
        is_exact = unit == "instructions"
        repeat, least_ms = (1, 0) if is_exact else (_READINGS, _READING_MS)
        evaluate = self._session.time_evaluator("run", 1, repeat, least_ms, _timeout(candidate, self._board))

        def read() -> Sequence[float]:
            return evaluate(self._arena, index, exam.height).results * (_READINGS if is_exact else 1)

        return settle(read, candidate.task.macs / _MOST_MACS[unit], rival)
