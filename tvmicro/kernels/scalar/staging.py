"""Copies the rows under the window side by side, between margins, so that every tap lies at a fixed offset."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from tvmicro.graph import Array
from tvmicro.kernels.base import Built
from tvmicro.kernels.scalar.idioms import Scalar
from tvmicro.kernels.scalar.layer import ScalarLayer
from tvmicro.kernels.scalar.tiling import Axis, Blocks, tiles
from tvmicro.kernels.source import ROW_PARAMETERS
from tvmicro.machine.assembly import WORD
from tvmicro.machine.expr import Expr
from tvmicro.machine.ir import Function
from tvmicro.machine.library import memset
from tvmicro.machine.source import Source
from tvmicro.targets import Target

_COPIES_IN_A_TRIP = 4
_MOST_CARRIERS = 8
_SIGNS = 0x80808080

Routine = Callable[[int, str], Function]
"""Makes that for a block of so many channels, with a suffix to its name."""


def row_source(has_scratch: bool) -> Source:
    return Source("KERNEL", [*ROW_PARAMETERS, "const int32_t *weights", *(["void *scratch"] if has_scratch else [])])


def row_routine(layer: ScalarLayer, suffix: str = "") -> Scalar:
    purpose = "One row of the output. `in` is the top left tap of its first window."
    return layer.routine(f"row{suffix}", ["const int8_t *in", "int8_t *out", "const int32_t *weights"], purpose)


@lru_cache(maxsize=256)
def copier(idioms: type[Scalar], target: Target, length: int, flips: bool) -> Function:
    purpose = f"Copies {length} bytes{', and adds 128 to each' if flips else ''}."
    code = idioms(target, "KERNEL_copy", ["int8_t *to", "const uint8_t *from"], purpose)
    to, source = code.arguments
    signs = code.take() if flips else None
    if signs:
        code.move(signs, _SIGNS)
    unit = 1 if length % WORD else WORD
    batch = 1 if unit == 1 else min(code.free() - 1, _MOST_CARRIERS)
    for _, trips, size in tiles(length // unit, batch * _COPIES_IN_A_TRIP):
        with code.across(source, trips, size * unit):
            for left in range(size, 0, -batch):
                with code.words(source, min(left, batch), room=1) as words:
                    carried = [code.load_byte(source, signed=False)] if unit == 1 else list(words)
                    for value in carried:
                        if signs:
                            code.flip(value, signs)
                    if unit == 1:
                        code.store_byte(carried[0], to)
                        code.advance(source, 1)
                        code.advance(to, 1)
                    else:
                        code.store_words(to, carried)
    return code.finish()


@lru_cache(maxsize=256)
def _clearer(idioms: type[Scalar], target: Target, words: int) -> Function:
    code = idioms(target, "KERNEL_clear", ["int32_t *sums"], "No sum is negative, so zero is below them all.")
    (sums,) = code.arguments
    with code.temporaries(_COPIES_IN_A_TRIP) as zeros:
        for zero in zeros:
            code.move(zero, 0)
        for _, trips, size in tiles(words, _COPIES_IN_A_TRIP**2):
            with code.across(sums, trips, WORD * size):
                for left in range(size, 0, -len(zeros)):
                    code.store_words(sums, zeros[:left])
    return code.finish()


@dataclass(frozen=True)
class Staging:
    layer: ScalarLayer
    may_flip: bool = True
    is_forced: bool = False  # for the sake of flipping

    @property
    def is_needed(self) -> bool:
        window = self.layer.window
        return self.is_forced or window.size[0] > 1 or any(window.before + window.after)

    @property
    def flips(self) -> bool:
        """Whether the copies are unsigned."""
        return self.may_flip and self.is_needed and self.layer.idioms.prefers_unsigned

    @property
    def surplus(self) -> Array | int:
        """What flipping adds to each channel's sum."""
        numbers = self.layer.numbers
        return numbers.folded_bias(0) - numbers.folded_bias(128) if self.flips else 0

    @property
    def length(self) -> int:
        return self.layer.data.strides[2]

    @property
    def margin(self) -> int:
        """Before the first row, and after each one."""
        window = self.layer.window
        return -(-max(window.before[1], window.after[1]) * self.layer.data.shape[3] // WORD) * WORD

    @property
    def pitch(self) -> int:
        return self.length + self.margin

    @property
    def axes(self) -> list[Axis]:
        """Of the window's height and width."""
        window = self.layer.window
        return [(window.size[0], self.pitch), (window.size[1], window.dilation[1] * self.layer.data.shape[3])]

    def around(self, row: Routine, blocks: Blocks, pooled_row: Routine | None = None) -> Built:
        """The whole kernel. Where it pools, `row` only raises the sums in scratch, and `pooled_row` stores them."""
        layer, height = self.layer, self.layer.window.size[0]
        kept = layer.result.strides[2] if layer.block > 1 else 0
        code = row_source(self.is_needed or kept > 0)
        arena, _, rows_out, rows, weights, *scratch = code.arguments
        staged = code.let("staged", scratch[0].cast("int8_t *") + WORD * kept) if self.is_needed else None
        if staged is not None and self.margin:
            with code.each("k", height + 1) as k:
                code.call(memset(self.margin), staged + k * self.pitch, self._zero, self.margin)
        for index, (channels, first, part) in enumerate(blocks.each(code, weights)):
            with code.each("y", rows, trips=layer.result.shape[1], rereads=True, by_rows=True) as y:
                suffix, to = "_rest" if index else "", arena.cast("int8_t *") + rows_out[y] + first
                if pooled_row and kept:
                    largest = scratch[0].cast("int32_t *")
                    code.call(_clearer(layer.idioms, layer.target, kept), largest)
                    self._passes(code, row(channels, suffix), staged, y, (largest + first).cast("int8_t *"), part)
                    code.call(pooled_row(channels, suffix), largest + first, to, part)
                else:
                    self._passes(code, row(channels, suffix), staged, y, to, part)
        size = WORD * kept + (self.margin + height * self.pitch if self.is_needed else 0)
        return Built(code.finish(), (blocks.stream(),), size)

    def _passes(self, code: Source, row: Function, staged: Expr | None, y: Expr, *arguments: Expr) -> None:
        layer, (arena, rows_in) = self.layer, code.arguments[:2]
        with code.each("down", layer.pool[0], rereads=True) as down:
            top = (y * layer.pool[0] + down) * layer.window.stride[0]
            if staged is None:
                start = arena.cast("const int8_t *") + rows_in[top]
            else:
                self._stage(code, staged + self.margin, top)
                start = staged + (self.margin - layer.window.before[1] * layer.data.shape[3])
            with code.each("across", layer.pool[1], rereads=True) as across:
                code.call(row, start + across * layer.step, *arguments)

    @property
    def _zero(self) -> int:
        return self.layer.data.zero_point + (128 if self.flips else 0)

    def _stage(self, code: Source, staged: Expr, top: Expr) -> None:
        layer, window, (arena, rows_in) = self.layer, self.layer.window, code.arguments[:2]
        pads = window.before[0] or window.after[0]
        with code.each("k", window.size[0]) as k:
            row, place = code.let("row", rows_in[top + k * window.dilation[0]]), staged + k * self.pitch
            with code.when(row >= 0 if pads else None, 1 - pads / layer.result.shape[1] / window.size[0]):
                code.call(copier(layer.idioms, layer.target, self.length, self.flips), place, arena + row)
            if pads:
                with code.otherwise():
                    code.call(memset(self.length), place, self._zero, self.length)
