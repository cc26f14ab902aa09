import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from tvmicro import frontends
from tvmicro.boards.access import Route
from tvmicro.cli.data import data_option, judging_options, reading_options
from tvmicro.cli.deploying import start
from tvmicro.cli.display import console, progress, table
from tvmicro.cli.grouping import Sectioned
from tvmicro.cli.options import EXISTING_FILE, core_options, html_option, job_options
from tvmicro.cli.output import json_option, note, print_json, save, say
from tvmicro.cli.routes import route_options
from tvmicro.deploy.accuracy import Evaluation, Judging, Tally
from tvmicro.deploy.accuracy.results import Deviation
from tvmicro.deploy.data import Reading, open_data
from tvmicro.errors import UsageError
from tvmicro.job import Job
from tvmicro.report.evaluation import evaluation_report
from tvmicro.sizes import parse_share

_MOST_CLASSES, _SHOWN = 16, 10


def finite(value: float) -> float | None:
    """JSON has no other numbers."""
    return value if math.isfinite(value) else None


def deviations_json(deviations: Mapping[int, Deviation]) -> dict[str, object]:
    keys = "mean", "rms", "largest", "relative"
    return {f"output{n}": {key: finite(getattr(found, key)) for key in keys} for n, found in deviations.items()}


def _as_json(result: Evaluation, is_compared: bool) -> dict[str, object]:
    keys = "board", "samples", "correct", "accuracy", "interval", "classes"
    found: dict[str, object] = {key: getattr(result, key) for key in keys} | {
        "confusion": None if result.confusion is None else result.confusion.tolist(),
        "mistakes": [
            {"name": m.name, "expected": m.expected, "found": m.found, "severity": finite(m.severity)}
            for m in result.mistakes
        ],
        "errors": deviations_json(result.errors),
    }
    if is_compared:
        found |= {
            "agreement": result.agreement,
            "against_accuracy": result.against_accuracy,
            "differences": deviations_json(result.differences),
            "layers": [
                {"layers": [layer.index for layer in x.layers], "operator": x.operator, "name": x.name}
                | {"own": finite(x.own), "effect": finite(x.effect)}
                for x in result.layers
            ],
        }
    return found


def _show_confusion(result: Evaluation) -> None:
    assert result.confusion is not None
    if len(result.classes) > _MOST_CLASSES:
        console.print(table(("True class", "Taken for", ">Samples"), result.commonest_confusions(_SHOWN)), "")
        return
    rows = (
        (name, *(count or "" for count in row), f"{row[true] / sum(row):.1%}" if any(row) else "")
        for true, (name, row) in enumerate(zip(result.classes, result.confusion.tolist(), strict=True))
    )
    console.print(table(("True \\ found", *(f">{name}" for name in result.classes), ">Right"), rows), "")


def say_deviations(deviations: Mapping[int, Deviation], source: str) -> None:
    for index, x in deviations.items():
        say(
            f"output{index} differs from {source} by {x.mean:.3g} on average and {x.largest:.3g} at most. "
            f"The root mean square is {x.rms:.3g}, or {x.relative:.2%} of the values' own."
        )


def _show(result: Evaluation, against: Path | None) -> None:
    mistakes = result.mistakes[:_SHOWN]
    if result.confusion is not None:
        _show_confusion(result)
        rows: Any = ((m.name, m.expected, m.found, f"{m.severity:.3g}") for m in mistakes)
        headers: tuple[str, ...] = ("Worst mistakes", "True", "Found", ">Ahead by")
    else:
        rows, headers = ((m.name, f"{m.severity:.3g}") for m in mistakes), ("Worst samples", ">RMS error")
    if mistakes:
        console.print(table(headers, rows), "")
    if result.layers:
        rows = ((x.label, x.operator, x.name, f"{x.own:.2%}", f"{x.effect:.2%}") for x in result.layers[:_SHOWN])
        console.print(table((">Layer", "Operator", "Name", ">Error added", ">At the output"), rows), "")
    if result.interval:
        low, high = result.interval
        say(
            f"Accuracy on {result.board}: {result.accuracy:.2%}, {result.correct:,} of {result.samples:,} "
            f"(95% confidence: {low:.1%} to {high:.1%})."
        )
    else:
        say(f"Ran {result.samples:,} samples on {result.board}.")
    if result.agreement is not None:
        accuracy = "" if result.against_accuracy is None else f", whose accuracy is {result.against_accuracy:.2%}"
        say(f"It gives the same class for {result.agreement:.2%} of the samples as {against}{accuracy}.")
    say_deviations(result.errors, "the data's")
    say_deviations(result.differences, f"that of {against}")


@click.command("evaluate", cls=Sectioned)
@data_option
@click.option("--board", default="host", show_default=True, help="One that `tvmicro boards` lists.")
@core_options
@click.option("--against", type=EXISTING_FILE, help="The float model, to compare with layer by layer. It runs on host.")
@click.option("--min-accuracy", type=parse_share, metavar="SHARE", help="Exit with 1 below this, such as 0.95 or 95%.")
@job_options
@judging_options
@reading_options
@route_options
@html_option
@json_option
def command(
    job: Job,
    data: Path,
    against: Path | None,
    min_accuracy: float | None,
    judging: Judging,
    reading: Reading,
    route: Route,
    html: Path | None,
    as_json: bool,
) -> int:
    """Measure MODEL's accuracy on labelled data, or its error against given outputs."""
    other = frontends.load(against, dict(click.get_current_context().params["input_shape"])) if against else None
    tally = Tally(open_data([data], job.model, reading), judging, other)
    if min_accuracy is not None and not tally.has_classes:
        raise UsageError(f"{data} has no classes, so there is no accuracy. Give it labels, or drop --min-accuracy.")
    with start(job, route) as session, progress("Evaluating") as advance:
        result = session.evaluate(tally, other, advance)
    if html:
        save(html, evaluation_report(job.model, result, other))
    shortfall = None if min_accuracy is None else result.shortfall(min_accuracy)
    if as_json:
        print_json({**_as_json(result, bool(other)), "passed": not shortfall})
    else:
        _show(result, against)
    if shortfall:
        note(f"error: {shortfall}")
    return int(bool(shortfall))
