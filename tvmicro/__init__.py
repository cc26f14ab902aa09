"""Neural networks on microcontrollers: compile, check, time and tune."""

import importlib
from typing import TYPE_CHECKING

from tvmicro.errors import Error

if TYPE_CHECKING:
    from tvmicro.api import attach, build, compile, connect, load, register_operator, tune

__all__ = ["Error", "attach", "build", "compile", "connect", "load", "register_operator", "tune"]


def __getattr__(name: str) -> object:
    """The rest loads on first use, so that the command line starts quickly."""
    if name in __all__:
        return getattr(importlib.import_module("tvmicro.api"), name)
    raise AttributeError(f"module 'tvmicro' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
