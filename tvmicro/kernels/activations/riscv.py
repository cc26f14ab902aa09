"""Operations on elements in RV32IM."""

from collections.abc import Callable

from tvmicro.kernels.activations.elements import Branching, Step
from tvmicro.kernels.activations.rescale import Rescale
from tvmicro.kernels.dsp.epilogue import Epilogue
from tvmicro.kernels.scalar.riscv import Rv32
from tvmicro.machine.assembly import WORD, Test
from tvmicro.machine.operands import Holder


class Rv32Elements(Branching):
    idioms = Rv32
    loads, stores = {1: "lb", 2: "lh", WORD: "lw"}, {1: "sb", 2: "sh", WORD: "sw"}

    def shift_by(self, x: Holder, bits: Holder) -> Holder:
        return self.code("sra", x, bits)

    def short_product(self, x: Holder, factor: Holder) -> Holder:
        return self.code("mulh", x, self.shift_left(factor, 16))

    def _high_product(self, x: Holder, doubled: Holder) -> Holder:
        return self.add(self.code("mulhsu", x, doubled), self.code("srli", self.multiply(x, doubled), 31))

    def stored_product(self, x: Holder, table: Holder, offset: int) -> Holder:
        return self._high_product(x, self.code.load(table, offset))

    def rescaling(self, rescale: Rescale) -> Step:
        factor, addend = self.constant(2 * rescale.multiplier), self.constant(rescale.addend)

        def apply(x: Holder) -> Holder:
            start = self.add(addend, self.shift_right(x, 31)) if rescale.minds_sign else addend
            return self.add(self._high_product(self.shift_left(x, rescale.left), factor), start)

        return apply

    def _beyond(self, epilogue: Epilogue) -> Callable[[Holder], Test]:
        span, distance = self.constant(epilogue.high - epilogue.low), epilogue.lowered_by - epilogue.low
        if distance.bit_length() < 12:
            return lambda value: Test("bgtu", self.code.add(value, distance), span)
        offset = self.constant(distance)
        return lambda value: Test("bgtu", self.add(value, offset), span)

    def _bits(self, operation: str, x: Holder, number: int) -> None:
        is_short = number.bit_length() < 12
        self.code(operation + "i" * is_short, x, number if is_short else self.code.constant(number), into=x)
