"""The matrix product at the heart of every float32 convolution. Each subclass writes it for one kind of core."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from tvmicro.graph import Array, ops
from tvmicro.kernels.base import Cost
from tvmicro.kernels.float32.common import FLOAT, clamp_steps, core, source, vector_type
from tvmicro.targets import Target

_MISS_CYCLES = 0.25  # for each byte that is read again after it left the cache


@dataclass(frozen=True)
class Shape:
    """For each pixel and group: `runs` runs of `depth` inputs give `outputs` results."""

    runs: int
    depth: int
    outputs: int
    groups: int
    clamp: ops.Clamp
    biased: bool = True
    skips: bool = False  # a run whose first pointer is null is left out


class Tile(NamedTuple):
    pixels: int
    channels: int
    lanes: int
    unroll: int


@dataclass(frozen=True)
class Product(ABC):
    """Defines KERNEL_multiply(from, to, weights, tiles).

    `from` holds pointers as [tile][run][pixel] and `to` as [tile][pixel]. Behind each, the groups follow each other.
    """

    blocks: ClassVar[tuple[int, ...]] = (1,)  # the values of `tiles` that are worth trying

    shape: Shape
    tile: Tile
    target: Target

    @classmethod
    @abstractmethod
    def tiles(cls, shape: Shape, pixels: int, target: Target) -> Iterator[Tile]: ...

    @classmethod
    def favourites(cls, shape: Shape, pixels: int, target: Target) -> Iterator[Tile]:
        """The tiles that are worth an estimate when nothing is tuned."""
        return cls.tiles(shape, pixels, target)

    @abstractmethod
    def source(self) -> str: ...

    @abstractmethod
    def _code_cost(self) -> Cost:
        """Of one tile."""

    @property
    @abstractmethod
    def helpers(self) -> tuple[str, ...]: ...

    @property
    def widths(self) -> list[tuple[int, int]]:
        """How a group's outputs are split: (channels, times)."""
        whole, rest = divmod(self.shape.outputs, self.tile.channels)
        return [pair for pair in ((self.tile.channels, whole), (rest, 1)) if all(pair)]

    def vectors(self, channels: int) -> int:
        return -(-channels // self.tile.lanes)

    @property
    def weight_bytes(self) -> int:
        shape, padded = self.shape, self.vectors(self.shape.outputs) * self.tile.lanes
        return FLOAT * shape.groups * padded * (shape.runs * shape.depth + shape.biased)

    def pack(self, weights: Array, bias: Array | None = None) -> Array:
        """From [group][output][run][depth], in the order in which they are read."""
        shape, channels = self.shape, self.tile.channels
        matrix = weights.reshape(shape.groups, shape.outputs, -1)
        if bias is not None:
            matrix = np.concatenate([bias.reshape(shape.groups, -1, 1), matrix], axis=2)
        matrix = np.pad(matrix.astype(np.float32), ((0, 0), (0, -shape.outputs % self.tile.lanes), (0, 0)))
        panels = (group[at : at + channels].T.ravel() for group in matrix for at in range(0, len(group), channels))
        return np.concatenate(list(panels))

    def cost(self, pixels: int, block: int) -> Cost:
        """For so many pixels, `block` tiles at a time."""
        tiles, one, cache = -(-pixels // self.tile.pixels), self._code_cost(), core(self.target).cache
        inputs = FLOAT * self.shape.depth * self.tile.pixels
        missed = self.weight_bytes * -(-tiles // block) * (self.weight_bytes > cache)
        if inputs * min(block, tiles) > cache / 4:
            missed += inputs * tiles * self.shape.groups * sum(times for _, times in self.widths)
        return Cost(tiles * one.cycles + missed * _MISS_CYCLES, one.flash + self.weight_bytes, stack=one.stack)


def unrolls(depth: int, choices: tuple[int, ...]) -> list[int]:
    return sorted({min(unroll, depth) for unroll in choices})


@dataclass(frozen=True)
class ScalarProduct(Product):
    @classmethod
    def tiles(cls, shape: Shape, pixels: int, target: Target) -> Iterator[Tile]:
        heights = sorted({min(height, pixels) for height in (1, 2, 4)})
        widths = sorted({min(width, shape.outputs) for width in (1, 2, 4, 8)})
        for height, width, unroll in itertools.product(heights, widths, unrolls(shape.depth, (1, 4))):
            if height * width <= 16:
                yield Tile(height, width, 1, unroll)

    @classmethod
    def favourites(cls, shape: Shape, pixels: int, target: Target) -> Iterator[Tile]:
        first, *others = cls.tiles(shape, pixels, target)
        return iter([first, *[tile for tile in others if tile.channels <= 4][-1:]])

    @property
    def helpers(self) -> tuple[str, ...]:
        return (vector_type(self.tile.lanes),)

    @property
    def prefetches(self) -> bool:
        """Whether the tiles that pass one panel fetch the next, a cache line in each step."""
        return self.weight_bytes > core(self.target).cache

    def source(self) -> str:
        return source("product", self.tile.lanes, product=self, shape=self.shape, tile=self.tile)

    def _code_cost(self) -> Cost:
        shape, tile, unit = self.shape, self.tile, core(self.target)
        cycles = code = variables = 0.0
        for channels, times in self.widths:
            vectors = self.vectors(channels)
            sums, loads = tile.pixels * vectors, tile.pixels + vectors
            spilled = max(sums + min(tile.pixels, vectors) + 1 - unit.registers, 0)
            step = max(sums * unit.multiply_add + (loads + 4 * spilled) * unit.load, unit.latency)
            run = shape.depth * (step + 3 * unit.load / tile.unroll) + 3 * loads
            cycles += times * (shape.runs * run + sums * (3 + 4 * unit.add * len(clamp_steps(shape.clamp))) + 20)
            steps = tile.unroll + shape.depth % tile.unroll
            code += 100 + steps * (sums * (4 if unit.add <= 1 else 20) + 4 * loads) + 32 * sums
            variables += steps * loads + sums + 3 * tile.pixels + 4  # at -O0 each has a place of its own
        return Cost(shape.groups * cycles, math.ceil(code), stack=96 + int(variables) * FLOAT * tile.lanes)


@dataclass(frozen=True)
class VectorProduct(ScalarProduct):
    blocks = (1, 4, 16)

    @classmethod
    def favourites(cls, shape: Shape, pixels: int, target: Target) -> Iterator[Tile]:
        return (tile for tile in cls.tiles(shape, pixels, target) if tile.unroll == 1)

    @classmethod
    def tiles(cls, shape: Shape, pixels: int, target: Target) -> Iterator[Tile]:
        unit = core(target)
        lanes = next(lanes for lanes in (4, 8, 16) if lanes >= min(unit.lanes, shape.outputs))
        heights = sorted({min(height, pixels) for height in (2, 4, 5, 6, 7, 8)})
        widths = sorted({min(vectors, -(-shape.outputs // lanes)) for vectors in (1, 2, 4, 8)})
        for height, vectors, unroll in itertools.product(heights, widths, unrolls(shape.depth, (1, 2))):
            if height * vectors + min(height, vectors) <= unit.registers:
                yield Tile(height, vectors * lanes, lanes, unroll)
