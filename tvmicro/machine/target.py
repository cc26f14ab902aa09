"""What code is generated for."""

from dataclasses import dataclass

from tvmicro.machine.chips import Chip
from tvmicro.machine.cores import Core
from tvmicro.machine.features import Feature
from tvmicro.machine.isa import instruction_set
from tvmicro.machine.isa.table import InstructionSet


@dataclass(frozen=True)
class Target:
    core: Core
    chip: Chip
    reserved: int = 0  # the bits of the registers that generated code leaves alone

    def __hash__(self) -> int:
        return hash((self.core, self.chip.name))  # every cache of code has it in its key

    @property
    def cpu(self) -> str:
        return self.core.name

    @property
    def features(self) -> Feature:
        return self.core.features

    @property
    def isa(self) -> InstructionSet:
        return instruction_set(self.core.features)

    def has(self, features: Feature) -> bool:
        return features in self.core.features
