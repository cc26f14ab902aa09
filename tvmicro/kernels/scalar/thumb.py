"""The tiles' operations on a Cortex-M."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import cast

from tvmicro.kernels.scalar.idioms import Scalar
from tvmicro.kernels.transforms import THUMB2, Spelling
from tvmicro.machine.assembly import WORD, Test
from tvmicro.machine.isa.arm import CORE, HIGH
from tvmicro.machine.operands import Address, Holder, Mode, Register, Shift, listed


class _Thumb(Scalar):
    byte_store = "strb"

    def _load_many(self, pointer: Register, registers: Sequence[Register]) -> None:
        self.do("ldm", Address(pointer, 0, Mode.MOVE_PAST), listed(*registers))

    @contextmanager
    def words(self, pointer: Register, count: int, room: int) -> Iterator[Iterator[Holder]]:
        def in_batches() -> Iterator[Holder]:
            for left in range(count, 0, -len(batch)):
                self._load_many(pointer, batch[:left])
                yield from batch[:left]

        with self.temporaries(min(count, max(self.free() - room, 1))) as batch:
            yield in_batches()

    def store_words(self, pointer: Register, words: Sequence[Holder]) -> None:
        if len(words) > 1:
            self.do("stm", Address(pointer, 0, Mode.MOVE_PAST), listed(*cast(Sequence[Register], words)))
        else:
            super().store_words(pointer, words)

    def load_indexed(self, pointer: Holder, index: Holder) -> Holder:
        return self("ldrsb", Address(pointer, by=index), into=self.isa.for_loads)

    def store_indexed(self, value: Holder, pointer: Holder, index: Holder) -> None:
        self.do("strb", value, Address(pointer, by=index))

    def flip(self, word: Holder, bits: Holder) -> None:
        self.do("eors", word, bits)

    def mask(self, word: Holder, bits: Holder) -> None:
        self.do("ands", word, bits)

    def subtract(self, value: Holder, amount: Holder) -> Test:
        self._settle()
        self.do("subs", value, value, amount)
        return Test("bpl")


class Thumb1(_Thumb):
    """ARMv6-M. Sums live in the high registers, which can only add, and all else in the low ones."""

    sum_bank, beside_sums, most_sharers, prefers_unsigned = HIGH, 0, 1, True
    byte_order = 0, 2, 3, 1
    signed_shift, spelling = "asrs", Spelling("adds", "subs", lambda code, value, bits: code("lsls", value, bits))

    def reach(self, width: int) -> int:
        return 32 * width

    @contextmanager
    def editing(self, total: Register) -> Iterator[Register]:
        with self.temporaries(1) as (low,):
            self.copy(low, total)
            yield low

    def load_sums(self, pointer: Register, sums: Sequence[Register]) -> None:
        with self.words(pointer, len(sums), room=1) as words:
            for total, word in zip(sums, words, strict=True):
                self.copy(total, word)

    def load_byte(self, pointer: Holder, offset: int = 0, signed: bool = True) -> Holder:
        byte = self.load(pointer, offset, "ldrb")
        return self("sxtb", byte) if signed else byte

    def load_half(self, pointer: Holder, offset: int = 0, signed: bool = True) -> Holder:
        half = self.load(pointer, offset, "ldrh")
        return self("sxth", half) if signed else half

    @contextmanager
    def bytes(self, pointer: Register, runs: int, length: int, room: int) -> Iterator[Iterator[Holder]]:
        def ends(word: Holder) -> Iterator[Holder]:
            yield self("sxtb", word)
            yield self("asrs", word, 24)
            yield self("sxtb", self("rev16", word, into=word))
            yield self("asrs", word, 24)

        with self.words(pointer, runs * -(-length // WORD), room + 1) as words:
            lefts = (left for _ in range(runs) for left in range(length, 0, -WORD))
            yield (byte for left in lefts for byte in islice(ends(next(words)), left))

    def halves(self, pointer: Holder, offset: int) -> Iterator[Holder]:
        yield self("sxth", word := self.load(pointer, offset))
        yield self("asrs", word, 16)

    def multiply(self, product: Holder, factor: Holder) -> None:
        self.do("muls", product, factor, product)

    def multiply_add(
        self, total: Holder, word: Holder, factor: Holder, first: bool = False, spend: bool = True
    ) -> None:
        product = word if spend else self("mov", word)
        self.multiply(product, factor)
        self.do("mov" if first else "add", total, product)

    def add_shifted(self, total: Holder, value: Holder, shift: int = 0, sign: int = 1) -> None:
        if value in HIGH:
            value = self("mov", value)
        if shift:
            value = self("lsls", value, shift)
        if sign < 0 and total not in HIGH:
            self.do("subs", total, total, value)
        else:
            self.do("add", total, value if sign > 0 else self("negs", value))

    def extract(self, word: Holder, position: int, width: int, into: Holder | None = None) -> Holder:
        if above := 32 - position - width:
            word = into = self("lsls", word, above, into=into)
        return self("lsrs", word, 32 - width, into=into)


class Thumb2(_Thumb):
    sum_bank, beside_sums, most_sharers = CORE, 8, 2
    signed_shift, spelling = "asr", THUMB2

    def reach(self, width: int) -> int:
        return 4096

    def _load_many(self, pointer: Register, registers: Sequence[Register]) -> None:
        if len(registers) == 1:
            self.read(pointer, into=registers[0])
        else:
            super()._load_many(pointer, registers)

    def load_sums(self, pointer: Register, sums: Sequence[Register]) -> None:
        self._load_many(pointer, sums)

    def load_byte(self, pointer: Holder, offset: int = 0, signed: bool = True) -> Holder:
        return self.load(pointer, offset, "ldrsb" if signed else "ldrb")

    def load_half(self, pointer: Holder, offset: int = 0, signed: bool = True) -> Holder:
        return self.load(pointer, offset, "ldrsh" if signed else "ldrh")

    def multiply(self, product: Holder, factor: Holder) -> None:
        self.do("mul", product, factor, product)

    def multiply_add(
        self, total: Holder, word: Holder, factor: Holder, first: bool = False, spend: bool = True
    ) -> None:
        if first:
            self.do("mul", total, word, factor)
        else:
            self.do("mla", total, word, factor, total)

    def add_shifted(self, total: Holder, value: Holder, shift: int = 0, sign: int = 1) -> None:
        self.do("add" if sign > 0 else "sub", total, total, value, *([Shift("lsl", shift)] if shift else []))

    def extract(self, word: Holder, position: int, width: int, into: Holder | None = None) -> Holder:
        if position + width == 32:
            return self("lsr", word, position, into=into)
        return self("ubfx", word, position, width, into=into)
