import shlex
from dataclasses import asdict
from pathlib import Path

import click

from tvmicro.boards.catalog import find_chip
from tvmicro.boards.external.skeleton import CALLBACKS, write_skeleton
from tvmicro.cli.options import FOLDER
from tvmicro.cli.output import json_option, print_json, say


@click.command("port", context_settings={"show_default": True})
@click.argument("folder", type=FOLDER)
@click.option("--name", default="mine", help="The board's name, for --board.")
@click.option("--cpu", help="Its core. Without this or --chip, cortex-m4.")
@click.option("--chip", help="Its chip: one that `tvmicro chips` lists.")
@click.option("--ram", default="128 KiB", metavar="SIZE", help="The RAM that your firmware can spare.")
@click.option("--flash", default="512 KiB", metavar="SIZE", help="The flash that it can spare.")
@click.option("--build-command", default="make", metavar="COMMAND", help="What builds it, in FOLDER.")
@click.option("--image", default="firmware.elf", metavar="FILE", help="What that makes there.")
@click.option("--flash-command", default="make flash", metavar="COMMAND", help="What flashes it; {image} is the file.")
@json_option
def command(folder: Path, name: str, as_json: bool, cpu: str | None, chip: str | None, **keys: str) -> None:
    """Start a port to the firmware in FOLDER, and describe its board in ./boards.yaml."""
    core = {"cpu": cpu or find_chip(chip).cpu, "chip": chip} if chip else {"cpu": cpu or "cortex-m4"}
    skeleton = write_skeleton(folder, name, core | keys, Path("boards.yaml"))
    if as_json:
        print_json(asdict(skeleton))
        return
    say(f"Wrote {', '.join(skeleton.written)}.")
    if skeleton.kept:
        say(f"Kept your {' and '.join(skeleton.kept)}.")
    say(f"Fill in {CALLBACKS}, add it and tvmicro/*.c to your build, and check the entry in boards.yaml.")
    say(f"Next: tvmicro doctor --board {shlex.quote(skeleton.board)}")
