"""The few operations that the tiles are written in. Each instruction set spells them in a subclass."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar

from tvmicro.kernels.transforms import Spelling
from tvmicro.machine.assembly import WORD, Assembly, Test
from tvmicro.machine.operands import Bank, Holder, Register, in_order
from tvmicro.machine.registers import RegisterFile
from tvmicro.targets import Target


class Scalar(Assembly, ABC):
    """Sums, and what lives across a branch, are registers. All else is values."""

    sum_bank: ClassVar[Bank]
    beside_sums: ClassVar[int]  # registers of that bank that a tile needs for other things
    product_room: ClassVar[int] = 0  # values that a product takes on its way to a sum
    most_sharers: ClassVar[int]  # sets of sums that can share the load of a word
    prefers_unsigned: ClassVar[bool] = False  # bytes, which load faster
    byte_store: ClassVar[str]
    byte_order: ClassVar[tuple[int, ...]] = (0, 1, 2, 3)  # of four that `bytes` gives, the one at each place of a word
    signed_shift: ClassVar[str]  # to the right
    spelling: ClassVar[Spelling]

    @classmethod
    def most_sums(cls, target: Target) -> int:
        return RegisterFile(target.reserved).free(cls.sum_bank) - cls.beside_sums

    @contextmanager
    def temporaries(self, count: int) -> Iterator[list[Register]]:
        with self.borrow(count, self.isa.for_loads) as registers:
            yield in_order(registers)

    @contextmanager
    def sums(self, count: int) -> Iterator[list[Register]]:
        self.flush()
        with self.borrow(count, self.sum_bank) as registers:
            yield in_order(registers)

    def take_sum(self) -> Register:
        """Of any bank, once that of the sums is full."""
        return self.take(self.sum_bank if self.free(self.sum_bank) else None)

    @contextmanager
    def parked(self, pointer: Register) -> Iterator[None]:
        """Lend its register to the enclosed code."""
        slot = self.spill(pointer)
        self.release(pointer)
        self.flush()
        yield
        self.flush()
        self.fetch(slot, into=self.take(pointer))

    @contextmanager
    def across(self, pointer: Register, trips: int, step: int, **kind: bool) -> Iterator[None]:
        """Repeat a body that advances this pointer by `step`."""
        if trips == 1:
            yield
            return
        with self.until(pointer, self.spill(self.add(pointer, trips * step)), trips, (), **kind):
            yield

    def records(self, pointer: Register, count: int, size: int, width: int = WORD) -> Iterator[int]:
        """The offset of each of the next records. A branch moves a pointer that advanced, so this one seldom does."""
        run = max(self.reach(width) // size, 1)
        for first in range(0, count, run):
            yield from range(0, min(run, count - first) * size, size)
            self.advance(pointer, min(run, count - first) * size)

    @contextmanager
    def editing(self, total: Register) -> Iterator[Register]:
        """The value of a sum, in a register that every instruction accepts."""
        yield total

    @contextmanager
    def words(self, pointer: Register, count: int, room: int) -> Iterator[Iterator[Holder]]:
        """The next words, each loaded when it is asked for. This leaves `room` for other values."""
        yield (self.read(pointer) for _ in range(count))

    @contextmanager
    def bytes(self, pointer: Register, runs: int, length: int, room: int) -> Iterator[Iterator[Holder]]:
        """As `words`, of signed bytes. Each run fills whole words."""
        pitch = length + -length % WORD
        yield (self.load_byte(pointer, run * pitch + at) for run in range(runs) for at in range(length))
        self.advance(pointer, runs * pitch)

    def load_sums(self, pointer: Register, sums: Sequence[Register]) -> None:
        for total in sums:
            self.read(pointer, into=total)

    def store_words(self, pointer: Register, words: Sequence[Holder]) -> None:
        for word in words:
            self.store(word, pointer)
            self.advance(pointer, WORD)

    def store_byte(self, value: Holder, pointer: Holder, offset: int = 0) -> None:
        self.store(value, pointer, offset, self.byte_store)

    def copy(self, to: Holder, source: Holder) -> None:
        self.add(source, 0, into=to)

    @abstractmethod
    def reach(self, width: int) -> int:
        """The bytes above a pointer that accesses of this width can address."""

    @abstractmethod
    def load_byte(self, pointer: Holder, offset: int = 0, signed: bool = True) -> Holder: ...

    @abstractmethod
    def load_half(self, pointer: Holder, offset: int = 0, signed: bool = True) -> Holder: ...

    def read_half(self, pointer: Holder) -> Holder:
        value = self.load_half(pointer)
        self.advance(pointer, 2)
        return value

    def halves(self, pointer: Holder, offset: int) -> Iterator[Holder]:
        """The two int16 of a word, each made when it is asked for."""
        return (self.load_half(pointer, at) for at in (offset, offset + 2))

    @abstractmethod
    def load_indexed(self, pointer: Holder, index: Holder) -> Holder:
        """A signed byte."""

    @abstractmethod
    def store_indexed(self, value: Holder, pointer: Holder, index: Holder) -> None:
        """A byte."""

    @abstractmethod
    def multiply(self, product: Holder, factor: Holder) -> None:
        """product ×= factor"""

    @abstractmethod
    def multiply_add(
        self, total: Holder, word: Holder, factor: Holder, first: bool = False, spend: bool = True
    ) -> None:
        """total += word × factor, or only the product if it is the `first`. To `spend` the word may overwrite it."""

    @abstractmethod
    def add_shifted(self, total: Holder, value: Holder, shift: int = 0, sign: int = 1) -> None:
        """total ± (value << shift)"""

    @abstractmethod
    def extract(self, word: Holder, position: int, width: int, into: Holder | None = None) -> Holder:
        """An unsigned field."""

    @abstractmethod
    def flip(self, word: Holder, bits: Holder) -> None:
        """word ^= bits"""

    @abstractmethod
    def mask(self, word: Holder, bits: Holder) -> None:
        """word &= bits"""

    @abstractmethod
    def subtract(self, value: Holder, amount: Holder) -> Test:
        """value -= amount. Gives the test that the difference is not negative."""

    def upper_product(self, into: Register, digit: Holder, value: Holder, bits: int) -> None:
        """(digit × value) >> bits, unsigned."""
        self.copy(into, digit)
        self.multiply(into, value)
        self.extract(into, bits, 32 - bits, into)
