"""RV32IMC, after RISC-V International's unprivileged specification and its ELF calling convention."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from tvmicro.machine.features import Feature
from tvmicro.machine.ir import Instr, Stage
from tvmicro.machine.isa.table import (
    Form,
    Frame,
    InstructionSet,
    Line,
    Table,
    address,
    immediate,
    read,
    written,
)
from tvmicro.machine.operands import Address, Bank, Holder, Operand, Register, Unit

_NAMES = "zero ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7 s2 s3 s4 s5 s6 s7 s8 s9 s10 s11 t3 t4 t5 t6"
X = tuple(Register(name, 1 << number) for number, name in enumerate(_NAMES.split()))
RA, SP, GP = X[1:4]
_SAVED = (*X[8:10], *X[18:28], RA)
GENERAL = Bank("general", *X[5:8], *X[28:], *X[17:9:-1], *_SAVED)  # gp and tp are the system's
_COMPACT = X[8:16]  # all that most compressed instructions can name

_SMALL, _TINY = range(-2048, 2048), range(-32, 32)
_RELATIONS = {"==": "beq", "!=": "bne", "<": "blt", "<=": "ble", ">": "bgt", ">=": "bge"}
_OPPOSITES = {"beq": "bne", "blt": "bge", "bgt": "ble"}
_INVERSES = {x + z: y + z for a, b in _OPPOSITES.items() for x, y in ((a, b), (b, a)) for z in ("", "z")}
_INVERSES |= {"bgtu": "bleu", "bleu": "bgtu"}
_NEAR = 4080  # bytes that a conditional branch reaches
_STACK_ALIGNMENT = 16

TABLE = Table()
to, source = written([*GENERAL.registers, SP]), read([*GENERAL.registers, SP])


def _define() -> None:
    form = partial(Form, unit=Unit.ALU, needs=Feature.RISCV)
    short = partial(form, size=2)
    in_place = partial(short, rule=lambda operands: operands[0] is operands[1])
    compact, amount = (written(_COMPACT), read(_COMPACT)), immediate(range(1, 32))
    TABLE.define("mv", short((to, source)))
    TABLE.define("li", short((to, immediate(_TINY))), form((to, immediate(_SMALL))))
    TABLE.define("lui", form((to, immediate(range(2**20)))))
    TABLE.define("add", in_place((to, source, source)))
    TABLE.define("sub and or xor", in_place((*compact, read(_COMPACT))))
    TABLE.define("add sub and or xor sll srl sra slt sltu", form((to, source, source)))
    TABLE.define("addi", in_place((to, source, immediate(_TINY))))
    TABLE.define("addi andi ori xori slti sltiu", form((to, source, immediate(_SMALL))))
    TABLE.define("slli", in_place((to, source, amount)))
    TABLE.define("srli srai", in_place((*compact, amount)))
    TABLE.define("slli srli srai", form((to, source, amount)))
    TABLE.define("mul", form((to, source, source), unit=Unit.MULTIPLY))
    TABLE.define("mulh mulhu mulhsu", form((to, source, source), unit=Unit.LONG_MULTIPLY))
    TABLE.define("div divu rem remu", form((to, source, source), unit=Unit.DIVIDE))
    stored, anywhere = read(GENERAL, Stage.LATE), address([*GENERAL.registers, SP], _SMALL)
    for name, unit, value, near in (("lw", Unit.LOAD, to, compact[0]), ("sw", Unit.STORE, stored, compact[1])):
        TABLE.define(name, short((value, address([SP], range(0, 256, 4))), unit=unit, width=4))
        TABLE.define(name, short((near, address(_COMPACT, range(0, 128, 4))), unit=unit, width=4))
    for loads, store, width in (("lw", "sw", 4), ("lh lhu", "sh", 2), ("lb lbu", "sb", 1)):
        TABLE.define(loads, form((to, anywhere), unit=Unit.LOAD, width=width))
        TABLE.define(store, form((stored, anywhere), unit=Unit.STORE, width=width))
    for name in _INVERSES:
        operands = (source,) if name.endswith("z") else (source, source)
        TABLE.define(name, form(operands, unit=Unit.BRANCH, is_conditional=True))
    TABLE.define("ret", short(()))


_define()


class RiscV(InstructionSet):
    stack_pointer, platform_register, arguments = SP, GP, X[10:18]
    general = for_loads = GENERAL
    word_load, word_store = "lw", "sw"

    def text(self, name: str, operands: tuple[Operand, ...]) -> str:
        texts = (f"{o.offset or ''}({o.base})" if isinstance(o, Address) else str(o) for o in operands)
        return f"{name} {', '.join(texts)}".rstrip()

    def move(self, to: Holder, number: int) -> Iterator[Line]:
        low = (number + 2048) % 4096 - 2048
        if upper := (number - low) % 2**32 >> 12:
            yield "lui", (to, upper)
            if low:
                yield "addi", (to, to, low)
        else:
            yield "li", (to, low)

    def add(self, to: Holder, source: Holder, number: int, temporary: Callable[[], Holder]) -> Iterator[Line]:
        half = number // 2
        if not number:
            if to is not source:
                yield "mv", (to, source)
        elif number in _SMALL:
            yield "addi", (to, source, number)
        elif half in _SMALL and number - half in _SMALL:
            yield from (("addi", (to, source, half)), ("addi", (to, to, number - half)))
        else:
            amount = temporary() if to is source else to
            yield from (*self.move(amount, number), ("add", (to, source, amount)))

    def count_down(self, counter: Holder) -> tuple[list[Line], Line]:
        return [("addi", (counter, counter, -1))], ("bnez", (counter,))

    def compare(self, first: Holder, relation: str, second: Holder | int) -> tuple[list[Line], Line]:
        name = _RELATIONS[relation]
        return [], (f"{name}z", (first,)) if second == 0 else (name, (first, second))

    def inverse(self, test: Instr) -> Instr:
        return self.instr(_INVERSES[test.name], test.operands)

    def branch(self, test: Instr | None, label: str, distance: int) -> list[str]:
        if test is None:
            return [f"j {label}"]
        if abs(distance) < _NEAR:
            return [self.text(test.name, (*test.operands, label))]
        return [self.text(_INVERSES[test.name], (*test.operands, "0f")), f"j {label}", "0:"]

    def frame(self, touched: int, size: int) -> Frame:
        saved: Sequence[Register] = [register for register in _SAVED if touched & register.bits]
        total = -(-(size + 4 * len(saved)) // _STACK_ALIGNMENT) * _STACK_ALIGNMENT
        slots = [(register, Address(SP, size + 4 * index)) for index, register in enumerate(saved)]
        entry: list[Line] = [("addi", (SP, SP, -total))] if total else []
        leave: list[Line] = [("addi", (SP, SP, total))] if total else []
        entry += [("sw", slot) for slot in slots]
        return Frame(entry, [*(("lw", slot) for slot in slots), *leave, ("ret", ())], total)
