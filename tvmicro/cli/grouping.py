"""Options that come in groups."""

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import click

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


class Option(click.Option):
    def __init__(self, *arguments: Any, heading: str, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.heading = heading


class Sectioned(click.Command):
    """Its help lists its own options first, and then the shared ones under their headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = defaultdict[str, list[tuple[str, str]]](list, Options=[])
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                sections[parameter.heading if isinstance(parameter, Option) else "Options"].append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)


def under(heading: str) -> Callable[..., Decorator]:
    """`click.option`, for a section of the help."""
    return functools.partial(click.option, cls=Option, heading=heading)


def together(*decorators: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


def gathered(parameter: str, kind: type, heading: str, options: Mapping[str, Mapping[str, Any]]) -> Decorator:
    """An option for each field of `kind`. They reach the command as one such object."""

    def gather(command: Command) -> Command:
        @functools.wraps(command)
        def gathering(**given: Any) -> Any:
            return command(**{parameter: kind(**{name: given.pop(name) for name in options})}, **given)

        return gathering

    return together(*(under(heading)(f"--{name.replace('_', '-')}", **rest) for name, rest in options.items()), gather)
