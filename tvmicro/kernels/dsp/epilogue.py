"""From a layer's sums to stored values: four exact ways to requantise, of which a layer gets the cheapest it can."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tvmicro.machine.assembly import Assembly
from tvmicro.machine.operands import Address, Holder, Register, Shift


def largest(code: Assembly, sums: Sequence[Holder]) -> Holder:
    """It overwrites the first. A larger sum never gives a smaller output, so only this one needs requantising."""
    first, *others = sums
    for other in others:
        code.do("cmp", first, other)
        code.do("it", "lt")
        code.do("movlt", first, other)
    return first


@dataclass(frozen=True)
class Epilogue:
    """What the code needs to know. Each channel's constants come from the stream of weights.

    fitted:  one product and a shift for the whole layer, which meet all of TFLM's thresholds.
    twice:   TFLM's two roundings as two products. The second factor is a hair too large, so ties round away from zero.
    general: as twice, with a left shift before and a correction for ties between.
    long:    the one rounding of a sum that has a 64-bit bias, and a multiplier of 16 bits. It is two products too.
    """

    method: Literal["fitted", "twice", "general", "long"]
    zero_point: int
    low: int
    high: int
    shift: int = 0
    wide: bool = False  # int8 values are stored as int16, less their zero point
    bits: int = 8  # of the output's type
    looked_up: bool = False  # what is stored comes from a table, which has all int8 values in turn and also clamps
    entry_zero: int = 0  # the zero point of its entries

    @property
    def words(self) -> int:
        """Of constants, for each channel."""
        return 3 if self.method == "general" else 2

    @property
    def parameters(self) -> list[str]:
        """That a kernel and its routines take for it."""
        return ["const int8_t *entries"] if self.looked_up else []

    @property
    def _bounds(self) -> tuple[int, int]:
        """Of what `saturate` gives."""
        return self.low - self.wide * self.zero_point, self.high - self.wide * self.zero_point

    @property
    def lowered_by(self) -> int:
        """How far below the output `saturate` wants a value. Bounds other than its type's go through unsigned ones."""
        return -128 if self.looked_up else 0 if self._is_unclamped else self.low

    @property
    def _is_unclamped(self) -> bool:
        return self._bounds == (-(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1)

    def requantize(self, code: Assembly, sums: Sequence[Holder], stream: Register, scaled: int = 0) -> list[Holder]:
        """Some sums of one channel, each times 2^scaled, as the values to store."""
        if self.method == "fitted":
            factor, addend = code.read(stream), code.read(stream)
            sums = [code("smmla", value, factor, addend) for value in sums]
            return [self.saturate(code, value, self.shift + scaled) for value in sums]
        if self.method == "long":
            factor, scale, addend = (
                code.read(stream),
                code.read(stream),
                code.constant(self.zero_point - self.lowered_by),
            )
            return [self.saturate(code, code("smmlar", code("smmul", value, factor), scale, addend)) for value in sums]
        if scaled:
            sums = [code("asr", value, scaled) for value in sums]
        if self.method == "general":
            left = code.read(stream)
            sums = [code("lsl", value, left) for value in sums]
        # Twice the multiplier reads as 2^32 less, which the addend gives back.
        factor = code.read(stream)
        sums = [code("smmlar", value, factor, value) for value in sums]
        if self.method == "general":
            sums = [code("add", twice, twice, Shift("asr", 31)) for twice in [code("lsl", value, 1) for value in sums]]
        factor, addend = code.read(stream), code.constant(self.zero_point - self.lowered_by)
        return [self.saturate(code, code("smmlsr", value, factor, addend)) for value in sums]

    def saturate(self, code: Assembly, value: Holder, shift: int = 0) -> Holder:
        shifted = [Shift("asr", shift)] if shift else []
        if self.looked_up:
            return code("usat", 8, value, *shifted)
        if self._is_unclamped:
            return code("ssat", self.bits, value, *shifted)
        low, high = self._bounds
        bits = max((high - low).bit_length(), 8)
        raised = code("usat", bits, value, *shifted)
        if headroom := 2**bits - 1 - (high - low):
            raised = code("usat", bits, code.add(raised, headroom))
        return code.add(raised, high - 2**bits + 1)

    def look_up(self, code: Assembly, values: list[Holder], table: Holder | None) -> list[Holder]:
        """Without a table, the values. Give it several: going from flash to RAM and back takes time."""
        if not table:
            return values
        found = [code("ldrsb", Address(table, by=value), into=code.isa.for_loads) for value in values]
        return [code.add(value, -self.entry_zero) for value in found] if self.wide else found

    def store(self, code: Assembly, value: Holder, base: Holder, offset: int) -> None:
        code.store(value, base, offset, "strh" if self.wide or self.bits == 16 else "strb")
