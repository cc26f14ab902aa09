"""Helium, the vector extension of ARMv8.1-M, and that architecture's low-overhead loops.

An instruction that writes half of a vector starts a value if it writes the lower lanes, and otherwise updates it.
"""

from collections.abc import Callable
from functools import partial

from tvmicro.machine.features import Feature
from tvmicro.machine.ir import Stage
from tvmicro.machine.isa.arm import CORE, EVEN, LOW, LR, ODD, VECTOR
from tvmicro.machine.isa.fpu import are_neighbours
from tvmicro.machine.isa.table import Form, Slot, Table, address, immediate, keyword, read, several, updated, written
from tvmicro.machine.isa.thumb import BASES, WRITE_BACK, source, to
from tvmicro.machine.operands import Address, Lane, Mode, Operand, Shift, Unit

HAS_FLOATS = "__ARM_FEATURE_MVE & 2"
"""A test for the preprocessor, since a core may be built without them."""

PREDICATED = "vpst;"
"""Starts the name of a predicated instruction, so that nothing can come between the two."""

TABLE = Table()
_form = partial(Form, needs=Feature.HELIUM)
_alu, _product = partial(_form, unit=Unit.VECTOR_ALU), partial(_form, unit=Unit.VECTOR_MULTIPLY)
_to, _source, _both = written(VECTOR), read(VECTOR), updated(VECTOR)
_BITS = (8, 16, 32)


def _typed(names: str, kinds: str = "su", sizes: tuple[int, ...] = _BITS) -> str:
    return " ".join(f"{name}.{kind}{bits}" for name in names.split() for kind in kinds for bits in sizes)


def _lane(number: int, slot: Slot) -> Slot:
    return slot._replace(accepts=lambda lane: type(lane) is Lane and lane.vector in VECTOR and lane.number == number)


def _define_arithmetic() -> None:
    pair, with_scalar = (_to, _source, _source), (_to, _source, source)
    TABLE.define(f"{_typed('vadd vsub', 'i')} {_typed('vqadd vqsub vhadd vhsub')}", _alu(pair), _alu(with_scalar))
    TABLE.define(f"{_typed('vmax vmin vabd')} vand vorr veor vbic vmaxnm.f32 vminnm.f32", _alu(pair))
    TABLE.define(_typed("vshl vrshl vqshl vqrshl"), _alu(pair), _alu((_both, source)))
    TABLE.define(f"{_typed('vneg vabs vqneg vcls', 's')} {_typed('vclz', 'i')} vmov vmvn", _alu((_to, _source)))
    TABLE.define(_typed("vmovlb vmovlt", sizes=(8, 16)), _alu((_to, _source)))
    TABLE.define("vmov.i8", _alu((_to, immediate(range(256)))))
    TABLE.define("vmov.i32", _alu((_to, immediate([1 << bit for bit in range(32)]))))
    TABLE.define("vdup.8 vdup.16 vdup.32", _alu((_to, source)))
    TABLE.define(_typed("vidup", "u"), _alu((_to, updated(EVEN), immediate((1, 2, 4, 8)))))
    for bits in _BITS:
        TABLE.define(f"vshl.i{bits} vqshl.s{bits}", _alu((_to, _source, immediate(range(bits)))))
        TABLE.define(_typed("vshr vrshr", sizes=(bits,)), _alu((_to, _source, immediate(range(1, bits + 1)))))
    narrow = partial(_form, unit=Unit.VECTOR_NARROW)
    for half, result in (("b", _to), ("t", _both)):
        TABLE.define(_typed(f"vqmovn{half}", sizes=(16, 32)), narrow((result, _source)))
        TABLE.define(f"vqmovun{half}.s16 vqmovun{half}.s32 vmovn{half}.i16 vmovn{half}.i32", narrow((result, _source)))
        for bits in (16, 32):
            TABLE.define(f"vqrshrn{half}.s{bits}", narrow((result, _source, immediate(range(1, bits // 2 + 1)))))
    named = Slot(bool)  # the first core register goes with the second lane, which is the lower
    for low, result in ((0, _to), (1, _both)):
        TABLE.define("vmov", _alu((_lane(low + 2, result), _lane(low, named), source, source)))
        TABLE.define("vmov", _alu((to, to, _lane(low + 2, _source), _lane(low, named))))


def _define_products() -> None:
    pair, with_scalar = (_to, _source, _source), (_to, _source, source)
    floats = "vmul.f32 vadd.f32 vsub.f32"
    TABLE.define(f"{_typed('vmul', 'i')} {_typed('vqdmulh vqrdmulh', 's')} {floats}", _product(pair))
    TABLE.define(f"{_typed('vmul', 'i')} {_typed('vqdmulh vqrdmulh', 's')} {floats}", _product(with_scalar))
    TABLE.define(f"{_typed('vmulh vrmulh')} {_typed('vmullb vmullt', sizes=(8, 16))}", _product(pair))
    TABLE.define(_typed("vmla vmlas vqdmlah vqrdmlah vqrdmlash", "s"), _product((_both, _source, source)))
    added = updated(VECTOR, Stage.LATE)
    TABLE.define("vfma.f32", _product((added, _source, _source)), _product((added, _source, source)))
    TABLE.define("vfms.f32", _product((added, _source, _source)))
    TABLE.define("vfmas.f32", _product((_both, _source, source)))
    TABLE.define("vabs.f32", _alu((_to, _source)))
    TABLE.define("vcvt.f32.s32 vcvta.s32.f32 vcvtn.s32.f32", _product((_to, _source)))
    summed = partial(_form, unit=Unit.VECTOR_SUM)
    for suffix, total in (("", written), ("a", partial(updated, stage=Stage.LATE))):
        TABLE.define(_typed(f"vmladav{suffix}"), summed((total(EVEN), _source, _source)))
        TABLE.define(_typed(f"vaddv{suffix}"), summed((total(EVEN), _source)))
        TABLE.define(_typed(f"vmlaldav{suffix}", sizes=(16, 32)), summed((total(EVEN), total(ODD), _source, _source)))
    TABLE.define(_typed("vmaxv vminv"), summed((updated(CORE), _source)))


def _define_complex() -> None:
    """Even lanes are real parts, and odd lanes imaginary."""

    def apart(*places: int) -> Callable[[tuple[Operand, ...]], bool]:
        return lambda operands: all(operands[0] is not operands[place] for place in places)

    quarter, turn = immediate((90, 270)), immediate((0, 90, 180, 270))
    TABLE.define("vcadd.i16", _alu((_to, _source, _source, quarter)))
    TABLE.define("vcadd.f32", _product((_to, _source, _source, quarter), rule=apart(2)))
    TABLE.define("vcmul.f32", _product((_to, _source, _source, turn), rule=apart(1, 2)))
    TABLE.define("vcmla.f32", _product((updated(VECTOR, Stage.LATE), _source, _source, turn), rule=apart(1, 2)))
    TABLE.define("vqrdmlsdh.s16", _product((_to, _source, _source)))
    TABLE.define("vqrdmladhx.s16", _product((_both, _source, _source)))


def _gathered(scale: int) -> Slot:
    """A scalar base and a vector of offsets, which may count elements."""
    shifts = (None, Shift("uxtw", scale.bit_length() - 1))
    return Slot(lambda at: type(at) is Address and at.base in BASES and at.by in VECTOR and at.shift in shifts)


def _keeps_offsets_apart(operands: tuple[Operand, ...]) -> bool:
    loaded, at = operands
    return type(at) is Address and loaded is not (at.by or at.base)


def _define_accesses() -> None:
    """A gather's width is a word for each lane, since each takes an access of its own."""
    for letter, size in (("b", 1), ("h", 2), ("w", 4)):
        for bits in _BITS[size // 2 :]:
            lanes = 128 // bits
            bases = BASES if bits == 8 * size else LOW
            near = address(bases, range(-127 * size, 128 * size, size), Mode.OFFSET, *WRITE_BACK)
            for name, kinds, slot in ((f"vldr{letter}", ("s", "u", ""), _to), (f"vstr{letter}", ("",), _source)):
                rule = _keeps_offsets_apart if slot is _to else None
                forms = [
                    _form((slot, near), Unit.VECTOR_LOAD if slot is _to else Unit.VECTOR_STORE, width=lanes * size),
                    _form((slot, _gathered(size)), Unit.VECTOR_GATHER, width=4 * lanes, rule=rule),
                ]
                if size == 4:
                    spread = address(VECTOR, range(-508, 512, 4), Mode.OFFSET, Mode.MOVE_BEFORE)
                    forms.append(_form((slot, spread), Unit.VECTOR_GATHER, rule=rule))
                predicated = [form._replace(size=8, is_conditional=True) for form in forms]
                for kind in kinds:
                    TABLE.define(f"{name}.{kind}{bits}", *forms)
                    TABLE.define(f"{PREDICATED}{name}t.{kind}{bits}", *predicated)
    four = several(VECTOR, _source, [4]), address(BASES, [0], Mode.OFFSET, Mode.MOVE_PAST)
    TABLE.define("vst40.8 vst41.8 vst42.8 vst43.8", _form(four, Unit.VECTOR_STORE, width=16, rule=are_neighbours))


def _define_control() -> None:
    TABLE.define("vctp.8 vctp.16 vctp.32", _form((source,), Unit.ALU, sets_flags=True))
    relation = keyword("eq", "ne", "lt", "le", "gt", "ge")
    compared = (_alu((relation, _source, other), sets_flags=True) for other in (_source, source))
    TABLE.define(_typed("vcmp", "sf"), *compared)
    TABLE.define("vpsel", _alu((_to, _source, _source), is_conditional=True))
    TABLE.define("dlstp.8 dlstp.16 dlstp.32", _form((written([LR]), source), Unit.ALU, is_conditional=True))
    TABLE.define("le letp", _form((updated([LR]),), Unit.LOOP_END, is_conditional=True))


_define_arithmetic()
_define_products()
_define_complex()
_define_accesses()
_define_control()
