"""What a new port starts from: tvmicro's folder, callbacks to fill in, and an entry in boards.yaml."""

import os
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import yaml

from tvmicro.boards.catalog import VERSION, parse_board, parse_file
from tvmicro.boards.external import PLATFORM, ExternalBoard
from tvmicro.boards.external.folder import NAME, install
from tvmicro.boards.firmware import room
from tvmicro.boards.server import server_application
from tvmicro.errors import UsageError
from tvmicro.files import write_file
from tvmicro.module import Module
from tvmicro.resources import render

CALLBACKS = "tvmicro_callbacks.c"


@dataclass(frozen=True)
class Skeleton:
    board: str
    written: list[str]
    kept: list[str]


def _with_entry(path: Path, name: str, keys: Mapping[str, str]) -> str | None:
    """The file's text with the board at its end, and its comments kept. None if the board is there already."""
    content = path.read_bytes() if path.is_file() else b""
    before = parse_file(content, path)
    if name in before:
        return None
    entry = yaml.safe_dump({name: dict(keys)}, sort_keys=False, allow_unicode=True, width=1000)
    text = content.decode(errors="replace").rstrip()
    indent = next((line[: -len(line.lstrip())] for line in text.splitlines() if _is_indented(line)), "  ")
    for heading in ("", "\nboards:") if text else (f"version: {VERSION}\nboards:",):
        changed = f"{text}{heading}\n{textwrap.indent(entry, indent)}"
        with suppress(UsageError):
            if parse_file(changed.encode(), path) == before | {name: keys}:
                return changed
    raise UsageError(f"the board cannot be added at the end of {path}. Put this under its `boards:`, by hand:\n{entry}")


def _is_indented(line: str) -> bool:
    return line.startswith(" ") and line.lstrip()[:1] not in ("", "#")


def write_skeleton(project: Path, name: str, given: Mapping[str, str], boards_file: Path) -> Skeleton:
    """Keeps the callbacks and the entry where they exist."""
    keys = {"platform": "external", "project": os.path.relpath(project, boards_file.parent), **given}
    board = parse_board({**keys, "name": name}, f"board {name}")
    assert isinstance(board, ExternalBoard)
    if (memory := room(board).ram // 16 * 16) <= 0:
        raise UsageError(f"{board.ram:,} bytes of RAM leave none for a model. Give a size such as 256K.")
    files = {
        project / CALLBACKS: render("port/tvmicro_callbacks.c.j2", memory=memory),
        boards_file: _with_entry(boards_file, board.name, keys),
    }
    if (project / CALLBACKS).exists():
        files[project / CALLBACKS] = None
    install(project, PLATFORM.render(server_application(Module({}, ()), board), board))
    for path, text in files.items():
        if text:
            write_file(path, text)
    written = [str(project / NAME), *(str(path) for path, text in files.items() if text)]
    return Skeleton(board.name, written, [str(path) for path, text in files.items() if not text])
