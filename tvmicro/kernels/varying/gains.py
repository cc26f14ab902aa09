"""A dense layer's multipliers, for each step and each unit, without a table of them all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tvmicro.graph import Array, Node
from tvmicro.graph.expressions.scaling import quantize_multiplier
from tvmicro.kernels.varying.common import Frame
from tvmicro.machine.expr import INDEX, Expr

_MOST_LISTED = 512  # multipliers
_MOST_DOUBT = 1 / 16  # of the results


class Shortcut(NamedTuple):
    """Two plain products give a result with `bits` after the point, which is right unless within `margin` of a half."""

    headroom: int  # by which every sum can be shifted left
    bits: int
    margin: int

    @property
    def doubt(self) -> float:
        """The share of results that lie within it."""
        return 2 * self.margin / 2.0**self.bits


def _high_word(first: Expr, second: Expr) -> Expr:
    return (first.cast("int64_t") * second >> 32).cast(INDEX)


class Gains:
    """Each is the product of its step's ratio and its unit's scale."""

    def __init__(self, steps: Sequence[Node], wants_shortcut: bool = False) -> None:
        """Where all units have one scale, there is a shortcut only if one is wanted."""
        weights = steps[0].inputs[1]
        assert weights.quantization
        self._scales = np.array(weights.quantization.scales)
        self._ratios = np.array([step.inputs[0].scale / step.output.scale for step in steps])
        gains = ([step.inputs[0].scale * own / step.output.scale for own in self._scales.tolist()] for step in steps)
        self._listed = np.array([[quantize_multiplier(gain) for gain in row] for row in gains], np.int32)
        self.tables = self._factors() or {"gains": self._listed.reshape(len(steps), -1)}
        products = np.abs(weights.value.astype(np.int64) - weights.zero_point).sum(1) * 255
        largest = max(int((products + np.abs(np.int64(step.inputs[2].value))).max()) for step in steps)
        self.shortcut = self._find_shortcut(largest, len(products)) if wants_shortcut or len(self._scales) > 1 else None

    def _factors(self) -> dict[str, Array] | None:
        """Each ratio as two words and a shift, and each scale as 24 bits above a shift, if they give all exactly."""
        (ratios, ratio_shifts), (scales, scale_shifts) = np.frexp(self._ratios), np.frexp(self._scales)
        if len(scales) == 1 or len(ratios) * len(scales) <= _MOST_LISTED or np.abs(scale_shifts).max() > 127:
            return None
        high, low = np.divmod(np.ldexp(ratios, 64).astype(np.uint64)[:, None], 2**32)
        mantissas = np.ldexp(scales, 24).astype(np.uint64) << 8
        upper, lower = np.divmod(mantissas * high + (mantissas * low >> 32), 2**32)
        is_large = (upper >> 31).astype(int)
        multipliers = np.where(is_large, (upper + 1) >> 1, upper + (lower >> 31)).astype(int)
        if not np.array_equal(
            np.dstack([multipliers, ratio_shifts[:, None] - 1 + scale_shifts + is_large]), self._listed
        ):
            return None
        by_step = np.column_stack([part.astype(np.uint32) for part in (high, low, ratio_shifts - 1)])
        return {"ratios": by_step, "scales": mantissas.astype(np.uint32) | scale_shifts.astype(np.uint8)}

    def _find_shortcut(self, largest_sum: int, units: int) -> Shortcut | None:
        largest, headroom = self._ratios.max() * self._scales.max(), 31 - largest_sum.bit_length()
        if headroom < 0 or not largest:
            return None
        bits = min(headroom - 3 - int(np.frexp(largest)[1]), 22)
        # The exact way first rounds to less than the gain, and the shortcut loses at most four units.
        margin = 5 + int(np.ldexp(largest, bits))
        if 2 * margin > _MOST_DOUBT * 2.0**bits:
            return None
        self.tables["by_step"] = np.rint(np.ldexp(self._ratios * self._scales.max(), bits + 33 - headroom)).astype(
            np.int32
        )[:, None]
        shares = np.broadcast_to(self._scales / self._scales.max(), units)
        self.tables["by_unit"] = np.rint(shares * (2**31 - 1)).astype(np.int32)
        return Shortcut(headroom, bits, margin)

    def begin(self, frame: Frame, zero: Expr) -> list[Expr]:
        """What `apply` needs that is the same for all units."""
        if self.shortcut:
            _, bits, margin = self.shortcut
            return [
                *frame.row("by_step", "ratio"),
                frame.code.let("offset", zero * 2**bits + (2 ** (bits - 1) + margin)),
            ]
        return frame.row("gains", "gain shift") if len(self._scales) == 1 else []

    def apply(self, frame: Frame, total: Expr, unit: Expr, zero: Expr, begun: list[Expr]) -> None:
        """Requantises a variable, and adds the zero point."""
        code = frame.code
        if not self.shortcut:
            self._exactly(frame, total, zero, *begun or self._multiplier(frame, unit))
            return
        (headroom, bits, margin), (ratio, offset) = self.shortcut, begun
        near = code.let(
            "near", _high_word(total * 2**headroom, _high_word(frame.tables["by_unit"][unit], ratio)) + offset
        )
        with code.when((near & 2**bits - 1) >= 2 * margin, 1 - self.shortcut.doubt):
            code.set(total, near >> bits)
        with code.otherwise():
            self.apply_exactly(frame, total, unit, zero)

    def apply_exactly(self, frame: Frame, total: Expr, unit: Expr, zero: Expr) -> None:
        gain = frame.row("gains", "gain shift") if len(self._scales) == 1 else self._multiplier(frame, unit)
        self._exactly(frame, total, zero, *gain)

    def _exactly(self, frame: Frame, total: Expr, zero: Expr, *gain: Expr) -> None:
        frame.code.rescale(total, gain[0], gain[1], self._listed[..., 1])
        if self._listed[..., 1].max() >= 0:  # so that adding cannot overflow
            frame.code.clamp(total, -256, 255)
        frame.code.set(total, total + zero)

    def _multiplier(self, frame: Frame, unit: Expr) -> list[Expr]:
        """With its shift."""
        code, tables = frame.code, frame.tables
        if "gains" in tables:
            return [
                code.let("gain", tables["gains"][(frame.step * len(self._scales) + unit) * 2 + at]) for at in (0, 1)
            ]
        high, low, shift = frame.row("ratios", "high low ratio_shift")
        scale = code.let("scale", tables["scales"][unit])
        mantissa = code.let("mantissa", scale >> 8 << 8).cast("uint64_t")
        product = code.let("product", mantissa * high + (mantissa * low >> 32))
        upper = code.let("upper", (product >> 32).cast("uint32_t"))
        is_large = code.let("is_large", upper >> 31)
        rounded = (upper + ((upper | product.cast("uint32_t")) >> 31)) >> is_large
        shifts = shift.cast(INDEX) + scale.cast("int8_t") + is_large.cast(INDEX)
        return [code.let("gain", rounded.cast(INDEX)), code.let("shift", shifts)]
