from collections import defaultdict

import click

from tvmicro.boards import all_boards, find_board
from tvmicro.boards.access import Route
from tvmicro.boards.connection import examine
from tvmicro.boards.external.bringup import try_port
from tvmicro.boards.gdb import cross_gdb
from tvmicro.boards.platform import Finding
from tvmicro.boards.tools import find_tool
from tvmicro.cli.display import console, progress, table
from tvmicro.cli.grouping import Sectioned
from tvmicro.cli.output import json_option, print_json, say
from tvmicro.cli.routes import route_options


@click.command("doctor", cls=Sectioned)
@click.option("--board", "names", multiple=True, help="Look only at this board, and fail unless it is ready.")
@route_options
@json_option
def command(names: tuple[str, ...], route: Route, as_json: bool) -> int:
    """Say what is missing on this machine, and how to get it.

    Without --board, the exit status is 1 only if no board at all can be used. With it, a board that runs firmware of
    your own is also built for, flashed and tried.
    """
    boards = [find_board(name) for name in names] or all_boards()
    needed_by: dict[Finding, list[str]] = defaultdict(list)
    tried = set[Finding]()
    for board in boards:
        findings = examine(board, route)
        if names and board.platform == "external" and all(finding.ok for finding in findings):
            with progress(f"Trying {board.name}"):
                findings += try_port(board, route)
                tried |= set(findings[-1:])
        for finding in findings:
            needed_by[finding].append(board.name)
    blocked = {name for finding, users in needed_by.items() if not finding.ok for name in users}
    ready = [board.name for board in boards if board.name not in blocked]
    needed_by.setdefault(find_tool(cross_gdb()), [])
    ok = not blocked if names else bool(ready)
    if as_json:
        checks = [{"name": f.name, "ok": f.ok, "detail": f.detail, "boards": users} for f, users in needed_by.items()]
        print_json({"ok": ok, "ready": ready, "checks": checks})
    else:
        rows = (
            (
                "ok" if finding.ok else "FAILED" if finding in tried else "MISSING",
                finding.name + ("" if users else " (for debug)"),
                finding.detail.replace("\n", " "),
            )
            for finding, users in needed_by.items()
        )
        console.print(table(["", "Need", "Found, or how to get it"], rows))
        say("")
        say(f"Ready: {', '.join(ready) or 'no board'}")
        if blocked:
            say(f"Not ready: {', '.join(board.name for board in boards if board.name in blocked)}")
    return 0 if ok else 1
