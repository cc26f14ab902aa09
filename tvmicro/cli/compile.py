from pathlib import Path

import click

from tvmicro.cli.grouping import Sectioned
from tvmicro.cli.model import advise_a_core, program_json, sizes
from tvmicro.cli.options import FOLDER, job_options, section_options, target_options
from tvmicro.cli.output import json_option, print_json, say
from tvmicro.codegen import Program
from tvmicro.files import write_generated
from tvmicro.job import Job

_PACKAGES = ("arduino", "platformio", "esp-idf", "cmsis-pack")


def _package(program: Program, kind: str) -> dict[str, str]:
    from tvmicro.projects.packages import package_files  # which loads the boards, and a plain compile need not

    return package_files(program, kind)


@click.command("compile", cls=Sectioned)
@click.option("-o", "--output", type=FOLDER, required=True, help="The folder to write to.")
@click.option("--name", help="The prefix of the files and functions. By default, the model file's name.")
@click.option("--package", type=click.Choice(_PACKAGES, False), help="Lay the C out as this kind of library.")
@target_options
@job_options
@section_options
@json_option
def command(job: Job, output: Path, name: str | None, package: str | None, as_json: bool) -> None:
    """Turn MODEL, a .tflite or .onnx file, into C."""
    program = job.compile(name)
    written: dict[str, str | bytes] = {**(_package(program, package) if package else program.files), **program.binaries}
    write_generated(output, written)
    if as_json:
        files = [str(output / file) for file in written]
        print_json({"name": program.name, "files": files, "records_used": job.records_used, **program_json(program)})
    else:
        header = next(file for file in written if file.endswith(".h"))
        say(f"Wrote {output / header} and its sources, for {program.target.cpu}.")
        say(f"{sizes(program)}.")
        advise_a_core(job)
        if job.records:
            say(f"Tuning records used: {job.records_used:,}.")
