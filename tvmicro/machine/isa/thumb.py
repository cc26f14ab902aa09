"""The integer instructions of ARMv6-M, and those that Thumb-2 adds, after Arm's architecture reference manuals."""

from functools import partial

from tvmicro.machine.features import Feature
from tvmicro.machine.ir import Stage
from tvmicro.machine.isa.arm import CONDITIONS, CORE, LOW, LR, PC, SP, is_modified_immediate
from tvmicro.machine.isa.table import (
    Form,
    Slot,
    Table,
    address,
    immediate,
    keyword,
    read,
    several,
    updated,
    written,
)
from tvmicro.machine.operands import Address, Mode, Operand, Registers, Shift, Unit

TABLE = Table()
short = partial(Form, size=2, needs=Feature.THUMB)
wide = partial(Form, needs=Feature.THUMB2)

BASES = (*CORE.registers, SP)
WRITE_BACK = Mode.MOVE_BEFORE, Mode.MOVE_AFTER
to, source, both, addend = written(CORE), read(CORE), updated(CORE), read(CORE, Stage.LATE)
shifted, stored = read(CORE, Stage.EARLY), read(CORE, Stage.LATE)
_to, _source, _both, _base = written(LOW), read(LOW), updated(LOW), read(BASES)
_byte = immediate(range(256))
_constant = Slot(lambda operand: type(operand) is int and is_modified_immediate(operand))
_AMOUNTS = {"lsl": range(32), "lsr": range(1, 33), "asr": range(1, 33), "ror": range(1, 32)}


def shift(**amounts: range) -> Slot:
    return Slot(lambda operand: type(operand) is Shift and operand.amount in amounts.get(operand.kind, ()))


def _indexed(bases: tuple[object, ...], shifts: range) -> Slot:
    allowed = [None, *(Shift("lsl", amount) for amount in shifts)]
    return Slot(
        lambda at: (
            type(at) is Address
            and (at.mode, at.offset) == (Mode.OFFSET, 0)
            and at.base in bases
            and at.by in bases
            and at.shift in allowed
        )
    )


def _first_is(position: int) -> "partial[bool]":
    return partial(lambda at, operands: operands[0] is operands[at], position)


def keeps_base_apart(operands: tuple[Operand, ...]) -> bool:
    """A base that is written back is not also moved."""
    at = next(operand for operand in operands if type(operand) is Address)
    moved = [r for operand in operands for r in (operand.members if type(operand) is Registers else [operand])]
    return at.mode in (Mode.OFFSET, Mode.ARGUMENT) or at.base not in moved


def _define_arithmetic() -> None:
    flagged = partial(short, unit=Unit.ALU, sets_flags=True)
    TABLE.define("adds subs", flagged((_both, _byte)), flagged((_to, _source, immediate(range(8)))))
    TABLE.define("adds subs", flagged((_to, _source, _source)), flagged((_both, _source)))
    TABLE.define("ands orrs eors bics adcs sbcs lsls lsrs asrs rors", flagged((_both, _source)))
    TABLE.define("ands orrs eors bics lsls lsrs asrs", flagged((_to, _source, _source), rule=_first_is(1)))
    TABLE.define("movs", flagged((_to, _byte)))
    TABLE.define("movs mvns negs", flagged((_to, _source)))
    TABLE.define("cmp", flagged((_source, _byte)), flagged((source, source)))
    TABLE.define("cmn tst", flagged((_source, _source)))
    TABLE.define("mov", short((to, _base), Unit.ALU))
    TABLE.define("add", short((both, _base), Unit.ALU), short((to, source, source), Unit.ALU, rule=_first_is(1)))
    TABLE.define("add", short((_to, read([SP]), immediate(range(0, 1024, 4))), Unit.ALU))
    TABLE.define("add sub", short((updated([SP]), immediate(range(0, 512, 4))), Unit.ALU))
    TABLE.define("add sub", wide((updated(BASES), immediate(range(4096))), Unit.ALU))
    TABLE.define("add sub addw subw", wide((to, _base, immediate(range(4096))), Unit.ALU))
    TABLE.define("movw", wide((to, immediate(range(65536))), Unit.ALU))
    TABLE.define("movt", wide((both, immediate(range(65536))), Unit.ALU))
    any_shift = shift(**_AMOUNTS)
    for suffix in ("", "s"):
        form = partial(wide, unit=Unit.ALU, sets_flags=bool(suffix))
        for name in ("add", "sub", "rsb", "and", "orr", "orn", "eor", "bic", "adc", "sbc"):
            usual = partial(form, is_conditional=name in ("adc", "sbc"))
            TABLE.define(name + suffix, usual((to, _base, source)), usual((to, _base, _constant)))
            TABLE.define(name + suffix, usual((both, source)), usual((both, _constant)))
            TABLE.define(name + suffix, usual((to, _base, shifted, any_shift), unit=Unit.SHIFTED))
        TABLE.define(f"mov{suffix} mvn{suffix}", form((to, _constant)), form((to, source)))
        TABLE.define(f"mvn{suffix}", form((to, shifted, any_shift), unit=Unit.SHIFTED))
        for name, amounts in _AMOUNTS.items():
            if suffix and name != "ror":
                TABLE.define(name + suffix, flagged((_to, _source, immediate(amounts))))
            TABLE.define(name + suffix, form((to, source, immediate(amounts))), form((to, source, source)))
    compared = partial(wide, unit=Unit.ALU, sets_flags=True)
    TABLE.define("cmp cmn tst teq", compared((source, _constant)), compared((source, source)))
    TABLE.define("cmp cmn tst teq", compared((source, shifted, any_shift), unit=Unit.SHIFTED))


def _define_products() -> None:
    TABLE.define("muls", short((_to, _source, _source), Unit.MULTIPLY, sets_flags=True, rule=_first_is(2)))
    TABLE.define("mul", wide((to, source, source), Unit.MULTIPLY))
    TABLE.define("mla mls", wide((to, source, source, addend), Unit.MULTIPLY_ADD))
    long = partial(wide, unit=Unit.LONG_MULTIPLY, rule=lambda operands: operands[0] is not operands[1])
    TABLE.define("smull umull", long((to, to, source, source)))
    TABLE.define("smlal umlal", long((updated(CORE, Stage.LATE), updated(CORE, Stage.LATE), source, source)))
    TABLE.define("sdiv udiv", wide((to, source, source), Unit.DIVIDE))


def _define_bits() -> None:
    TABLE.define("sxtb sxth uxtb uxth rev rev16 revsh", short((_to, read(LOW, Stage.EARLY)), Unit.BITS))
    TABLE.define("sxtb sxth uxtb uxth rev rev16 revsh rbit clz", wide((to, shifted), Unit.BITS))
    TABLE.define("sxtb sxth uxtb uxth", wide((to, shifted, shift(ror=range(8, 25, 8))), Unit.BITS))
    field = immediate(range(32)), immediate(range(1, 33))
    within = partial(wide, unit=Unit.BITS, rule=lambda operands: sum(operands[-2:]) <= 32)
    TABLE.define("ubfx sbfx", within((to, shifted, *field)))
    TABLE.define("bfi", within((both, shifted, *field)))
    for name, bits in (("ssat", immediate(range(1, 33))), ("usat", immediate(range(32)))):
        scaled = shift(lsl=range(32), asr=range(1, 32))
        TABLE.define(name, wide((to, bits, source), Unit.BITS), wide((to, bits, source, scaled), Unit.BITS))


def _define_accesses() -> None:
    for suffix, width in (("", 4), ("h", 2), ("b", 1), ("sh", 2), ("sb", 1)):
        is_signed = suffix.startswith("s")
        kinds = [("ldr", Unit.LOAD, _to, to)]
        if not is_signed:
            kinds.append(("str", Unit.STORE, read(LOW, Stage.LATE), stored))
        for name, unit, low, any_register in kinds:
            near, far = partial(short, unit=unit, width=width), partial(wide, unit=unit, width=width)
            if not is_signed:
                TABLE.define(name + suffix, near((low, address(LOW, range(0, 32 * width, width), Mode.OFFSET))))
            if width == 4:
                TABLE.define(name, near((low, address([SP], range(0, 1024, 4)))))
            TABLE.define(
                name + suffix,
                near((low, _indexed(LOW.registers, range(0)))),
                far((any_register, address(BASES, range(-255, 4096)))),
                far((any_register, address(BASES, range(-255, 256), *WRITE_BACK)), rule=keeps_base_apart),
                far((any_register, _indexed(BASES, range(4)))),
            )
    pair = address(BASES, range(-1020, 1024, 4), Mode.OFFSET, Mode.ARGUMENT, *WRITE_BACK)
    TABLE.define("ldrd", wide((to, to, pair), Unit.LOAD_MANY, rule=lambda o: o[0] is not o[1] and keeps_base_apart(o)))
    TABLE.define("strd", wide((stored, stored, pair), Unit.STORE_MANY, rule=keeps_base_apart))
    for name, unit, slot, link in (("ldm", Unit.LOAD_MANY, to, PC), ("stm", Unit.STORE_MANY, stored, LR)):
        anywhere = address(BASES, [0], Mode.OFFSET, Mode.MOVE_PAST)
        TABLE.define(name, short((address(LOW, [0], Mode.MOVE_PAST), several(LOW, slot)), unit, rule=keeps_base_apart))
        TABLE.define(name, wide((anywhere, several(CORE, slot, range(2, 15))), unit, rule=keeps_base_apart))
        stacked = "pop" if name == "ldm" else "push"
        TABLE.define(stacked, short((several([*LOW.registers, link], slot),), unit))
        TABLE.define(stacked, wide((several([*CORE.registers, link], slot),), unit))


def _define_control() -> None:
    """A branch stands here without its label, as the test of a loop or of a condition."""
    TABLE.define(" ".join(f"b{name}" for name in CONDITIONS), short((), Unit.BRANCH, is_conditional=True))
    TABLE.define("cbz cbnz", wide((_source,), Unit.BRANCH, size=2, is_conditional=True))
    TABLE.define("it itt ite ittt", wide((keyword(*CONDITIONS),), Unit.PREDICATE, size=2, is_conditional=True))
    for name in ("add", "sub", "rsb", "mov", "mvn", "ldr", "str"):
        forms = [form for form in TABLE[name] if form.needs is Feature.THUMB2]
        # Where the condition fails, the result's register keeps its value.
        kept = [tuple(both if slot is to else slot for slot in form.slots) for form in forms]
        variants = [form._replace(slots=slots, is_conditional=True) for form, slots in zip(forms, kept, strict=True)]
        TABLE.define(" ".join(name + condition for condition in CONDITIONS), *variants)


_define_arithmetic()
_define_products()
_define_bits()
_define_accesses()
_define_control()
