"""What all commands print with. Results go to standard output, everything else to standard error."""

import io
import json
import logging
import os
import sys
from collections.abc import Mapping
from pathlib import Path

import click

from tvmicro.errors import printable
from tvmicro.files import write_file, writing

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


class _Stream(io.TextIOWrapper):
    """After a failed write it discards all, so that neither the report of that nor the exit fails again."""

    def write(self, text: str) -> int:
        if text == "":  # click probes a stream so, and would swallow the one failure
            return 0
        try:
            super().write(text)
            self.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            if self is sys.stdout:  # a note that is lost is no reason to stop
                with writing("standard output"):
                    raise
        return len(text)


def guard_streams() -> None:
    for name in ("stdout", "stderr"):
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            setattr(sys, name, _Stream(stream.buffer, stream.encoding, "backslashreplace"))


def say(text: str) -> None:
    print(printable(text), flush=True)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def print_json(result: Mapping[str, object]) -> None:
    print(json.dumps(result), flush=True)


def save(path: Path, content: str) -> None:
    """A file beside the command's result."""
    write_file(path, content)
    note(f"Wrote {path}")


class NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())
