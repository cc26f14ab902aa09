"""The matrix product at the heart of every float32 convolution. Each subclass writes it for one kind of core."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, NamedTuple

import numpy as np

from tvmicro.graph import Array, ops
from tvmicro.kernels.float32.common import FLOAT, Floats, vector_type, vectors_of
from tvmicro.kernels.stream import Field, Run, Stream
from tvmicro.machine.expr import Expr, Term
from tvmicro.machine.ir import Function, Opaque
from tvmicro.machine.library import memcpy
from tvmicro.machine.operands import Unit
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target

PARAMETERS = ("const float *const *from", "float *const *to", "const float *weights")

_CACHE = 2**19  # bytes that stay close to an application processor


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
    present: float = 1  # the share of the runs that are not
    pool: int = 1  # neighbours in a tile, of whose results the largest goes where the first one's would


class Tile(NamedTuple):
    pixels: int
    channels: int
    lanes: int
    unroll: int


@dataclass(frozen=True)
class Product(ABC):
    """`from` holds pointers as [tile][run][pixel] and `to` as [tile][pixel].

    Behind each, the groups follow each other.
    """

    blocks: ClassVar[tuple[int, ...]] = (1,)  # the counts of tiles in a call that are worth trying
    word: ClassVar[type[np.generic]] = np.float32  # of its weights

    shape: Shape
    tile: Tile
    target: Target

    @classmethod
    @abstractmethod
    def tiles(cls, shape: Shape, pixels: int, target: Target) -> Iterator[Tile]: ...

    @classmethod
    def favourites(cls, shape: Shape, pixels: int, target: Target) -> Iterator[Tile]:
        """The tiles that are worth weighing when nothing is tuned. The last has the least code."""
        return cls.tiles(shape, pixels, target)

    @classmethod
    def is_outdone(cls, target: Target) -> bool:
        """Whether the core has a better kind of product."""
        return False

    @abstractmethod
    def _build(self, tiles: int) -> Function: ...

    @lru_cache(maxsize=1024)  # noqa: B019
    def function(self, tiles: int = 1) -> Function:
        """It is priced for so many."""
        return self._build(tiles)

    @abstractmethod
    def call(self, code: Source, sources: Expr, targets: Expr, weights: Expr, tiles: Term, usual: int = 1) -> None: ...

    @property
    def helpers(self) -> tuple[str, ...]:
        return (vector_type(1),)

    @property
    def scratch(self) -> int:
        """The bytes that it uses after the last of `to`."""
        return 0

    @property
    def outgrows_cache(self) -> bool:
        return self.target.has(Feature.VECTOR) and self.weight_bytes > _CACHE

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

    def stream(self, make: Callable[[], Array]) -> Stream:
        return Stream(Run(1, weights=Field(self.weight_bytes // FLOAT, make)), dtype=self.word)

    def pack(self, weights: Array, bias: Array | None = None) -> Array:
        """From [group][output][run][depth], in the order in which they are read."""
        shape, channels = self.shape, self.tile.channels
        matrix = weights.reshape(shape.groups, shape.outputs, -1)
        if bias is not None:
            matrix = np.concatenate([bias.reshape(shape.groups, -1, 1), matrix], axis=2)
        matrix = np.pad(matrix.astype(np.float32), ((0, 0), (0, -shape.outputs % self.tile.lanes), (0, 0)))
        panels = (group[at : at + channels].T.ravel() for group in matrix for at in range(0, len(group), channels))
        return np.concatenate(list(panels))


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
        return iter([*[tile for tile in others if tile.channels <= 4][-1:], first])

    @classmethod
    def is_outdone(cls, target: Target) -> bool:
        return target.has(Feature.FPU) or target.has(Feature.VECTOR)

    @property
    def helpers(self) -> tuple[str, ...]:
        return (vector_type(self.tile.lanes),)

    def call(self, code: Source, sources: Expr, targets: Expr, weights: Expr, tiles: Term, usual: int = 1) -> None:
        code.call(self.function(usual), sources, targets, weights, tiles)

    def _build(self, tiles: int) -> Function:
        purpose = "All output channels of some tiles of pixels. `from` has a pointer for each tile, run and pixel."
        code, shape = Floats("KERNEL_multiply", [*PARAMETERS, "int32_t tiles"], purpose, self.tile.lanes), self.shape
        _, targets, weights, count = code.arguments
        with code.each("group", shape.groups) as group:
            channel = code.let("channel", group * shape.outputs)
            for channels, times in self.widths:
                size = (shape.runs * shape.depth + shape.biased) * self.vectors(channels) * self.tile.lanes
                with code.each("panel", times):
                    # The tiles that pass one panel fetch the next, a cache line in each step.
                    ahead = code.let("ahead", (weights + size).cast("uintptr_t")) if self.outgrows_cache else None
                    with code.each("tile", count, trips=tiles, rereads=True) as tile:
                        for pixel, row in enumerate(self._sums(code, channels, group, tile, ahead)):
                            to = code.let("place", targets[tile * self.tile.pixels + pixel] + channel)
                            self._store(code, row, to, channels)
                    code.set(weights, weights + size)
                    code.set(channel, channel + channels)
        return code.finish()

    def _sums(self, code: Floats, channels: int, group: Expr, tile: Expr, ahead: Expr | None) -> list[list[Expr]]:
        shape, (pixels, _, lanes, unroll), (table, _, weights, _) = self.shape, self.tile, code.arguments
        lanes_at, width = range(0, channels, lanes), self.vectors(channels) * lanes
        starts = [code.at(weights, first) if shape.biased else code.spread(0) for first in lanes_at]
        sums = [[code.let("sum", start) for start in starts] for _ in range(pixels)]
        with code.each("run", shape.runs) as run:
            pointers = code.let("sources", table + (tile * shape.runs + run) * pixels)
            with code.when(pointers[0].differs(0) if shape.skips else None, shape.present):
                weight = code.let("weight", weights + (run * shape.depth + shape.biased) * width)
                sources = [code.let("source", pointers[pixel] + group * shape.depth) for pixel in range(pixels)]

                def step(k: Term) -> None:
                    factors = [code.let("w", code.at(weight, first)) for first in lanes_at]
                    for source, row in zip(sources, sums, strict=True):
                        x = code.let("x", source[k])
                        for total, factor in zip(row, factors, strict=True):
                            code.set(total, total + x * factor)
                    code.set(weight, weight + width)
                    if ahead is not None:
                        prefetch = f"__builtin_prefetch((const void *)({ahead.detail} += 64), 0, 2);"
                        code.add(Opaque(prefetch, {Unit.LOAD: 1, Unit.ALU: 1}, size=8))

                looped = shape.depth - shape.depth % unroll
                with code.each("k", looped, unroll) as first:
                    for k in range(unroll):
                        step(first + k)
                for k in range(looped, shape.depth):
                    step(k)
        return sums

    def _store(self, code: Floats, sums: list[Expr], to: Expr, channels: int) -> None:
        for first, total in zip(range(0, channels, code.lanes), sums, strict=True):
            code.clamp(total, self.shape.clamp)
            if first + code.lanes <= channels:
                code.set(code.at(to, first), total)
            else:
                last, size = code.array(f"last_{total.detail}", total.type, 1), FLOAT * (channels - first)
                code.set(last[0], total)
                code.call(memcpy(size), to + first, last, size)


@dataclass(frozen=True)
class VectorProduct(ScalarProduct):
    blocks = (1, 4, 16)

    @classmethod
    def is_outdone(cls, target: Target) -> bool:
        return False

    @classmethod
    def favourites(cls, shape: Shape, pixels: int, target: Target) -> Iterator[Tile]:
        """Those with the least work, and enough sums to hide an addition's latency."""

        def work(tile: Tile) -> int:
            vectors = tile.channels // tile.lanes
            return (
                -(-pixels // tile.pixels)
                * -(-shape.outputs // tile.channels)
                * max(tile.pixels * (vectors + 1) + vectors, 12)
            )

        return iter(sorted((tile for tile in cls.tiles(shape, pixels, target) if tile.unroll == 1), key=work)[:3])

    @classmethod
    def tiles(cls, shape: Shape, pixels: int, target: Target) -> Iterator[Tile]:
        unit = vectors_of(target)
        lanes = next(lanes for lanes in (4, 8, 16) if lanes >= min(unit.lanes, shape.outputs))
        heights = sorted({min(height, pixels) for height in (2, 4, 5, 6, 7, 8)})
        widths = sorted({min(vectors, -(-shape.outputs // lanes)) for vectors in (1, 2, 4, 8)})
        for height, vectors, unroll in itertools.product(heights, widths, unrolls(shape.depth, (1, 2))):
            if height * vectors + min(height, vectors) <= unit.registers:
                yield Tile(height, vectors * lanes, lanes, unroll)
