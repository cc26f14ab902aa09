"""Steps that the commands which run or report on a model share."""

from pathlib import Path

from tvmicro.boards.access import Route
from tvmicro.cli.display import progress
from tvmicro.cli.output import save
from tvmicro.codegen import Program
from tvmicro.deploy import ModelSession, Profile, open_model
from tvmicro.job import Job
from tvmicro.report import html_report


def start(job: Job, route: Route) -> ModelSession:
    with progress("Building and starting the firmware"):
        return open_model(job.build(), route)


def write_report(path: Path, job: Job, program: Program, profile: Profile | None = None) -> None:
    save(path, html_report(program, job.tradeoffs(), profile))
