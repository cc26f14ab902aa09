"""Copies columns of a window's rows into scratch as int16, which is what SMLAD multiplies."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.assembly import Assembly
from tvmicro.kernels.dsp.common import Routine, largest_divisor
from tvmicro.kernels.dsp.schedule import Schedule
from tvmicro.targets import Target


def word_order(length: int) -> Array:
    """The order in which two SXTB16 leave the bytes of words."""
    return np.arange(length).reshape(-1, 2, 2).transpose(0, 2, 1).ravel()


@dataclass(frozen=True)
class Widening:
    """A column holds the channels of one pixel from each row."""

    rows: int
    dilation: int  # between the rows
    channels: int
    gap: int  # pixels from one column to the next
    column: int  # elements from one column to the next
    padding: int | None  # what rows of padding hold, if there are any
    unroll: int  # loads in a loop
    dual_issue: bool

    @property
    def _unit(self) -> int:
        return 4 if self.channels % 4 == 0 else 1

    @property
    def order(self) -> Array:
        """Of the channels in scratch."""
        return word_order(self.channels) if self._unit == 4 else np.arange(self.channels)

    @lru_cache(maxsize=1024)  # noqa: B019
    def routine(self, target: Target, columns: int) -> Routine:
        """The estimate is for a `count` of `columns`."""
        parameters = ["const uint8_t *arena", "const int32_t *in", "int16_t *to", "int32_t count"]
        asm = Assembly(target, "KERNEL_widen", parameters, "Copies `count` columns of the rows in `in`, as int16.")
        code = Schedule(asm, self.dual_issue)
        arena, table, top, count = asm.arguments
        if self.rows == 1 and self.padding is None:
            asm(f"ldr {table}, [{table}]", f"add {arena}, {table}")
            asm.release(table)
            self._copy_row(code, arena, top, count, columns)
            return Routine.of(code)

        rows, source, to, left = asm.take_many(4, "low")
        padding, done = asm.label(), asm.label()
        asm(f"movw {rows}, #{self.rows}")
        with asm.loop(rows, self.rows):
            asm(f"ldr {source}, [{table}]", f"mov {to}, {top}", f"mov {left}, {count}")
            if self.padding is not None:
                asm(f"cmp {source}, #0", f"bge {padding}f", taken=0.5)
                with asm.repeated(0):
                    self._fill_row(code, source, to, left, self.padding)
                    asm(f"b {done}f", f"{padding}:")
            asm(f"add {source}, {arena}")
            self._copy_row(code, source, to, left, columns)
            asm(f"{done}:")
            code.advance(table, 4 * self.dilation)
            code.advance(top, 2 * self.channels)
            code.flush()
        return Routine.of(code)

    def _copy_row(self, code: Schedule, source: str, to: str, count: str, columns: int) -> None:
        asm, together = code.asm, self.unroll // (self.channels // self._unit)
        done = asm.label()
        if 1 < together <= columns:
            rest = asm.label()
            asm(f"subs {count}, #{together}", f"blt {rest}f")
            with asm.loop(None, columns // together, "ge"):
                for _ in range(together):
                    self._copy_column(code, source, to)
                code.flush()
                asm(f"subs {count}, #{together}")
            columns %= together
            asm(f"{rest}:", f"adds {count}, #{together}")
            asm(f"beq {done}f", taken=columns == 0)
        with asm.loop(count, columns):
            self._copy_column(code, source, to)
            code.flush()
        asm(f"{done}:")

    def _copy_column(self, code: Schedule, source: str, to: str) -> None:
        units = self.channels // self._unit
        body = units if units <= 2 * self.unroll else max(largest_divisor(units, self.unroll), self.unroll // 2)
        with code.repeat(units // body):
            self._copy(code, source, to, body)
        self._copy(code, source, to, units % body)
        code.advance(source, (self.gap - 1) * self.channels)
        code.advance(to, 2 * (self.column - self.channels))

    def _copy(self, code: Schedule, source: str, to: str, units: int) -> None:
        for _ in range(units):
            value = code.read(source, self._unit)
            if self._unit == 4:
                code.store(code("sxtb16", value), to)
                code.store(code("sxtb16", value, "ror #8"), to, 4)
            else:
                code.store(value, to, kind="strh")
            code.advance(to, 2 * self._unit)

    def _fill_row(self, code: Schedule, value: str, to: str, count: str, padding: int) -> None:
        code.asm(f"movw {value}, #{padding & 0xFFFF}", f"movt {value}, #{padding & 0xFFFF}")
        with code.asm.loop(count, 1):
            units = self.channels // self._unit
            body = largest_divisor(units, 4)
            with code.repeat(units // body):
                for _ in range(body * (2 if self._unit == 4 else 1)):
                    code.store(value, to, kind="str" if self._unit == 4 else "strh")
                    code.advance(to, 4 if self._unit == 4 else 2)
            code.advance(to, 2 * (self.column - self.channels))
            code.flush()
