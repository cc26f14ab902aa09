from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from tvmicro.cli.data import data_option, judging_options, reading_options
from tvmicro.cli.display import console, stages, table
from tvmicro.cli.evaluate import deviations_json, say_deviations
from tvmicro.cli.grouping import Sectioned
from tvmicro.cli.options import NEW_FILE, job_options, target_options
from tvmicro.cli.output import json_option, note, print_json, say
from tvmicro.codegen import Program
from tvmicro.deploy.accuracy import Judging
from tvmicro.deploy.data import Reading, open_data
from tvmicro.errors import UsageError
from tvmicro.files import write_file
from tvmicro.graph import Tensor
from tvmicro.job import Job
from tvmicro.quantization import Goals, Quantized, quantize
from tvmicro.quantization.search import drop_of
from tvmicro.sizes import parse_share
from tvmicro.targets import find_target

_NOTABLE_DROP = 0.01


def _figures(program: Program, accuracy: float | None) -> dict[str, Any]:
    cycles = round(program.plan.cycles)
    return {"accuracy": accuracy, "estimated_cycles": cycles, "ram": program.ram, "flash": program.flash}


def _end(tensor: Tensor) -> dict[str, Any]:
    return {"name": tensor.name, "dtype": tensor.dtype.name, "scale": tensor.scale, "zero_point": tensor.zero_point}


def _as_json(result: Quantized) -> dict[str, Any]:
    found = result.evaluation
    return {
        "cpu": result.after.target.cpu,
        "samples": found.samples,
        "calibration_samples": result.calibrated_on,
        "before": _figures(result.before, found.against_accuracy),
        "after": _figures(result.after, found.accuracy),
        "agreement": found.agreement,
        "differences": deviations_json(found.differences),
        "inputs": list(map(_end, result.after.model.inputs)),
        "outputs": list(map(_end, result.after.model.outputs)),
        "exceptions": [
            {"layer": x.index, "operator": x.operator, "name": x.name, "precision": precision, "reason": reason}
            for x, precision, reason in result.outliers
        ],
    }


def _show(result: Quantized, goals: Goals) -> None:
    found, figures = result.evaluation, _as_json(result)
    before, after = figures["before"], figures["after"]
    headings = {"estimated_cycles": f"Estimated cycles on {figures['cpu']}", "ram": "RAM", "flash": "Flash"}
    rows: list[tuple[object, ...]] = [(heading, before[key], after[key]) for key, heading in headings.items()]
    if found.accuracy is not None:
        rows.insert(0, (f"Accuracy on {found.samples:,} samples", *(f"{x['accuracy']:.2%}" for x in (before, after))))
    console.print(table(("", ">Before", ">After"), rows), "")
    if result.outliers:
        cells = ((x.index, x.operator, x.name, precision, reason) for x, precision, reason in result.outliers)
        console.print(table((">Layer", "Operator", "Name", "Runs in", "Why"), cells), "")
    say(f"{'Every other' if result.outliers else 'Every'} layer runs in {goals.activations}.")
    if found.agreement is not None:
        say(f"It gives the float model's class for {found.agreement:.2%} of the samples.")
    say_deviations(found.differences, "the float model's")
    for kind in ("input", "output"):
        for index, end in enumerate(figures[f"{kind}s"]):
            scaling = (
                f", with scale {end['scale']:.6g} and zero point {end['zero_point']}"
                if end["scale"] != 1 or end["zero_point"]
                else ""
            )
            say(f"{kind}{index} is {end['dtype']}{scaling}.")


@click.command("quantize", cls=Sectioned)
@data_option
@click.option("-o", "--output", type=NEW_FILE, required=True, help="The file to write, in MODEL's format.")
@click.option("--activations", type=click.Choice(["int8", "int16"], False), default="int8", show_default=True)
@click.option("--max-drop", type=parse_share, metavar="SHARE", help="The accuracy that may be lost, such as 1%.")
@click.option("--calibration-samples", default=Goals.calibration_samples, show_default=True, help="At most so many.")
@target_options
@job_options
@judging_options
@reading_options
@json_option
def command(
    job: Job, data: Path, output: Path, judging: Judging, reading: Reading, as_json: bool, **given: Any
) -> None:
    """Turn MODEL, a float .tflite or .onnx file, into an integer one, calibrated on some data.

    Time, RAM and flash are given for --cpu, --chip or --board, or else for a Cortex-M4.
    """
    goals, path = Goals(**given), click.get_current_context().params["model"]
    if {path.suffix.lower(), output.suffix.lower()} == {".tflite", ".onnx"}:
        raise UsageError(f"the result has the format of {path}. Name it {output.with_suffix(path.suffix)}.")
    job = job if job.core or job.board else replace(job, core=find_target("cortex-m4"))
    with stages() as watch:
        result = quantize(path, job, open_data([data], job.model, reading), judging, goals, watch)
    write_file(output, result.content)
    if as_json:
        print_json({"output": str(output), **_as_json(result)})
    else:
        _show(result, goals)
        say(f"Wrote {output}")
    if goals.max_drop is None and (drop := drop_of(result.evaluation) or 0) > _NOTABLE_DROP:
        note(f"Quantising cost {drop:.1%} of the samples. --max-drop 1% keeps the most sensitive layers in more bits.")
