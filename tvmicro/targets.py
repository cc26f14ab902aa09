"""The cores that code is generated for."""

import enum
from dataclasses import dataclass

from tvmicro.errors import UsageError


class Feature(enum.Flag):
    """Instructions that a kernel may need. Portable C needs none."""

    NONE = 0
    THUMB = enum.auto()
    THUMB2 = enum.auto()
    DSP = enum.auto()
    FPU = enum.auto()
    HELIUM = enum.auto()
    VECTOR = enum.auto()  # an application processor, whose C compiler has vector types


@dataclass(frozen=True)
class Target:
    cpu: str
    features: Feature

    def has(self, features: Feature) -> bool:
        return features in self.features


_MAINLINE = Feature.THUMB | Feature.THUMB2
_DSP = _MAINLINE | Feature.DSP | Feature.FPU

TARGETS = {
    cpu: Target(cpu, features)
    for cpu, features in {
        "generic": Feature.NONE,
        "cortex-m0plus": Feature.THUMB,
        "cortex-m3": _MAINLINE,
        "cortex-m4": _DSP,
        "cortex-m7": _DSP,
        "cortex-m33": _DSP,
        "cortex-m55": _DSP | Feature.HELIUM,
        "native": Feature.VECTOR,
        "aarch64": Feature.VECTOR,
    }.items()
}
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
