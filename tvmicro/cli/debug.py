from pathlib import Path

import click

from tvmicro.boards import Firmware, find_board
from tvmicro.boards.access import Route
from tvmicro.boards.connection import debug
from tvmicro.boards.gdb import run_debugger
from tvmicro.cli.grouping import Sectioned
from tvmicro.cli.output import note
from tvmicro.cli.routes import route_options
from tvmicro.errors import UsageError


def _firmware(path: Path, board: str | None) -> Firmware:
    if path.is_dir():
        from tvmicro.projects import open_project

        if board:
            raise UsageError("a project already names its board. Leave out --board.")
        return open_project(path).build()
    with path.open("rb") as image:
        if image.read(4) != b"\x7fELF":
            raise UsageError(f"{path} is not an ELF image. Give a project's folder, or the `path` of built firmware.")
    if not board:
        raise UsageError(f"say which board {path} is for, with --board.")
    folder = next((parent for parent in path.parents if (parent / "src").is_dir()), path.parent)
    return Firmware(find_board(board), folder, path)


@click.command("debug", cls=Sectioned)
@click.argument("path", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.argument("gdb_arguments", nargs=-1, type=click.UNPROCESSED)
@click.option("--board", help="The board, if PATH is an ELF image.")
@route_options
def command(path: Path, gdb_arguments: tuple[str, ...], board: str | None, route: Route) -> int:
    """Start GDB on a project's folder or a firmware image. What follows -- goes to GDB.

    The serial link stays free, so a Python session can attach and call the functions that you break in.
    """
    with debug(_firmware(path, board), route) as debugger:
        if debugger.port:
            note(f"Set breakpoints and `continue`. Then, from Python: tvmicro.attach({debugger.port!r})")
        return 1 if run_debugger(debugger, gdb_arguments) else 0
