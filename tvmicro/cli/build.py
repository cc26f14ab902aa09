from pathlib import Path

import click

from tvmicro.boards import Firmware
from tvmicro.cli.display import progress
from tvmicro.cli.output import json_option, print_json, say
from tvmicro.projects import Project, open_project
from tvmicro.projects.project import memory_used

project_argument = click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path), default=".")


def build(project: Project) -> Firmware:
    with progress(f"Building for {project.board.name}"):
        return project.build()


@click.command("build")
@project_argument
@json_option
def command(folder: Path, as_json: bool) -> None:
    """Build the project in FOLDER, into FOLDER/build."""
    project = open_project(folder)
    firmware = build(project)
    used, board = memory_used(firmware), project.board
    if as_json:
        print_json({"board": board.name, "kind": project.kind, "image": str(firmware.path), **vars(used)})
    else:
        say(f"Built {firmware.path} for {board.name}: {used.flash:,} bytes of flash, {used.ram:,} of RAM.")
