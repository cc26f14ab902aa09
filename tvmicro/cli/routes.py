"""The options that say which of several boards is meant."""

import functools
import re
from typing import Any

import click

from tvmicro.boards.access import Route
from tvmicro.cli.options import Command

_SECONDS = {"s": 1, "m": 60, "h": 3600}


def duration(text: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:(s)(?:ec)?|(m)(?:in)?|(h))?", text.strip().lower())):
        raise ValueError(f"{text!r} is no duration. Write seconds, or 90s, 10m or 1.5h.")
    return float(match[1]) * _SECONDS[match[3] or match[4] or "s"]


wait_option = click.option("--wait", type=duration, default="0", metavar="TIME", help="For a free place, such as 10m.")


def route_options(command: Command) -> Command:
    """They reach the command as `route`."""

    @click.option("--port", help="The board's serial port or URL, where it is not found by itself.")
    @click.option("--probe-serial", help="The debug probe to use, where several are attached.")
    @click.option("--place", help="A place of the labgrid farm at LG_COORDINATOR: its name, or tags such as board=x.")
    @wait_option
    @functools.wraps(command)
    def with_route(port: str | None, probe_serial: str | None, place: str | None, wait: float, **rest: Any) -> Any:
        return command(route=Route(port, probe_serial, place, wait), **rest)

    return with_route
