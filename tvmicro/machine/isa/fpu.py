"""Arm's single-precision floating-point unit."""

import struct
from functools import partial

from tvmicro.machine.features import Feature
from tvmicro.machine.ir import Stage
from tvmicro.machine.isa.arm import CONDITIONS, DOUBLE, SINGLE, VECTOR
from tvmicro.machine.isa.table import Form, Slot, Table, address, keyword, read, several, updated, written
from tvmicro.machine.isa.thumb import BASES, source, to
from tvmicro.machine.operands import Lane, Mode, Operand, Registers, Unit

HAS_FPU = "defined(__ARM_FP)"
"""A test for the preprocessor, since a core may be built without it."""

TABLE = Table()
_form = partial(Form, needs=Feature.FPU)
_to, _source, _stored = written(SINGLE), read(SINGLE), read(SINGLE, Stage.LATE)


def bits_of(value: float) -> int:
    """As a core register holds a float."""
    return int.from_bytes(struct.pack("<f", value), "little")


def are_neighbours(operands: tuple[Operand, ...]) -> bool:
    """The registers of a list follow each other."""
    bits = sum(r.bits for operand in operands if type(operand) is Registers for r in operand.members)
    return not bits & bits + (bits & -bits)


_near = address(BASES, range(-1020, 1024, 4))
TABLE.define("vldr", _form((_to, _near), Unit.LOAD))
TABLE.define("vstr", _form((_stored, _near), Unit.STORE))
for _many, _stacked, _unit, _slot in (
    ("vldm", "vpop", Unit.LOAD_MANY, _to),
    ("vstm", "vpush", Unit.STORE_MANY, _stored),
):
    _at = address(BASES, [0], Mode.OFFSET, Mode.MOVE_PAST)
    TABLE.define(_many, _form((_at, several(SINGLE, _slot)), _unit, rule=are_neighbours))
    TABLE.define(_stacked, _form((several(DOUBLE, _slot),), _unit, rule=are_neighbours))

TABLE.define("vmov", _form((_to, source), Unit.ALU), _form((to, _source), Unit.ALU))
TABLE.define("vmov.f32 vabs.f32 vneg.f32", _form((_to, _source), Unit.ALU))
TABLE.define("vadd.f32 vsub.f32 vmul.f32", _form((_to, _source, _source), Unit.FLOAT))
TABLE.define("vcvt.f32.s32 vcvt.s32.f32 vcvtr.s32.f32", _form((_to, _source), Unit.FLOAT))
TABLE.define("vfma.f32 vfms.f32", _form((updated(SINGLE, Stage.LATE), _source, _source), Unit.FLOAT_MULTIPLY_ADD))
TABLE.define("vdiv.f32", _form((_to, _source, _source), Unit.FLOAT_DIVIDE))
TABLE.define("vsqrt.f32", _form((_to, _source), Unit.FLOAT_DIVIDE))
TABLE.define("vcmp.f32", _form((_source, _source), Unit.ALU, sets_flags=True))
TABLE.define("vmrs", _form((keyword("APSR_nzcv"), keyword("fpscr")), Unit.ALU, sets_flags=True, is_conditional=True))
for _condition in CONDITIONS:
    TABLE.define(f"vmov{_condition}.f32", _form((updated(SINGLE), _source), Unit.ALU, is_conditional=True))

# The lanes of Helium's vectors are the FPU's registers.
_lane = Slot(lambda lane: type(lane) is Lane and lane.vector in VECTOR, Stage.NORMAL)
_to_lane = _lane._replace(written=True)
TABLE.define("vmov.f32", _form((_to, _lane), Unit.ALU))
TABLE.define("vdiv.f32", _form((_to_lane, _lane, _lane), Unit.FLOAT_DIVIDE))
TABLE.define("vsqrt.f32", _form((_to_lane, _lane), Unit.FLOAT_DIVIDE))
