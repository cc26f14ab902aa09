"""TFLM's two roundings, for one multiplier that stays in a register."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Tensor, ops
from tvmicro.kernels.dsp.epilogue import Epilogue
from tvmicro.kernels.fixed_point import quantize_multiplier, stored_range
from tvmicro.machine.assembly import Assembly
from tvmicro.machine.operands import Holder, Shift
from tvmicro.targets import Feature

Step = Callable[[Holder], Holder]
_LIMIT = 2**31


def rounded_product(code: Assembly, first: Holder, second: Holder, addend: Holder) -> Holder:
    """addend + first × second / 2^32, rounded half up."""
    if code.target.has(Feature.DSP):
        return code("smmlar", first, second, addend)
    code.do("smlal", code("mov", 2**31), high := code("mov", addend), first, second)
    return high


class Held(list[Holder]):
    """The values that the loops carry."""

    def __init__(self, code: Assembly) -> None:
        self.code = code

    def constant(self, number: int) -> Holder:
        if (value := self.code.constant(number)) not in self:
            self.append(value)
        return value


@dataclass(frozen=True)
class Rescale:
    """It takes values that are shifted left by `raised_by`, and leaves the last shift, by `right`, to its user.

    Where there is room that is one bit more than TFLM's, so that a single product rounds and adds.
    """

    multiplier: int
    raised_by: int
    right: int
    addend: int
    is_doubled: bool

    @classmethod
    def of(cls, real: float, largest: int, offset: int = 0) -> Self | None:
        """For magnitudes up to `largest`, with an offset for the result. None if something could overflow."""
        multiplier, shift = quantize_multiplier(real)
        left, right = max(shift, 0), max(-shift, 0)
        addend = (offset << right) + (1 << right >> 1)
        if not multiplier or (largest << left) + abs(addend) >= _LIMIT:
            return None
        is_doubled = largest << left + 1 < _LIMIT
        return cls(multiplier, left + is_doubled, right, addend, is_doubled)

    def step(self, held: Held) -> Step:
        code, addend = held.code, held.constant(self.addend)
        # Twice the multiplier reads as 2^32 less, which adding the value gives back.
        factor = held.constant(self.multiplier if self.is_doubled else 2 * self.multiplier - 2**32)

        def apply(value: Holder) -> Holder:
            start = code("add", addend, value, Shift("asr", 31)) if self.right else addend
            return rounded_product(code, value, factor, start if self.is_doubled else code("add", start, value))

        return apply


@dataclass(frozen=True)
class Finish:
    """From a total to the value to store."""

    rescale: Rescale
    epilogue: Epilogue

    @classmethod
    def of(cls, real: float, largest: int, result: Tensor, clamp: ops.Clamp) -> Self | None:
        limits = stored_range(clamp, result.dtype, result.scale, result.zero_point)
        epilogue = Epilogue("fitted", result.zero_point, *limits, bits=8 * result.dtype.itemsize)
        rescale = Rescale.of(real, largest, result.zero_point - epilogue.lowered_by)
        return cls(rescale, epilogue) if rescale else None

    def step(self, held: Held) -> Step:
        apply = self.rescale.step(held)
        return lambda total: self.epilogue.saturate(held.code, apply(total), self.rescale.right)


def reach(tensor: Tensor) -> int:
    """The largest distance of a stored value from the zero point."""
    return (1 << 8 * int(tensor.dtype.itemsize) - 1) + abs(tensor.zero_point)
