"""The one emitter of Arm assembly: it hands out registers, builds the frame, and estimates time and size."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from tvmicro.kernels.base import Cost
from tvmicro.kernels.source import parameters
from tvmicro.kernels.timing import Instruction, cycles_and_size
from tvmicro.targets import Target

WORD = 4
MAX_OFFSET = 4095  # of a load, a store or an addition in Thumb-2
BANKS = {
    "low": [f"r{n}" for n in range(8)],
    "high": ["r12", "lr", "r8", "r9", "r10", "r11"],
    "single": [f"s{n}" for n in range(32)],
    "vector": [f"q{n}" for n in range(8)],
}
BANKS["core"] = BANKS["high"] + BANKS["low"]  # leaves the registers with short encodings for those who ask
BANKS["low first"] = BANKS["low"] + BANKS["high"]
BANKS["even"] = ["r12", "lr", "r8", "r10", "r0", "r2", "r4", "r6"]
BANKS["odd"] = ["r1", "r3", "r5", "r7", "r9", "r11"]

# A set of registers is an integer of these bits. A vector register is four single ones.
_FIRST_SINGLE = 16
_BITS = {
    **{f"r{n}": 1 << n for n in range(13)},
    "lr": 1 << 14,
    **{f"s{n}": 1 << _FIRST_SINGLE + n for n in range(32)},
    **{f"q{n}": 0xF << _FIRST_SINGLE + 4 * n for n in range(8)},
}

Saving = tuple[list[str], list[str], int]
"""Instructions on entry, those that undo them on return, and the bytes of stack that they take."""


class OutOfRegistersError(Exception):
    """A generator asked for a tile that the core cannot hold."""


@cache
def _free(bank: str, taken: int) -> tuple[str, ...]:
    return tuple(register for register in BANKS.get(bank, [bank]) if not taken & _BITS[register])


def in_order(registers: Iterable[str]) -> list[str]:
    """As LDM and STM move them."""
    return sorted(registers, key=_BITS.__getitem__)


def listed(registers: Iterable[str]) -> str:
    return "{" + ", ".join(in_order(registers)) + "}"


def moves(value: int) -> list[tuple[str, str]]:
    """The mnemonics and immediates that put a word in a register."""
    if -256 <= value < 0:
        return [("mvn", f"#{~value}")]
    low, high = value & 0xFFFF, value >> 16 & 0xFFFF
    return [("movw", f"#{low}"), *[("movt", f"#{high}")] * bool(high)]


class Assembly:
    """One whole function in Thumb-2. Being naked, it has every register whatever the compiler's options.

    asm = Assembly(target, "KERNEL_tile", ["const int8_t *in", "int32_t count"], "Reads `count` words.")
    source, count = asm.arguments
    with asm.loop(count, trips=8), asm.borrow(1) as (value,):
        asm(f"ldr {value}, [{source}], #4")
    """

    def __init__(self, target: Target, name: str, declarations: Sequence[str], purpose: str) -> None:
        self.target, self.name, self._declarations, self._purpose = target, name, declarations, purpose
        self._taken = self._touched = 0
        self._body: list[Instruction] = []
        self._runs = 1.0
        self._frame = 0
        self._labels = 0
        self.arguments = self.take_many(min(len(declarations), 4), "low")

    def __call__(self, *lines: str, taken: float = 0) -> None:
        """Append instructions. `taken` is the share of a branch's runs in which it jumps."""
        for line in lines:
            self._body.append((line, self._runs, taken))

    def take(self, bank: str = "core") -> str:
        """A free register of a bank, or the register of that name."""
        if not (free := _free(bank, self._taken)):
            raise OutOfRegistersError(f"{self.name}: no {bank} register is free")
        self._taken |= _BITS[free[0]]
        self._touched |= self._taken
        return free[0]

    def take_many(self, count: int, bank: str = "core") -> list[str]:
        return [self.take(bank) for _ in range(count)]

    def release(self, *registers: str) -> None:
        for register in registers:
            self._taken &= ~_BITS[register]

    def free(self, bank: str = "core") -> int:
        return len(_free(bank, self._taken))

    @contextmanager
    def borrow(self, count: int, bank: str = "core") -> Iterator[list[str]]:
        registers = self.take_many(count, bank)
        yield registers
        self.release(*registers)

    @contextmanager
    def holding(self, *registers: str) -> Iterator[None]:
        """Borrow these very registers."""
        for register in registers:
            self.take(register)
        yield
        self.release(*registers)

    def reserve(self, size: int) -> int:
        """Room in the frame, as its offset from sp."""
        offset, self._frame = self._frame, self._frame + -(-size // WORD) * WORD
        return offset

    def slot(self) -> str:
        """A word in the frame, as an address operand."""
        return f"[sp, #{self.reserve(WORD)}]"

    def stacked_argument(self, index: int) -> str:
        """The address operand of a parameter from the fifth on."""
        return f"[sp, #<argument {index}>]"

    def move(self, register: str, value: int) -> None:
        self(*(f"{mnemonic} {register}, {immediate}" for mnemonic, immediate in moves(value)))

    @contextmanager
    def constant(self, value: int) -> Iterator[str]:
        with self.borrow(1) as (register,):
            self.move(register, value)
            yield register

    def with_constant(self, instruction: str, value: int) -> None:
        """An instruction whose last operand is a register that holds the value."""
        with self.constant(value) as register:
            self(f"{instruction}, {register}")

    def add(self, result: str, source: str, value: int) -> None:
        """Leaves the flags alone."""
        if abs(value) > MAX_OFFSET:
            self.with_constant(f"add {result}, {source}", value)
        elif value or result != source:
            self(f"{'subw' if value < 0 else 'addw'} {result}, {source}, #{abs(value)}")

    def compare(self, register: str, value: int) -> None:
        if 0 <= value < 256:
            self(f"cmp {register}, #{value}")
        else:
            self.with_constant(f"cmp {register}", value)

    def label(self) -> int:
        """A number to define as `3:` and to reach as `3f` or `3b`."""
        self._labels += 1
        return self._labels

    @contextmanager
    def repeated(self, times: float) -> Iterator[None]:
        """Tell the estimate how often the enclosed code runs."""
        outer, self._runs = self._runs, self._runs * times
        yield
        self._runs = outer

    @contextmanager
    def loop(self, counter: str | None, trips: float, condition: str = "ne") -> Iterator[None]:
        """Count `counter` down to zero. Without one, repeat while the flags that the body leaves meet `condition`."""
        top = self.label()
        self(f"{top}:")
        with self.repeated(trips):
            yield
            if counter:
                self(f"subs {counter}, #1")
            self(f"b{condition} {top}b", taken=1 - 1 / max(trips, 1))

    @contextmanager
    def repeat(self, trips: int, bank: str = "core") -> Iterator[None]:
        """A loop with a counter of its own."""
        if trips == 1:
            yield
            return
        with self.borrow(1, bank) as (counter,):
            self.move(counter, trips)
            with self.loop(counter, trips):
                yield

    def _save(self, registers: list[str]) -> list[Saving]:
        """Of core registers and the return address."""
        push, pop = (f"{{{', '.join([*registers, link])}}}" for link in ("lr", "pc"))
        return [([f"push {push}"], [f"pop {pop}"], WORD * (len(registers) + 1))]

    def _savings(self) -> list[Saving]:
        savings = self._save([f"r{n}" for n in range(4, 12) if self._touched & _BITS[f"r{n}"]])
        singles = (self._touched >> _FIRST_SINGLE).bit_length()
        if doubles := [f"d{n}" for n in range(8, (singles + 1) // 2)]:
            names = ", ".join(doubles)
            savings.append(([f"vpush {{{names}}}"], [f"vpop {{{names}}}"], 2 * WORD * len(doubles)))
        if self._frame:
            savings.append(([f"sub sp, #{self._frame}"], [f"add sp, #{self._frame}"], self._frame))
        return savings

    def _function(self) -> tuple[list[Instruction], int]:
        """The body between its prologue and epilogue, and the stack that they take."""
        savings = self._savings()
        stack = sum(size for _, _, size in savings)

        def resolved(text: str) -> str:
            return re.sub(r"<argument (\d+)>", lambda at: str(stack + WORD * (int(at[1]) - 4)), text)

        prologue: list[Instruction] = [(line, 1, 0) for entry, _, _ in savings for line in entry]
        body = [(resolved(line[0]), *line[1:]) if "<" in line[0] else line for line in self._body]
        return prologue + body + [(line, 1, 0) for _, leave, _ in reversed(savings) for line in leave], stack

    def cost(self) -> Cost:
        """Of one call."""
        instructions, stack = self._function()
        return Cost(*cycles_and_size(instructions, self.target), stack=stack)

    def source(self) -> str:
        lines = [".syntax unified", *(text for text, _, _ in self._function()[0])]
        reached = {f"{label}:" for label in re.findall(r" (\d+)[bf]$", "\n".join(lines), re.MULTILINE)}
        shown = (line if line in reached else f"  {line}" for line in lines if line in reached or line[-1] != ":")
        body = "\n".join(f'        "{line}\\n"' for line in shown)
        head = f"{self.name}({parameters(*(f'{declaration} UNUSED' for declaration in self._declarations))})"
        return f"/* {self._purpose} */\nNAKED static void {head}\n{{\n    __asm__(\n{body});\n}}\n"
