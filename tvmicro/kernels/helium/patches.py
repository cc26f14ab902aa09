"""Im2col: each pixel's window is copied to scratch, packed tight. It serves any window and any depth."""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tvmicro.graph import Array, Node
from tvmicro.kernels.assembly import WORD
from tvmicro.kernels.helium.common import VECTOR, RowFrame, counted, fill, reach
from tvmicro.kernels.helium.tiles import PIXELS, SCRATCH_ARGUMENT, Place, Tiles
from tvmicro.kernels.nodes import window_of

_MAX_QUICK_VECTORS = 40


@dataclass(frozen=True)
class Patches(Tiles):
    @classmethod
    def applies(cls, node: Node) -> bool:
        return cls._can_divide(node)

    @property
    def steps(self) -> int:
        return -(-math.prod(self.node.inputs[1].shape[1:]) // VECTOR)

    @property
    def scratch(self) -> int:
        """A quick copy spills up to a vector past its patch."""
        return VECTOR * (PIXELS * self.steps + 1)

    def taps(self, step: int) -> list[list[Place]]:
        return [[(pixel, VECTOR * step) for pixel in range(PIXELS)]]

    def arrange(self, filters: Array) -> Array:
        flat = filters.reshape(len(filters), -1)
        return np.pad(flat, ((0, 0), (0, -flat.shape[1] % VECTOR))).reshape(len(filters), -1, VECTOR)

    @property
    def _run(self) -> int:
        """The bytes in one row of a window."""
        return math.prod(self.node.inputs[1].shape[2:])

    @contextmanager
    def walk(self, frame: RowFrame, addresses: str) -> Iterator[list[str]]:
        asm, window, pitch = frame.asm, window_of(self.node), VECTOR * self.steps
        places = asm.reserve(2 * VECTOR)
        with self._any_four(frame, addresses) as (y, x):
            with asm.holding("lr"), asm.borrow(3, "low") as (cursor, patch, start):
                asm(f"ldr {cursor}, {frame.inputs}", f"vshl.i32 {y}, {y}, #2", f"vadd.i32 {y}, {y}, {cursor}")
                asm(f"add {cursor}, sp, #{places}", f"vstrw.32 {y}, [{cursor}]", f"vstrw.32 {x}, [{cursor}, #{VECTOR}]")
                asm(f"ldr {patch}, {asm.stacked_argument(SCRATCH_ARGUMENT)}")
                with asm.repeat(PIXELS):
                    asm(f"ldr {start}, [{cursor}, #{VECTOR}]")
                    asm.add(start, start, -window.before[1] * self.node.inputs[0].shape[3])
                    careful, done = asm.label(), asm.label()
                    share = self._copy_quickly(frame, cursor, patch, start, x, careful, done)
                    asm(f"{careful}:")
                    with asm.repeated(1 - share):
                        self._copy_carefully(frame, cursor, patch, start, x)
                    asm(f"{done}:", f"add {cursor}, #{WORD}")
                    asm.add(patch, patch, pitch)
            asm.release(y, x)
            with asm.borrow(PIXELS, "odd") as pointers:
                asm(f"ldr {pointers[0]}, {asm.stacked_argument(SCRATCH_ARGUMENT)}")
                for previous, pointer in itertools.pairwise(pointers):
                    asm.add(pointer, previous, pitch)
                yield pointers

    def _shares(self, last_start: int) -> tuple[float, float]:
        """Of the output's columns that can be copied quickly, and of its rows."""
        window, (_, height, _, depth) = window_of(self.node), self.node.inputs[0].shape
        tops, lefts = (np.arange(self.node.output.shape[1 + n]) * window.stride[n] - window.before[n] for n in (0, 1))
        columns = (lefts >= 0) & (lefts * depth <= last_start)
        return float(columns.mean()), float(np.mean((tops >= 0) & (tops + window.extent(0) <= height)))

    def _copy_quickly(
        self, frame: RowFrame, cursor: str, patch: str, start: str, vector: str, careful: int, done: int
    ) -> float:
        """Whole vectors, where they neither meet padding nor leave the row. Returns the share of such pixels."""
        asm, window, run = frame.asm, window_of(self.node), self._run
        lanes = next(lanes for lanes in (4, 8, VECTOR) if lanes >= min(run, VECTOR))
        offsets, height, bits = range(0, run, lanes), window.size[0], 8 * VECTOR // lanes
        last_start = self.node.inputs[0].strides[2] - lanes * len(offsets)
        columns, rows = self._shares(last_start)
        is_dense = window.dilation[1] == 1 or window.size[1] == 1
        if not (is_dense and columns and rows and len(offsets) * height <= _MAX_QUICK_VECTORS):
            return 0
        asm.compare(start, last_start)
        asm(f"bhi {careful}f")
        with asm.borrow(5, "low") as (table, base, row, bottom, to), asm.repeated(columns):
            entries = [f"[{table}, #{WORD * window.dilation[0] * ky}]" for ky in range(height)]
            asm(f"ldr {table}, [{cursor}]", f"ldr {row}, {entries[0]}", f"ldr {bottom}, {entries[-1]}")
            if window.before[0] or window.after[0]:
                asm(f"orrs {base}, {row}, {bottom}", f"bmi {careful}f")
            with asm.repeated(rows):
                asm(f"ldr {base}, {frame.arena}", f"add {base}, {start}")
                target, position = patch, 0
                for ky in range(height):
                    if 0 < ky < height - 1:
                        asm(f"ldr {row}, {entries[ky]}")
                    asm(f"add {row}, {base}, {bottom if ky == height - 1 else row}")
                    for offset in offsets:
                        if ky * run + offset - position > reach(aligned=False):
                            asm.add(to, patch, position := ky * run + offset)
                            target = to
                        asm(f"vldrb.u{bits} {vector}, [{row}], #{lanes}")
                        asm(f"vstrb.{bits} {vector}, [{target}, #{ky * run + offset - position}]")
                asm(f"b {done}f")
        return columns * rows

    def _copy_carefully(self, frame: RowFrame, cursor: str, patch: str, start: str, vector: str) -> None:
        """The zero point everywhere, and over it the part of each run that lies inside the image."""
        asm, window, data = frame.asm, window_of(self.node), self.node.inputs[0]
        runs = window.size[1] if window.dilation[1] > 1 else 1
        length = self._run // runs
        if any(window.before + window.after):
            with asm.borrow(1) as (to,):
                fill(asm, vector, data.zero_point)
                asm(f"mov {to}, {patch}")
                with counted(asm, self.steps):
                    asm(f"vstrw.32 {vector}, [{to}], #{VECTOR}")
        with asm.repeat(runs), asm.borrow(4, "low first") as (first, count, line, table):
            outside, padding, top = asm.label(), asm.label(), asm.label()
            asm(f"bic {first}, {start}, {start}, asr #31")
            asm.add(count, start, length)
            with asm.constant(data.strides[2]) as end:
                asm(f"cmp {count}, {end}", "it gt", f"movgt {count}, {end}")
            asm(f"subs {count}, {first}", f"ble {outside}f", f"sub {line}, {first}, {start}", f"add {line}, {patch}")
            asm(f"ldr {table}, {frame.arena}", f"add {first}, {table}", f"ldr {table}, [{cursor}]")
            with asm.repeat(window.size[0]):
                with asm.borrow(2, "low first") as (source, to):
                    asm(f"ldr {source}, [{table}]")
                    if window.before[0] or window.after[0]:
                        asm(f"cmp {source}, #0", f"blt {padding}f")
                    asm(f"add {source}, {first}", f"mov {to}, {line}", f"dlstp.8 lr, {count}", f"{top}:")
                    with asm.repeated(-(-length // VECTOR)):
                        asm(f"vldrb.8 {vector}, [{source}], #{VECTOR}", f"vstrb.8 {vector}, [{to}], #{VECTOR}")
                        asm(f"letp lr, {top}b", f"{padding}:")
                asm.add(table, table, WORD * window.dilation[0])
                asm.add(line, line, self._run)
            asm(f"{outside}:")
            if runs > 1:
                asm.add(start, start, window.dilation[1] * length)
                asm.add(patch, patch, length)
        if runs > 1:
            asm.add(patch, patch, -self._run)
