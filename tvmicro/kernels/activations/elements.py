"""The few operations on single elements that these kernels are written in. Each instruction set has a subclass."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar, TypeVar

from tvmicro.graph import Array
from tvmicro.kernels.activations.loops import runs
from tvmicro.kernels.activations.rescale import Finish, Rescale
from tvmicro.kernels.dsp.epilogue import Epilogue
from tvmicro.kernels.scalar.idioms import Scalar
from tvmicro.machine.assembly import Test
from tvmicro.machine.operands import Holder, Region, Register

UNROLL = 8

Made = TypeVar("Made")
Step = Callable[[Holder], Holder]
"""It is made before a loop, where it can set up constants, and applied within."""


class Elements(ABC):
    """An operation may overwrite its operands, unless they are `held`: those are what loops and branches carry."""

    idioms: ClassVar[type[Scalar]]
    loads: ClassVar[dict[int, str]]  # signed, by size
    stores: ClassVar[dict[int, str]]

    def __init__(self, code: Scalar) -> None:
        self.code, self.held = code, list[Holder]()

    # Values that last

    def constant(self, number: int) -> Holder:
        if (value := self.code.constant(number)) not in self.held:
            self.held.append(value)
        return value

    def factor(self, number: int) -> Holder:
        """A constant for `multiply_add`."""
        return self.constant(number)

    @contextmanager
    def keeping(self, values: Sequence[Holder]) -> Iterator[Sequence[Holder]]:
        self.held += values
        yield values
        self.held = self.held[: len(self.held) - len(values)]

    def after_loops(self, make: Callable[[], Made]) -> Callable[[], Made]:
        """For steps that follow loops which carry nothing, and so must set up their constants each time."""

        def again() -> Made:
            self.held = []
            return make()

        return again

    def at_hand(self, x: Holder) -> Holder:
        """In a register that every instruction accepts."""
        return x

    # Runs of elements

    def along(
        self, pointers: Sequence[Holder], count: int, size: int, unroll: int, rereads: bool = False
    ) -> Iterator[int]:
        """Within a loop, the place of each of `count` items. The pointers end up past them."""
        for length in runs(self.code, count, unroll, self.held, rereads=rereads):
            yield from range(0, length * size, size)
            for pointer in pointers:
                self.code.advance(pointer, length * size)

    def load(self, pointer: Holder, place: int, size: int) -> Holder:
        return self.code.load(pointer, place, self.loads[size])

    def store(self, value: Holder, pointer: Holder, place: int, size: int) -> None:
        self.code.store(value, pointer, place, self.stores[size])

    def read(self, pointer: Holder, size: int) -> Holder:
        """Outside `along`. The pointer moves past it."""
        return self.code.read(pointer, self.loads[size])

    def find_largest(self, source: Register, count: int, size: int, into: Register) -> None:
        """The pointer stays where it is."""
        self.code.move(into, -1 << 8 * size - 1)
        for place in self.along([source], count, size, UNROLL):
            self.choose(self.load(source, place, size), ">", into)
        self.code.advance(source, -count * size)

    def look_up(self, table: Holder, index: Holder) -> Holder:
        """A word of the weights."""
        return self.code.load(self.code.points(self.add(self.shift_left(index, 2), table), Region.WEIGHTS))

    # Arithmetic

    def add(self, x: Holder, y: Holder) -> Holder:
        return self.code(self.code.spelling.add, x, y)

    def subtract(self, x: Holder, y: Holder) -> Holder:
        return self.code(self.code.spelling.subtract, x, y)

    def multiply(self, x: Holder, y: Holder) -> Holder:
        return self.code("mul", x, y)

    def multiply_add(self, x: Holder, factor: Holder, addend: Holder) -> Holder:
        return self.add(self.multiply(x, factor), addend)

    def shift_left(self, x: Holder, bits: int) -> Holder:
        return self.code.spelling.shift(self.code, x, bits) if bits else x

    def shift_right(self, x: Holder, bits: int) -> Holder:
        return self.code(self.code.signed_shift, x, bits) if bits else x

    def shift_by(self, x: Holder, bits: Holder) -> Holder:
        """To the right."""
        return self.code(self.code.signed_shift, x, bits, into=x)

    def short_product(self, x: Holder, factor: Holder) -> Holder:
        """x × factor / 2^16, rounded down, for a factor from 0 to 2^15."""
        code = self.code
        code.multiply(lower := code("uxth", x), factor)
        code.multiply(code(code.signed_shift, x, 16, into=x), factor)
        code.add_shifted(x, code.extract(lower, 16, 16))
        return x

    @staticmethod
    def multiplier_words(multipliers: Array) -> list[Array]:
        """What `stored_product` reads for each, of 2^30 and above."""
        return [2 * multipliers]

    @abstractmethod
    def stored_product(self, x: Holder, table: Holder, offset: int) -> Holder:
        """x × multiplier / 2^31, rounded half up."""

    def centring(self, zero_point: int, bits: int = 0) -> Step:
        """Less the zero point, and shifted left."""
        return lambda x: self.shift_left(self.code.add(x, -zero_point, into=x), bits)

    def raised_by(self, rescale: Rescale) -> int:
        """How far left `rescaling` wants its values shifted."""
        return 0

    @abstractmethod
    def rescaling(self, rescale: Rescale) -> Step: ...

    @abstractmethod
    def saturation(self, epilogue: Epilogue, shift: int = 0) -> Step:
        """What it gives is right in the bits that are stored."""

    @abstractmethod
    def choose(self, x: Holder, relation: str, y: Holder) -> Holder:
        """x if it stands in this relation to y, and otherwise y."""

    def finishing(self, finish: Finish) -> Step:
        rescale, saturate = self.rescaling(finish.rescale), self.saturation(finish.epilogue, finish.rescale.right)
        return lambda total: saturate(rescale(total))

    def raising_and_finishing(self, finish: Finish) -> Step:
        """For totals that nothing has shifted left yet."""
        last, bits = self.finishing(finish), self.raised_by(finish.rescale)
        return lambda total: last(self.shift_left(total, bits))


class Branching(Elements):
    """For cores with no conditional or saturating instructions. Only what is held survives these two operations."""

    _RECTIFIED_SHARE = 0.45  # of the results of a ReLU, for the estimate

    @abstractmethod
    def _beyond(self, epilogue: Epilogue) -> Callable[[Holder], Test]:
        """Whether a value, lowered as the epilogue wants it, must be clamped."""

    @abstractmethod
    def _bits(self, operation: str, x: Holder, number: int) -> None:
        """x becomes its "and" or its "xor" with a number."""

    def saturation(self, epilogue: Epilogue, shift: int = 0) -> Step:
        code, is_beyond, span = self.code, self._beyond(epilogue), epilogue.high - epilogue.low
        share = self._RECTIFIED_SHARE if epilogue.low >= epilogue.zero_point else 0

        def saturate(total: Holder) -> Holder:
            value = self.shift_right(total, shift)
            with code.when(is_beyond(value), share, [*self.held, value]):
                code(code.signed_shift, value, 31, into=value)
                self._bits("xor", value, -1 if is_clamped(epilogue) else epilogue.high)
                if is_clamped(epilogue) and (span + 1).bit_count() == 1 and span:
                    code.extract(value, 32 - span.bit_length(), span.bit_length(), value)
                elif is_clamped(epilogue):
                    self._bits("and", value, span)
            return code.add(value, epilogue.lowered_by, into=value)

        return saturate

    def choose(self, x: Holder, relation: str, y: Holder) -> Holder:
        x, y = (y, x) if y in self.held else (x, y)
        with self.code.when(self.code.compare(x, relation, y), 0.5, [*self.held, x, y]):
            self.code.copy(y, x)
        return y


def is_clamped(epilogue: Epilogue) -> bool:
    """To less than its type's range."""
    return epilogue.high - epilogue.low < (1 << epilogue.bits) - 1
