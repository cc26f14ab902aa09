"""The probes' code, and what each can be asked."""

from typing import NamedTuple

import numpy as np

from tvmicro.module import Function, Module, Parameter
from tvmicro.resources import render

REACH = 96 * 1024  # bytes in each of two runs of code: enough to overflow a cache of 64 KiB
TURNS = 16


class Walk(NamedTuple):
    """Each round runs `code` bytes of instructions, and then reads words `step` bytes apart."""

    is_narrow: bool = False
    code: int = 0
    in_flash: bool = False
    step: int = 0
    reads: int = 0


class Turns(NamedTuple):
    """Each round has TURNS loads in a row, from two words by turns."""

    first_in_flash: bool
    second_in_flash: bool


Probe = Walk | Turns


def function_of(kind: type[Probe]) -> Function:
    parameters = tuple(Parameter(name, np.dtype(np.int32), None) for name in ("rounds", *kind._fields))
    return Function(kind.__name__.lower(), f"probe_{kind.__name__.lower()}", parameters)


def rounds_of(probe: Probe) -> int:
    """Enough for a cache that replaces lines at random to settle."""
    work = probe.reads + probe.code // 4 if isinstance(probe, Walk) else TURNS
    return min(max(32_768 // max(work, 1), 2), 256)


def probe_module(reach: int) -> Module:
    source = render("boards/calibration/probes.c.j2", reach=reach, turns=TURNS)
    return Module({"probes.c": source}, (function_of(Walk), function_of(Turns)))
