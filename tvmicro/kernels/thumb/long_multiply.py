"""Requantisation on a Cortex-M3: one SMLAL, whose 64-bit addend holds the bias, both roundings and the zero point."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.assembly import WORD
from tvmicro.kernels.requantize import Staircase
from tvmicro.kernels.thumb.emitter import Cursor, Thumb
from tvmicro.kernels.thumb.epilogue import Epilogue
from tvmicro.kernels.thumb.layer import Layer

_MAX_FOLDED_SHIFT = 22  # above this the zero point overflows the addend


class _Form(NamedTuple):
    """The output is (sum × multiplier + addend) >> (32 + shift), unless it is `two_sided`."""

    multipliers: Array
    addends: Array
    shifts: Array
    two_sided: bool = False  # negative ties round the other way, so the second rounding is done apart


def _exact_form(layer: Layer) -> _Form | None:
    scaling = layer.scaling
    lowest = scaling.apply(layer.bias + layer.least)
    varies = lowest != scaling.apply(layer.bias + layer.most)
    shifts = -scaling.shifts - 1
    if (shifts[varies] < 0).any():
        return None
    # A channel whose output never varies multiplies by nothing, and starts from that output.
    shifts = np.where(varies, shifts, shifts[varies].min(initial=_MAX_FOLDED_SHIFT - 1))
    multipliers = scaling.multipliers * varies
    addends = layer.bias * multipliers + 2**30 + ((lowest - scaling.zero_point) * ~varies << (32 + shifts))
    if scaling.low < scaling.zero_point or shifts.max() > _MAX_FOLDED_SHIFT:
        return _Form(multipliers, addends, shifts, two_sided=True)
    return _Form(multipliers, addends + ((2 * scaling.zero_point + 1) << (31 + shifts)), shifts)


@lru_cache(maxsize=256)
def _best_form(layer: Layer) -> _Form | None:
    """One shift for all channels saves an instruction. The bits that small multipliers lose are seldom missed."""
    exact = _exact_form(layer)
    if exact is None or exact.two_sided or not np.ptp(exact.shifts):
        return exact
    shift, stairs = (
        int(exact.shifts.min()),
        Staircase.of(layer.scaling, layer.bias + layer.least, layer.bias + layer.most),
    )
    slopes = np.ldexp(exact.multipliers.astype(float), shift - exact.shifts).round().astype(np.int64)
    line = stairs.fit(slopes, 32 + shift, np.multiply)
    if line is None or line.slope.max() >= 2**31:
        return exact
    return _Form(line.slope, line.offset + (layer.bias - stairs.start) * line.slope, np.full_like(slopes, shift))


class LongMultiply(Epilogue):
    @classmethod
    def of(cls, layer: Layer, offset: int) -> Self | None:
        form = _best_form(layer)
        return cls(layer, form, offset) if form else None

    def __init__(self, layer: Layer, form: _Form, offset: int) -> None:
        self._scaling, self._two_sided = layer.scaling, form.two_sided
        self._shift = None if np.ptp(form.shifts) else int(form.shifts[0])
        addends = (form.addends - offset * form.multipliers) << form.two_sided
        columns = [addends, addends >> 32, form.multipliers, *[form.shifts] * (self._shift is None)]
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
