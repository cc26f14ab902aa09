"""Options that come in groups."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import click

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


def together(*decorators: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


def gathered(parameter: str, kind: type, options: Mapping[str, Mapping[str, Any]]) -> Decorator:
    """An option for each field of `kind`. They reach the command as one such object."""

    def gather(command: Command) -> Command:
        @functools.wraps(command)
        def gathering(**given: Any) -> Any:
            return command(**{parameter: kind(**{name: given.pop(name) for name in options})}, **given)

        return gathering

    return together(*(click.option(f"--{name.replace('_', '-')}", **rest) for name, rest in options.items()), gather)
