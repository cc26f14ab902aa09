import shlex
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, get_args

import click

from tvmicro.boards import Board
from tvmicro.boards.zephyr.board import ZephyrBoard
from tvmicro.cli.data import reading_options
from tvmicro.cli.grouping import Sectioned
from tvmicro.cli.options import EXISTING_FILE, FOLDER, board_option, job_options, section_options
from tvmicro.cli.output import json_option, note, print_json, say
from tvmicro.deploy.data import Dataset, Reading, open_data
from tvmicro.deploy.samples import Sample
from tvmicro.errors import UsageError
from tvmicro.job import Job
from tvmicro.projects import write_project
from tvmicro.projects.manifest import Kind


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not text in UTF-8. Save it in that encoding.") from None


def _configured(
    board: Board, kconfig: tuple[str, ...], overlay: tuple[Path, ...], west: str | None, **general: str | None
) -> Board:
    changes: dict[str, object] = {key: value for key, value in general.items() if value is not None}
    if isinstance(board, ZephyrBoard):
        texts = [board.overlay, *map(_text, overlay)]
        changes |= {"kconfig": (*board.kconfig, *kconfig), "overlay": "\n".join(texts), "west": west or board.west}
    elif kconfig or overlay or west:
        raise UsageError(f"--kconfig, --overlay and --west are for Zephyr, which {board.name} does not run. Drop them.")
    return board.changed(**changes)


def _first_sample(data: Dataset) -> Sample:
    sample = data.sample(next(data.read([0])))
    data.report()
    if len(data) > 1:
        note(f"The input holds {len(data)} samples. The first is built in.")
    return sample


@click.command("project", cls=Sectioned)
@board_option
@click.option("-o", "--output", type=FOLDER, required=True, help="The project's folder.")
@click.option("--kind", type=click.Choice(get_args(Kind), False), default="host-driven", show_default=True)
@click.option("--name", help="The prefix of the model's files and functions.")
@click.option("--input", "inputs", type=EXISTING_FILE, multiple=True, help="A standalone project's sample.")
@click.option("--stack", metavar="SIZE", help="The stack's size. By default, what the model needs.")
@click.option("--baud", metavar="RATE", help="The serial link's speed.")
@click.option("--kconfig", multiple=True, metavar="CONFIG_X=y", help="A further line for Zephyr's prj.conf.")
@click.option("--overlay", type=EXISTING_FILE, multiple=True, help="A further devicetree overlay for Zephyr.")
@click.option("--west", metavar="COMMAND", help="How to start Zephyr's west.")
@click.option("--force", is_flag=True, help="Replace files that you have edited, keeping each as NAME.orig.")
@job_options
@reading_options
@section_options
@json_option
def command(
    job: Job,
    output: Path,
    kind: Kind,
    name: str | None,
    inputs: tuple[Path, ...],
    reading: Reading,
    force: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Write a firmware project around MODEL, or bring one up to date."""
    assert job.board
    board = _configured(job.board, **settings)
    sample = _first_sample(open_data(inputs, job.model, reading)) if inputs else None
    # Under the name that tvmicro.build uses, host-driven firmware is the build that tvmicro.attach expects.
    program = replace(job, board=board).compile(name or ("model" if kind == "host-driven" else None))
    changes = write_project(program, board, output, kind, sample, force)
    if as_json:
        print_json({"folder": str(output), "board": board.name, "kind": kind, "name": program.name, **asdict(changes)})
        return
    say(f"Wrote a {kind} project for {board.name} in {output}.")
    if changes.kept:
        say(f"Kept your edits in {', '.join(changes.kept)}.")
    if changes.saved:
        say(f"Your edits are now in {', '.join(changes.saved)}.")
    say(f"Next: tvmicro flash {shlex.quote(str(output))}")
