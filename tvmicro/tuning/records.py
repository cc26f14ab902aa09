"""The file of tuning records: JSON Lines, which only ever grows. docs/tuning.md describes the keys."""

import json
import logging
import re
import threading
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

import pydantic
import pydantic_core

from tvmicro.boards import Board, BuildError
from tvmicro.boards.gcc import GccBoard
from tvmicro.boards.platform import find_platform
from tvmicro.boards.tools import find_tool
from tvmicro.errors import UsageError
from tvmicro.files import writing

VERSION = 1
log = logging.getLogger(__name__)

Config = Mapping[str, bool | int | float | str | None]
Outcome = Literal["ok", "wrong_output", "fault", "timeout", "too_large", "build_error"]
_Positive = Annotated[float, pydantic.Field(gt=0, allow_inf_nan=False)]
_CASELESS = ("board", "cpu", "task", "plan", "outcome", "unit")


def _plain(text: str) -> str:
    """The same in any letter case, and with any kind of space."""
    return " ".join(text.lower().split())


def config_key(config: Config) -> str:
    """The same in any letter case, and whether a number is written 4, 4.0 or "4"."""
    choices = {name.lower(): str(value).lower().removesuffix(".0") for name, value in config.items()}
    if choices.get("family", "").endswith("_dsp"):
        choices.pop("dual_issue", None)  # older records have it, but the core's timings now order the instructions
    return str(sorted(choices.items()))


def compiler_of(board: Board) -> str | None:
    """The toolchain and the board's flags, less the folders that differ between computers. None if it is missing."""
    if isinstance(board, GccBoard) and not find_tool(board.compiler).ok:
        return None
    try:
        toolchain = re.sub(r"""[^\s('"]*[/\\]""", "", find_platform(board.platform).toolchain(board))
    except BuildError:
        return None
    mcpu = getattr(board, "mcpu", None)
    return " ".join([toolchain, *([f"-mcpu={mcpu}"] if mcpu else []), *board.cflags])


class _Line(pydantic.BaseModel, frozen=True):
    version: int = VERSION
    board: str
    cpu: str
    compiler: str

    @property
    def source(self) -> tuple[str, str]:
        """Times from one source can be compared."""
        return self.board, _plain(self.compiler)


class Record(_Line, frozen=True):
    """One trial. The last three are the compiler's static estimates, where it has any."""

    task: str
    config: Config
    kernel_version: int
    outcome: Outcome
    cause: str | None = None
    time: _Positive | None = None
    unit: str
    cycles: _Positive | None = None
    flash: int | None = None
    scratch: int | None = None

    @pydantic.model_validator(mode="after")
    def _timed_if_ok(self) -> Self:
        if (self.outcome == "ok") != (self.time is not None):
            raise ValueError("a trial has a time if and only if it is ok")
        return self

    @cached_property
    def key(self) -> str:
        return config_key(self.config)


class Verdict(_Line, frozen=True):
    """What the board said of a whole model's choice of kernels. The last one on a plan holds.

    Of a rejected plan, the times of the tasks that `gained` still apply.
    """

    plan: str
    rejected: str | None = None
    gained: tuple[str, ...] | None = None


def _parse(text: str) -> Record | Verdict:
    given = json.loads(text)
    if not isinstance(given, dict):
        raise ValueError("not a record")
    values = {key.lower(): value for key, value in given.items()}
    values |= {key: _plain(values[key]) for key in _CASELESS if isinstance(values.get(key), str)}
    if values.get("version") not in (VERSION, str(VERSION)):
        raise ValueError(f"its version is {values.get('version')!r}, and this tvmicro reads version {VERSION}")
    try:
        return (Verdict if "plan" in values else Record).model_validate(values)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise ValueError(": ".join([*map(str, first["loc"][:1]), first["msg"]])) from None


def _is_torn(text: str) -> bool:
    """Whether this is the start of a line that a killed run did not finish."""
    with suppress(ValueError):
        json.loads(text)
        return False
    with suppress(ValueError):
        return isinstance(pydantic_core.from_json(text, allow_partial=True), dict)
    return False


class RecordFile:
    """Without a path, the records live only in memory."""

    def __init__(self, path: Path | None, must_exist: bool = True) -> None:
        self.path, self._lock = path, threading.Lock()
        self.lines: list[Record | Verdict] = []
        self._torn = ""
        if path and path.exists():
            self._read(path)
        elif path and must_exist:
            raise UsageError(f"there is no records file {path}. Correct the path, or make it with `tvmicro tune`.")
        if path and must_exist and not self.lines:
            log.warning("%s holds no records, so nothing is tuned. Fill it with `tvmicro tune`.", path)

    def _read(self, path: Path) -> None:
        try:
            lines = path.read_text("utf-8-sig").split("\n")
        except UnicodeError:
            raise UsageError(f"{path} is not text in UTF-8. Name a file of tuning records, in that encoding.") from None
        if _is_torn(lines[-1]):
            self._torn = lines.pop()
            log.warning("%s: skipped the last line, which was cut short.", path)
        problems = []
        for number, line in enumerate(lines, 1):
            try:
                self.lines += [_parse(line)] if line.strip() else []
            except ValueError as error:
                problems.append(f"line {number} ({'not JSON' if isinstance(error, json.JSONDecodeError) else error})")
        if problems and not self.lines:
            raise UsageError(
                f"{path} holds no tuning record that can be read: {problems[0]}. "
                "Name a file that this version of `tvmicro tune` wrote, with one record on each line."
            )
        if problems:
            more = f" and {len(problems) - 3} more" if len(problems) > 3 else ""
            log.warning("%s: skipped %s%s.", path, ", ".join(problems[:3]), more)

    def prepare_to_append(self) -> None:
        """Makes sure that the file can be written, and that it ends with a whole line."""
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with writing(self.path), self.path.open("ab+") as file:
                file.seek(0)
                content = file.read()
                if self._torn and content.endswith(self._torn.encode()):
                    content = content.removesuffix(self._torn.encode())
                    file.truncate(len(content))
                if content.decode("utf-8-sig")[-1:] not in ("", "\n"):
                    file.write(b"\n")

    def append(self, line: Record | Verdict) -> None:
        with self._lock:
            if self.path:
                with writing(self.path), self.path.open("ab") as file:
                    file.write(json.dumps(line.model_dump(exclude_none=True)).encode() + b"\n")
            self.lines.append(line)

    def records(self, board: Board, warn: bool = True) -> list[Record]:
        return [line for line in self.for_target(board.cpu, board, warn) if isinstance(line, Record)]

    def for_target(self, cpu: str, board: Board | None, warn: bool = True) -> list[Record | Verdict]:
        """Of that board with its present compiler or, without one, of any board with that core."""
        compiler = compiler_of(board) if board else None

        def objection(line: _Line) -> str | None:
            if line.cpu != cpu:
                return f"for {line.cpu}, not {cpu}"
            if board and line.board != board.name:
                return f"from {line.board}, not {board.name} (with --cpu they would apply)"
            if compiler and _plain(line.compiler) != _plain(compiler):
                return f"made with {line.compiler}, not {compiler} (tune again)"
            return None

        objections = [(line, objection(line)) for line in list(self.lines)]
        if warn:
            self.report_skipped(Counter(reason for _, reason in objections if reason))
        return [line for line, reason in objections if not reason]

    def report_skipped(self, reasons: Mapping[str, int]) -> None:
        for reason, count in reasons.items():
            if count:
                log.warning("%s: skipped %d record%s %s.", self.path, count, "" if count == 1 else "s", reason)
