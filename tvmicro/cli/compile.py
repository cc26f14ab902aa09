from pathlib import Path

import click

from tvmicro import ctext
from tvmicro.cli.options import FOLDER, Job, job_options
from tvmicro.cli.output import json_option, print_json, say
from tvmicro.codegen import compile_model
from tvmicro.targets import find_target


@click.command("compile")
@job_options
@click.option("-o", "--output", type=FOLDER, required=True, help="The folder to write to.")
@click.option("--cpu", default="generic")
@click.option("--name", help="The prefix of the files and functions. By default, the model file's name.")
@json_option
def command(job: Job, output: Path, cpu: str, name: str | None, as_json: bool) -> None:
    """Turn MODEL into C."""
    program = compile_model(job.model, find_target(cpu), name or ctext.identifier(job.model.name), job.options)
    program.write(output)
    steps = [{"kernel": s.kernel.name, **vars(s.cost)} for s in program.plan.steps if s.kernel]
    if as_json:
        print_json(
            {"ram": program.ram, "flash": program.flash, "estimated_cycles": program.plan.cycles, "steps": steps}
        )
    else:
        say(f"Wrote {output}")
