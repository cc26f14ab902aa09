"""Copies columns of a window's rows into scratch as int16, which is what SMLAD multiplies."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tvmicro.graph import Array, Tensor, ops
from tvmicro.kernels.dsp.common import largest_divisor
from tvmicro.kernels.stream import word_order
from tvmicro.machine.assembly import WORD, Assembly
from tvmicro.machine.expr import condition
from tvmicro.machine.ir import Function
from tvmicro.machine.isa.arm import LOW, LOW_FIRST
from tvmicro.machine.operands import Address, Register, Shift
from tvmicro.machine.source import Source
from tvmicro.targets import Target

_LONGEST_RUN = 6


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
    item: int = 1  # bytes in an element of the rows

    @property
    def _unit(self) -> int:
        """Elements in a load."""
        return 1 if self.channels * self.item % WORD else WORD // self.item

    @property
    def order(self) -> Array:
        """Of the channels in scratch."""
        return word_order(self.channels) if self._unit == 4 else np.arange(self.channels)

    def gatherer(self, target: Target, window: ops.Window, data: Tensor, columns: float, beside: float) -> Function:
        """A call is priced for `columns` columns of the rows, and `beside` more in the padding beside them."""
        parameters = ["const uint8_t *arena", "const int32_t *in", "int16_t *to", "int32_t first", "int32_t count"]
        code = Source("KERNEL_gather", parameters, "Widens `count` columns from column `first` on, padding included.")
        arena, table, to, first, count = code.arguments
        pad, share = self._padder(target, data.zero_point), beside / max(window.before[1] + window.after[1], 1)
        if window.before[1]:
            left = condition("&&", count > 0, first < 0)
            with code.loop(left, share * window.before[1], (count, -1), (first, self.gap), (to, self.column)):
                code.call(pad, to)
        if window.after[1]:
            right = condition("&&", count > 0, first + (count - 1) * self.gap >= data.shape[2])
            with code.loop(right, share * window.after[1], (count, -1)):
                code.call(pad, to + (count - 1) * self.column)
        with code.when(count.differs(0) if window.before[1] or window.after[1] else None, 1):
            code.call(
                self._widener(target, max(round(columns), 1)),
                arena + first * (self.channels * self.item),
                table,
                to,
                count,
            )
        return code.finish()

    @lru_cache(maxsize=256)  # noqa: B019
    def _padder(self, target: Target, padding: int) -> Function:
        code = Assembly(target, "KERNEL_pad", ["int16_t *to"], "Fills a column with the zero point.")
        self._fill(code, code.arguments[0], self.column, padding)
        return code.finish()

    @lru_cache(maxsize=1024)  # noqa: B019
    def _widener(self, target: Target, columns: int) -> Function:
        """It is priced for a `count` of `columns`."""
        parameters = ["const uint8_t *arena", "const int32_t *in", "int16_t *to", "int32_t count"]
        code = Assembly(target, "KERNEL_widen", parameters, "Copies `count` columns of the rows in `in`, as int16.")
        arena, table, top, count = code.arguments
        if self.rows == 1 and self.padding is None:
            code("add", arena, code.load(table), into=arena)
            code.release(table)
            self._copy_row(code, arena, top, count, columns)
            return code.finish()

        with code.borrow(3, LOW) as (source, to, left), code.repeat(self.rows, counter=LOW):
            code.load(table, into=source)
            code.add(top, 0, into=to)
            code.add(count, 0, into=left)
            with code.when(code.compare(source, ">=", 0), 1) if self.padding is not None else nullcontext():
                code("add", source, arena, into=source)
                self._copy_row(code, source, to, left, columns)
            if self.padding is not None:
                with code.otherwise(), code.count_down(left, columns):
                    self._fill(code, to, self.channels, self.padding)
                    code.advance(to, 2 * (self.column - self.channels))
            code.advance(table, WORD * self.dilation)
            code.advance(top, 2 * self.channels)
        return code.finish()

    def _copy_row(self, code: Assembly, source: Register, to: Register, count: Register, columns: int) -> None:
        loads = self.unroll if self._unit == WORD else self.unroll * 3 // 2  # which need no widening
        together = loads // (self.channels // self._unit)
        if not 1 < together <= columns:
            with code.count_down(count, columns):
                self._copy_columns(code, source, to, 1)
            return
        with code.when(code.compare(count, ">=", together), 1), code.loop(columns // together) as again:
            self._copy_columns(code, source, to, together)
            code.advance(count, -together)
            again.append(code.compare(count, ">=", together))
        rest = columns % together
        with code.when(code.compare(count, "!=", 0), float(rest > 0)), code.count_down(count, rest):
            self._copy_columns(code, source, to, 1)

    def _copy_columns(self, code: Assembly, source: Register, to: Register, count: int) -> None:
        """Several must be short enough to need no loop."""
        units, apart = self.channels // self._unit, self.gap * self.channels
        body = units if units <= self.unroll else max(largest_divisor(units, self.unroll), self.unroll // 2)
        looped = units // body * body * self._unit if units > body else 0
        if looped:
            with code.repeat(units // body):
                self._copy(code, source, to, [(at, at) for at in range(0, body * self._unit, self._unit)])
                code.advance(source, body * self._unit * self.item)
                code.advance(to, 2 * body * self._unit)
        rest = range(0, self.channels - looped, self._unit)
        self._copy(code, source, to, [(n * apart + at, n * self.column + at) for n in range(count) for at in rest])
        code.advance(source, (count * apart - looped) * self.item)
        code.advance(to, 2 * (count * self.column - looped))

    def _copy(self, code: Assembly, source: Register, to: Register, moves: list[tuple[int, int]]) -> None:
        """From and to these elements. Loads go in runs, since one that follows a store waits."""
        load = "ldr" if self._unit > 1 else "ldrsb" if self.item == 1 else "ldrsh"
        length = min(code.free() - 1, _LONGEST_RUN)
        for run in (moves[first : first + length] for first in range(0, len(moves), length)):
            values = [code(load, Address(source, at * self.item), into=LOW_FIRST) for at, _ in run]
            for value, (_, at) in zip(values, run, strict=True):
                if self._unit == WORD:
                    code.store(code("sxtb16", value, into=LOW_FIRST), to, 2 * at)
                    code.store(code("sxtb16", value, Shift("ror", 8), into=LOW_FIRST), to, 2 * at + WORD)
                else:
                    code.store(value, to, 2 * at, "str" if self._unit > 1 else "strh")

    def _fill(self, code: Assembly, to: Register, elements: int, padding: int) -> None:
        name, size = ("str", WORD) if self._unit > 1 else ("strh", 2)
        stores = 2 * elements // size
        body, value = largest_divisor(stores, 8), code.value(LOW_FIRST)
        code.move(value, (padding & 0xFFFF) * 0x10001)
        with code.repeat(stores // body, [value]):
            for _ in range(body):
                code.store(value, to, name=name)
                code.advance(to, size)
