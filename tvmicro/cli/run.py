import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from tvmicro.boards.access import Route
from tvmicro.cli.data import DATA, FORMS, reading_options
from tvmicro.cli.deploying import start
from tvmicro.cli.display import progress
from tvmicro.cli.grouping import Sectioned
from tvmicro.cli.options import NEW_FILE, deploy_options, job_options
from tvmicro.cli.output import json_option, note, print_json, say
from tvmicro.cli.routes import route_options
from tvmicro.deploy.data import Reading, open_data
from tvmicro.deploy.data.classes import listed_classes
from tvmicro.deploy.samples import real
from tvmicro.files import write_file
from tvmicro.graph import Array, Tensor
from tvmicro.job import Job

_SHOWN_VALUES, _SHOWN_RUNS = 12, 10


def _describe(values: Array, tensor: Tensor, classes: Sequence[str]) -> str:
    shown = real(values.ravel(), tensor)
    listed = " ".join(f"{value:.3g}" for value in shown[:_SHOWN_VALUES])
    listed += " ..." if shown.size > _SHOWN_VALUES else ""
    if len(classes) == shown.size:
        return f"[{listed}], largest for {classes[int(shown.argmax())]}"
    return f"[{listed}]" + (f", largest at index {shown.argmax()}" if shown.size > 1 else "")


@click.command("run", cls=Sectioned)
@deploy_options
@click.option(
    "--input",
    "--data",
    "inputs",
    type=DATA,
    multiple=True,
    required=True,
    help=f"{FORMS} Repeat it for each of several inputs.",
)
@click.option("-o", "--output", type=NEW_FILE, help="An .npz file for output0, output1...")
@job_options
@reading_options
@route_options
@json_option
def command(
    job: Job, inputs: tuple[Path, ...], reading: Reading, output: Path | None, route: Route, as_json: bool
) -> None:
    """Run MODEL on a board."""
    data, names, runs = open_data(inputs, job.model, reading), list[str](), list[list[Array]]()
    if data.labels:
        note(f"`run` does not use the labels in {data.path}. `tvmicro evaluate` gives the accuracy.")
    classes = listed_classes(Path(reading.labels)) if reading.labels else []
    if classes and all(tensor.size != len(classes) for tensor in job.model.outputs):
        note(f"{reading.labels} lists {len(classes)} classes, and no output has as many scores. Check the file.")
    with start(job, route) as session, progress("Running") as advance:
        for example in data:
            advance(len(runs), len(data))
            if not data.is_sequence:
                session.forget()
            names.append(example.name)
            runs.append(session.run(*data.sample(example)))
    data.report()
    stacks = list(map(np.stack, zip(*runs, strict=True)))
    results = {f"output{index}": stack if data.is_stacked else stack[0] for index, stack in enumerate(stacks)}
    files = {} if data.is_sequence else {"files": names}
    notes: dict[str, Any] = {"seconds": data.seconds} if data.seconds else files
    if output:
        if output.suffix.lower() not in ("", ".npz"):
            note(f"{output} is in NumPy's .npz format, whatever its name. For text, use --json.")
        np.savez(content := io.BytesIO(), allow_pickle=False, **results, **notes)
        write_file(output, content.getvalue())
    if as_json:
        listed = {name: np.ma.masked_invalid(values).tolist() for name, values in results.items()}  # JSON has no NaN
        print_json({"board": session.board_name, "runs": len(data), **listed, **notes})
        return
    shown = len(data) if data.seconds else min(len(data), _SHOWN_RUNS)
    for run in range(shown):
        prefix = f"{names[run]}, " if files else f"run {run}, " if len(data) > 1 else ""
        prefix = f"{data.seconds[run]:7.3f} s, " if data.seconds else prefix
        for name, stack, tensor in zip(results, stacks, job.model.outputs, strict=True):
            say(f"{prefix}{name}: {_describe(stack[run], tensor, classes)}")
    if output:
        say(f"Wrote {output}")
    elif len(data) > shown:
        say(f"These are the first of {len(data):,} runs. Keep them all with --output.")
