"""Arguments that several commands share."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

import click

from tvmicro import frontends
from tvmicro.codegen.options import Goal, Options
from tvmicro.graph import Graph

Command = Callable[..., Any]
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
_UNITS = {"": 1, "k": 1024, "m": 1024**2}


def _size(text: str) -> int:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([km])i?)?b?", text.strip().lower())):
        raise ValueError(f"{text!r} is no size. Write bytes, or 64K or 1.5M, where K is 1024.")
    return int(float(match[1]) * _UNITS[match[2] or ""])


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    if not (match := re.fullmatch(r"(?:(.+)[=:])? *[\[(]?(\d+(?: *[,x] *\d+)*)[\])]?", text.strip())):
        raise ValueError(f"{text!r} is no shape. Write NAME=1,49,10, or only the numbers for a model with one input.")
    return match[1] or "", tuple(map(int, re.findall(r"\d+", match[2])))


def together(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


@dataclass(frozen=True)
class Job:
    """A model and how to compile it."""

    model: Graph
    options: Options
    records: Path | None

    def with_sections(self, **sections: Any) -> "Job":
        return replace(self, options=replace(self.options, **sections))


def job_options(command: Command) -> Command:
    """Adds MODEL and the compiler's options, and passes them on as `job`."""

    @together(
        click.argument("model", type=EXISTING_FILE),
        click.option(
            "--input-shape", type=_named_shape, multiple=True, metavar="NAME=1,2,3", help="Fix an input's shape."
        ),
        click.option("--records", type=NEW_FILE, help="Tuning records."),
        click.option(
            "--optimize", type=click.Choice(get_args(Goal), False), default="speed", help="What to put first."
        ),
        click.option("--ram", type=_size, metavar="SIZE", help="A budget for arena and stack, such as 64K."),
        click.option("--flash", type=_size, metavar="SIZE", help="A budget for code and weights."),
    )
    @functools.wraps(command)
    def with_job(model: Path, input_shape: Any, records: Path | None, **rest: Any) -> Any:
        options = Options(*(rest.pop(key) for key in ("optimize", "ram", "flash")))
        return command(job=Job(frontends.load(model, dict(input_shape) or None), options, records), **rest)

    return with_job


board_option = click.option("--board", required=True, help="One that `tvmicro boards` lists.")
link_options = together(
    click.option("--port", help="The board's serial port or URL, where it is not to be found by itself."),
    click.option("--probe-serial", help="The debug probe to use, where several are attached."),
)
