"""Four neighbours in a row, whose windows overlap: each column under them is copied, and later loaded, only once."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from tvmicro.graph import Array, Node
from tvmicro.kernels.assembly import WORD
from tvmicro.kernels.helium.common import VECTOR, Pointer, RowFrame, block_starts, counted, fill
from tvmicro.kernels.helium.epilogue import TileEpilogue
from tvmicro.kernels.helium.tiles import PIXELS, SCRATCH_ARGUMENT, Place, Tiles, split_runs
from tvmicro.kernels.nodes import window_of

_MAX_TAPS = 11


@dataclass(frozen=True)
class Strips(Tiles):
    """A step is one row of the window and one block of 16 channels."""

    @classmethod
    def applies(cls, node: Node) -> bool:
        is_wide = node.inputs[0].shape[3] >= VECTOR and node.output.shape[2] >= PIXELS
        return is_wide and 1 < window_of(node).size[1] <= _MAX_TAPS

    @cached_property
    def _order(self) -> list[int]:
        """Taps that read the same columns follow each other."""
        window = window_of(self.node)
        return sorted(range(window.size[1]), key=lambda tap: tap * window.dilation[1] % window.stride[1])

    @cached_property
    def _reads(self) -> list[list[int]]:
        window = window_of(self.node)
        return [[pixel * window.stride[1] + tap * window.dilation[1] for pixel in range(PIXELS)] for tap in self._order]

    @cached_property
    def _columns(self) -> list[int]:
        return list(dict.fromkeys(column for columns in self._reads for column in columns))

    @property
    def steps(self) -> int:
        return window_of(self.node).size[0] * len(block_starts(self.node.inputs[0].shape[3]))

    @property
    def scratch(self) -> int:
        return VECTOR * self.steps * len(self._columns)

    @property
    def band(self) -> int:
        return 1

    def taps(self, step: int) -> list[list[Place]]:
        first = step * len(self._columns)
        return [[(0, VECTOR * (first + self._columns.index(column))) for column in read] for read in self._reads]

    def arrange(self, filters: Array) -> Array:
        return split_runs(filters[:, :, self._order]).swapaxes(2, 3).reshape(len(filters), -1, VECTOR)

    @contextmanager
    def walk(self, frame: RowFrame, addresses: str) -> Iterator[list[str]]:
        asm, window, (_, height, width, channels) = frame.asm, window_of(self.node), self.node.output.shape
        starts = sorted({min(x, width - PIXELS) for x in range(0, width, PIXELS)})
        with asm.loop(None, height), asm.borrow(2, "odd") as (x, line):
            with asm.borrow(2) as (table, arena):
                asm(f"ldr {table}, {frame.outputs}", f"ldr {line}, [{table}], #4", f"str {table}, {frame.outputs}")
                asm(f"ldr {arena}, {frame.arena}", f"add {line}, {arena}", f"mov {x}, #0")
                asm.add(line, line, -TileEpilogue(self.node).lead)
            with asm.loop(None, len(starts), "lt"):
                if width % PIXELS:
                    with asm.constant(starts[-1]) as last:
                        asm(f"cmp {x}, {last}", "it gt", f"movgt {x}, {last}")
                with asm.borrow(1, "even") as (first,):
                    asm(f"mov {first}, {x}", f"vidup.u32 {addresses}, {first}, #1")
                asm.with_constant(f"vmul.i32 {addresses}, {addresses}", channels)
                asm(f"vadd.i32 {addresses}, {addresses}, {line}")
                self._copy(frame, x, starts)
                with asm.borrow(1, "odd") as pointers:
                    asm(f"ldr {pointers[0]}, {asm.stacked_argument(SCRATCH_ARGUMENT)}")
                    yield pointers
                asm(f"add {x}, #{PIXELS}")
                asm.compare(x, width)
            asm(f"ldr {x}, {frame.inputs}", f"add {x}, #{WORD * window.stride[0]}", f"str {x}, {frame.inputs}")
            asm(f"ldr {x}, {frame.rows}", f"subs {x}, #1", f"str {x}, {frame.rows}")

    def _copy(self, frame: RowFrame, x: str, starts: list[int]) -> None:
        """One piece of code for each way in which a strip can hang over the sides."""
        asm, window, data = frame.asm, window_of(self.node), self.node.inputs[0]
        kinds: dict[tuple[bool, ...], list[int]] = {}
        for start in starts:
            left = start * window.stride[1] - window.before[1]
            kinds.setdefault(tuple(0 <= left + column < data.shape[2] for column in self._columns), []).append(start)
        cases, done = sorted(kinds.items(), key=lambda kind: -len(kind[1])), asm.label()
        labels = [asm.label() for _ in cases]
        with asm.holding("lr"), asm.borrow(3) as (table, base, to), asm.borrow(1, "vector") as (zero,):
            asm(f"ldrd {base}, {table}, {frame.arena}", f"ldr {to}, {asm.stacked_argument(SCRATCH_ARGUMENT)}")
            with asm.constant(window.stride[1] * data.shape[3]) as pitch:
                asm(f"mla {base}, {x}, {pitch}, {base}")
            asm.add(base, base, -window.before[1] * data.shape[3])
            if any(window.before + window.after):
                fill(asm, zero, data.zero_point)
            for label, (_, places) in zip(labels[1:], cases[1:], strict=True):
                for start in places:
                    asm.compare(x, start)
                    asm(f"beq {label}f")
            for label, (inside, places) in zip(labels, cases, strict=True):
                asm(f"{label}:")
                with asm.repeated(len(places) / len(starts)):
                    with asm.repeat(window.size[0]):
                        self._copy_row(frame, inside, table, base, to, zero)
                    if label != labels[-1]:
                        asm(f"b {done}f")
            asm(f"{done}:")

    def _copy_row(self, frame: RowFrame, inside: tuple[bool, ...], table: str, base: str, to: str, zero: str) -> None:
        asm, window, depth = frame.asm, window_of(self.node), self.node.inputs[0].shape[3]
        blocks, present, done = len(block_starts(depth)), asm.label(), asm.label()
        with asm.borrow(2) as (row, step), asm.borrow(1, "vector") as (vector,):
            asm(f"ldr {row}, [{table}]", f"add {table}, #{WORD * window.dilation[0]}")
            if window.before[0] or window.after[0]:
                asm(f"cmp {row}, #0", f"bge {present}f")
                with asm.repeated(0):
                    with counted(asm, blocks * len(inside)):
                        asm(f"vstrw.32 {zero}, [{to}], #{VECTOR}")
                    asm(f"b {done}f", f"{present}:")
            asm(f"add {row}, {base}", *[f"mov {step}, #{depth % VECTOR}"] * bool(depth % VECTOR))
            with counted(asm, blocks):
                source = Pointer(asm, row, depth % WORD == 0)
                for column, is_inside in zip(self._columns, inside, strict=True):
                    if is_inside:
                        source.load(vector, column * depth)
                    asm(f"vstrw.32 {vector if is_inside else zero}, [{to}], #{VECTOR}")
                if depth % VECTOR:
                    source.seek(0)
                    asm(f"add {row}, {step}", f"mov {step}, #{VECTOR}")
                elif blocks > 1:
                    source.seek(VECTOR)
            asm(f"{done}:")
