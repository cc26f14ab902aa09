"""What the Thumb families share."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.base import Code, Cost, RowKernel
from tvmicro.kernels.thumb.emitter import Cursor, Thumb
from tvmicro.kernels.thumb.epilogue import Epilogue
from tvmicro.kernels.thumb.layer import Layer, layer_of
from tvmicro.kernels.thumb.long_multiply import LongMultiply
from tvmicro.kernels.thumb.short_multiply import ShortMultiply
from tvmicro.targets import Feature, Target

Axis = tuple[int, int]
"""A count of taps, and the bytes from one to the next."""


def _epilogue(layer: Layer, target: Target, offset: int) -> Epilogue | None:
    return (LongMultiply if target.has(Feature.THUMB2) else ShortMultiply).of(layer, offset)


@dataclass(frozen=True)
class Built:
    cost: Cost
    table: Array
    source: Callable[[], str]


@dataclass(frozen=True)
class ThumbKernel(RowKernel):
    """A core in assembly, called by a few lines of C, that reads one table of words from end to end."""

    needs = Feature.THUMB

    @classmethod
    def accepts(cls, op: ops.Op) -> bool:
        return isinstance(op, ops.Conv) and op.groups == 1

    @classmethod
    @abstractmethod
    def configurations(cls, layer: Layer, thumb2: bool) -> Iterator[Self]: ...

    @classmethod
    @abstractmethod
    def favourites(cls, layer: Layer, thumb2: bool) -> Iterator[Self]:
        """The few configurations that an untuned compile weighs."""

    @abstractmethod
    def offset(self, layer: Layer) -> int:
        """What the core adds to every sum."""

    @abstractmethod
    def build(self, layer: Layer, epilogue: Epilogue, target: Target) -> Built: ...

    @classmethod
    def _layer(cls, node: Node, target: Target) -> Layer | None:
        layer = layer_of(node) if cls.accepts(node.op) else None
        return layer if layer and _epilogue(layer, target, 0) else None

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if layer := cls._layer(node, target):
            yield from cls.configurations(layer, target.has(Feature.THUMB2))

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        if layer := cls._layer(node, target):
            yield from dict.fromkeys(cls.favourites(layer, target.has(Feature.THUMB2)))

    @property
    def name(self) -> str:
        return f"{self.family}_{'x'.join(str(int(value)) for value in astuple(self))}"

    def _built(self, node: Node, target: Target) -> Built:
        layer = layer_of(node)
        epilogue = layer and _epilogue(layer, target, self.offset(layer))
        assert layer and epilogue
        return self.build(layer, epilogue, target)

    def cost(self, node: Node, target: Target) -> Cost:
        return self._built(node, target).cost

    def generate(self, node: Node, target: Target) -> Code:
        built = self._built(node, target)
        return Code(built.source(), (built.table,))


def tiles(total: int, size: int) -> list[tuple[int, int, int]]:
    """(first, count, size) of the whole tiles, and of the one that takes the rest."""
    whole, rest = divmod(total, size)
    return [run for run in ((0, whole, size), (whole * size, 1, rest)) if run[1] and run[2]]


def by_tile(filters: Array, size: int) -> Array:
    """As (tiles, taps, channels of the tile), the order in which they are read."""
    return filters.reshape(-1, size, filters.shape[1]).transpose(0, 2, 1)


def as_words(values: Array) -> Array:
    """Each row's values as bytes, padded to whole words."""
    padded = np.zeros((len(values), -(-values.shape[1] // 4) * 4), np.uint8)
    padded[:, : values.shape[1]] = values.astype(np.uint8)
    return padded.view("<u4")


def unrolls(depth: int, most: int) -> list[int]:
    """Taps in a trip of the inner loop."""
    return sorted({min(depth, most >> halvings) for halvings in range(3)})


def walk(cursor: Cursor, axes: Sequence[Axis], unroll: int, body: Callable[[list[int]], None]) -> None:
    """Loop over every tap in order, giving `body` the offsets of at most `unroll` of them at a time."""
    (count, step), *inner = axes
    if inner and (count == 1 or step == inner[0][0] * inner[0][1]):
        walk(cursor, [(count * inner[0][0], inner[0][1]), *inner[1:]], unroll, body)
        return
    taps = math.prod(length for length, _ in inner)
    most = max(unroll // taps, 1)
    for _, trips, size in tiles(count, -(-count // -(-count // most))):
        with cursor.loop(trips, size * step):
            if taps > unroll:
                walk(cursor, inner, unroll, body)
            else:
                offsets = [index * step for index in range(size)]
                for length, stride in inner:
                    offsets = [offset + index * stride for offset in offsets for index in range(length)]
                body(offsets)
            cursor.advance(size * step)
    cursor.advance(-count * step)


def multiply_packed(
    asm: Thumb, sums: Sequence[Sequence[str]], packed: Cursor, scalars: Cursor, offsets: list[int], signed: bool = True
) -> None:
    """For each offset, read on in the packed words. Each set of sums adds them times a byte of its own from there."""
    size = len(sums[0])
    with asm.temporaries(len(sums)) as factors, asm.temporaries(asm.spare) as batch:
        words = packed.words(len(offsets) * size, batch)
        for offset in offsets:
            for index, factor in enumerate(factors):
                scalars.load_byte(factor, offset + index, signed)
            for totals in zip(*sums, strict=True):
                word = next(words)
                for total, factor in zip(totals, factors, strict=True):
                    asm.multiply_add(total, word, factor)


def tap_instructions(words: int, thumb2: bool) -> float:
    """Of `multiply_packed`, for one set of sums."""
    return 1 + words * ((1 if thumb2 else 2) + 1 / (11 - words if thumb2 else 5))


def split(registers: Sequence[str], size: int) -> list[Sequence[str]]:
    return [registers[first : first + size] for first in range(0, len(registers), size)]
