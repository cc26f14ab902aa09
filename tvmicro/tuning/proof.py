"""Whole models on the board: whether the trials' choice is right, and which of its layers gain."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import ExitStack, suppress

from tvmicro.codegen import BudgetError, Options, Program
from tvmicro.deploy import ModelSession, Profile, build_model, open_model
from tvmicro.deploy.session import profile_in_turns
from tvmicro.errors import Error
from tvmicro.graph import Graph
from tvmicro.rpc import FaultError
from tvmicro.rpc.timing import format_time
from tvmicro.tuning.replay import Replay
from tvmicro.tuning.stations import Station
from tvmicro.tuning.trial import shares_its_processor
from tvmicro.tuning.workloads import plan_name, task_name

_LAPS = 17
_NOTABLE_LOSS = 0.01  # of the whole time; less is not worth another flash


class WrongModelError(Error):
    """A whole model is wrong on the board."""


def _identity(program: Program) -> Hashable:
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
        if _identity(session.program) not in self._checked and (difference := session.check().difference):
            raise WrongModelError(f"{difference} on {session.board_name}")
        self._checked.add(_identity(session.program))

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
        if _identity(program) not in self._checked or is_elsewhere:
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


def _gains_by_task(program: Program, after: Profile, before: Profile) -> dict[str, float]:
    gains = defaultdict[str, float](float)
    for layer, old, new in zip(after.layers, times_before(after, before), after.times, strict=True):
        gains[task_name(program.plan.steps[layer.step].node)] += old - new
    return gains


class Contest:
    """The untuned model against the trials' choice and, where some of its layers lose, against only those that gain."""

    def __init__(self, model: Graph, options: Options, replay: Replay, prover: Prover) -> None:
        self._model, self._options, self._replay, self._prover = model, options, replay, prover
        self.tuned, self.untuned = replay.tuned(model, "model", options), replay.untuned(model, "model", options)
        self.winner, self.profiles = self.untuned, dict[Program, Profile]()
        self.rejected: str | None = None
        self.gained: tuple[str, ...] | None = None

    def _enter(self, program: Program) -> str | None:
        """Why it is out, if it is wrong."""
        try:
            self.profiles = self._prover.compare([*(self.profiles or [self.untuned]), program])
        except (WrongModelError, FaultError) as error:
            return str(error).rstrip(".")
        return None

    def _race(self) -> None:
        gains = _gains_by_task(self.tuned, self.profiles[self.tuned], self.profiles[self.untuned])
        gained = tuple(task for task, gain in gains.items() if gain > 0)
        lost = -sum(gain for gain in gains.values() if gain < 0)
        after, before = self.profiles[self.tuned].total, self.profiles[self.untuned].total
        if gained and (after > before or lost > _NOTABLE_LOSS * before):
            with suppress(BudgetError):
                partly = self._replay.partly_tuned(self._model, "model", self._options, gained)
                if _identity(partly) not in map(_identity, self.profiles):
                    self._enter(partly)
        self.winner = min([self.tuned, *self.profiles], key=lambda program: self.profiles[program].total)
        if self.winner is not self.tuned:
            loser, winner = self.profiles[self.tuned], self.profiles[self.winner]
            slow, fast = (format_time(profile.total, profile.unit) for profile in (loser, winner))
            self.rejected = f"the whole model took {slow} on {loser.board}, against {fast}"
            self.gained = None if self.winner is self.untuned else gained

    def run(self) -> None:
        if _identity(self.tuned) != _identity(self.untuned):
            self.rejected = self._enter(self.tuned)
            if not self.rejected:
                self.winner = self.tuned
                if self._options.optimize == "speed":
                    self._race()
        try:
            self.profiles = self.profiles or self._prover.compare([self.untuned])
            self._prover.install(self.winner)
        except WrongModelError as error:
            raise Error(f"even untuned, {error}. See `tvmicro check`, and please report it.") from None
