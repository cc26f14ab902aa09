"""From int32 lanes to int8 or int16 values, rounding exactly as TFLite Micro does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tvmicro.graph import Array, ops
from tvmicro.kernels.fixed_point import Requantization
from tvmicro.kernels.helium.common import Helium, bounds
from tvmicro.kernels.requantize import ScaledFit
from tvmicro.kernels.stream import Field, Run, as_words
from tvmicro.machine.assembly import WORD
from tvmicro.machine.operands import Holder

_MAX_NUDGED_SHIFT = {8: 11, 16: 7, 32: 0}
_ENTRIES = 256


@dataclass(frozen=True)
class Rescale:
    """Instructions on 32-bit lanes, each with a parameter for every channel, and then the narrowing to `bits`."""

    steps: tuple[tuple[str, Array], ...]
    zero_point: int  # of int8 results; others have none
    low: int
    high: int
    bits: int
    left: int = 0  # of a first step "vmlas", which adds its parameter after this shift
    right: int = 0  # the narrowing's own
    table: ops.Table | None = None  # in which the results are looked up. It takes the place of `finish`.

    @classmethod
    def of(cls, scaling: Requantization, bits: int = 8, spares_multiplier: bool = False) -> "Rescale":
        left, right = np.maximum(scaling.shifts, 0), np.maximum(-scaling.shifts, 0)
        steps = [("vshl", left)] if left.any() else []
        steps.append(("vqrdmulh", scaling.multipliers))
        can_nudge = right.max() <= _MAX_NUDGED_SHIFT[bits]
        if not right.any():
            pass
        elif scaling.low >= scaling.zero_point and (spares_multiplier or not can_nudge):
            # VRSHL rounds negative ties the wrong way, but those results are clamped.
            steps.append(("vrshl", -right))
        elif can_nudge:
            # A factor just above 2^-right pushes ties away from zero, and moves no other result that is in range.
            steps.append(("vqrdmulh", np.minimum((1 << (31 - right)) + 1, 2**31 - 1)))
        else:
            # Adding the high half of value × 2 takes one from negative values.
            steps += [("vqdmlah", np.minimum(right, 1)), ("vrshl", -right)]
        return cls(tuple(steps), scaling.zero_point, scaling.low, scaling.high, bits)

    @classmethod
    def fitted(cls, scaling: Requantization, fit: ScaledFit, bias: Array) -> "Rescale":
        """The bias and the zero point are in its first step."""
        steps = ("vmlas", fit.offsets + (bias << fit.left)), ("vqdmulh", fit.factors)
        return cls(steps, 0, scaling.low, scaling.high, 8, fit.left, fit.shift)

    def after(self, bias: Array, saturates: bool = False) -> "Rescale":
        return replace(self, steps=(("vqadd" if saturates else "vadd", bias), *self.steps))

    @classmethod
    def wide(cls, scaling: Requantization) -> "Rescale":
        """As for a 64-bit accumulator, whose multiplier has 16 bits and which rounds once. No shift is to the left."""
        multipliers, right = np.minimum((scaling.multipliers + 0x8000) >> 16, 0x7FFF) << 16, -scaling.shifts
        once = (("vqrdmulh", multipliers >> right),)
        steps = once if right.max() <= 16 else (("vqdmulh", multipliers), ("vrshl", -right))
        return cls(steps, 0, scaling.low, scaling.high, 16)

    @property
    def is_unsigned(self) -> bool:
        """Whether saturating to 0..255 lets the zero point wait until the values are bytes."""
        return self.zero_point == -128

    @staticmethod
    def apply(code: Helium, name: str, values: Holder, operand: Holder, is_scalar: bool = True) -> None:
        if name == "vqdmlah" and not is_scalar:  # which has no such form
            negative = code.vector("vand", code.vector("vneg.s32", operand), values)
            code.update("vadd.i32", values, code.vector("vshr.s32", negative, 31))
        elif name.endswith("shl") and is_scalar:
            code.do(f"{name}.s32", values, operand)
        else:
            code.update("vadd.i32" if name == "vadd" else f"{name}.s32", values, operand)

    def run(self, code: Helium, vectors: Sequence[Holder], parameters: Iterator[Holder]) -> Iterator[None]:
        """Each step on each vector, with a scalar of its own."""
        scale = code.vector("vmov.i32", 1 << self.left) if self.left else None
        for name, _ in self.steps:
            for values in vectors:
                if scale and name == "vmlas":
                    code.do("vmlas.s32", values, scale, next(parameters))
                else:
                    self.apply(code, name, values, next(parameters))
                yield

    def to_halves(self, code: Helium, vectors: Sequence[Holder]) -> Iterator[None]:
        """Into the first vector, whose words then have its own lanes at the bottom and any second's at the top."""
        for half, lanes in zip("bt", vectors, strict=False):
            if self.right:
                code.do(f"vqrshrn{half}.s32", vectors[0], lanes, self.right)
            else:
                code.do(f"vqmov{'un' if self.is_unsigned else 'n'}{half}.s32", vectors[0], lanes)
            yield

    def to_bytes(self, code: Helium, result: Holder, halves: Holder, half: int, words: Iterator[Holder]) -> None:
        """Into the bottom or top byte of each halfword."""
        if self.zero_point and not self.is_unsigned:
            code.update("vqadd.s16", halves, next(words))
        code.do(f"vqmovn{'bt'[half]}.{'u' if self.is_unsigned else 's'}16", result, halves)

    @property
    def last_words(self) -> list[int]:
        """The scalars that `to_bytes` and `finish` take between them."""
        if self.bits == 16:
            return list(bounds(self.low, self.high, 16).values())
        return [self.zero_point] if self.zero_point and not (self.table and self.is_unsigned) else []

    @property
    def entries(self) -> Run:
        """Of the table, by what `to_bytes` gives."""
        given = np.arange(_ENTRIES) - 128 if self.is_unsigned else np.arange(_ENTRIES).astype(np.int8)
        found = self.table.apply(np.clip(given, self.low, self.high)) if self.table else given[:0]
        return Run(1, entries=Field(len(found) // WORD, lambda: as_words(found[None])))

    def finish(self, code: Helium, values: Holder, words: Iterator[Holder]) -> None:
        if self.table:
            return
        if self.is_unsigned:
            code.update("vadd.i8", values, next(words))
        code.clamp(values, self.low, self.high, self.bits, words if self.bits == 16 else None)

    def narrow(self, code: Helium, vectors: Sequence[Holder], words: Iterator[Holder]) -> Holder:
        """All of that, for a store that takes the bottom of each word, or with two vectors of each halfword."""
        list(self.to_halves(code, vectors))
        if self.bits == 8:
            self.to_bytes(code, vectors[0], vectors[0], 0, words)
        self.finish(code, vectors[0], words)
        return vectors[0]
