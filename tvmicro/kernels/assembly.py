"""The one emitter of Arm assembly: it hands out registers, builds the frame, and estimates time and size."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from tvmicro.kernels.timing import Instruction, code_size, cycles
from tvmicro.targets import Feature, Target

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
_CALLEE_SAVED = [f"r{n}" for n in range(4, 12)]
_WORD = 4


class OutOfRegistersError(Exception):
    """A generator asked for a tile that the core cannot hold."""


@cache
def _overlaid(register: str) -> frozenset[str]:
    """A vector register is four single ones."""
    return frozenset([f"s{4 * int(register[1:]) + n}" for n in range(4)] if register[0] == "q" else [register])


class Assembly:
    """One whole function. Being naked, it has every register whatever the compiler's options.

    asm = Assembly(target, "KERNEL_tile", ["const int8_t *in", "int32_t count"])
    source, count = asm.arguments
    with asm.loop(count, trips=8), asm.borrow(1) as (value,):
        asm(f"ldr {value}, [{source}], #4")
    """

    def __init__(self, target: Target, name: str, parameters: Sequence[str]) -> None:
        self.target, self.name, self.parameters = target, name, parameters
        self.arguments = BANKS["low"][: min(len(parameters), 4)]
        self._taken = set(self.arguments)
        self._touched = set(self.arguments)
        self._body: list[Instruction] = []
        self._runs = 1.0
        self._frame = 0
        self._labels = 0
        self._built: tuple[object, list[Instruction], int] = (None, [], 0)

    def __call__(self, *lines: str, taken: float = 0) -> None:
        """Append instructions. `taken` is the share of a branch's runs in which it jumps."""
        self._body += [Instruction(line, self._runs, taken) for line in lines]

    def take(self, bank: str = "core") -> str:
        """A free register of a bank, or the register of that name."""
        for register in BANKS.get(bank, [bank]):
            if register not in self._taken and self._taken.isdisjoint(parts := _overlaid(register)):
                self._taken |= parts
                self._touched |= parts
                return register
        raise OutOfRegistersError(f"{self.name}: no {bank} register is free")

    def take_many(self, count: int, bank: str = "core") -> list[str]:
        return [self.take(bank) for _ in range(count)]

    def release(self, *registers: str) -> None:
        for register in registers:
            self._taken -= _overlaid(register)

    def free(self, bank: str = "core") -> int:
        return sum(map(self._taken.isdisjoint, map(_overlaid, BANKS[bank])))

    @contextmanager
    def borrow(self, count: int, bank: str = "core") -> Iterator[list[str]]:
        registers = self.take_many(count, bank)
        yield registers
        self.release(*registers)

    def reserve(self, size: int) -> int:
        """Room in the frame, as its offset from sp."""
        offset, self._frame = self._frame, self._frame + -(-size // _WORD) * _WORD
        return offset

    def slot(self) -> str:
        """A word in the frame, as an address operand."""
        return f"[sp, #{self.reserve(_WORD)}]"

    def stacked_argument(self, index: int) -> str:
        """The address operand of a parameter from the fifth on."""
        return f"[sp, #<argument {index}>]"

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

    def _function(self) -> tuple[list[Instruction], int]:
        """The body between its prologue and epilogue, and the stack that they take."""
        if (state := (len(self._body), len(self._touched), self._frame)) != self._built[0]:
            self._built = (state, *self._build())
        return self._built[1:]

    def _build(self) -> tuple[list[Instruction], int]:
        saved = [register for register in _CALLEE_SAVED if register in self._touched]
        singles = [int(register[1:]) for register in self._touched if re.fullmatch(r"s\d+", register)]
        doubles = [f"d{n}" for n in range(8, max(singles, default=0) // 2 + 1)]
        groups = [([f"push {{{', '.join([*saved, 'lr'])}}}"], [f"pop {{{', '.join([*saved, 'pc'])}}}"])]
        if not self.target.has(Feature.THUMB2) and (high := [r for r in saved if r not in BANKS["low"]]):
            # ARMv6-M pushes low registers only, so the high ones pass through them.
            saved, carriers = [*_CALLEE_SAVED[:4], *high], _CALLEE_SAVED[: len(high)]
            pairs, listed = list(zip(carriers, high, strict=True)), ", ".join(carriers)
            groups = [
                (["push {r4, r5, r6, r7, lr}"], ["pop {r4, r5, r6, r7, pc}"]),
                (
                    [*(f"mov {low}, {high}" for low, high in pairs), f"push {{{listed}}}"],
                    [f"pop {{{listed}}}", *(f"mov {high}, {low}" for low, high in pairs)],
                ),
            ]
        if doubles:
            groups.append(([f"vpush {{{', '.join(doubles)}}}"], [f"vpop {{{', '.join(doubles)}}}"]))
        if self._frame:
            groups.append(([f"sub sp, #{self._frame}"], [f"add sp, #{self._frame}"]))
        stack = _WORD * (len(saved) + 1 + 2 * len(doubles)) + self._frame

        def resolved(instruction: Instruction) -> Instruction:
            text = re.sub(r"<argument (\d+)>", lambda at: str(stack + _WORD * (int(at[1]) - 4)), instruction.text)
            return instruction._replace(text=text)

        prologue = [Instruction(line) for entry, _ in groups for line in entry]
        epilogue = [Instruction(line) for _, leave in reversed(groups) for line in leave]
        return [*prologue, *(resolved(i) if "<" in i.text else i for i in self._body), *epilogue], stack

    @property
    def stack(self) -> int:
        return self._function()[1]

    @property
    def size(self) -> int:
        return code_size(self._function()[0], self.target)

    @property
    def cycles(self) -> float:
        """Of one call."""
        return cycles(self._function()[0], self.target)

    def source(self) -> str:
        lines = [".syntax unified", *(instruction.text for instruction in self._function()[0])]
        indented = (line if line.endswith(":") else f"  {line}" for line in lines)
        body = "\n".join(f'        "{line}\\n"' for line in indented)
        parameters = ", ".join(f"{parameter} UNUSED" for parameter in self.parameters)
        return f"NAKED static void {self.name}({parameters})\n{{\n    __asm__(\n{body});\n}}\n"
