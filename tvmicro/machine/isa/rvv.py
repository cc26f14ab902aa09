"""The integer vectors of Zve32x, after RISC-V International's vector specification 1.0.

An operand is a group of registers, sized for the least VLEN. Code that never asks for more elements than fit there is
right for every longer one.
"""

from dataclasses import replace
from functools import lru_cache, partial

from tvmicro.machine.features import Feature
from tvmicro.machine.ir import Instr
from tvmicro.machine.isa.riscv import GENERAL, RiscV, source
from tvmicro.machine.isa.table import (
    Form,
    Frame,
    Line,
    Slot,
    Table,
    address,
    immediate,
    keyword,
    read,
    updated,
    written,
)
from tvmicro.machine.operands import Bank, Operand, Register, Unit

REGISTER_BYTES = 16
_FIRST_BIT = 32
LENGTHS = {4: "mf4", 8: "mf2", 16: "m1", 32: "m2", 64: "m4", 128: "m8"}
"""By the bytes of a group."""


def _groups(size: int) -> Bank:
    count = max(size // REGISTER_BYTES, 1)
    return Bank("vector", *(Register(f"v{n}", 2**count - 1 << _FIRST_BIT + n, size) for n in range(0, 32, count)))


GROUPS = {size: _groups(size) for size in LENGTHS}
_ANY = frozenset(register for bank in GROUPS.values() for register in bank.registers)
_ALL_BITS = GROUPS[REGISTER_BYTES].bits
_ENABLING: list[Line] = [
    (".option", ("push",)),
    (".ifdef", (".gasversion.",)),
    (".option", ("arch, +zicsr, +zve32x",)),
    (".endif", ()),
]

TABLE = Table()


def lower_part(group: Register, size: int) -> Register:
    """Where a narrowing instruction may put its result."""
    return next(register for register in GROUPS[size].registers if register.name == group.name)


def _define() -> None:
    # Each reads vl and vtype, for which the flags stand.
    form = partial(Form, unit=Unit.VECTOR_ALU, needs=Feature.RISCV_VECTOR, is_conditional=True)
    product = partial(form, unit=Unit.VECTOR_MULTIPLY)
    setting = partial(Form, unit=Unit.ALU, needs=Feature.RISCV_VECTOR, sets_flags=True)
    to, vector, both = written(_ANY), read(_ANY), updated(_ANY)
    vtype = Slot(lambda operand: type(operand) is str and operand.endswith("ta, ma"))
    TABLE.define("vsetvli", *(setting((keyword("zero"), count, vtype)) for count in (source, keyword("zero"))))
    TABLE.define("vsetivli", setting((keyword("zero"), immediate(range(32)), vtype)))
    TABLE.define("csrwi", setting((keyword("vxrm"), immediate(range(4)))))
    TABLE.define(".option .ifdef", setting((Slot(lambda operand: type(operand) is str),), size=0))
    TABLE.define(".endif", setting((), size=0))
    for bits in (8, 16, 32):
        TABLE.define(f"vle{bits}.v", form((to, address(GENERAL, [0])), unit=Unit.VECTOR_LOAD))
        TABLE.define(f"vse{bits}.v", form((vector, address(GENERAL, [0])), unit=Unit.VECTOR_STORE))
    TABLE.define("vluxei8.v", form((to, address(GENERAL, [0]), vector), unit=Unit.VECTOR_GATHER))
    TABLE.define("vmv.v.v vsext.vf2 vsext.vf4", form((to, vector)))
    TABLE.define("vmv.v.x", form((to, source)))
    for name in ["vadd", "vsub", "vand", "vsadd", "vmin", "vmax", "vsll", "vsra", "vssra", "vwadd", "vwsub"]:
        TABLE.define(f"{name}.vv", form((to, vector, vector)))
        TABLE.define(f"{name}.vx", form((to, vector, source)))
    TABLE.define("vnclip.wv vwadd.wv", form((to, vector, vector)))
    TABLE.define("vsll.vi vsra.vi vssra.vi vnclip.wi", form((to, vector, immediate(range(32)))))
    for name in ("vmul", "vmulh", "vsmul", "vwmul"):
        TABLE.define(f"{name}.vv", product((to, vector, vector)))
        TABLE.define(f"{name}.vx", product((to, vector, source)))
    TABLE.define("vdiv.vv", form((to, vector, vector), unit=Unit.DIVIDE))
    TABLE.define("vmacc.vv vwmacc.vv", product((both, vector, vector)))
    TABLE.define("vmacc.vx vwmacc.vx", product((both, source, vector)))


_define()


class RiscVVectors(RiscV):
    @lru_cache(maxsize=1 << 16)  # noqa: B019
    def instr(self, name: str, operands: tuple[Operand, ...]) -> Instr:
        """Arithmetic takes as long as its widest operand has registers."""
        made = super().instr(name, operands)
        sizes = [operand.size for operand in operands if isinstance(operand, Register) and operand in _ANY]
        return replace(made, accessed=max(REGISTER_BYTES, *sizes)) if sizes and not made.region else made

    def frame(self, touched: int, size: int) -> Frame:
        """The function tells GNU as of its instructions, since GCC 12 has no C library for such a -march."""
        frame = super().frame(touched, size)
        if not touched & _ALL_BITS:
            return frame
        return Frame([*_ENABLING, *frame.entry], [*frame.exit, (".option", ("pop",))], frame.size)
