"""Instruction sets. `table` says what one is, and each other module is one architecture or one of its extensions."""

from functools import cache

from tvmicro.machine.features import Feature
from tvmicro.machine.isa import dsp, fpu, mve, riscv, rvv, thumb
from tvmicro.machine.isa.arm import Arm
from tvmicro.machine.isa.table import InstructionSet


@cache
def instruction_set(features: Feature) -> InstructionSet:
    if Feature.RISCV_VECTOR in features:
        return rvv.RiscVVectors(features, [riscv.TABLE, rvv.TABLE])
    if Feature.RISCV in features:
        return riscv.RiscV(features, [riscv.TABLE])
    return Arm(features, [thumb.TABLE, dsp.TABLE, fpu.TABLE, mve.TABLE])
