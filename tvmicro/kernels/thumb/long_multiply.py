"""Requantisation on a Cortex-M3: one SMLAL, whose 64-bit addend holds the bias, both roundings and the zero point."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.thumb.emitter import WORD, Cursor, Thumb
from tvmicro.kernels.thumb.epilogue import Epilogue
from tvmicro.kernels.thumb.layer import Layer

_MAX_FOLDED_SHIFT = 23  # above this the zero point overflows the addend


class LongMultiply(Epilogue):
    @classmethod
    def of(cls, layer: Layer, offset: int) -> Self | None:
        """`offset` is what the core has added to every sum."""
        scaling = layer.scaling
        lowest = scaling.apply(layer.bias + layer.least)
        varies = lowest != scaling.apply(layer.bias + layer.most)
        if (scaling.shifts[varies] >= 0).any():
            return None
        # A channel whose output never varies multiplies by nothing, and starts from that output.
        shifts = np.where(
            varies, -scaling.shifts, min((-scaling.shifts[varies]).min(initial=31), _MAX_FOLDED_SHIFT - 1)
        )
        multipliers = scaling.multipliers * varies
        fixed = (lowest - scaling.zero_point) * ~varies << (31 + shifts)
        return cls(layer, multipliers, (layer.bias - offset) * multipliers + 2**30 + fixed, shifts)

    def __init__(self, layer: Layer, multipliers: Array, addends: Array, shifts: Array) -> None:
        self._scaling = scaling = layer.scaling
        # Negative ties round the other way, which does not show where all negative results are clamped.
        self._two_sided = scaling.low < scaling.zero_point or shifts.max() > _MAX_FOLDED_SHIFT
        addends = addends * 2 if self._two_sided else addends + ((2 * scaling.zero_point + 1) << (30 + shifts))
        self._shift = None if np.ptp(shifts) else int(shifts[0]) - 1
        columns = [addends, addends >> 32, multipliers, *[shifts - 1] * (self._shift is None)]
        self.rows = np.stack(columns, axis=1).astype(np.uint32)

    def begin(self, asm: Thumb, table: Cursor) -> None:
        """There is no header."""

    @contextmanager
    def channel(self, asm: Thumb, table: Cursor, outputs: int, spare: int = 0) -> Iterator[Callable[[str], None]]:
        size = self.rows.shape[1]
        if outputs == 1:
            with asm.temporaries(size) as row:
                table.load_words(row)
                yield lambda value: self._finish(asm, value, *row)
            return

        def finish(value: str) -> None:
            with asm.temporaries(2) as (low, high):
                asm(f"ldrd {low}, {high}, {table.address(0)}")
                self._finish(asm, value, low, high, *factors)

        table.reach(size * WORD)
        with asm.temporaries(size - 2) as factors:
            asm(f"ldr{'d' * (len(factors) - 1)} {', '.join(factors)}, {table.address(2 * WORD)}")
            yield finish
        table.advance(size * WORD)

    def _finish(self, asm: Thumb, value: str, low: str, high: str, multiplier: str, shift: str | None = None) -> None:
        scaling, last_shift = self._scaling, self._shift
        if self._two_sided:
            asm(f"lsls {value}, {value}, #1")
        asm(f"smlal {low}, {high}, {value}, {multiplier}")
        if self._two_sided:
            asm(f"add {high}, {high}, {high}, asr #31")
        if shift or (self._two_sided and last_shift):
            asm(f"asrs {high}, {high}, {shift or f'#{last_shift}'}")
        if self._two_sided:
            asm.add_constant(high, 2 * scaling.zero_point + 1)
            last_shift = 1
        asm(f"ssat {value}, #8, {high}" + (f", asr #{last_shift}" if last_shift else ""))
        for bound, limit, beyond in ((scaling.low, -128, "lt"), (scaling.high, 127, "gt")):
            if bound != limit:
                asm(f"cmp {value}, #{bound}", f"it {beyond}", f"mov{beyond} {value}, #{bound}")
