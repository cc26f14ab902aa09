"""Sparse constants: a tree with a level for each axis, and one more for each axis that is cut in blocks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tvmicro.graph import Array
from tvmicro.graph.shapes import require

_DAMAGED = "its sparse weights are damaged"


@dataclass(frozen=True)
class Level:
    """Each parent has `length` children, or else the `indices` between its two `segments`."""

    length: int
    segments: Array | None = None
    indices: Array | None = None


@dataclass(frozen=True)
class Sparsity:
    order: tuple[int, ...]  # the axis of each level. Those inside the blocks are numbered after the tensor's own.
    blocked: tuple[int, ...]  # the axes that are cut in blocks
    levels: tuple[Level, ...]

    def places(self, shape: Sequence[int]) -> Array:
        """Of the stored elements, in the dense tensor."""
        rank, count = len(shape), len(shape) + len(self.blocked)
        require(sorted(self.order) == list(range(count)) and len(self.levels) == count, _DAMAGED)
        require(len(set(self.blocked) & set(range(rank))) == len(self.blocked), _DAMAGED)
        lengths, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
        for inner, axis in enumerate(self.blocked, rank):
            block = self.levels[self.order.index(inner)].length
            require(block > 0 and lengths[axis] % block == 0, _DAMAGED)
            lengths, strides = [*lengths, block], [*strides, strides[axis]]
            lengths[axis], strides[axis] = lengths[axis] // block, strides[axis] * block
        places: Array = np.zeros(1, np.int64)
        for axis, level in zip(self.order, self.levels, strict=True):
            places = _children(places, level, lengths[axis], strides[axis])
        return places


def _children(parents: Array, level: Level, length: int, stride: int) -> Array:
    if level.segments is None or level.indices is None:
        require(level.length == length, _DAMAGED)
        return (parents[:, None] + stride * np.arange(length)).ravel()
    counts, indices = np.diff(level.segments), level.indices
    require(len(counts) == len(parents) and np.all((counts >= 0) & (counts <= length)), _DAMAGED)
    require(counts.sum() == len(indices) and np.all((indices >= 0) & (indices < length)), _DAMAGED)
    return np.asarray(np.repeat(parents, counts) + stride * indices)
