"""Cuts taps into trips, and channels into tiles and blocks."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

from tvmicro.graph import Array
from tvmicro.kernels.scalar.epilogue import Epilogue
from tvmicro.kernels.scalar.idioms import Scalar
from tvmicro.kernels.scalar.layer import ScalarLayer
from tvmicro.kernels.stream import WORD, Field, Run, Stream
from tvmicro.machine.expr import Expr
from tvmicro.machine.operands import Register
from tvmicro.machine.source import Source

Item = TypeVar("Item")
Axis = tuple[int, int]
"""A count of taps, and the bytes from one to the next."""
Taps = Callable[[Scalar, Register, Sequence[int]], None]
"""Emits the work on the bytes at these offsets from a pointer. Those that are equal must emit the same."""

LEAST_BLOCK = 3000  # bytes; each block stages or packs the input again
_CACHE_SHARE = 0.85  # the rest is for other data, and for lines that collide


def tiles(total: int, size: int) -> list[tuple[int, int, int]]:
    """(first, count, size) of the whole tiles, and of the one that takes the rest."""
    whole, rest = divmod(total, size)
    return [run for run in ((0, whole, size), (whole * size, 1, rest)) if run[1] and run[2]]


def split(items: Sequence[Item], size: int) -> tuple[Sequence[Item], ...]:
    return tuple(tuple(items[first : first + size]) for first in range(0, len(items), size))


def unrolls(depth: int, most: int) -> list[int]:
    """Taps in a trip of the inner loop."""
    return sorted({min(depth, max(most >> halvings, 1)) for halvings in range(4)})


def walk(code: Scalar, pointer: Register, axes: Sequence[Axis], unroll: int, body: Taps) -> None:
    """Loop over every tap in order, at most `unroll` of them at a time."""
    (count, step), *inner = axes
    if inner and (count == 1 or step == inner[0][0] * inner[0][1]):
        walk(code, pointer, [(count * inner[0][0], inner[0][1]), *inner[1:]], unroll, body)
        return
    taps = math.prod(length for length, _ in inner)
    most = max(unroll // taps, 1)
    # A length that divides the count needs no code for the rest.
    even = next((size for size in range(most, most // 2, -1) if count % size == 0), most)
    for _, trips, size in tiles(count, even):
        with code.across(pointer, trips, size * step):
            if taps > unroll:
                walk(code, pointer, inner, unroll, body)
                code.advance(pointer, size * step)
            else:
                offsets = [index * step for index in range(size)]
                for length, stride in inner:
                    offsets = [offset + index * stride for offset in offsets for index in range(length)]
                code.once(_trip, body, pointer, tuple(offsets), size * step if trips > 1 else 0)
                code.advance(pointer, 0 if trips > 1 else size * step)
    code.advance(pointer, -count * step)


def _trip(code: Scalar, body: Taps, pointer: Register, offsets: tuple[int, ...], step: int) -> None:
    body(code, pointer, offsets)
    code.advance(pointer, step)


@dataclass(frozen=True)
class PackedProducts:
    """For each offset, read on in the packed words. Each set of sums adds them times a byte of its own from there."""

    sums: Sequence[Sequence[Register]]
    packed: Register
    apart: int  # the bytes of neighbouring sets
    signed: bool

    def __call__(self, code: Scalar, scalars: Register, offsets: Sequence[int]) -> None:
        sums, size = self.sums, len(self.sums[0])
        with code.words(self.packed, len(offsets) * size, room=len(sums)) as words:
            for offset in offsets:
                factors = [
                    code.load_byte(scalars, offset + index * self.apart, self.signed) for index in range(len(sums))
                ]
                if len(sums) > size:  # registers hold whichever are fewer
                    held = [next(words) for _ in range(size)]
                    for totals, factor in zip(sums, factors, strict=True):
                        for total, word in zip(totals, held, strict=True):
                            code.multiply_add(total, word, factor)
                else:
                    for column, word in zip(zip(*sums, strict=True), words, strict=False):
                        for total, factor in zip(column, factors, strict=True):
                            code.multiply_add(total, word, factor)


def tile_shapes(layer: ScalarLayer, words: int, most: int) -> range:
    """How many sets of this many sums may share their loads."""
    return range(1, min(layer.most_sums // words, layer.idioms.most_sharers, most) + 1)


def tap_work(words: int, sets: int) -> float:
    """Of `PackedProducts`, roughly: enough to pick the tiles that are worth pricing."""
    return 2 * words * sets + words + 2 * sets + 1


def cached_bytes(layer: ScalarLayer, code: int = 4096) -> float:
    """Of weights that can be read again and again without waiting for flash, beside this much code."""
    chip = layer.target.chip
    if not chip.flash_wait:
        return math.inf
    if chip.data_cache:
        return chip.data_cache.size * _CACHE_SHARE
    # Where lines are replaced at random, weights in more than one of two ways keep evicting the code.
    return chip.code_cache.size - code if chip.code_cache.is_lru else chip.code_cache.size / 2


def blocks_to_fit(layer: ScalarLayer, tile: int, channel_size: float, uses: int, code: int = 4096) -> int:
    """Into how many blocks a stream must be cut for each to stay in the chip's cache, if it has one that could."""
    if uses <= 1 or not LEAST_BLOCK <= (room := cached_bytes(layer, code)) < math.inf:
        return 1
    count, fitting = -(-layer.channels // tile), int(room / (tile * channel_size))
    return -(-count // fitting) if fitting else 1


def by_tile(layer: ScalarLayer, first: int, count: int, size: int) -> Array:
    """The filters of some tiles as (tiles, taps, channels of the tile), the order in which they are read."""
    return layer.numbers.matrix[first : first + count * size].reshape(count, size, -1).transpose(0, 2, 1)


@dataclass(frozen=True)
class Blocks:
    """A stream in which each block of channels has the header, and then its tiles.

    All pixels of a call are done with one block before the next, so a block is read from flash once.
    """

    layer: ScalarLayer
    tile: int
    count: int
    run: Callable[[int, int, int], Run]  # from what `tiles` gives
    header: Field = Field(0, lambda: Epilogue.header)  # noqa: RUF009 (it is a tuple)

    @classmethod
    def of(
        cls, layer: ScalarLayer, epilogue: Epilogue, tile: int, count: int, weights: Callable[[Array], Field]
    ) -> Self:
        """Each tile has what `weights` makes of its filters, and then the epilogue's rows."""

        def run(first: int, tiles: int, size: int) -> Run:
            rows = Field(size * epilogue.rows.shape[1], lambda: epilogue.rows[first : first + tiles * size])
            return Run(tiles, weights=weights(by_tile(layer, first, tiles, size)), rows=rows)

        return cls(layer, tile, count, run, Field(len(epilogue.header), lambda: epilogue.header))

    @property
    def _cuts(self) -> list[tuple[int, int, int]]:
        return tiles(self.layer.channels, self.tile * -(-self.layer.channels // (self.tile * self.count)))

    def runs(self, first: int, channels: int) -> list[Run]:
        """Of the block that starts at this channel."""
        runs = [self.run(first + at, count, size) for at, count, size in tiles(channels, self.tile)]
        return [Run(1, header=self.header), *runs]

    def size(self, channels: int) -> int:
        """Of a block's tiles, in bytes."""
        return Stream(*self.runs(0, channels)[1:]).nbytes

    def stream(self, *before: Run) -> Stream:
        starts = ((at, size) for first, count, size in self._cuts for at in range(first, first + count * size, size))
        return Stream(*before, *(run for start in starts for run in self.runs(*start)))

    def each(self, code: Source, weights: Expr) -> Iterator[tuple[int, Expr, Expr]]:
        """Within a loop over the blocks of each size: its channels, the first of them, and its part of the stream."""
        for first, count, size in self._cuts:
            words = Stream(*self.runs(first, size)).nbytes // WORD
            with code.each("block", count) as block:
                yield size, block * size + first, weights + block * words
            weights += count * words
