"""The scratch of a depthwise convolution: the rows under some output rows, padded, and interleaved four by four."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tvmicro.graph import Array, Node
from tvmicro.kernels.helium.common import ODD_FROM_TOP, VECTOR, VECTORS, Rows
from tvmicro.kernels.nodes import padding_rows, window_of
from tvmicro.machine.assembly import WORD, Test
from tvmicro.machine.isa.arm import LOW, SP, Q
from tvmicro.machine.operands import Address, Holder, Mode, Register, listed


@dataclass(frozen=True)
class Interleaved:
    """Words lie as [line][layer][column][channel]. A line serves `share` output rows. A layer has four rows."""

    node: Node
    rows: int
    share: int
    whole: bool

    @cached_property
    def _height(self) -> int:
        window = window_of(self.node)
        return window.size[0] + (self.share - 1) * window.stride[0]

    @cached_property
    def layers(self) -> int:
        return -(-self._height // WORD)

    @property
    def entries(self) -> Array:
        """For each layer of each line, the places of its rows in the table."""
        window, taps = window_of(self.node), np.minimum(np.arange(WORD * self.layers), self._height - 1)
        tops = np.arange(0, self.rows, self.share) * window.stride[0]
        return np.asarray(np.add.outer(tops, taps * window.dilation[0]).reshape(-1, WORD))

    @cached_property
    def pitch(self) -> int:
        """Of columns."""
        return WORD * (self.node.output.shape[3] if self.whole else VECTOR)

    @cached_property
    def _layer(self) -> int:
        window = window_of(self.node)
        return self.pitch * (window.before[1] + self.node.inputs[0].shape[2] + window.after[1])

    @property
    def _count(self) -> int:
        return self.rows // self.share * self.layers

    @property
    def size(self) -> int:
        return self._count * self._layer

    def offset(self, line: int, layer: int, column: int) -> int:
        return (line * self.layers + layer) * self._layer + column * self.pitch

    def pad_columns(self, code: Rows) -> None:
        """Once for each call. Writing past a margin is harmless, as the rows are copied afterwards."""
        window, data = window_of(self.node), self.node.inputs[0]
        margins = [(0, window.before[1]), (window.before[1] + data.shape[2], window.after[1])]
        if not (margins := [(first, count) for first, count in margins if count]):
            return
        with code.borrow(2, LOW) as (layer, to), code.borrow(1, Q[0]) as (padding,):
            code.filled(data.zero_point, padding)
            code.fetch(code.scratch, layer)
            with code.repeat(self._count, counter=LOW):
                for first, count in margins:
                    code.add(layer, first * self.pitch, into=to)
                    with code.counted(-(-count * self.pitch // VECTOR)):
                        code.store_vector(padding, to)
                        code.advance(to, VECTOR)
                code.advance(layer, self._layer)

    def find_rows(self, code: Rows, entries: Holder) -> Address:
        """Puts their offsets in the frame. The last row that a call may read stands in for those after it."""
        window, offsets = window_of(self.node), code.reserve(VECTOR * self._count)
        last = code("mul", code.fetch(code.rows), code.constant(window.stride[0]))
        limit = code.vector("vdup.32", code.add(last, window.extent(0) - 1 - window.stride[0]))
        for index in range(self._count):
            places = code.vector("vmin.u32", code.read(entries, "vldrw.32", VECTORS), limit)
            code.store_vector(code.look_up(code.fetch(code.inputs), places), SP, offsets.offset + VECTOR * index)
        return offsets

    def copy(self, code: Rows, offsets: Address, channel: Address) -> None:
        window, data = window_of(self.node), self.node.inputs[0]
        with (
            code.borrow(min(self._height, WORD), LOW) as lines,
            code.borrow(3, LOW) as (base, table, to),
        ):
            vectors = [code.take(vector) for vector in Q[:WORD]]
            for vector in vectors[len(lines) :]:
                code.filled(0, vector)
            code.fetch(code.arena, base)
            if not self.whole:
                code.do("add", base, code.fetch(channel))
            code.add(SP, offsets.offset, into=table)
            code.add(code.fetch(code.scratch), window.before[1] * self.pitch, into=to)
            with code.repeat(self._count, counter=ODD_FROM_TOP):
                for first in range(0, len(lines), 2):
                    code.transfer("ldr", lines[first : first + 2], table, WORD * first)
                self._copy_layer(code, lines, vectors, base, to)
                if self._count > 1:
                    code.advance(table, VECTOR)
                    code.advance(to, self._layer - data.shape[2] * self.pitch)
            code.release(*vectors)

    def _copy_layer(self, code: Rows, lines: list[Register], vectors: list[Register], base: Holder, to: Holder) -> None:
        def present() -> None:
            for line in lines:
                code.do("add", line, base)
            self._interleave(code, lines, vectors, to, skips=False)

        if not (share := float(padding_rows(self.node).any(axis=1).mean())):
            present()
            return
        with code.when(
            code.compare(code("orr", lines[0], lines[-1]), "<", 0), min(share * self.share, 1) / self.layers
        ):
            for line, vector in zip(lines, vectors, strict=False):
                code.filled(self.node.inputs[0].zero_point, vector)
                code.do("adds", line, 1)
                code.do("itt", "ne")
                code.do("subne", line, 1)
                code.do("addne", line, base)
            self._interleave(code, lines, vectors, to, skips=True)
        with code.otherwise():
            present()

    def _interleave(self, code: Rows, lines: list[Register], vectors: list[Register], to: Holder, skips: bool) -> None:
        """With `skips`, a null line leaves its vector as it is."""
        _, _, width, channels = self.node.inputs[0].shape
        trips, rest = divmod(width * channels, VECTOR) if self.whole else (width, 0)
        aligned = (width * channels if self.whole else channels) % WORD == 0

        def read(line: Register, vector: Register, step: int) -> None:
            code.load_vector(line, 0, aligned, vector)
            code.advance(line, step)

        def block(step: int) -> None:
            for line, vector in zip(lines, vectors, strict=False):
                if skips:
                    with code.when(Test("cbnz", line), 0.75):
                        read(line, vector, step)
                else:
                    read(line, vector, step)
            for part in range(WORD):
                code.do(f"vst4{part}.8", listed(*vectors), Address(to, 0, Mode.MOVE_PAST if part == 3 else Mode.OFFSET))

        if rest:
            block(rest)
            code.add(to, WORD * (rest - VECTOR), into=to)
        with code.counted(trips):
            block(VECTOR if self.whole else channels)
