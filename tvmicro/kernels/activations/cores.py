"""Which instruction set a kernel is written in."""

from collections.abc import Sequence

from tvmicro.kernels.activations.elements import Elements
from tvmicro.kernels.activations.riscv import Rv32Elements
from tvmicro.kernels.activations.thumb1 import Thumb1Elements
from tvmicro.kernels.activations.thumb2 import Thumb2Elements
from tvmicro.targets import Feature, Target

_CORES: dict[Feature, type[Elements]] = {
    Feature.DSP: Thumb2Elements,
    Feature.THUMB2: Thumb2Elements,
    Feature.THUMB: Thumb1Elements,
    Feature.RISCV: Rv32Elements,
}


def best_of(target: Target) -> Feature:
    """Of the families that differ only in their `needs`, a core takes the one that needs this."""
    return next(filter(target.has, _CORES))


def elements_of(target: Target) -> type[Elements]:
    return _CORES[best_of(target)]


def routine(target: Target, name: str, declarations: Sequence[str], purpose: str) -> Elements:
    kind = elements_of(target)
    return kind(kind.idioms(target, name, declarations, purpose))
