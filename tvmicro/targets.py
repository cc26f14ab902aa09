"""Finds a target by the names that users give."""

from tvmicro.errors import UsageError
from tvmicro.machine.chips import CHIPS, Chip
from tvmicro.machine.cores import CORES
from tvmicro.machine.features import Feature
from tvmicro.machine.target import Target

__all__ = ["TARGETS", "Feature", "Target", "find_target"]

_TYPICAL = {
    "cortex-m0plus": "rp2040",
    **dict.fromkeys(("cortex-m3", "cortex-m4", "cortex-m4+nofp"), "stm32l4r5"),
    "cortex-m7": "stm32f746",
    **dict.fromkeys(("cortex-m33", "cortex-m33+nodsp"), "nrf5340"),
}
TARGETS = {
    cpu: Target(core, CHIPS[_TYPICAL[cpu]] if cpu in _TYPICAL else Chip(cpu, cpu, 200)) for cpu, core in CORES.items()
}
for _unfinished in ("cortex-m85", "cortex-m4+nofp", "cortex-m33+nodsp"):
    del TARGETS[_unfinished]

_RUNS_CODE_FOR = {
    "cortex-m0": "cortex-m0plus",
    "cortex-m23": "cortex-m0plus",
    "cortex-m4f": "cortex-m4",
    "cortex-m35p": "cortex-m33",
    "cortex-m52": "cortex-m55",
    "cortex-m85": "cortex-m55",
}


def find_target(cpu: str) -> Target:
    name = cpu.lower().replace("+", "plus")
    if name in _RUNS_CODE_FOR:
        raise UsageError(f"nothing is tuned for {cpu}, but it runs the code for {_RUNS_CODE_FOR[name]}. Choose that.")
    if name not in TARGETS:
        raise UsageError(f"unknown CPU {cpu!r}. Choose one of {', '.join(TARGETS)}.")
    return TARGETS[name]
