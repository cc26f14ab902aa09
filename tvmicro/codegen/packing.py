"""Offsets in the arena, for shapes that are drawn in bytes and time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tvmicro.graph import Array


@dataclass(frozen=True, eq=False)
class Shape:
    """Rectangles that move together. Each row is (start, end, first call, last call); the start is relative."""

    rectangles: Array
    alignment: int

    @property
    def size(self) -> int:
        return int(self.rectangles[-1, 1])

    @property
    def first(self) -> int:
        return int(self.rectangles[:, 2].min())

    @property
    def last(self) -> int:
        return int(self.rectangles[:, 3].max())


# No one order packs every network best. Large shapes go first in all of them, being the hardest to fit.
_ORDERS: tuple[Callable[[Shape, bool], tuple[int, ...]], ...] = (
    lambda shape, large: (-shape.size, 0) if large else (0, shape.first),
    lambda shape, large: (not large, shape.first, -shape.size),
    lambda shape, large: (-shape.size, 0) if large else (0, -shape.last),
    lambda shape, large: (-shape.size, shape.first),
    lambda shape, large: (-shape.size * (shape.last - shape.first + 1), shape.first),
    lambda shape, large: (not large, -shape.last, -shape.size),
)
_EFFORT = 30_000  # shapes placed, over all orders


def _lowest_offset(shape: Shape, placed: Array) -> int:
    own = shape.rectangles
    near = placed[:, (placed[2] <= shape.last) & (placed[3] >= shape.first)]
    mine, theirs = np.nonzero((own[:, 2, None] <= near[3]) & (own[:, 3, None] >= near[2]))
    # The offset may not lie strictly between a low and its high.
    lows, highs = near[0, theirs] - own[mine, 1], near[1, theirs] - own[mine, 0]
    order = lows.argsort()
    reach = np.maximum.accumulate(np.concatenate([[0], highs[order]]))
    offsets = -(-reach // shape.alignment) * shape.alignment
    fits = np.append(offsets[:-1] <= lows[order], True)
    return int(offsets[fits.argmax()])


def _first_fit(shapes: Sequence[Shape]) -> dict[Shape, int]:
    placed = np.empty((4, sum(len(shape.rectangles) for shape in shapes)), np.int64)
    offsets, count = {}, 0
    for shape in shapes:
        offsets[shape] = offset = _lowest_offset(shape, placed[:, :count])
        placed[:, count : count + len(shape.rectangles)] = (shape.rectangles + np.array([offset, offset, 0, 0])).T
        count += len(shape.rectangles)
    return offsets


def pack(large: Sequence[Shape], small: Sequence[Shape], floor: int) -> tuple[dict[Shape, int], int]:
    """Each shape's offset and the arena's size. The search ends early at `floor`, which no packing can beat."""
    shapes = [(shape, True) for shape in large] + [(shape, False) for shape in small]
    packings = []
    for order in _ORDERS[: max(1, _EFFORT // max(len(shapes), 1))]:
        offsets = _first_fit([shape for shape, _ in sorted(shapes, key=lambda entry: order(*entry))])
        size = max((offset + shape.size for shape, offset in offsets.items()), default=0)
        packings.append((offsets, size))
        if size <= floor + 16:
            break
    return min(packings, key=lambda packing: packing[1])
