import io
from pathlib import Path

import click
import numpy as np

from tvmicro.boards.access import Route
from tvmicro.cli.deploying import start
from tvmicro.cli.display import progress
from tvmicro.cli.options import EXISTING_FILE, NEW_FILE, deploy_options, job_options
from tvmicro.cli.output import json_option, print_json, say
from tvmicro.cli.routes import route_options
from tvmicro.deploy.samples import as_samples, is_stacked, read_inputs
from tvmicro.files import write_file
from tvmicro.graph import Array, Tensor
from tvmicro.job import Job

_SHOWN_VALUES, _SHOWN_RUNS = 12, 10


def _describe(values: Array, tensor: Tensor) -> str:
    real = (values.ravel().astype(float) - tensor.zero_point) * tensor.scale
    listed = " ".join(f"{value:.3g}" for value in real[:_SHOWN_VALUES]) + " ..." * (real.size > _SHOWN_VALUES)
    return f"[{listed}]" + (f", largest at index {real.argmax()}" if real.size > 1 else "")


@click.command("run")
@deploy_options
@click.option(
    "--input",
    "inputs",
    type=EXISTING_FILE,
    multiple=True,
    required=True,
    help="An .npy or .bin file for each input, or one .npz with all. Each may hold several samples.",
)
@click.option("-o", "--output", type=NEW_FILE, help="An .npz file for output0, output1...")
@job_options
@route_options
@json_option
def command(job: Job, inputs: tuple[Path, ...], output: Path | None, route: Route, as_json: bool) -> None:
    """Run MODEL on a board."""
    data = read_inputs(inputs, job.model)
    samples = as_samples(job.model, data)
    with start(job, route) as session, progress("Running") as advance:
        stacks = session.run(*map(np.stack, zip(*samples, strict=True)), progress=advance)
    results = {f"output{i}": stack if is_stacked(job.model, data) else stack[0] for i, stack in enumerate(stacks)}
    if output:
        np.savez(content := io.BytesIO(), allow_pickle=False, **results)
        write_file(output, content.getvalue())
    if as_json:
        listed = {name: np.ma.masked_invalid(values).tolist() for name, values in results.items()}  # JSON has no NaN
        print_json({"board": session.board_name, "runs": len(samples), **listed})
        return
    for run in range(min(len(samples), _SHOWN_RUNS)):
        for name, stack, tensor in zip(results, stacks, job.model.outputs, strict=True):
            say(f"{f'run {run}, ' * (len(samples) > 1)}{name}: {_describe(stack[run], tensor)}")
    if output:
        say(f"Wrote {output}")
    elif len(samples) > _SHOWN_RUNS:
        say(f"These are the first of {len(samples):,} runs. Keep them all with --output.")
