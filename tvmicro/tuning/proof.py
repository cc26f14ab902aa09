"""Whole models on the board: whether the trials' choice is right, and which of its layers gain."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import ExitStack

from tvmicro.codegen import Program
from tvmicro.deploy import ModelSession, Profile, build_model, open_model
from tvmicro.deploy.session import profile_in_turns
from tvmicro.errors import Error
from tvmicro.tuning.lab import Station
from tvmicro.tuning.trial import shares_its_processor
from tvmicro.tuning.workloads import plan_name, task_name

_LAPS = 17


class WrongModelError(Error):
    """A whole model is wrong on the board."""


def identity(program: Program) -> Hashable:
    return plan_name(program.plan.steps), tuple(program.plan.schedule.calls)


class Prover:
    """Flashes no more often than it must."""

    def __init__(self, station: Station) -> None:
        self._station, self.flashes = station, 0
        self.cycles_per_second: int | None = None
        self._profiles: dict[Program, Profile] = {}
        self._checked: set[Hashable] = set()
        self._on_board: Program | None = None

    def _open(self, program: Program) -> ModelSession:
        board = self._station.board
        session = open_model(build_model(program, board), self._station.route)
        self.flashes, self._on_board = self.flashes + 1, program
        self.cycles_per_second = session.device.clock.ticks_per_second if board.physical else None
        return session

    def _check(self, session: ModelSession) -> None:
        if identity(session.program) not in self._checked and (difference := session.check().difference):
            raise WrongModelError(f"{difference} on {session.board_name}")
        self._checked.add(identity(session.program))

    def compare(self, programs: Sequence[Program]) -> dict[Program, Profile]:
        """The last is the newcomer, and is checked first. Where times drift, all run side by side."""
        if shares_its_processor(self._station.board):
            with ExitStack() as stack:
                sessions = [stack.enter_context(self._open(program)) for program in programs]
                self._check(sessions[-1])
                return dict(zip(programs, profile_in_turns(sessions, _LAPS), strict=True))
        for program in programs:
            if program not in self._profiles:
                with self._open(program) as session:
                    if program is programs[-1]:
                        self._check(session)
                    self._profiles[program] = session.profile()
        return {program: self._profiles[program] for program in programs}

    def install(self, program: Program) -> None:
        """Leaves it on the board, checked."""
        is_elsewhere = self._station.board.physical and program is not self._on_board
        if identity(program) not in self._checked or is_elsewhere:
            with self._open(program) as session:
                self._check(session)


def times_before(after: Profile, before: Profile) -> list[float]:
    """By the steps of `after`. Plans may fuse differently, so an old step goes to the first that shares a layer."""
    times = [0.0] * len(after.layers)
    for old, time in zip(before.layers, before.times, strict=True):
        same = (n for n, new in enumerate(after.layers) if (new.layers, new.name) == (old.layers, old.name))
        sharing = (n for n, new in enumerate(after.layers) if set(new.layers) & set(old.layers))
        if (place := next(same, next(sharing, None))) is not None:
            times[place] += time
    return times


def gains_by_task(program: Program, after: Profile, before: Profile) -> dict[str, float]:
    gains = defaultdict[str, float](float)
    for layer, old, new in zip(after.layers, times_before(after, before), after.times, strict=True):
        gains[task_name(program.plan.steps[layer.step].node)] += old - new
    return gains
