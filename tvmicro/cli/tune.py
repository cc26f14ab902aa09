import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click
from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from tvmicro.cli.display import console, messages, table
from tvmicro.cli.grouping import Command, Sectioned
from tvmicro.cli.model import LAYER_HEADERS, layer_cells, layer_json, program_json, sizes
from tvmicro.cli.options import job_options
from tvmicro.cli.output import json_option, note, print_json, say
from tvmicro.cli.routes import duration, wait_option
from tvmicro.errors import UsageError
from tvmicro.job import Job
from tvmicro.rpc.timing import format_time
from tvmicro.tuning.models import TunedModel, tune_model
from tvmicro.tuning.records import RecordFile
from tvmicro.tuning.search import Settings, Status
from tvmicro.tuning.stations import at_places, stations
from tvmicro.tuning.tuners import TUNERS


def _time(value: float | None, unit: str) -> str:
    return "" if value is None else format_time(value, unit) if unit == "seconds" else f"{value:,.0f}"


def _progress(status: Status) -> str:
    outcomes = ", ".join(f"{count} {outcome}" for outcome, count in status.outcomes.items()) or "none yet"
    resumed = f", after {status.resumed} in the records" if status.resumed else ""
    return f"Trials: {status.trials} ({outcomes}){resumed}, of at most {status.budget}. Flashes: {status.flashes}."


def _task_table(status: Status, most_rows: int | None = None) -> Table:
    rows = (
        (
            t.name,
            f"{t.share:.1%}",
            t.trials,
            t.failures or "",
            *(_time(x, status.unit) for x in (t.first, t.best)),
            t.state,
        )
        for t in status.tasks[:most_rows]
    )
    return table(("Task", ">Share", ">Trials", ">Failed", ">First", ">Best", ""), rows)


@contextmanager
def _watching() -> Iterator[Callable[[Status], None]]:
    """A live table on a terminal, and elsewhere a line for each flash."""
    flashes = {0}
    with Live("Finding the tasks", console=messages, transient=True, auto_refresh=False) as live:

        def watch(status: Status) -> None:
            if messages.is_terminal:
                bar = ProgressBar(status.budget, status.resumed + status.trials, width=60)
                live.update(Group(_task_table(status, messages.height - 6), "", _progress(status), bar), refresh=True)
            elif status.flashes not in flashes:
                flashes.add(status.flashes)
                note(_progress(status))

        yield watch


def _rate(result: TunedModel) -> tuple[str, float]:
    """What MACs are counted against, and how many of that make one unit of time."""
    if result.cycles_per_second:
        return "cycle", result.cycles_per_second
    return {"seconds": ("ns", 1e9), "instructions": ("instruction", 1)}.get(result.search.unit, ("tick", 1))


def _as_json(result: TunedModel, board: str) -> dict[str, object]:
    search, (per, scale) = result.search, _rate(result)
    layers = [
        layer_json(x.summary) | {"untuned": x.untuned, "estimated": x.estimated, "measured": x.measured}
        for x in result.layers
    ]
    return program_json(result.program) | {
        "board": board,
        "unit": search.unit,
        "trials": search.trials,
        "resumed": search.resumed,
        "outcomes": search.outcomes,
        "flashes": search.flashes,
        "check_flashes": result.check_flashes,
        "untuned": result.untuned,
        "estimated": result.estimated,
        "measured": result.measured,
        "rejected": result.rejected,
        f"macs_per_{per}": sum(x.summary.macs for x in result.layers) / (result.measured * scale or 1),
        "layers": layers,
    }


def _show(result: TunedModel, board: str) -> None:
    unit, (per, scale) = result.search.unit, _rate(result)

    def figures(x: Any, macs: int) -> tuple[str, ...]:
        rate = f"{macs / (x.measured * scale):.2f}" if macs and x.measured else ""
        return *(_time(value, unit) for value in (x.untuned, x.estimated, x.measured)), rate

    rows = [(*layer_cells(x.summary), *figures(x, x.summary.macs)) for x in result.layers]
    rows.append(("", "One run", "", *figures(result, sum(x.summary.macs for x in result.layers))))
    console.print(_task_table(result.search), "")
    console.print(table((*LAYER_HEADERS, ">Untuned", ">Estimated", ">Measured", f">MACs/{per}"), rows), "")
    say(f"{_progress(result.search)[:-1]}, and {result.check_flashes} with the whole model.")
    gain = 1 - result.measured / (result.untuned or 1)
    comparison = f"{abs(gain):.1%} {'less' if gain > 0 else 'more'} than" if gain else "the same as"
    say(f"On {board} it matches the reference and takes {format_time(result.measured, unit)}, {comparison} untuned.")
    say(f"{sizes(result.program)}.")
    if unit != "seconds":
        say(
            "These are an emulator's figures, held in check by estimates of cycles. A physical board is the real judge."
        )


def _first_board(command: Command) -> Command:
    return functools.wraps(command)(lambda **given: command(board=given["boards"][0], **given))


@click.command("tune", cls=Sectioned)
@click.option("--board", "boards", multiple=True, required=True, help="One that `tvmicro boards` lists. Repeatable.")
@click.option("--port", "ports", multiple=True, help="A board's serial port or URL. Repeatable.")
@click.option("--probe-serial", "probes", multiple=True, help="A board's debug probe. Repeatable.")
@click.option("--place", "places", multiple=True, help="A farm's place, or tags for all that are free. Repeatable.")
@wait_option
@click.option("--trials", default=Settings.trials, show_default=True, help="In all, with those already recorded.")
@click.option("--tuner", type=click.Choice(list(TUNERS), False), default=Settings.tuner, show_default=True)
@click.option("--seed", default=Settings.seed, show_default=True)
@click.option("--patience", default=Settings.patience, show_default=True, help="Stop a task after so many idle trials.")
@click.option("--time-limit", type=duration, metavar="TIME", help="For the trials, such as 90s or 10m.")
@_first_board
@job_options
@json_option
def command(
    job: Job,
    boards: list[str],
    ports: list[str],
    probes: list[str],
    places: list[str],
    wait: float,
    as_json: bool,
    **settings: Any,
) -> None:
    """Find the fastest correct kernels for MODEL on a board, and add every trial to the --records file."""
    if not job.records:
        raise UsageError("the trials need a file to go to. Give --records, such as --records tuning.jsonl.")
    file = RecordFile(job.records, must_exist=False)
    with at_places(stations(boards, ports, probes), places, wait) as found, _watching() as watch:
        result = tune_model(job.model, found, file, Settings(**settings), job.options, watch)
    if as_json:
        print_json(_as_json(result, found[0].board.name))
    else:
        _show(result, found[0].board.name)
