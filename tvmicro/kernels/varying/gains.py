"""A dense layer's multipliers, for each step and each unit, without a table of them all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tvmicro.graph import Array, Node
from tvmicro.graph.expressions.scaling import quantize_multiplier
from tvmicro.kernels.varying.biases import Biases
from tvmicro.kernels.varying.common import Frame
from tvmicro.machine.expr import INDEX, Expr

_MOST_LISTED = 512  # multipliers
_MOST_DOUBT = 1 / 16  # of the results
_MOST_LOST = 8  # in the last place, by the shortcut's products


class Shortcut(NamedTuple):
    """Two plain products give a result with `bits` after the point, which is right unless within `margin` of a half."""

    headroom: int  # by which every sum can be shifted left
    bits: int
    margin: int

    @property
    def doubt(self) -> float:
        """The share of results that lie within it."""
        return 2 * self.margin / 2.0**self.bits


class Gains:
    """Each is the product of its step's ratio and its unit's scale."""

    def __init__(self, steps: Sequence[Node]) -> None:
        weights, self.biases = steps[0].inputs[1], Biases(steps)
        assert weights.quantization
        self._scales = np.array(weights.quantization.scales)
        self._ratios = np.array([step.inputs[0].scale / step.output.scale for step in steps])
        gains = ([step.inputs[0].scale * own / step.output.scale for own in self._scales.tolist()] for step in steps)
        self.listed = np.array([[quantize_multiplier(gain) for gain in row] for row in gains], np.int32)
        self.largest = self._ratios * self._scales.max()  # of each step
        self.shares = np.rint(self._scales / (self._scales.max() or 1) * (2**31 - 1)).astype(np.int64)  # of that
        self.tables = self._factors() or {"gains": self.listed.reshape(len(steps), -1)}
        self.shortcut = self._find_shortcut()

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
            np.dstack([multipliers, ratio_shifts[:, None] - 1 + scale_shifts + is_large]), self.listed
        ):
            return None
        by_step = np.column_stack([part.astype(np.uint32) for part in (high, low, ratio_shifts - 1)])
        return {"ratios": by_step, "scales": mantissas.astype(np.uint32) | scale_shifts.astype(np.uint8)}

    def _find_shortcut(self) -> Shortcut | None:
        headroom, exponent = self.biases.headroom, int(np.frexp(self.largest.max())[1])
        if headroom < 0 or not self.largest.any():
            return None
        bits, is_uniform = min(headroom - 3 - exponent, 22), len(self.shares) == 1
        # The exact way rounds twice, and a bias that comes from factors is not rounded at all.
        doubt = 2.0 ** (exponent - 1) + (self.largest.max() / 2 if self.biases.factors else 0)
        margin = _MOST_LOST + int(np.ldexp(doubt, bits))
        if 2 * margin > _MOST_DOUBT * 2.0**bits:
            return None
        by_step = np.ldexp(self.largest, bits + 33 - is_uniform - headroom)
        self.tables["by_step"] = np.rint(by_step).astype(np.int32)[:, None]
        if not is_uniform:
            self.tables["by_unit"] = self.shares.astype(np.int32)
        return Shortcut(headroom, bits, margin)

    def begin(self, frame: Frame, zero: Expr) -> list[Expr]:
        """What the shortcut needs that is the same for all units."""
        if not self.shortcut:
            return []
        _, bits, margin = self.shortcut
        return [*frame.row("by_step", "ratio"), frame.code.let("offset", zero * 2**bits + (2 ** (bits - 1) + margin))]

    def apply(self, frame: Frame, total: Expr, unit: Expr, zero: Expr, bias: list[Expr], begun: list[Expr]) -> None:
        """Adds the bias to a variable, requantises it, and adds the zero point."""
        if not self.shortcut:
            self.apply_exactly(frame, total, unit, zero, bias)
            return
        code, (_, bits, margin), (ratio, offset) = frame.code, self.shortcut, begun
        gain = frame.rough_high_word(frame.tables["by_unit"][unit], ratio) if "by_unit" in self.tables else ratio
        near = code.let("near", frame.rough_high_word(self.biases.raised(frame, total, unit, bias), gain) + offset)
        with code.when((near & 2**bits - 1) >= 2 * margin, 1 - self.shortcut.doubt):
            code.set(total, near >> bits)
        with code.otherwise():
            self.apply_exactly(frame, total, unit, zero, bias)

    def apply_exactly(self, frame: Frame, total: Expr, unit: Expr, zero: Expr, bias: list[Expr]) -> None:
        gain, shift = frame.row("gains", "gain shift") if len(self._scales) == 1 else self._multiplier(frame, unit)
        if bias:
            frame.code.set(total, self.biases.added(total, unit, bias))
        frame.code.rescale(total, gain, shift, self.listed[..., 1])
        if self.listed[..., 1].max() >= 0:  # so that adding cannot overflow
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
