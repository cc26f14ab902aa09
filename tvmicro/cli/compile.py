from pathlib import Path

import click

from tvmicro.cli.model import program_json, sizes
from tvmicro.cli.options import FOLDER, job_options, section_options, target_options
from tvmicro.cli.output import json_option, print_json, say
from tvmicro.job import Job


@click.command("compile")
@click.option("-o", "--output", type=FOLDER, required=True, help="The folder to write to.")
@click.option("--name", help="The prefix of the files and functions. By default, the model file's name.")
@target_options
@job_options
@section_options
@json_option
def command(job: Job, output: Path, name: str | None, as_json: bool) -> None:
    """Turn MODEL, a .tflite or .onnx file, into C."""
    program = job.compile(name)
    program.write(output)
    if as_json:
        files = [str(output / file) for file in program.files]
        print_json({"name": program.name, "files": files, "records_used": job.records_used, **program_json(program)})
    else:
        say(f"Wrote {output / program.name}.h and its sources, for {program.target.cpu}.")
        say(f"{sizes(program)}.")
        if job.records:
            say(f"Tuning records used: {job.records_used:,}.")
