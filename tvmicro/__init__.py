"""Neural networks on microcontrollers: compile, check, time and tune."""

from tvmicro.errors import Error

__all__ = ["Error"]
