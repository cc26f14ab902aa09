"""Arguments that several commands share."""

import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args

import click

from tvmicro import frontends
from tvmicro.cli.grouping import Command, together, under
from tvmicro.codegen.options import Goal, Options
from tvmicro.graph.custom import load_operators
from tvmicro.job import STREAM_OPTIONS, Job
from tvmicro.machine.chips import CHIPS
from tvmicro.sizes import parse_size
from tvmicro.targets import TARGETS

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
_compiling, _placing = under("Compiling"), under("Placing in memory")


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    if not (match := re.fullmatch(r"(?:(.+)[=:])? *[\[(]?(\d+(?: *[,x] *\d+)*)[\])]?", text.strip())):
        raise ValueError(f"{text!r} is no shape. Write NAME=1,49,10, or only the numbers for a model with one input.")
    return match[1] or "", tuple(map(int, re.findall(r"\d+", match[2])))


def _cycles(text: str) -> int:
    if not (match := re.fullmatch(r"(\d+(?:[,_ ]\d{3})*) ?([kM]?)", text.strip().replace("K", "k"))):
        raise ValueError(f"{text!r} is no number of cycles. Write it as 100000, 100k or 1M.")
    return int(re.sub(r"\D", "", match[1])) * {"": 1, "k": 1000, "M": 1_000_000}[match[2]]


def _keep_inputs(read: Sequence[Path | None], written: Sequence[Path | None]) -> None:
    for source, target in itertools.product(filter(None, read), filter(None, written)):
        if source.exists() and target.exists() and target.samefile(source):
            raise click.UsageError(f"{target} is also an input. Write to another file.")


def job_options(command: Command) -> Command:
    """Adds MODEL and the compiler's options. With those below that the command has, they reach it as `job`."""

    @together(
        click.argument("model", type=click.Path(path_type=Path)),
        _compiling("--optimize", type=click.Choice(get_args(Goal), False), default="speed", help="What comes first."),
        _compiling("--ram", type=parse_size, metavar="SIZE", help="A budget for arena and stack, such as 64K."),
        _compiling("--flash", type=parse_size, metavar="SIZE", help="A budget for code and weights."),
        _compiling("--stream", type=int, metavar="HOP", help="Take only the next HOP steps of the window in each run."),
        _compiling("--stream-axis", type=int, metavar="N", help="The time axis of input 0, if it is not 1."),
        _compiling("--front", type=EXISTING_FILE, help="A model of features, whose output is the next hop."),
        _compiling("--reserve-r9", is_flag=True, help="Leave r9 alone, for builds with -ffixed-r9."),
        _compiling("--slice", type=_cycles, metavar="CYCLES", help="Let a run stop after about this many cycles."),
        _compiling("--records", type=NEW_FILE, help="The file of tuning records."),
        _compiling(
            "--input-shape", type=_named_shape, multiple=True, metavar="NAME=1,2,3", help="Fix an input's shape."
        ),
        _compiling(
            "--match",
            type=click.Choice(get_args(frontends.Match), False),
            default="wheel",
            help="The build of TFLite Micro to equal: its Python wheel, or firmware built from its source.",
        ),
        _compiling(
            "--operators",
            type=EXISTING_FILE,
            multiple=True,
            expose_value=False,
            callback=lambda context, option, files: list(map(load_operators, files)),
            help="A Python file to run first, which registers custom operators.",
        ),
    )
    @functools.wraps(command)
    def with_job(model: Path, input_shape: Any, records: Path | None, board: str | None, **rest: Any) -> Any:
        sources = [model, records, *map(rest.get, ("front", "data", "against", "labels")), *rest.get("inputs", ())]
        _keep_inputs(sources, list(map(rest.get, ("output", "html", "timings"))))
        options = {field.name: rest.pop(field.name) for field in fields(Options) if field.name in rest}
        options |= {name: rest.pop(name) for name in STREAM_OPTIONS}
        options["chip"] = rest.pop("chip", None)
        graph = frontends.load(model, dict(input_shape), match=(match := rest.pop("match")))
        options["front"] = options["front"] and frontends.load(options["front"], match=match)
        return command(job=Job.of(graph, rest.pop("cpu", None), board, records, **options), **rest)

    return with_job


_BOARD_HELP = "One that `tvmicro boards` lists."
board_option = click.option("--board", required=True, help=_BOARD_HELP)
core_options = together(
    click.option("--cpu", help="Use the code that `compile --cpu` writes, not what suits the board's memory."),
    click.option("--chip", help="The same for `compile --chip`."),
)
deploy_options = together(board_option, core_options)
target_options = together(
    click.option("--cpu", help=f"One of {', '.join(TARGETS)}. The default is generic."),
    click.option("--chip", help=f"A core with its memories: {', '.join(CHIPS)}, or one from your boards.yaml."),
    click.option("--board", help=f"{_BOARD_HELP} Without --cpu or --chip, it gives the CPU and budgets."),
)
section_options = together(
    *(
        _placing(f"--{part}-section", metavar="NAME", help=f"The linker section for the {part}.")
        for part in ("weights", "arena", "code")
    ),
    _placing("--fast-code", type=parse_size, metavar="SIZE", help="Only this much, the hottest, in --code-section."),
    _placing("--fast-data", type=parse_size, metavar="SIZE", help="The same for --weights-section."),
)
html_option = click.option("--html", type=NEW_FILE, help="Also write a report to this file.")
