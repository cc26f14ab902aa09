"""The roots of every error. A message gives the cause, then the next step."""

from collections.abc import Iterable
from types import UnionType


def printable(text: object) -> str:
    """Names come from files, and must not break a line or drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


class Error(Exception):
    """A check, a build or the device failed."""

    exit_status = 1


class UsageError(Error):
    """What the user gave cannot be used."""

    exit_status = 2


class ModelError(UsageError):
    """A model is damaged, inconsistent or past a limit."""


class UnsupportedError(ModelError):
    """A model needs things that tvmicro lacks. All of them are listed."""

    def __init__(self, problems: Iterable[str]) -> None:
        self.problems = tuple(problems)
        super().__init__("the model cannot be compiled:" + "".join(f"\n  - {problem}" for problem in self.problems))


def require_type(value: object, kind: type | UnionType, what: str, advice: str) -> None:
    """For the arguments of the public functions."""
    if not isinstance(value, kind):
        raise UsageError(f"expected {what}, got {type(value).__name__}. {advice}")
