"""TFLM's two roundings, for one multiplier that stays in a register."""

from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Tensor, ops
from tvmicro.kernels.dsp.epilogue import Epilogue
from tvmicro.kernels.fixed_point import quantize_multiplier, stored_range

Gain = float | tuple[int, int]  # or its multiplier and shift

LIMIT = 2**31 - 2**17  # so that the products of a value's signed halves add up within a word


@dataclass(frozen=True)
class Rescale:
    """(value << left) × multiplier / 2^31, rounded, plus the addend. The last shift, by `right`, is its user's."""

    multiplier: int
    left: int
    right: int
    addend: int
    largest: int  # magnitude of a value
    minds_sign: bool  # whether negative ties must be lowered, to round away from zero

    @classmethod
    def of(cls, gain: Gain, largest: int, offset: int = 0, headroom: int = 0, is_signed: bool = True) -> Self | None:
        """With an offset for the result, and for values that first gain `headroom` bits. None if one could overflow."""
        multiplier, shift = gain if isinstance(gain, tuple) else quantize_multiplier(gain)
        left, right = max(shift, 0) + headroom, max(-shift, 0)
        addend = (offset << right) + (1 << right >> 1)
        if not multiplier or (largest << left) + abs(addend) >= LIMIT:
            return None
        return cls(multiplier, left, right, addend, largest, is_signed and right > 0)

    @property
    def can_double(self) -> bool:
        return self.largest << self.left + 1 < 2**31


@dataclass(frozen=True)
class Finish:
    """From a total to the value to store."""

    rescale: Rescale
    epilogue: Epilogue

    @classmethod
    def of(cls, gain: Gain, largest: int, result: Tensor, clamp: ops.Clamp, is_signed: bool = True) -> Self | None:
        epilogue = saturating(result, clamp)
        is_signed &= epilogue.low < result.zero_point
        rescale = Rescale.of(gain, largest, result.zero_point - epilogue.lowered_by, is_signed=is_signed)
        return cls(rescale, epilogue) if rescale else None


def saturating(result: Tensor, clamp: ops.Clamp) -> Epilogue:
    limits = stored_range(clamp, result.dtype, result.scale, result.zero_point)
    return Epilogue("fitted", result.zero_point, *limits, bits=8 * result.dtype.itemsize)


def reach(tensor: Tensor) -> int:
    """The largest distance of a stored value from the zero point."""
    end = 1 << 8 * int(tensor.dtype.itemsize) - 1
    return max(end + tensor.zero_point, end - 1 - tensor.zero_point)
