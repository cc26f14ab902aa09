"""What all commands print with. Results go to standard output, everything else to standard error."""

import json
import logging
import sys
from collections.abc import Mapping

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def printable(text: object) -> str:
    """Names come from files, and must not be able to drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def say(text: str) -> None:
    print(printable(text), flush=True)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def print_json(result: Mapping[str, object]) -> None:
    print(json.dumps(result), flush=True)


class NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())
