from pathlib import Path

import click

from tvmicro.boards.access import Route
from tvmicro.cli.deploying import start, write_report
from tvmicro.cli.display import console, progress, table
from tvmicro.cli.grouping import Sectioned
from tvmicro.cli.model import LAYER_HEADERS, layer_cells, layer_json, program_json, sizes, time_on_chip
from tvmicro.cli.options import NEW_FILE, deploy_options, html_option, job_options
from tvmicro.cli.output import json_option, note, print_json, save, say
from tvmicro.cli.routes import route_options
from tvmicro.codegen import Program
from tvmicro.codegen.reasons import by_reason, reasons, totals
from tvmicro.deploy import ModelSession, Profile
from tvmicro.errors import UsageError
from tvmicro.job import Job
from tvmicro.report.timings import timings_report
from tvmicro.rpc.timing import format_time


def _as_json(program: Program, profile: Profile) -> dict[str, object]:
    timed, why = zip(profile.layers, profile.times, strict=True), reasons(program, profile.layers, profile.times)
    return program_json(program) | {
        "board": profile.board,
        "unit": profile.unit,
        "total": profile.total,
        "stack_used": profile.stack,
        **({"slice_times": profile.slices} if profile.slices else {}),
        "layers": [{**layer_json(layer), "time": time, "reason": why.get(layer)} for layer, time in timed],
        "operators": [total._asdict() for total in totals(profile.layers, profile.times)],
    }


def _show(program: Program, profile: Profile) -> None:
    def cells(macs: int, time: float) -> tuple[object, ...]:
        return macs or "", profile.show(time), f"{time / (sum(profile.times) or 1):.0%}"

    headers = ">MACs", f">{profile.label.capitalize()}", ">Share"
    rows = ((*layer_cells(x), *cells(x.macs, time)) for x, time in zip(profile.layers, profile.times, strict=True))
    console.print(table((*LAYER_HEADERS, *headers), rows), "")
    sums = ((x.operator, x.steps, *cells(x.macs, x.time)) for x in totals(profile.layers, profile.times))
    console.print(table(("Operator", ">Steps", *headers), sums), "")
    for reason, labels in by_reason(reasons(program, profile.layers, profile.times)).items():
        say(f"Layer {labels}: {reason}")
    caveat = "" if profile.unit == "seconds" else " That is an emulator's count, not a time on silicon."
    say(f"One run on {profile.board}: {format_time(profile.total, profile.unit)}.{caveat}")
    if profile.slices:
        say(f"It took {len(profile.slices):,} slices. The longest: {format_time(max(profile.slices), profile.unit)}.")
    say(f"{sizes(program)}.")


def _write_timings(path: Path, job: Job, session: ModelSession, profile: Profile) -> bool:
    """Returns whether the board's results are right."""
    from tvmicro.tuning.records import compiler_of  # which loads the tuner, and a plain profile need not

    assert job.board
    with progress("Checking") as advance:
        report = session.check(progress=advance)
    save(path, timings_report(session, profile, compiler_of(job.board), report.passed))
    if report.difference:
        note(f"error: {report.difference}. Please send us the file all the same.")
    return report.passed


@click.command("profile", cls=Sectioned)
@deploy_options
@job_options
@route_options
@html_option
@click.option("--timings", type=NEW_FILE, help="Also check it, and write measured and modelled times to this file.")
@json_option
def command(job: Job, route: Route, html: Path | None, timings: Path | None, as_json: bool) -> int:
    """Measure the time of each of MODEL's layers on a board."""
    if timings and job.records:
        raise UsageError("records put measured times in place of the modelled ones. Leave out --records or --timings.")
    with start(job, route) as session:
        with progress("Timing") as advance:
            profile = session.profile(advance)
        passed = not timings or _write_timings(timings, job, session, profile)
    if html:
        write_report(html, job, session.program, profile)
    if as_json:
        print_json(_as_json(session.program, profile))
    else:
        _show(session.program, profile)
        if timings:
            say(f"The estimate is {session.program.plan.cycles:,.0f} cycles. {time_on_chip(session.program)}.")
    return int(not passed)
