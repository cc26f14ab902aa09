"""A session on firmware that holds a model."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tvmicro.boards import find_board
from tvmicro.boards.access import ANY, Route
from tvmicro.boards.connection import open_session
from tvmicro.codegen import Options, Program, compile_model
from tvmicro.codegen.streaming import Streamed
from tvmicro.deploy.accuracy import Evaluation, Judging, Tally, affordable_samples, evaluate, rank_layers, real_samples
from tvmicro.deploy.arena import Arena, Progress
from tvmicro.deploy.check import CheckReport, check
from tvmicro.deploy.data import Reading, open_data
from tvmicro.deploy.firmware import ModelFirmware, build_model, within_board
from tvmicro.deploy.profile import Profile, profile
from tvmicro.deploy.samples import as_samples, has_run_axis, random_samples
from tvmicro.deploy.vectors import Vectors
from tvmicro.errors import require_type
from tvmicro.graph import Array, Graph
from tvmicro.rpc.device import Device
from tvmicro.rpc.session import Session

_RANDOM_RUNS = 4
_MOST_HOPS = 200
_SAVE = "Save arrays with numpy.savez, as input0, input1 and so on."


def _random_runs(model: Graph) -> int:
    """A stream's go on until its window has filled."""
    return _RANDOM_RUNS + (min(model.window // model.hop, _MOST_HOPS) if isinstance(model, Streamed) else 0)


def _quiet(done: int, total: int) -> None:
    pass


class ModelSession(Session):
    """State lasts from one `run` to the next. `reset`, `check`, `profile`, `evaluate` and a fault all clear it."""

    def __init__(self, device: Device, program: Program) -> None:
        super().__init__(device)
        self.program = program
        self._arena: Arena | None = None

    def _live_arena(self) -> Arena:
        if self._arena is None or not self._arena.array.alive:
            self._arena = Arena(self, self.program)
        return self._arena

    def run(self, *inputs: ArrayLike, progress: Progress = _quiet) -> list[Array]:
        """The model's outputs. Given several samples along a new first axis, each output has that axis too."""
        model, results = self.program.model, list[list[Array]]()
        samples = as_samples(model, inputs)
        for sample in samples:
            progress(len(results), len(samples))
            results.append(self._live_arena().run(sample))
        is_stacked = has_run_axis(model, list(map(np.shape, inputs)))
        return [np.stack(runs) for runs in zip(*results, strict=True)] if is_stacked else results[0]

    def forget(self) -> None:
        """Clears the model's state, and nothing else."""
        if self.program.model.states:
            self._live_arena().reset()

    def check(
        self, vectors: Vectors | str | os.PathLike[str] | None = None, progress: Progress = _quiet, **reading: Any
    ) -> CheckReport:
        """On the inputs in a file, and against its outputs too where it has them, or else on random inputs."""
        require_type(vectors, Vectors | str | os.PathLike | None, "the path of vectors", _SAVE)
        model = self.program.model
        if not vectors:
            vectors = Vectors(random_samples(model, _random_runs(model)), {})
        elif not isinstance(vectors, Vectors):
            vectors = Vectors.read(Path(vectors), model, Reading(**reading))
        return check(self._live_arena(), vectors, progress)

    def evaluate(
        self,
        data: Tally | str | os.PathLike[str],
        against: Graph | None = None,
        progress: Progress = _quiet,
        **options: Any,
    ) -> Evaluation:
        """On a file or a folder. `options` are the fields of `Reading` and `Judging`, and `against` runs on `host`."""
        require_type(data, Tally | str | os.PathLike, "the path of data", _SAVE)
        require_type(against, Graph | None, "a model to compare with", "Read it with tvmicro.load.")
        model = self.program.model
        if not isinstance(data, Tally):
            judging = Judging(**{f.name: options.pop(f.name) for f in fields(Judging) if f.name in options})
            data = Tally(open_data([Path(data)], model, Reading(**options)), judging, against)
        with on_host(against) if against else nullcontext() as other:
            result = self.tally(data, other, progress)
        data.data.report()
        if not against:
            return result
        return replace(result, layers=rank_layers(model, against, real_samples(data.data, affordable_samples(against))))

    def tally(self, tally: Tally, other: "ModelSession | None", progress: Progress) -> Evaluation:
        return evaluate(tally, self._live_arena(), other._live_arena() if other else None, progress)

    def profile(self, progress: Progress = _quiet) -> Profile:
        return profile([self._live_arena()], progress)[0]


def profile_in_turns(sessions: Sequence[ModelSession], laps: int) -> list[Profile]:
    return profile([session._live_arena() for session in sessions], _quiet, laps)


def open_model(firmware: ModelFirmware, route: Route = ANY) -> ModelSession:
    return ModelSession(open_session(firmware, route).device, firmware.program)


def on_host(model: Graph) -> ModelSession:
    host = find_board("host")
    return open_model(build_model(compile_model(model, host.target, options=within_board(Options(), host)), host))
