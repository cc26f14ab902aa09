from contextlib import ExitStack, suppress
from pathlib import Path

import click

from tvmicro.boards.access import Route
from tvmicro.boards.connection import launch
from tvmicro.cli.build import build, project_argument
from tvmicro.cli.display import progress
from tvmicro.cli.grouping import Sectioned
from tvmicro.cli.output import json_option, note, print_json, say
from tvmicro.cli.routes import route_options
from tvmicro.projects import console, open_project


@click.command("flash", cls=Sectioned)
@project_argument
@route_options
@click.option("--serve", is_flag=True, help="Keep the firmware running behind a serial port, until Ctrl-C.")
@json_option
def command(folder: Path, route: Route, serve: bool, as_json: bool) -> None:
    """Build the project in FOLDER, put it on its board, and see that it answers."""
    project = open_project(folder)
    firmware, board = build(project), project.board

    def report(where: str | None) -> None:
        if as_json:
            print_json({"board": board.name, "kind": project.kind, "port": where, "output": lines})
            return
        for line in lines:
            say(line)
        if where:
            say(f"The firmware runs on {board.name}, at {where}.")
        elif route.place:
            say("The firmware answered, and its place is released. With --serve it stays held.")
        elif project.kind != "standalone":
            say(f"The firmware answered on {board.name}, and has ended. With --serve it keeps running.")

    with ExitStack() as stack:
        with progress(f"Starting {board.name}"):
            link = stack.enter_context(launch(firmware, route))
            lines = console.greet(link, firmware, project.kind)
        if board.physical and not route.place:
            report(link.name)
        elif serve:
            note("Ctrl-C ends it.")
            with suppress(KeyboardInterrupt):
                console.serve(link, report)
        else:
            report(None)
