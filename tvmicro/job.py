"""A model, what it is to run on, and how to compile it.

Boards and tuning take longer to import than a small model takes to compile, so they load only where they are used.
"""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from tvmicro import ctext
from tvmicro.codegen import Estimator, Options, Plan, Program, compile_model, search_for
from tvmicro.codegen.streaming import stream
from tvmicro.errors import UsageError, require_type
from tvmicro.graph import Graph
from tvmicro.machine.chips import CHIPS
from tvmicro.targets import Target, find_target, on_chip

if TYPE_CHECKING:
    from tvmicro.boards import Board
    from tvmicro.deploy import ModelFirmware
    from tvmicro.tuning.replay import Replay

PathLike = str | os.PathLike[str]
STREAM_OPTIONS = ("stream", "stream_axis", "front")


@dataclass(frozen=True)
class Job:
    """A `core` is compiled for as it would be without a board. Otherwise the board gives the core, and budgets."""

    model: Graph
    core: Target | None
    board: "Board | None"
    options: Options
    records: Path | None

    @classmethod
    def of(
        cls, model: Graph, cpu: str | None, board: "Board | str | None", records: PathLike | None, **options: Any
    ) -> Self:
        require_type(model, Graph, "a model", "Read a file with tvmicro.load first.")
        model = streamed(model, options)
        core = _core(cpu, options.pop("chip", None))
        found = _board_for(core, board) if board else None
        return cls(model, core, found, Options(**options), Path(records) if records else None)

    @property
    def target(self) -> Target:
        return self.options.narrowed(self.core or (self.board.target if self.board else find_target("generic")))

    @property
    def _tailored_to(self) -> "Board | None":
        return None if self.core else self.board

    @cached_property
    def budgets(self) -> Options:
        """The options, within the board's memory if there is one."""
        if not self.board:
            return self.options
        from tvmicro.deploy import within_board

        return within_board(self.options, self.board)

    @property
    def _budgeted(self) -> Options:
        return self.budgets if self._tailored_to else self.options

    def without_board(self, **changes: Any) -> Self:
        """For the same target."""
        return replace(self, core=self.target, board=None, **changes)

    @cached_property
    def _replay(self) -> "Replay | None":
        if not self.records:
            return None
        from tvmicro.tuning.records import RecordFile
        from tvmicro.tuning.replay import Replay

        return Replay(RecordFile(self.records), self.target, self._tailored_to)

    @property
    def records_used(self) -> int:
        """By the compiles so far."""
        return self._replay.used if self._replay else 0

    def compile(self, name: str | None = None) -> Program:
        name = ctext.identifier(self.model.name) if name is None else name
        if self._replay:
            program = self._replay.compile(self.model, name, self._budgeted)
        else:
            program = compile_model(self.model, self.target, name, self._budgeted)
        if self.core and self.board:
            from tvmicro.deploy.firmware import require_fit

            require_fit(program, self.board)
        return program.placed()

    def tradeoffs(self) -> list[Plan]:
        estimator = self._replay.estimator if self._replay else Estimator(self.target)
        return search_for(self.model, estimator, self._budgeted).tradeoffs()

    def build(self) -> "ModelFirmware":
        from tvmicro.deploy import build_model

        assert self.board
        return build_model(self.compile("model"), self.board)


def streamed(model: Graph, options: dict[str, Any]) -> Graph:
    """The model as the options for a stream ask, which are taken out of `options`."""
    hop, axis, front = (options.pop(name, None) for name in STREAM_OPTIONS)
    require_type(front, Graph | None, "a model as the front end", "Read it with tvmicro.load.")
    return stream(model, hop, axis, front)


def _core(cpu: str | None, chip: str | None) -> Target | None:
    if not chip:
        return find_target(cpu) if cpu else None
    if not (found := CHIPS.get(chip.strip().lower())):
        from tvmicro.boards.catalog import find_chip

        found = find_chip(chip)
    target = on_chip(found, cpu)
    if not find_target(found.cpu).has(target.features):
        raise UsageError(f"{found.name} has a {found.cpu}, which cannot run code for {target.cpu}. Leave out the CPU.")
    return target


def _board_for(core: Target | None, name: "Board | str") -> "Board":
    from tvmicro.boards import all_boards, find_board

    board = find_board(name)
    if core and not board.target.has(core.features):
        example = next((f", such as {other.name}" for other in all_boards() if other.cpu == core.cpu), "")
        raise UsageError(f"{board.name} ({board.cpu}) cannot run code for {core.cpu}. Choose another --board{example}.")
    return board
