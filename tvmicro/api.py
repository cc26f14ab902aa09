"""The functions that `import tvmicro` offers. docs/python.md describes them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, overload

from numpy.typing import ArrayLike

from tvmicro import boards, te
from tvmicro.boards import Board, Firmware
from tvmicro.boards.access import Place, Route
from tvmicro.boards.connection import attach_session, open_session
from tvmicro.boards.firmware import build_firmware
from tvmicro.codegen import Options, Program
from tvmicro.deploy import ModelFirmware, ModelSession, open_model
from tvmicro.errors import UsageError, require_type
from tvmicro.frontends import load
from tvmicro.graph import Graph
from tvmicro.graph.custom import register_operator
from tvmicro.job import Job, PathLike, streamed
from tvmicro.module import Module
from tvmicro.rpc.session import Session
from tvmicro.tuning.functions import TunedFunctions, replay_functions, tune_functions
from tvmicro.tuning.models import TunedModel, tune_model
from tvmicro.tuning.records import RecordFile
from tvmicro.tuning.search import Settings, Status
from tvmicro.tuning.stations import at_places, stations

__all__ = ["attach", "build", "compile", "connect", "load", "register_operator", "tune"]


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
def build(
    source: Graph, board: Board | str, *, cpu: str | None = None, records: PathLike | None = None, **options: Any
) -> ModelFirmware: ...
@overload
def build(source: Mapping[str, te.Definition], board: Board | str, *, records: PathLike | None = None) -> Firmware: ...
def build(
    source: Graph | Mapping[str, te.Definition],
    board: Board | str,
    *,
    cpu: str | None = None,
    records: PathLike | None = None,
    **options: Any,
) -> Firmware:
    """Host-driven firmware for a model, or for functions by name."""
    if not isinstance(source, Mapping):
        return Job.of(source, cpu, board, records, **options).build()
    if cpu or options:
        raise UsageError("compiler options are for models. Give a function its choices with te.bind.")
    if records:
        source = replay_functions(source, RecordFile(Path(records)), boards.find_board(board))
    modules = [te.lower(name, definition, boards.find_board(board).target) for name, definition in source.items()]
    files = {name: text for module in modules for name, text in module.files.items()}
    return build_firmware(Module(files, tuple(f for module in modules for f in module.functions)), board)


@overload
def connect(
    firmware: ModelFirmware,
    port: str | None = None,
    probe_serial: str | None = None,
    *,
    place: Place | str | None = None,
    wait: float = 0,
) -> ModelSession: ...
@overload
def connect(
    firmware: Firmware,
    port: str | None = None,
    probe_serial: str | None = None,
    *,
    place: Place | str | None = None,
    wait: float = 0,
) -> Session: ...
def connect(
    firmware: Firmware,
    port: str | None = None,
    probe_serial: str | None = None,
    *,
    place: Place | str | None = None,
    wait: float = 0,
) -> Session:
    """Flashes or starts the firmware, and opens a session on it."""
    require_type(firmware, Firmware, "firmware", "Make it with tvmicro.build(model, board).")
    route = Route(port, probe_serial, place, wait)
    return open_model(firmware, route) if isinstance(firmware, ModelFirmware) else open_session(firmware, route)


def attach(port_or_url: PathLike, firmware: Firmware | None = None, baud: int | None = None) -> Session:
    """Joins a running board. Given its firmware, the build is checked, and a model can be run."""
    session = attach_session(port_or_url, firmware, baud)
    return ModelSession(session.device, firmware.program) if isinstance(firmware, ModelFirmware) else session


def _several(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given] if given else []


@overload
def tune(source: Graph, board: Board | str | Sequence[Board | str], **settings: Any) -> TunedModel: ...
@overload
def tune(
    source: Mapping[str, te.Definition], board: Board | str | Sequence[Board | str], **settings: Any
) -> TunedFunctions: ...
def tune(
    source: Graph | Mapping[str, te.Definition],
    board: Board | str | Sequence[Board | str],
    *,
    records: PathLike | None = None,
    port: str | Sequence[str] | None = None,
    probe_serial: str | Sequence[str] | None = None,
    place: str | Sequence[str] | None = None,
    wait: float = 0,
    inputs: Mapping[str, Sequence[ArrayLike]] | None = None,
    progress: Callable[[Status], None] = lambda status: None,
    **settings: Any,
) -> TunedModel | TunedFunctions:
    """Finds the fastest correct kernels for a model, or choices for functions by name, on one board or several.

    `settings` are the fields of `Settings` and, for a model, of `Options`. docs/tuning.md describes them.
    """
    if not isinstance(source, Graph | Mapping):
        raise UsageError(f"cannot tune a {type(source).__name__}. Give a model, or a dict of functions by name.")
    search = Settings(**{field.name: settings.pop(field.name) for field in fields(Settings) if field.name in settings})
    if isinstance(source, Graph):
        source = streamed(source, settings)
    known = {field.name for field in fields(Options)} if isinstance(source, Graph) else {"inputs"}
    if unknown := sorted(({*settings, "inputs"} if inputs else set(settings)) - known):
        raise UsageError(f"{unknown[0]!r} is no setting for tuning this. See docs/tuning.md for those that there are.")
    file = RecordFile(Path(records) if records else None, must_exist=False)
    with at_places(stations(*map(_several, (board, port, probe_serial))), _several(place), wait) as found:
        if isinstance(source, Graph):
            return tune_model(source, found, file, search, Options(**settings), progress)
        return tune_functions(source, inputs or {}, found, file, search, progress)
