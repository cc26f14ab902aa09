"""Requantisation on a Cortex-M3: one SMLAL, whose 64-bit addend holds the bias, both roundings and the zero point."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.layer import QuantizedLayer
from tvmicro.kernels.requantize import Staircase
from tvmicro.kernels.scalar.epilogue import Finish, Requantizer
from tvmicro.kernels.scalar.idioms import Scalar
from tvmicro.machine.assembly import WORD
from tvmicro.machine.operands import Holder, Register, Shift

_MAX_FOLDED_SHIFT = 22  # above this the zero point overflows the addend


class _Form(NamedTuple):
    """The output is (sum × multiplier + addend) >> (32 + shift), unless it is `two_sided`."""

    multipliers: Array
    addends: Array
    shifts: Array
    two_sided: bool = False  # negative ties round the other way, so the second rounding is done apart


def _exact_form(layer: QuantizedLayer) -> _Form | None:
    scaling, varies = layer.scaling, ~layer.dead
    lowest = scaling.apply(layer.accumulators.low)
    shifts = -scaling.shifts - 1
    if (shifts[varies] < 0).any():
        return None
    # A channel whose output never varies multiplies by nothing, and starts from that output.
    shifts = np.where(varies, shifts, shifts[varies].min(initial=_MAX_FOLDED_SHIFT - 1))
    multipliers = scaling.multipliers * varies
    addends = layer.folded_bias() * multipliers + 2**30 + ((lowest - scaling.zero_point) * ~varies << (32 + shifts))
    if scaling.low < scaling.zero_point or shifts.max() > _MAX_FOLDED_SHIFT:
        return _Form(multipliers, addends, shifts, two_sided=True)
    return _Form(multipliers, addends + ((2 * scaling.zero_point + 1) << (31 + shifts)), shifts)


@lru_cache(maxsize=256)
def _best_form(layer: QuantizedLayer) -> _Form | None:
    """One shift for all channels saves an instruction. The bits that small multipliers lose are seldom missed."""
    exact = _exact_form(layer)
    if exact is None or exact.two_sided or not np.ptp(exact.shifts):
        return exact
    shift, stairs = int(exact.shifts.min()), Staircase.of(layer.scaling, *layer.accumulators)
    slopes = np.ldexp(exact.multipliers.astype(float), shift - exact.shifts).round().astype(np.int64)
    line = stairs.fit(slopes, 32 + shift, np.multiply)
    if line is None or line.slope.max() >= 2**31:
        return exact
    return _Form(
        line.slope, line.offset + (layer.folded_bias() - stairs.start) * line.slope, np.full_like(slopes, shift)
    )


class LongMultiply(Requantizer):
    gives_signed = True

    @classmethod
    def of(cls, layer: QuantizedLayer, offset: Array | int) -> Self | None:
        form = _best_form(layer)
        return cls(layer, form, offset) if form else None

    def __init__(self, layer: QuantizedLayer, form: _Form, offset: Array | int) -> None:
        self._scaling, self._two_sided = layer.scaling, form.two_sided
        self._shift = None if np.ptp(form.shifts) else int(form.shifts[0])
        addends = (form.addends - offset * form.multipliers) << form.two_sided
        columns = [addends, addends >> 32, form.multipliers]
        if self._shift is None:
            columns.append(form.shifts)
        self.rows = np.stack(columns, axis=1)

    @contextmanager
    def channel(self, code: Scalar, table: Register, offset: int, room: int | None = None) -> Iterator[Finish]:
        factors = [code.load(table, at) for at in range(offset + 2 * WORD, offset + self.row_size, WORD)]
        yield lambda value: self._finish(
            code, value, code.load(table, offset), code.load(table, offset + WORD), *factors
        )

    def _finish(
        self, code: Scalar, value: Register, low: Holder, high: Holder, multiplier: Holder, shift: Holder | None = None
    ) -> Holder:
        scaling, last_shift = self._scaling, self._shift
        if self._two_sided:
            code.do("lsl", value, value, 1)
        code.do("smlal", low, high, value, multiplier)
        if self._two_sided:
            code.do("add", high, high, high, Shift("asr", 31))
        if amount := shift or (self._two_sided and last_shift):
            code.do("asr", high, high, amount)
        if self._two_sided:
            code.add(high, 2 * scaling.zero_point + 1, into=high)
            last_shift = 1
        code.do("ssat", value, 8, high, *([Shift("asr", last_shift)] if last_shift else []))
        for bound, limit, beyond in ((scaling.low, -128, "lt"), (scaling.high, 127, "gt")):
            if bound != limit:
                code.do("cmp" if bound >= 0 else "cmn", value, abs(bound))
                code.do("it", beyond)
                code.do(("mov" if bound >= 0 else "mvn") + beyond, value, max(bound, ~bound))
        return value
