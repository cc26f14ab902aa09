"""Offsets in the arena, for shapes that are drawn in bytes and time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from tvmicro.graph import Array


@dataclass(frozen=True, eq=False)
class Shape:
    """Rectangles that move together. Each row is (start, end, first call, last call); the start is relative."""

    rectangles: Array
    alignment: int  # a power of two
    is_row: bool = False

    @cached_property
    def size(self) -> int:
        return int(self.rectangles[-1, 1])

    @cached_property
    def first(self) -> int:
        return int(self.rectangles[:, 2].min())

    @cached_property
    def last(self) -> int:
        return int(self.rectangles[:, 3].max())


# No one order packs every network best.
_ORDERS: tuple[Callable[[Shape], tuple[int, ...]], ...] = (
    lambda shape: (1, shape.first) if shape.is_row else (0, -shape.size),
    lambda shape: (-shape.size, shape.first),
    lambda shape: (1, -shape.last) if shape.is_row else (0, -shape.size),
    lambda shape: (-shape.size * (shape.last - shape.first + 1), shape.first),
)
_ROUNDS = 7
_EFFORT = 6_000  # shapes placed, over all orders and rounds
_NEAR_ENOUGH = 1.002
_MOST_REMEMBERED = 4_000_000  # clashes, of which there can be as many as shapes squared
_UNPLACED = np.int64(1 << 48)  # an offset that is in nothing's way


class _Packer:
    """Places the same shapes in one order after another, and remembers which of them meet in time."""

    def __init__(self, shapes: Sequence[Shape]) -> None:
        self._indices = {shape: index for index, shape in enumerate(shapes)}
        self._rectangles = np.concatenate([np.empty((0, 4), np.int64), *(s.rectangles for s in shapes)]).T.copy()
        self._owners = np.repeat(np.arange(len(shapes)), [len(shape.rectangles) for shape in shapes])
        self._remembered: dict[Shape, tuple[Array, Array, Array]] = {}
        self._room = _MOST_REMEMBERED

    def _clashes(self, shape: Shape) -> tuple[Array, Array, Array]:
        """Shapes, with the distances from each one's offset strictly between which this one's may not lie."""
        if shape in self._remembered:
            return self._remembered[shape]
        own, (starts, ends, firsts, lasts) = shape.rectangles, self._rectangles
        (near,) = ((firsts <= shape.last) & (lasts >= shape.first)).nonzero()
        mine, theirs = ((own[:, 2, None] <= lasts[near]) & (own[:, 3, None] >= firsts[near])).nonzero()
        theirs = near[theirs]
        clashes = self._owners[theirs], starts[theirs] - own[mine, 1], ends[theirs] - own[mine, 0]
        if len(theirs) <= self._room:
            self._remembered[shape], self._room = clashes, self._room - len(theirs)
        return clashes

    def _lowest_offset(self, shape: Shape, offsets: Array) -> int:
        others, below, above = self._clashes(shape)
        at = offsets[others]
        lows = at + below
        order = lows.argsort()
        # Each candidate lies just above all that begin lower. The shape itself, not yet placed, comes last.
        candidates = np.zeros(len(order), np.int64)
        candidates[1:] = (at + above)[order[:-1]]
        candidates = np.maximum.accumulate(candidates) + (shape.alignment - 1) & -shape.alignment
        return int(candidates[(candidates <= lows[order]).argmax()])

    def first_fit(self, order: Sequence[Shape]) -> dict[Shape, int]:
        offsets, placed = np.full(len(order), _UNPLACED), {}
        for shape in order:
            offsets[self._indices[shape]] = placed[shape] = self._lowest_offset(shape, offsets)
        return placed


def _attempts(shapes: Sequence[Shape], floor: int) -> Iterator[tuple[dict[Shape, int], int]]:
    """After the first round, stepped shapes go first, and then whatever stuck out in the round before."""
    packer, orders = _Packer(shapes), [sorted(shapes, key=order) for order in _ORDERS]
    for order in orders * _ROUNDS:
        offsets = packer.first_fit(order)
        size = max((offset + shape.size for shape, offset in offsets.items()), default=0)
        yield offsets, size
        high = (size + floor) / 2
        rank = {
            shape: 0 if len(shape.rectangles) > 1 else 1 if at + shape.size > high else 2
            for shape, at in offsets.items()
        }
        order.sort(key=rank.__getitem__)


def pack(shapes: Sequence[Shape], floor: int) -> tuple[dict[Shape, int], int]:
    """Each shape's offset and the arena's size. The search ends early near `floor`, the most bytes live at once."""
    packings = []
    for packing in islice(_attempts(shapes, floor), max(2, _EFFORT // (len(shapes) + 1))):
        packings.append(packing)
        if packing[1] <= floor * _NEAR_ENOUGH:
            break
    return min(packings, key=lambda packing: packing[1])
