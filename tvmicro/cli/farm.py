import signal
from contextlib import closing, suppress

import click

from tvmicro.boards import find_board
from tvmicro.boards.local_farm import LocalFarm
from tvmicro.cli.display import progress
from tvmicro.cli.output import json_option, note, print_json, say


@click.command("farm", context_settings={"show_default": True})
@click.option("--board", "names", multiple=True, required=True, help="A board in QEMU. Repeatable.")
@click.option("--places", type=click.IntRange(1), default=3, help="For each board.")
@click.option("--listen", type=click.IntRange(0, 65535), default=20408, help="The coordinator's port; 0 is any.")
@json_option
def command(names: tuple[str, ...], places: int, listen: int, as_json: bool) -> None:
    """Run a labgrid farm of emulated boards on this computer's loopback address, until Ctrl-C."""
    with progress("Starting the farm"):
        farm = LocalFarm([find_board(name) for name in names for _ in range(places)], listen)
    with closing(farm), suppress(KeyboardInterrupt):
        if as_json:
            print_json({"coordinator": farm.address, "places": {name: b.name for name, b in farm.boards.items()}})
        else:
            say(f"export LG_COORDINATOR={farm.address}")
        note(f"Places: {', '.join(f'{name} (board={b.name})' for name, b in farm.boards.items())}. Ctrl-C ends them.")
        signal.pause()
