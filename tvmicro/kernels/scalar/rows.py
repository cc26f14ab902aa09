"""Copies the rows under a window side by side, between margins, so that every tap lies at a fixed offset."""

from dataclasses import dataclass
from functools import lru_cache

from tvmicro.graph import Tensor, ops
from tvmicro.kernels.scalar.idioms import Scalar
from tvmicro.kernels.scalar.tiling import Axis, tiles
from tvmicro.machine.assembly import WORD
from tvmicro.machine.expr import Expr
from tvmicro.machine.ir import Function
from tvmicro.machine.library import memset
from tvmicro.machine.source import Source
from tvmicro.targets import Target

_COPIES_IN_A_TRIP = 4
_MOST_CARRIERS = 8
_SIGNS = 0x80808080


@lru_cache(maxsize=256)
def _copier(idioms: type[Scalar], target: Target, length: int, flips: bool) -> Function:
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


@dataclass(frozen=True)
class Rows:
    """Sizes are in bytes. One row without padding is read where it lies."""

    data: Tensor
    window: ops.Window
    idioms: type[Scalar]
    target: Target
    is_forced: bool = False  # for the sake of flipping
    may_flip: bool = False

    @property
    def are_copied(self) -> bool:
        return self.is_forced or self.window.size[0] > 1 or any(self.window.before + self.window.after)

    @property
    def flips(self) -> bool:
        """Whether the copies are unsigned."""
        return self.may_flip and self.are_copied and self.idioms.prefers_unsigned

    @property
    def pixel(self) -> int:
        return self.data.strides[0]

    @property
    def length(self) -> int:
        return self.data.strides[2]

    @property
    def margin(self) -> int:
        """Before the first row, and after each one."""
        return -(-max(self.window.before[1], self.window.after[1]) * self.pixel // WORD) * WORD

    @property
    def pitch(self) -> int:
        return self.length + self.margin

    @property
    def axes(self) -> list[Axis]:
        """Of the window's height and width."""
        return [(self.window.size[0], self.pitch), (self.window.size[1], self.window.dilation[1] * self.pixel)]

    @property
    def scratch(self) -> int:
        return self.margin + self.window.size[0] * self.pitch if self.are_copied else 0

    @property
    def _zero(self) -> int:
        return self.data.zero_point + (128 if self.flips else 0)

    def begin(self, code: Source, offset: int = 0) -> Expr | None:
        """In a row kernel, whose scratch has the copies from this offset on. Gives their place."""
        if not self.are_copied:
            return None
        staged = code.let("staged", code.arguments[-1].cast("int8_t *") + offset)
        if self.margin:
            with code.each("k", self.window.size[0] + 1) as k:
                code.call(memset(self.margin), staged + k * self.pitch, self._zero, self.margin)
        return staged

    def first_tap(self, code: Source, staged: Expr | None, y: Expr, height: int) -> Expr:
        """For row `y` of so many."""
        (arena, rows), window = code.arguments[:2], self.window
        top, pads = y * window.stride[0], window.before[0] or window.after[0]
        if staged is None:
            return arena.cast("const int8_t *") + rows[top]
        with code.each("k", window.size[0]) as k:
            row, place = code.let("row", rows[top + k * window.dilation[0]]), staged + self.margin + k * self.pitch
            with code.when(row >= 0 if pads else None, 1 - pads / height / window.size[0]):
                code.call(_copier(self.idioms, self.target, self.length, self.flips), place, arena + row)
            if pads:
                with code.otherwise():
                    code.call(memset(self.length), place, self._zero, self.length)
        return staged + (self.margin - window.before[1] * self.pixel)
