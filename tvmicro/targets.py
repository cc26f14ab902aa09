"""Finds a target by the names that users give."""

from dataclasses import replace

from tvmicro.errors import UsageError
from tvmicro.machine.chips import CHIPS, TYPICAL, Chip
from tvmicro.machine.cores import CORES
from tvmicro.machine.features import Feature
from tvmicro.machine.target import Target

__all__ = ["TARGETS", "Feature", "Target", "find_target", "on_chip"]

_USUAL_MHZ = 200


def _typical_chip(cpu: str) -> Chip:
    chip = CHIPS[TYPICAL[cpu]] if cpu in TYPICAL else Chip(cpu, cpu, _USUAL_MHZ)
    return replace(chip, name=f"a typical {cpu}", cpu=cpu)


TARGETS = {cpu: Target(core, _typical_chip(cpu)) for cpu, core in CORES.items()}

_SPELLINGS = {"cortex-m0+": "cortex-m0plus"}
_RUNS_CODE_FOR = {
    "cortex-m0": "cortex-m0plus",
    "cortex-m23": "cortex-m0plus",
    "cortex-m4f": "cortex-m4",
    "cortex-m35p": "cortex-m33",
    "cortex-m52": "cortex-m55",
}


def find_target(cpu: str) -> Target:
    name = _SPELLINGS.get(cpu.lower(), cpu.lower())
    if name in _RUNS_CODE_FOR:
        raise UsageError(f"nothing is tuned for {cpu}, but it runs the code for {_RUNS_CODE_FOR[name]}. Choose that.")
    if name in CHIPS:
        raise UsageError(f"{cpu} is a chip. Give it with --chip, or choose its core, {CHIPS[name].cpu}.")
    if name not in TARGETS:
        raise UsageError(f"unknown CPU {cpu!r}. Choose one of {', '.join(TARGETS)}.")
    return TARGETS[name]


def on_chip(chip: Chip, cpu: str | None = None) -> Target:
    """Code for the chip's own core, or for a lesser one."""
    return Target(find_target(cpu or chip.cpu).core, chip)
