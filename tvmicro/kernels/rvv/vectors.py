"""The elements of a tile, in groups of registers for each width."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tvmicro.kernels.scalar.idioms import Scalar
from tvmicro.kernels.scalar.tiling import tiles
from tvmicro.machine.isa.rvv import GROUPS, LENGTHS, lower_part
from tvmicro.machine.operands import Address, Holder, Register

LANES = (4, 8, 16, 32)
"""Elements whose sums fill a group."""

_ROUND_TO_NEAREST_UP, _ROUND_DOWN = 0, 2


def round_halves_up(code: Scalar) -> None:
    code.do("csrwi", "vxrm", _ROUND_TO_NEAREST_UP)


def round_down(code: Scalar) -> None:
    code.do("csrwi", "vxrm", _ROUND_DOWN)


@dataclass(frozen=True)
class Vectors:
    """A width is that of an element, in bytes. No instruction reads the elements past `count`."""

    count: int

    def size(self, width: int) -> int:
        return width * next(lanes for lanes in LANES if lanes >= self.count)

    def registers(self, width: int) -> int:
        return 32 // len(GROUPS[self.size(width)].registers)

    @contextmanager
    def borrow(self, code: Scalar, width: int, count: int = 1) -> Iterator[list[Register]]:
        with code.borrow(count, GROUPS[self.size(width)]) as groups:
            yield groups

    def _type(self, width: int) -> str:
        return f"e{8 * width}, {LENGTHS[self.size(width)]}, ta, ma"

    def begin(self, code: Scalar, width: int) -> None:
        if self.count < 32:
            code.do("vsetivli", "zero", self.count, self._type(width))
        else:
            code.do("vsetvli", "zero", code.constant(self.count), self._type(width))

    def switch(self, code: Scalar, width: int) -> None:
        code.do("vsetvli", "zero", "zero", self._type(width))

    def load(self, code: Scalar, group: Register, width: int, pointer: Holder, offset: int = 0) -> None:
        code.do(f"vle{8 * width}.v", group, Address(pointer, offset))

    def read(self, code: Scalar, group: Register, width: int, pointer: Holder) -> None:
        self.load(code, group, width, pointer)
        code.advance(pointer, width * self.count)

    def part(self, group: Register, width: int) -> Register:
        return lower_part(group, self.size(width))

    def store_bytes(
        self,
        code: Scalar,
        halves: Sequence[Register],
        low: int,
        high: int,
        pointer: Holder,
        apart: int = 0,
        table: Holder | None = None,
    ) -> None:
        """Saturate groups of int16, look them up in any table, and store them `apart` bytes from each other."""
        self.switch(code, 1)
        for index, group in enumerate(halves):
            code.do("vnclip.wi", narrow := self.part(group, 1), group, 0)
            self.clamp(code, narrow, low, high)
            if table:
                code.do("vluxei8.v", narrow, Address(table), narrow)
            code.do("vse8.v", narrow, Address(pointer, index * apart))

    def clamp(self, code: Scalar, group: Register, low: int, high: int) -> None:
        for name, bound, limit in (("vmax.vx", low, -128), ("vmin.vx", high, 127)):
            if bound != limit:
                code.do(name, group, group, code.constant(bound))


def runs(code: Scalar, out: Register, length: int) -> Iterator[Vectors]:
    """Within a loop over the longest vectors of a run of bytes, and then for the rest. `out` moves past each."""
    for _, trips, count in tiles(length, LANES[-1]):
        with code.across(out, trips, count):
            yield Vectors(count)
            code.advance(out, count)
