"""The options that say which of several boards is meant."""

import re
from typing import Any

import click

from tvmicro.boards.access import Route
from tvmicro.cli.grouping import gathered

_SECONDS = {"s": 1, "m": 60, "h": 3600}


def duration(text: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:(s)(?:ec)?|(m)(?:in)?|(h))?", text.strip().lower())):
        raise ValueError(f"{text!r} is no duration. Write seconds, or 90s, 10m or 1.5h.")
    return float(match[1]) * _SECONDS[match[3] or match[4] or "s"]


_ROUTE: dict[str, dict[str, Any]] = {
    "port": {"help": "The board's serial port or URL, where it is not found by itself."},
    "probe_serial": {"help": "The debug probe to use, where several are attached."},
    "place": {"help": "A place of the labgrid farm at LG_COORDINATOR: its name, or tags such as board=x."},
    "wait": {"type": duration, "default": "0", "metavar": "TIME", "help": "For a free place, such as 10m."},
}
route_options = gathered("route", Route, "Reaching the board", _ROUTE)
wait_option = click.option("--wait", **_ROUTE["wait"])
