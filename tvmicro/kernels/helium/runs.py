"""Loops along runs of elements. No access leaves its run."""

from collections.abc import Iterator
from typing import NamedTuple

from tvmicro.kernels.helium.common import VECTOR, VECTORS, Helium, predicated
from tvmicro.machine.operands import Address, Holder

_LETTERS = {1: "b", 2: "h", 4: "w"}


def load_name(item: int, lanes: int, kind: str = "s") -> str:
    """Of a load that widens elements of `item` bytes to so many lanes."""
    return f"vldr{_LETTERS[item]}.{kind}{8 * VECTOR // lanes}"


def store_name(item: int, lanes: int) -> str:
    return f"vstr{_LETTERS[item]}.{8 * VECTOR // lanes}"


class Span(NamedTuple):
    """The next `length` elements of some runs, whose pointers move past them."""

    code: Helium
    lanes: int
    length: int

    def read(self, pointer: Holder, item: int = 1, kind: str = "s") -> Holder:
        name = load_name(item, self.lanes, kind)
        if self.length == self.lanes:
            return self.code.read(pointer, name, VECTORS)
        values = self.code.vector(predicated(name), Address(pointer))
        self.code.advance(pointer, item * self.length)
        return values

    def write(self, values: Holder, pointer: Holder, item: int = 1) -> None:
        name = store_name(item, self.lanes)
        self.code.store(values, pointer, name=name if self.length == self.lanes else predicated(name))
        self.code.advance(pointer, item * self.length)


def spans(code: Helium, length: int, lanes: int, unroll: int, *carried: Holder) -> Iterator[Span]:
    """The body of a `for` over these is emitted within a loop, and again for what is left."""
    trips, rest = divmod(length, lanes * unroll)
    if trips:
        with code.counted(trips, carried):
            yield from (Span(code, lanes, lanes) for _ in range(unroll))
    yield from (Span(code, lanes, lanes) for _ in range(rest // lanes))
    if rest % lanes:
        code.mask(rest % lanes, 8 * VECTOR // lanes)
        yield Span(code, lanes, rest % lanes)
