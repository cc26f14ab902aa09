"""The scratch of a depthwise convolution: the rows under some output rows, padded, and interleaved four by four."""

from dataclasses import dataclass

import numpy as np

from tvmicro.graph import Node
from tvmicro.kernels.assembly import WORD, Assembly, listed
from tvmicro.kernels.helium.common import VECTOR, Pointer, RowFrame, counted, fill
from tvmicro.kernels.nodes import window_of


@dataclass(frozen=True)
class Interleaved:
    """Words lie as [output row][layer][column][channel]. A layer is four rows of the window."""

    node: Node
    rows: int
    whole: bool

    @property
    def layers(self) -> int:
        return -(-window_of(self.node).size[0] // WORD)

    @property
    def pitch(self) -> int:
        """Of columns."""
        return WORD * (self.node.output.shape[3] if self.whole else VECTOR)

    @property
    def _line(self) -> int:
        window = window_of(self.node)
        return self.pitch * (window.before[1] + self.node.inputs[0].shape[2] + window.after[1])

    @property
    def size(self) -> int:
        return self.rows * self.layers * self._line

    def offset(self, row: int, layer: int, column: int) -> int:
        return (row * self.layers + layer) * self._line + column * self.pitch

    def pad_columns(self, asm: Assembly, scratch: str) -> None:
        """Once for each call. Writing past a margin is harmless, as the rows are copied afterwards."""
        window, data = window_of(self.node), self.node.inputs[0]
        margins = [(0, window.before[1]), (window.before[1] + data.shape[2], window.after[1])]
        if not (margins := [(first, count) for first, count in margins if count]):
            return
        with asm.holding("lr"), asm.borrow(2) as (line, to), asm.borrow(1, "vector") as (zero,):
            fill(asm, zero, data.zero_point)
            asm(f"ldr {line}, {scratch}")
            with asm.repeat(self.rows * self.layers):
                for first, count in margins:
                    asm.add(to, line, first * self.pitch)
                    with counted(asm, -(-count * self.pitch // VECTOR)):
                        asm(f"vstrw.32 {zero}, [{to}], #{VECTOR}")
                asm.add(line, line, self._line)

    def copy(self, frame: RowFrame, channel: str, scratch: str) -> None:
        """The last row of a call stands in for those after it."""
        asm, window = frame.asm, window_of(self.node)
        with asm.holding("lr"), asm.borrow(4) as (base, table, to, left):
            asm(f"ldrd {base}, {table}, {frame.arena}", f"ldr {to}, {scratch}")
            asm(*[f"add {base}, {channel}"] * (not self.whole), *[f"ldr {left}, {frame.rows}"] * (self.rows > 1))
            asm.add(to, to, window.before[1] * self.pitch)
            with asm.repeat(self.rows):
                for first in range(0, window.size[0], WORD):
                    self._copy_layer(asm, range(window.size[0])[first : first + WORD], base, table, to)
                if self.rows > 1:
                    asm(f"subs {left}, #1", "it gt", f"addgt {table}, #{WORD * window.stride[0]}")

    def _copy_layer(self, asm: Assembly, taps: range, base: str, table: str, to: str) -> None:
        window, data = window_of(self.node), self.node.inputs[0]
        rows = np.add.outer(
            np.arange(self.node.output.shape[1]) * window.stride[0], np.array(taps) * window.dilation[0]
        )
        share = float(np.mean((rows[:, 0] < window.before[0]) | (rows[:, -1] >= window.before[0] + data.shape[1])))
        present, done = asm.label(), asm.label()
        with asm.borrow(len(taps), "low") as lines, asm.borrow(WORD, "vector") as vectors:
            for line, tap in zip(lines, taps, strict=True):
                asm(f"ldr {line}, [{table}, #{WORD * tap * window.dilation[0]}]")
            if share:
                asm(f"orrs lr, {lines[0]}, {lines[-1]}", f"bpl {present}f")
                with asm.repeated(share):
                    for line, vector in zip(lines, vectors, strict=False):
                        fill(asm, vector, data.zero_point)
                        asm(f"adds {line}, #1", "itt ne", f"subne {line}, #1", f"addne {line}, {base}")
                    self._interleave(asm, lines, vectors, to, skips=True)
                    asm(f"b {done}f", f"{present}:")
            with asm.repeated(1 - share):
                asm(*(f"add {line}, {base}" for line in lines))
                self._interleave(asm, lines, vectors, to, skips=False)
            asm(f"{done}:")
        asm.add(to, to, self._line - data.shape[2] * self.pitch)

    def _interleave(self, asm: Assembly, lines: list[str], vectors: list[str], to: str, skips: bool) -> None:
        """With `skips`, a null line leaves its vector as it is."""
        _, _, width, channels = self.node.inputs[0].shape
        trips, rest = divmod(width * channels, VECTOR) if self.whole else (width, 0)
        aligned = (width * channels if self.whole else channels) % WORD == 0

        def block(step: int) -> None:
            for line, vector in zip(lines, vectors, strict=False):
                asm(*[f"cbz {line}, {(after := asm.label())}f"] * skips)
                Pointer(asm, line, aligned).load_and_advance(vector, step)
                asm(*[f"{after}:"] * skips)
            asm(*(f"vst4{part}.8 {listed(vectors)}, [{to}]{'!' * (part == 3)}" for part in range(WORD)))

        if rest:
            block(rest)
            asm.add(to, to, WORD * (rest - VECTOR))
        with counted(asm, trips):
            block(VECTOR if self.whole else channels)
