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
    alignment: int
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


def _lowest_offset(shape: Shape, placed: Array) -> int:
    own = shape.rectangles
    near = placed.compress((placed[2] <= shape.last) & (placed[3] >= shape.first), axis=1)
    # The offset may not lie strictly between a low and its high.
    if len(own) == 1:
        lows, highs = near[0] - own[0, 1], near[1] - own[0, 0]
    else:
        mine, theirs = np.nonzero((own[:, 2, None] <= near[3]) & (own[:, 3, None] >= near[2]))
        lows, highs = near[0, theirs] - own[mine, 1], near[1, theirs] - own[mine, 0]
    order = lows.argsort()
    reach = np.maximum.accumulate(np.concatenate([[0], highs[order]]))
    offsets = -(-reach // shape.alignment) * shape.alignment
    (fitting,) = (offsets[:-1] <= lows[order]).nonzero()
    return int(offsets[fitting[0] if len(fitting) else -1])


def _first_fit(shapes: Sequence[Shape]) -> dict[Shape, int]:
    placed = np.empty((4, sum(len(shape.rectangles) for shape in shapes)), np.int64)
    offsets, count = {}, 0
    for shape in shapes:
        offsets[shape] = offset = _lowest_offset(shape, placed[:, :count])
        placed[:, count : count + len(shape.rectangles)] = (shape.rectangles + np.array([offset, offset, 0, 0])).T
        count += len(shape.rectangles)
    return offsets


def _attempts(shapes: Sequence[Shape], floor: int) -> Iterator[tuple[dict[Shape, int], int]]:
    """After the first round, stepped shapes go first, and then whatever stuck out in the round before."""
    orders = [sorted(shapes, key=order) for order in _ORDERS]
    for order in orders * _ROUNDS:
        offsets = _first_fit(order)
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
