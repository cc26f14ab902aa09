from pathlib import Path

import click
import yaml

from tvmicro.boards import find_board
from tvmicro.boards.access import Route
from tvmicro.boards.calibration import calibrate
from tvmicro.boards.catalog import VERSION
from tvmicro.cli.display import progress
from tvmicro.cli.grouping import Sectioned
from tvmicro.cli.options import NEW_FILE, board_option
from tvmicro.cli.output import json_option, note, print_json, save, say
from tvmicro.cli.routes import route_options
from tvmicro.errors import UsageError


@click.command("calibrate", cls=Sectioned)
@board_option
@click.option("--name", default="measured", show_default=True, help="Of the chip.")
@click.option("--mhz", type=float, help="The core's clock, if the board's timer does not count it.")
@click.option("-o", "--output", type=NEW_FILE, help="A new file to write the entry to, such as boards.yaml.")
@route_options
@json_option
def command(board: str, name: str, mhz: float | None, output: Path | None, route: Route, as_json: bool) -> None:
    """Time small probes on a board, and describe its chip's flash and caches for the compiler."""
    if output and output.is_file():
        raise UsageError(f"{output} exists. Name a new file, or leave out --output and paste the entry into it.")
    with progress("Flashing and timing the probes"):
        chip = calibrate(find_board(board), route, name, mhz)
    entry = chip.model_dump(mode="json", exclude={"name", "estimated"})
    text = yaml.safe_dump({"version": VERSION, "chips": {chip.name: entry}}, sort_keys=False)
    if not chip.flash_wait:
        note(f"On {board}, no read of the firmware's own memory ever waited, so no cache shows either.")
    if output:
        save(output, text)
    if as_json:
        print_json({"board": board, "chip": chip.model_dump(mode="json")})
    else:
        for line in text.splitlines():
            say(line)
