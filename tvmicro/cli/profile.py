from pathlib import Path

import click

from tvmicro.boards.access import Route
from tvmicro.cli.deploying import start, write_report
from tvmicro.cli.display import console, progress, table
from tvmicro.cli.model import LAYER_HEADERS, layer_cells, layer_json, program_json, sizes
from tvmicro.cli.options import deploy_options, html_option, job_options
from tvmicro.cli.output import json_option, print_json, say
from tvmicro.cli.routes import route_options
from tvmicro.codegen.reasons import reasons, totals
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
    by_operator, why = totals(profile.layers, profile.times), reasons(session.program, profile.layers, profile.times)
    if as_json:
        layers = [{**layer_json(layer), "time": time, "reason": why.get(layer)} for layer, time in timed]
        operators = [total._asdict() for total in by_operator]
        measured = {"board": profile.board, "unit": profile.unit, "total": profile.total, "stack_used": profile.stack}
        slices = {"slice_times": profile.slices} if profile.slices else {}
        print_json({**program_json(session.program), **measured, **slices, "layers": layers, "operators": operators})
    else:
        whole = sum(profile.times) or 1
        rows = ((*layer_cells(x), x.macs or "", profile.show(time), f"{time / whole:.0%}") for x, time in timed)
        headers = ">MACs", f">{profile.label.capitalize()}", ">Share"
        console.print(table((*LAYER_HEADERS, *headers), rows), "")
        sums = ((x.operator, x.steps, x.macs or "", profile.show(x.time), f"{x.time / whole:.0%}") for x in by_operator)
        console.print(table(("Operator", ">Steps", *headers), sums), "")
        for reason in dict.fromkeys(why.values()):
            say(f"Layer {', '.join(layer.label for layer in why if why[layer] == reason)}: {reason}")
        caveat = "" if profile.unit == "seconds" else " That is an emulator's count, not a time on silicon."
        say(f"One run on {profile.board}: {format_time(profile.total, profile.unit)}.{caveat}")
        if profile.slices:
            longest = format_time(max(profile.slices), profile.unit)
            say(f"It took {len(profile.slices):,} slices. The longest: {longest}.")
        say(f"{sizes(session.program)}.")
