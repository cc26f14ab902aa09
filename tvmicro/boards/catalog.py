"""Finds boards: in the package's boards.yaml, then in ./boards.yaml, then in the files of $TVMICRO_BOARDS."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from tvmicro.boards.board import Board, suggestion
from tvmicro.boards.platform import find_platform
from tvmicro.errors import UsageError
from tvmicro.resources import BOARDS_FILE

VERSION = 1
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


@lru_cache(maxsize=8)
def parse_file(content: bytes, path: Path) -> dict[str, Any]:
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
    if unknown := sorted(document.keys() - {"version", "boards"}):
        hint = suggestion(unknown[0], ["version", "boards"]) or " Boards go under `boards:`."
        raise UsageError(f"{path}: unknown key {unknown[0]!r}.{hint}")
    if (version := document.get("version", VERSION)) not in (VERSION, str(VERSION)):
        raise UsageError(f"{path} has version {version!r}, and this tvmicro reads version {VERSION}. Upgrade tvmicro.")
    return _mapping(document.get("boards") or {}, f"{path}: `boards`")


def _files() -> list[Path]:
    named = [Path(name).expanduser() for name in os.environ.get("TVMICRO_BOARDS", "").split(os.pathsep) if name]
    for path in named:
        if not path.is_file():
            raise UsageError(f"TVMICRO_BOARDS names {path}, which is not a file. Correct the variable, or unset it.")
    nearby = [path for path in [Path("boards.yaml")] if path.is_file()]
    return list(dict.fromkeys(path.resolve() for path in [BOARDS_FILE, *nearby, *named]))


def _entries() -> dict[str, _Entry]:
    entries: dict[str, _Entry] = {}
    for path in _files():
        for name, given in parse_file(path.read_bytes(), path).items():
            where = f"{path}: board {name}"
            values = _mapping(given, where)
            if isinstance(values.get("project"), str | int):
                values["project"] = str(path.parent / Path(str(values["project"])).expanduser())
            if "extends" in values:
                parent = str(values.pop("extends")).lower()
                if parent not in entries:
                    hint = suggestion(parent, entries) or " It must be a known board, or stand earlier in the file."
                    raise UsageError(f"{where} extends {parent!r}, which is unknown.{hint}")
                values = {**entries[parent].values, "aliases": (), "description": f"Based on {parent}", **values}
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
    raise UsageError(f"unknown board {name!r}.{suggestion(wanted, entries)} `tvmicro boards` lists them.")
