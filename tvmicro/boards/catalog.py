"""Finds boards and chips: in the package's boards.yaml, then in ./boards.yaml, then in the files of $TVMICRO_BOARDS."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from tvmicro.boards.board import Board
from tvmicro.boards.chips import ChipSettings, chip_named, shipped_chips
from tvmicro.boards.platform import find_platform
from tvmicro.boards.settings import suggestion
from tvmicro.errors import UsageError
from tvmicro.machine.chips import Chip
from tvmicro.resources import BOARDS_FILE

VERSION = 1
_SECTIONS = {"version", "boards", "chips"}
_NO_BREAK_SPACE = re.compile(rb"( *|[^#]*[:,-])\xc2\xa0")  # where YAML needs a plain one, as web pages have them


class _Entry(NamedTuple):
    values: Mapping[str, Any]
    where: str


class _Loader(yaml.SafeLoader):
    """YAML lets the second of two equal keys replace the first in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if (text := str(key.value).lower()) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(text)
        return super().construct_mapping(node, deep)


def _mapping(value: object, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{where} must hold `key: value` lines. See docs/boards.md for an example.")
    return {str(key).strip().lower(): item for key, item in value.items()}


@lru_cache(maxsize=16)
def parse_file(content: bytes, path: Path, section: str = "boards") -> dict[str, Any]:
    for number, text in enumerate(content.splitlines(), 1):
        if _NO_BREAK_SPACE.match(text):
            raise UsageError(f"{path}, line {number} has a no-break space. Replace each with a plain space.")
    try:
        document = _mapping(yaml.load(content, _Loader) or {}, str(path))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{path}{line}: {error.problem}. Mend the YAML there, and indent with spaces.") from None
    except yaml.YAMLError:
        raise UsageError(f"{path} is not text in UTF-8. Save it in that encoding.") from None
    except ValueError as error:
        raise UsageError(f"{path} has a value that YAML takes for a date or a number ({error}). Quote it.") from None
    if unknown := sorted(document.keys() - _SECTIONS):
        hint = suggestion(unknown[0], _SECTIONS) or " Boards go under `boards:`."
        raise UsageError(f"{path}: unknown key {unknown[0]!r}.{hint}")
    if (version := document.get("version", VERSION)) not in (VERSION, str(VERSION)):
        raise UsageError(f"{path} has version {version!r}, and this tvmicro reads version {VERSION}. Upgrade tvmicro.")
    return _mapping(document.get(section) or {}, f"{path}: `{section}`")


def _files() -> list[Path]:
    named = [Path(name).expanduser() for name in os.environ.get("TVMICRO_BOARDS", "").split(os.pathsep) if name]
    for path in named:
        if not path.is_file():
            raise UsageError(f"TVMICRO_BOARDS names {path}, which is not a file. Correct the variable, or unset it.")
    nearby = [path for path in [Path("boards.yaml")] if path.is_file()]
    return list(dict.fromkeys(path.resolve() for path in [BOARDS_FILE, *nearby, *named]))


def _extended(values: dict[str, Any], known: Mapping[str, _Entry], where: str, **reset: object) -> dict[str, Any]:
    """An entry with the keys of the one that it extends, apart from those to `reset`."""
    if "extends" not in values:
        return values
    parent = str(values.pop("extends")).lower()
    if parent not in known:
        hint = suggestion(parent, known) or " It must be a known one, or stand earlier in the file."
        raise UsageError(f"{where} extends {parent!r}, which is unknown.{hint}")
    return {**known[parent].values, **reset, **values}


def _chips() -> dict[str, _Entry]:
    entries = {name: _Entry(values, f"chip {name}") for name, values in shipped_chips().items()}
    for path in _files():
        for name, given in parse_file(path.read_bytes(), path, "chips").items():
            where = f"{path}: chip {name}"
            entries[name] = _Entry({**_extended(_mapping(given, where), entries, where), "name": name}, where)
    return entries


def _chip(name: object, chips: Mapping[str, _Entry], where: str = "") -> ChipSettings:
    try:
        return ChipSettings.parse(*chip_named(name, chips))
    except ValueError as error:
        raise UsageError(f"{where}{error} `tvmicro chips` lists them. For another, name only its CPU.") from None


def all_chips() -> list[ChipSettings]:
    return [ChipSettings.parse(*entry) for entry in _chips().values()]


def find_chip(name: str) -> Chip:
    return _chip(name, _chips()).chip


def _entries() -> dict[str, _Entry]:
    entries: dict[str, _Entry] = {}
    chips = _chips()
    for path in _files():
        for name, given in parse_file(path.read_bytes(), path).items():
            where = f"{path}: board {name}"
            values = _mapping(given, where)
            if "renode" in values and (own := path.parent / str(values["renode"])).is_file():
                values["renode"] = str(own)
            if isinstance(values.get("project"), str | int):
                values["project"] = str(path.parent / Path(str(values["project"])).expanduser())
            if values.get("chip"):
                chip = _chip(values["chip"], chips, f"{where}: ")
                values = {**values, "cpu": values.get("cpu") or chip.cpu, "chip": chip}
            based = f"Based on {str(values.get('extends')).lower()}"
            values = _extended(values, entries, where, aliases=(), description=based)
            entries[name] = _Entry({**values, "name": name}, where)
    return entries


def parse_board(values: Mapping[str, Any], where: str) -> Board:
    if "platform" not in values:
        hints = (f" It has {key!r}.{hint}" for key in values if (hint := suggestion(key, ["platform", "extends"])))
        raise UsageError(f"{where} needs the key `extends` or `platform`.{next(hints, ' See docs/boards.md.')}")
    try:
        board_type: type[Board] = find_platform(str(values["platform"]).strip().lower()).board_type
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None
    return board_type.parse(values, where)


def all_boards() -> list[Board]:
    return [parse_board(*entry) for entry in _entries().values()]


def find_board(name: str | Board) -> Board:
    if isinstance(name, Board):
        return name
    entries = _entries()
    wanted = str(name).strip().lower()
    if wanted in entries:
        return parse_board(*entries[wanted])
    for board in all_boards():
        if wanted in map(str.lower, board.aliases):
            return board
    if carriers := [board.name for board in all_boards() if board.chip and board.chip.name == wanted]:
        raise UsageError(f"{name} is a chip. Give it with --chip, or choose a board with it: {', '.join(carriers)}.")
    raise UsageError(f"unknown board {name!r}.{suggestion(wanted, entries)} `tvmicro boards` lists them.")
