"""Operations on elements in Thumb-2, with or without its DSP extension."""

from tvmicro.kernels.activations.elements import UNROLL, Elements, Step
from tvmicro.kernels.activations.rescale import Rescale
from tvmicro.kernels.dsp.epilogue import Epilogue
from tvmicro.kernels.scalar.thumb import Thumb2
from tvmicro.machine.assembly import WORD, Assembly
from tvmicro.machine.operands import Holder, Register, Shift
from tvmicro.targets import Feature


def rounded_product(code: Assembly, first: Holder, second: Holder, addend: Holder) -> Holder:
    """addend + first × second / 2^32, rounded half up."""
    if code.target.has(Feature.DSP):
        return code("smmlar", first, second, addend)
    code.do("smlal", code("mov", 2**31), high := code("mov", addend), first, second)
    return high


def raised_by(rescale: Rescale) -> int:
    """Where there is room that is one bit more than TFLM's, so that a single product rounds and adds."""
    return rescale.left + rescale.can_double


class Thumb2Elements(Elements):
    idioms = Thumb2
    loads, stores = {1: "ldrsb", 2: "ldrsh", WORD: "ldr"}, {1: "strb", 2: "strh", WORD: "str"}

    def find_largest(self, source: Register, count: int, size: int, into: Register) -> None:
        """A word at a time, where the core can and the run is made of them."""
        code = self.code
        if not code.target.has(Feature.DSP) or count * size % WORD:
            super().find_largest(source, count, size, into)
            return

        def keep_larger(other: Holder) -> None:
            code(f"ssub{8 * size}", other, into)
            code("sel", other, into, into=into)

        code.move(into, 0x80808080 if size == 1 else 0x80008000)
        for place in self.along([source], count * size // WORD, WORD, UNROLL):
            keep_larger(code.load(source, place))
        code.advance(source, -count * size)
        for rotation in (16, 8)[: 3 - size]:
            keep_larger(code("ror", into, rotation))
        code("sxtb" if size == 1 else "sxth", into, into=into)

    def multiply_add(self, x: Holder, factor: Holder, addend: Holder) -> Holder:
        return self.code("mla", x, factor, addend)

    def stored_product(self, x: Holder, table: Holder, offset: int) -> Holder:
        return rounded_product(self.code, x, self.code.load(table, offset), x)

    def centring(self, zero_point: int, bits: int = 0) -> Step:
        if not (bits and zero_point):
            return lambda x: self.shift_left(self.code.add(x, -zero_point), bits)
        offset = self.constant(-zero_point << bits)
        return lambda x: self.code("add", offset, x, Shift("lsl", bits))

    def raised_by(self, rescale: Rescale) -> int:
        return raised_by(rescale)

    def rescaling(self, rescale: Rescale) -> Step:
        code, addend = self.code, self.constant(rescale.addend)
        # Twice the multiplier reads as 2^32 less, which adding the value gives back.
        factor = self.constant(rescale.multiplier if rescale.can_double else 2 * rescale.multiplier - 2**32)

        def apply(value: Holder) -> Holder:
            start = code("add", addend, value, Shift("asr", 31)) if rescale.minds_sign else addend
            return rounded_product(code, value, factor, start if rescale.can_double else code("add", start, value))

        return apply

    def saturation(self, epilogue: Epilogue, shift: int = 0) -> Step:
        return lambda total: epilogue.saturate(self.code, total, shift)

    def choose(self, x: Holder, relation: str, y: Holder) -> Holder:
        (x, y), condition = (y, x) if y in self.held else (x, y), {">": "gt", "<": "lt"}[relation]
        self.code.do("cmp", x, y)
        self.code.do("it", condition)
        return self.code(f"mov{condition}", x, into=y)
