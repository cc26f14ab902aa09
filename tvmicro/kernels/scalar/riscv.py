"""The tiles' operations on RV32IM."""

from tvmicro.kernels.scalar.idioms import Scalar
from tvmicro.kernels.transforms import Spelling
from tvmicro.machine.assembly import Test
from tvmicro.machine.isa.riscv import GENERAL
from tvmicro.machine.operands import Holder, Register


class Rv32(Scalar):
    sum_bank, beside_sums, product_room, most_sharers, byte_store = GENERAL, 8, 1, 10, "sb"
    signed_shift, spelling = "srai", Spelling("add", "sub", lambda code, value, bits: code("slli", value, bits))

    def reach(self, width: int) -> int:
        return 2048

    def load_byte(self, pointer: Holder, offset: int = 0, signed: bool = True) -> Holder:
        return self.load(pointer, offset, "lb" if signed else "lbu")

    def load_half(self, pointer: Holder, offset: int = 0, signed: bool = True) -> Holder:
        return self.load(pointer, offset, "lh" if signed else "lhu")

    def load_indexed(self, pointer: Holder, index: Holder) -> Holder:
        return self.load_byte(self("add", pointer, index))

    def store_indexed(self, value: Holder, pointer: Holder, index: Holder) -> None:
        self.store_byte(value, self("add", pointer, index))

    def multiply(self, product: Holder, factor: Holder) -> None:
        self.do("mul", product, product, factor)

    def multiply_add(
        self, total: Holder, word: Holder, factor: Holder, first: bool = False, spend: bool = True
    ) -> None:
        product = self("mul", word, factor, into=total if first else None)
        if not first:
            self.do("add", total, total, product)

    def add_shifted(self, total: Holder, value: Holder, shift: int = 0, sign: int = 1) -> None:
        self.do("add" if sign > 0 else "sub", total, total, self("slli", value, shift) if shift else value)

    def extract(self, word: Holder, position: int, width: int, into: Holder | None = None) -> Holder:
        if above := 32 - position - width:
            word = into = self("slli", word, above, into=into)
        return self("srli", word, 32 - width, into=into)

    def flip(self, word: Holder, bits: Holder) -> None:
        self.do("xor", word, word, bits)

    def mask(self, word: Holder, bits: Holder) -> None:
        self.do("and", word, word, bits)

    def subtract(self, value: Holder, amount: Holder) -> Test:
        return self.compare(self("sub", value, amount, into=value), ">=", 0)

    def upper_product(self, into: Register, digit: Holder, value: Holder, bits: int) -> None:
        assert bits == 32
        self.do("mulhu", into, digit, value)

    def keep_within(self, value: Register, beyond: str, bound: Holder) -> None:
        """Replace a value by the bound, if it stands in this relation to that."""
        with self.when(self.compare(value, beyond, bound), 0.3, [bound]):
            self.copy(value, bound)

    def clamp(self, value: Register, low: int, high: int) -> None:
        """Of an int8."""
        for beyond, bound, limit in (("<", low, -128), (">", high, 127)):
            if bound != limit:
                self.keep_within(value, beyond, self.constant(bound))
