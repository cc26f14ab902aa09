import click

from tvmicro.boards import all_boards
from tvmicro.boards.probes import find_probes
from tvmicro.cli.display import console, table
from tvmicro.cli.output import json_option, print_json, say

_UNITS = ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B"))


def _size(count: int) -> str:
    scale, unit = next((scale, unit) for scale, unit in _UNITS if count % scale == 0)
    return f"{count // scale:,} {unit}"


@click.command("boards")
@json_option
def command(as_json: bool) -> None:
    """List the known boards, and the debug probes that are attached."""
    boards, probes = all_boards(), find_probes()
    if as_json:
        keys = ("name", "description", "platform", "cpu", "ram", "flash", "emulated")
        print_json(
            {
                "boards": [{key: getattr(board, key) for key in keys} for board in boards],
                "attached": [{"kind": p.kind, "serial": p.serial, "ports": list(p.ports)} for p in probes],
            }
        )
        return
    rows = ((board.name, board.cpu, _size(board.ram), _size(board.flash), board.description) for board in boards)
    console.print(table(["Board", "CPU", ">RAM", ">Flash", "Description"], rows))
    say("")
    if probes:
        attached = ((p.kind, p.serial or "unreadable", ", ".join(map(str, p.ports)) or "none") for p in probes)
        console.print(table(["Attached probe", "Serial number", "Ports"], attached))
    else:
        say("No debug probe is attached.")
