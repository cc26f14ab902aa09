from pathlib import Path

import click

from tvmicro.boards.access import Route
from tvmicro.cli.data import DATA, FORMS, reading_options
from tvmicro.cli.deploying import start
from tvmicro.cli.display import console, progress, table
from tvmicro.cli.grouping import Sectioned
from tvmicro.cli.model import LAYER_HEADERS, layer_cells, layer_json
from tvmicro.cli.options import deploy_options, job_options
from tvmicro.cli.output import json_option, note, print_json, say
from tvmicro.cli.routes import route_options
from tvmicro.codegen.streaming import Streamed
from tvmicro.codegen.summary import StepSummary, summarize
from tvmicro.deploy import CheckReport
from tvmicro.deploy.data import Reading
from tvmicro.deploy.vectors import Vectors
from tvmicro.job import Job

_ADVICE = {
    "the original model on its window": "The board agrees with tvmicro's stream, which is wrong. Please report it.",
    "the reference": "Compile again without --records or custom kernels; if it still differs, please report it.",
    "the vectors": "The board agrees with tvmicro's reference. Check which model made the vectors and, if its "
    "runtime rounds in another way, give them a `tolerance`.",
}


def _verdict(layer: StepSummary, report: CheckReport) -> str:
    if report.difference and report.difference.step == layer.step:
        return "DIFFERS"
    if layer.step not in report.errors:
        return "not reached"
    error = report.errors[layer.step]
    return "see below" if error is None else f"within {error:.2g}" if error else "exact"


@click.command("check", cls=Sectioned)
@deploy_options
@click.option("--vectors", "--data", type=DATA, help=f"{FORMS} An .npz file may also hold output0...")
@job_options
@reading_options
@route_options
@json_option
def command(job: Job, vectors: Path | None, reading: Reading, route: Route, as_json: bool) -> int:
    """Compare MODEL on a board with the reference, and name the first layer that differs."""
    given = Vectors.read(vectors, job.model, reading) if vectors else None
    with start(job, route) as session, progress("Checking") as advance:
        report = session.check(given, advance)
    layers, difference = summarize(session.program), report.difference
    if as_json:
        print_json(
            {
                "board": session.board_name,
                "passed": report.passed,
                "runs": report.runs,
                "difference": difference and str(difference),
                "layer": difference.layers[-1].index if difference and difference.layers else None,
                "layers": [{**layer_json(layer), "result": _verdict(layer, report)} for layer in layers],
            }
        )
    else:
        console.print(table((*LAYER_HEADERS, "Result"), ((*layer_cells(x), _verdict(x, report)) for x in layers)), "")
    if difference:
        note(f"error: {difference}. {_ADVICE[difference.against]}")
    elif not as_json:
        how = "within tolerance" if any(report.errors.values()) else "bit for bit"
        say(
            f"{session.board_name} matches the reference {how}: "
            f"the outputs of {report.runs} runs, and every layer of {report.inner_runs}."
        )
        if isinstance(job.model, Streamed):
            say("Each run also matches the original model on the window that it ends.")
        if given and given.outputs:
            say(f"It also matches {', '.join(f'output{index}' for index in given.outputs)} in {vectors}.")
    return int(not report.passed)
