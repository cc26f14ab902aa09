"""The options that say which of several boards is meant."""

import functools
from typing import Any

import click

from tvmicro.boards.access import Route
from tvmicro.cli.options import Command


def route_options(command: Command) -> Command:
    """They reach the command as `route`."""

    @click.option("--port", help="The board's serial port or URL, where it is not found by itself.")
    @click.option("--probe-serial", help="The debug probe to use, where several are attached.")
    @functools.wraps(command)
    def with_route(port: str | None, probe_serial: str | None, **rest: Any) -> Any:
        return command(route=Route(port, probe_serial), **rest)

    return with_route
