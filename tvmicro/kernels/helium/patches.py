"""Im2col: each pixel's window is copied to scratch, packed tight. It serves any window and any depth."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tvmicro.graph import Array, Node
from tvmicro.kernels.helium.common import ODD_FROM_TOP, VECTOR, VECTORS, Rows
from tvmicro.kernels.helium.epilogue import PIXELS
from tvmicro.kernels.helium.layer import analysed
from tvmicro.kernels.helium.tiles import AnyFour, Place, Tiles
from tvmicro.kernels.nodes import padding_rows, pool_of, window_of
from tvmicro.machine.assembly import WORD, Test
from tvmicro.machine.isa.arm import HIGH, LOW, LR, SP
from tvmicro.machine.operands import Register, Shift

_MAX_QUICK_VECTORS = 40
_MAX_NEAR = 128  # bytes between patches that one pointer serves


@dataclass(frozen=True)
class Packed(Tiles):
    @property
    @abstractmethod
    def pitch(self) -> int:
        """Of the patches."""

    @property
    def run(self) -> int:
        """The bytes in one row of a window."""
        return window_of(self.node).size[1] * self.depth

    @property
    def steps(self) -> int:
        return -(-window_of(self.node).size[0] * self.run // VECTOR)

    @property
    def drop(self) -> int:
        return (pool_of(self.node)[0] - 1) * window_of(self.node).stride[0] * self.run

    @property
    def _read(self) -> int:
        """The bytes of a patch, in whole words."""
        return VECTOR * self.steps + self.drop + -self.drop % WORD

    def taps(self, step: int) -> list[list[Place]]:
        return [[(0, pixel * self.pitch + VECTOR * step) for pixel in range(PIXELS)]]

    def arrange(self, filters: Array) -> Array:
        flat, lanes = filters.reshape(len(filters), -1), analysed(self.node).lanes
        return np.pad(flat, ((0, 0), (0, -flat.shape[1] % lanes))).reshape(len(filters), -1, lanes)


@dataclass(frozen=True)
class Patches(Packed, AnyFour):
    @classmethod
    def applies(cls, node: Node) -> bool:
        return cls._can_divide(node)

    @property
    def pitch(self) -> int:
        return self._read

    @property
    def scratch(self) -> int:
        """A quick copy spills up to a vector past its patch."""
        return PIXELS * self.pitch + VECTOR

    @property
    def _pointers(self) -> int:
        return 1 if self.pitch <= _MAX_NEAR or self.is_lean else PIXELS

    def taps(self, step: int) -> list[list[Place]]:
        return super().taps(step) if self._pointers == 1 else [[(pixel, VECTOR * step) for pixel in range(PIXELS)]]

    @contextmanager
    def walk(self, code: Rows, addresses: Register) -> Iterator[list[Register]]:
        places = code.reserve(2 * VECTOR)
        with self._any_four(code, addresses) as (y, x):
            code.update("vshl.i32", y, 2)
            code.update("vadd.i32", y, code.fetch(code.inputs))
            code.store_vector(y, SP, places.offset)
            code.store_vector(x, SP, places.offset + VECTOR)
            code.flush()
            with code.borrow(4, LOW) as (cursor, patch, start, table):
                code.add(SP, places.offset, into=cursor)
                code.fetch(code.scratch, patch)
                with code.repeat(PIXELS, counter=HIGH):
                    code.add(code.load(cursor, VECTOR), -window_of(self.node).before[1] * self.depth, into=start)
                    code.read(cursor, into=table)
                    self._copy(code, patch, start, table)
                    code.advance(patch, self.pitch)
            pointers = [code.take(ODD_FROM_TOP) for _ in range(self._pointers)]
            code.fetch(code.scratch, pointers[0])
            for pixel, pointer in enumerate(pointers[1:], 1):
                code.add(pointers[0], pixel * self.pitch, into=pointer)
            yield pointers

    def _copy(self, code: Rows, patch: Register, start: Register, table: Register) -> None:
        """In whole vectors, where they neither meet padding nor leave the row."""
        window, width = self.window, self.width
        lanes = next(lanes for lanes in (4, 8, VECTOR) if lanes >= min(self.run, VECTOR))
        offsets, bits = range(0, self.run, lanes), 8 * VECTOR // lanes
        last_start = self.node.inputs[0].strides[2] - lanes * len(offsets)
        lefts = (np.arange(width) * window.stride[1] - window.before[1]) * self.depth
        share = float(np.mean((lefts >= 0) & (lefts <= last_start)) * np.mean(~padding_rows(self.node).any(axis=1)))
        is_dense = window.dilation[1] == 1 or window.size[1] == 1
        if not (is_dense and share and len(offsets) * window.size[0] <= _MAX_QUICK_VECTORS):
            self._copy_carefully(code, patch, start, table)
            return
        entries = [WORD * window.dilation[0] * ky for ky in range(window.size[0])]
        signs = code("orr", start, code("sub", code.constant(last_start), start))
        for entry in (entries[0], entries[-1]) if window.before[0] or window.after[0] else ():
            signs = code("orr", signs, code.load(table, entry))
        with code.when(code.compare(signs, "<", 0), 1 - share):
            self._copy_carefully(code, patch, start, table)
        with code.otherwise(), code.borrow(2, LOW) as rows:
            code.do("add", start, code.fetch(code.arena))
            for ky, entry in enumerate(entries):
                row = code("add", start, code.load(table, entry), into=rows[ky % 2])
                for offset in offsets:
                    vector = code.load(row, offset, f"vldrb.u{bits}", VECTORS)
                    code.store(vector, patch, ky * self.run + offset, f"vstrb.{bits}")

    def _copy_carefully(self, code: Rows, patch: Register, start: Register, table: Register) -> None:
        """The zero point everywhere, and over it the part of each run that lies inside the image."""
        window, data = self.window, self.node.inputs[0]
        runs = window.size[1] if window.dilation[1] > 1 else 1
        length = self.run // runs
        if any(window.before + window.after):
            with code.borrow(1, LOW) as (to,):
                code.do("mov", to, patch)
                with code.counted(-(-self.pitch // VECTOR), [padding := code.filled(data.zero_point)]):
                    code.store_vector(padding, to)
                    code.advance(to, VECTOR)
        with code.repeat(runs), code.borrow(4, LOW) as (first, count, line, entry):
            code.do("bic", first, start, start, Shift("asr", 31))
            code.limit(code.add(start, length, into=count), data.strides[2])
            code.do("sub", count, first)
            with code.when(code.compare(count, ">", 0), 1):
                code("add", patch, code("sub", first, start), into=line)
                code.do("add", first, code.fetch(code.arena))
                code.do("mov", entry, table)
                with code.borrow(1, LR), code.borrow(2, HIGH) as (source, to), code.repeat(window.size[0]):
                    code.load(entry, into=source)
                    with code.when(code.compare(source, ">=", 0), 1 - float(padding_rows(self.node).mean())):
                        code.do("add", source, first)
                        code.do("mov", to, line)
                        code.do("dlstp.8", LR, count)
                        with code.loop(-(-length // VECTOR)) as again:
                            code.store_vector(code.read(source, "vldrb.8", VECTORS), to, aligned=False)
                            code.advance(to, VECTOR)
                            again.append(Test("letp", LR))
                    code.advance(entry, WORD * window.dilation[0])
                    code.advance(line, self.run)
            if runs > 1:
                code.advance(start, window.dilation[1] * length)
                code.advance(patch, length)
        if runs > 1:
            code.advance(patch, -self.run)
