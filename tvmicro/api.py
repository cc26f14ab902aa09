"""The functions that `import tvmicro` offers. docs/python.md describes them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

from tvmicro import boards, ctext, te
from tvmicro.boards import Board, Firmware
from tvmicro.codegen import Estimator, Options, Plan, Program, compile_model, search_for
from tvmicro.deploy import ModelFirmware, ModelSession, build_model, open_model, within_board
from tvmicro.errors import UsageError
from tvmicro.frontends import load
from tvmicro.graph import Graph
from tvmicro.graph.custom import register_operator
from tvmicro.module import Module
from tvmicro.rpc.session import Session
from tvmicro.targets import Target, find_target

__all__ = ["attach", "build", "compile", "connect", "load", "register_operator"]

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Job:
    """A model, what it is to run on, and how to compile it."""

    model: Graph
    target: Target
    board: Board | None
    options: Options
    records: Path | None

    @classmethod
    def of(
        cls, model: Graph, cpu: str | None, board: Board | str | None, records: PathLike | None, **options: Any
    ) -> "Job":
        if not isinstance(model, Graph):
            raise UsageError(f"expected a model, got {type(model).__name__}. Read a file with tvmicro.load first.")
        if cpu and board:
            raise UsageError("a board already has its CPU. Give one or the other.")
        found = boards.find_board(board) if board else None
        target = found.target if found else find_target(cpu or "generic")
        return cls(model, target, found, Options(**options), Path(records) if records else None)

    def estimator(self) -> Estimator:
        return Estimator(self.target)

    def compile(self, name: str | None = None) -> Program:
        options = within_board(self.options, self.board) if self.board else self.options
        name = ctext.identifier(self.model.name) if name is None else name
        return compile_model(self.model, self.target, name, options, self.estimator())

    def tradeoffs(self) -> list[Plan]:
        options = within_board(self.options, self.board) if self.board else self.options
        return search_for(self.model, self.estimator(), options).tradeoffs()

    def build(self) -> ModelFirmware:
        assert self.board
        return build_model(self.compile("model"), self.board)


def compile(
    model: Graph,
    cpu: str | None = None,
    *,
    board: Board | str | None = None,
    name: str | None = None,
    records: PathLike | None = None,
    **options: Any,
) -> Program:
    """C for a core, or for a board and within its memory. `options` are the fields of `Options`."""
    return Job.of(model, cpu, board, records, **options).compile(name)


@overload
def build(source: Graph, board: Board | str, *, records: PathLike | None = None, **options: Any) -> ModelFirmware: ...
@overload
def build(source: Mapping[str, te.Definition], board: Board | str) -> Firmware: ...
def build(
    source: Graph | Mapping[str, te.Definition], board: Board | str, *, records: PathLike | None = None, **options: Any
) -> Firmware:
    """Host-driven firmware for a model, or for functions by name."""
    if not isinstance(source, Mapping):
        return Job.of(source, None, board, records, **options).build()
    if records or options:
        raise UsageError("records and compiler options are for models. Give a function its choices with te.bind.")
    modules = [te.lower(name, definition) for name, definition in source.items()]
    files = {name: text for module in modules for name, text in module.files.items()}
    return boards.build_firmware(Module(files, tuple(f for module in modules for f in module.functions)), board)


@overload
def connect(firmware: ModelFirmware, port: str | None = None, probe_serial: str | None = None) -> ModelSession: ...
@overload
def connect(firmware: Firmware, port: str | None = None, probe_serial: str | None = None) -> Session: ...
def connect(firmware: Firmware, port: str | None = None, probe_serial: str | None = None) -> Session:
    """Flashes or starts the firmware, and opens a session on it."""
    if isinstance(firmware, ModelFirmware):
        return open_model(firmware, port, probe_serial)
    return boards.open_session(firmware, port, probe_serial)


def attach(port_or_url: PathLike, firmware: Firmware | None = None, baud: int | None = None) -> Session:
    """Joins a running board. Given its firmware, the build is checked, and a model can be run."""
    session = boards.attach(port_or_url, firmware, baud)
    return ModelSession(session.device, firmware.program) if isinstance(firmware, ModelFirmware) else session
