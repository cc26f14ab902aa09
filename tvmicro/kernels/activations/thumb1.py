"""Operations on elements in ARMv6-M, which has eight registers to work in and no product of over 32 bits."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from tvmicro.graph import Array
from tvmicro.kernels.activations.elements import Branching, Made, Step, is_clamped
from tvmicro.kernels.activations.rescale import Rescale
from tvmicro.kernels.activations.thumb2 import Thumb2Elements
from tvmicro.kernels.dsp.epilogue import Epilogue
from tvmicro.kernels.scalar.idioms import Scalar
from tvmicro.kernels.scalar.thumb import Thumb1
from tvmicro.machine.assembly import WORD, Test
from tvmicro.machine.isa.arm import HIGH, LOW
from tvmicro.machine.operands import Address, Holder, Register

Numbers = TypeVar("Numbers", int, Array)

_MOST_DIGITS = 3  # beyond which the products of halves are as quick


def _split(number: Numbers, bits: int) -> tuple[Numbers, Numbers]:
    """The upper part, and the signed lower one."""
    upper = number + (1 << bits - 1) >> bits
    return upper, number - (upper << bits)


def _digits(rescale: Rescale) -> tuple[list[int], list[int]]:
    """Of the multiplier, the lowest first, and the widths of all but the top one. No product with a value overflows."""
    most = 2**31 // (rescale.largest + 1) - 1
    digits, widths = [rescale.multiplier], list[int]()
    while digits[-1] > most and (left := 31 - rescale.left - sum(widths)):
        widths.append(min(max(most.bit_length(), 1), left))
        digits += _split(digits.pop(), widths[-1])[::-1]
    return digits, widths


class Thumb1Elements(Branching):
    """What is held waits in the high registers, and then in the frame. A run's elements share one index."""

    idioms, loads, stores = Thumb1, Thumb2Elements.loads, Thumb2Elements.stores

    def __init__(self, code: Scalar) -> None:
        super().__init__(code)
        self._slots, self._constants = dict[Holder, Address](), dict[int, Holder]()
        self._index: Register | None = None

    def _put_aside(self, value: Holder) -> Holder:
        if not self.code.free(HIGH):
            self._slots[value] = self.code.spill(value)
            return value
        self.code.copy(register := self.code.take(HIGH), value)
        return register

    def _is_aside(self, x: Holder) -> bool:
        return x in self._slots or x in HIGH

    def _copied(self, x: Holder) -> Holder:
        return self.code.fetch(self._slots[x]) if x in self._slots else self.code("mov", x)

    def at_hand(self, x: Holder) -> Holder:
        return self._copied(x) if self._is_aside(x) else x

    def _in_register(self, x: Holder) -> Holder:
        return self._copied(x) if x in self._slots else x

    def constant(self, number: int) -> Holder:
        if number not in self._constants:
            self.code.move(value := self.code.value(), number)
            self._constants[number] = self._put_aside(value)
        return self._constants[number]

    def factor(self, number: int) -> Holder:
        return super().constant(number)

    @contextmanager
    def keeping(self, values: Sequence[Holder]) -> Iterator[Sequence[Holder]]:
        places = list(map(self._put_aside, values))
        yield places
        self.code.release(*(place for place in places if isinstance(place, Register)))

    def after_loops(self, make: Callable[[], Made]) -> Callable[[], Made]:
        made = make()
        return lambda: made

    def along(
        self, pointers: Sequence[Holder], count: int, size: int, unroll: int, rereads: bool = False
    ) -> Iterator[int]:
        """The pointers go first, and the index counts up to zero."""
        code, (trips, rest) = self.code, divmod(count, unroll)

        def items(length: int) -> Iterator[int]:
            for _ in range(length):
                yield 0
                code.do("adds", index, size)

        for pointer in pointers:
            code.advance(pointer, count * size)
        code.flush(self.held)
        with code.borrow(1, LOW) as (index,):
            self._index = index
            code.move(index, -count * size)
            yield from items(rest if trips > 1 else count)
            if trips > 1:
                with code.loop(trips, self.held, rereads=rereads) as again:
                    yield from items(unroll)
                    again.append(Test("bne"))
        code.flush(self.held)

    def load(self, pointer: Holder, place: int, size: int) -> Holder:
        return self.code(self.loads[size], Address(pointer, by=self._index))

    def store(self, value: Holder, pointer: Holder, place: int, size: int) -> None:
        self.code.do(self.stores[size], value, Address(pointer, by=self._index))

    def read(self, pointer: Holder, size: int) -> Holder:
        suffix = "b" if size == 1 else "h"
        return self.code(f"sxt{suffix}", self.code.read(pointer, f"ldr{suffix}"))

    def look_up(self, table: Holder, index: Holder) -> Holder:
        return self.code("ldr", Address(table, by=self.shift_left(index, 2)))

    def add(self, x: Holder, y: Holder) -> Holder:
        x, y = (y, x) if self._is_aside(x) else (x, y)
        return self.code("add", self._in_register(y), into=self.at_hand(x))

    def subtract(self, x: Holder, y: Holder) -> Holder:
        return self.code("subs", self.at_hand(x), self.at_hand(y))

    def multiply(self, x: Holder, y: Holder) -> Holder:
        x, y = (y, x) if self._is_aside(y) else (x, y)
        self.code.multiply(product := self.at_hand(x), self.at_hand(y))
        return product

    def choose(self, x: Holder, relation: str, y: Holder) -> Holder:
        x, y = (y, x) if self._is_aside(y) else (x, y)
        return super().choose(self._in_register(x), relation, y)

    def rescaling(self, rescale: Rescale) -> Step:
        digits, widths = _digits(rescale)
        product = self._by_digits(rescale, digits, widths) if len(digits) <= _MOST_DIGITS else self._by_halves(rescale)
        addend = self.constant(rescale.addend) if rescale.addend else None
        return lambda x: self.add(product(x), addend) if addend else product(x)

    def _rounded(self, total: Holder, bits: int, addend: Holder) -> Holder:
        """The last bit that the shift drops comes back as the carry."""
        return self.code("adcs", addend, into=self.shift_right(total, bits)) if bits else self.add(total, addend)

    def _by_digits(self, rescale: Rescale, digits: Sequence[int], widths: Sequence[int]) -> Step:
        """The lowest digit is first, and each sum is shifted down before the next digit's product joins it."""
        factors, rest = list(map(self.constant, digits)), 31 - rescale.left - sum(widths)

        def apply(x: Holder) -> Holder:
            total = self.multiply(x, factors[0])
            for place, bits in enumerate(widths, 1):
                product = self.multiply(x, factors[place])
                if rest or place < len(widths):
                    total = self.add(self.shift_right(total, bits), product)
                else:
                    total = self._rounded(total, bits, product)
            if rescale.minds_sign:
                return self._rounded(total, rest, self.shift_right(x, 31))
            return self._rounded(total, rest, self.code("movs", 0)) if rest else total

        return apply

    def _by_halves(self, rescale: Rescale) -> Step:
        upper, lower = map(self.constant, _split(rescale.multiplier, 16))

        def apply(x: Holder) -> Holder:
            product = self.high_product(self.shift_left(x, rescale.left), upper, lower)
            return self.add(product, self.shift_right(product, 31)) if rescale.minds_sign else product

        return apply

    @staticmethod
    def multiplier_words(multipliers: Array) -> list[Array]:
        return list(_split(multipliers, 16))

    def stored_product(self, x: Holder, table: Holder, offset: int) -> Holder:
        halves = {self.code.value(): Address(table, offset + at) for at in (0, WORD)}
        self._slots.update(halves.items())
        upper, lower = halves
        return self.high_product(x, upper, lower)

    def high_product(self, x: Holder, upper: Holder, lower: Holder, is_signed: bool = True) -> Holder:
        """x × (upper × 2^16 + lower) / 2^31, rounded half up. Both are aside, and `lower` is a signed half."""
        bottom = self.code("sxth", x)
        top = self.code("asrs" if is_signed else "lsrs", self.code("subs", x, bottom, into=x), 16, into=x)
        middle = self.shift_right(self.multiply(bottom, lower), 16)
        middle = self.add(middle, self.multiply(bottom, upper))
        middle = self.add(middle, self.multiply(top, lower))
        return self._rounded(middle, 15, self.shift_left(self.multiply(top, upper), 1))

    def _beyond(self, epilogue: Epilogue) -> Callable[[Holder], Test]:
        code, span = self.code, epilogue.high - epilogue.low
        if not is_clamped(epilogue):
            return lambda value: code.compare(code("sxtb" if epilogue.bits == 8 else "sxth", value), "!=", value)
        is_mask = span > 255 and (span + 1).bit_count() == 1
        limit = self.constant(span) if span > 255 and not is_mask else None

        def test(value: Holder) -> Test:
            code.flush([*self.held, value])
            if is_mask:
                code("lsrs", value, span.bit_length())
            else:
                code.do("cmp", value, self._in_register(limit) if limit else span)
            return Test("bne" if is_mask else "bhi")

        return test

    def _bits(self, operation: str, x: Holder, number: int) -> None:
        if number == -1:
            self.code("mvns", x, into=x)
        else:
            (self.code.flip if operation == "xor" else self.code.mask)(x, self.code.constant(number))
