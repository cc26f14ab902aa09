from pathlib import Path

import click

from tvmicro.boards.access import Route
from tvmicro.cli.deploying import start, write_report
from tvmicro.cli.display import console, progress, table
from tvmicro.cli.model import LAYER_HEADERS, layer_cells, layer_json, program_json, sizes
from tvmicro.cli.options import deploy_options, html_option, job_options
from tvmicro.cli.output import json_option, print_json, say
from tvmicro.cli.routes import route_options
from tvmicro.job import Job
from tvmicro.rpc.timing import format_time


@click.command("profile")
@deploy_options
@job_options
@route_options
@html_option
@json_option
def command(job: Job, route: Route, html: Path | None, as_json: bool) -> None:
    """Measure the time of each of MODEL's layers on a board."""
    with start(job, route) as session, progress("Timing") as advance:
        profile = session.profile(advance)
    if html:
        write_report(html, job, session.program, profile)
    timed = list(zip(profile.layers, profile.times, strict=True))
    if as_json:
        layers = [{**layer_json(layer), "time": time} for layer, time in timed]
        measured = {"board": profile.board, "unit": profile.unit, "total": profile.total, "stack_used": profile.stack}
        slices = {"slice_times": profile.slices} if profile.slices else {}
        print_json({**program_json(session.program), **measured, **slices, "layers": layers})
    else:
        whole = sum(profile.times) or 1
        rows = ((*layer_cells(x), x.macs or "", profile.show(time), f"{time / whole:.0%}") for x, time in timed)
        console.print(table((*LAYER_HEADERS, ">MACs", f">{profile.label.capitalize()}", ">Share"), rows), "")
        caveat = "" if profile.unit == "seconds" else " That is an emulator's count, not a time on silicon."
        say(f"One run on {profile.board}: {format_time(profile.total, profile.unit)}.{caveat}")
        if profile.slices:
            longest = format_time(max(profile.slices), profile.unit)
            say(f"It took {len(profile.slices):,} slices. The longest: {longest}.")
        say(f"{sizes(session.program)}.")
