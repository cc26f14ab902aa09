"""Convolution that multiplies a vector of weights, one for each channel, by one input of each pixel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.base import added
from tvmicro.kernels.nodes import has_four_bits
from tvmicro.kernels.rvv.family import VectorKernel, in_bytes
from tvmicro.kernels.rvv.vectors import LANES, Vectors
from tvmicro.kernels.scalar.idioms import Scalar
from tvmicro.kernels.scalar.layer import ScalarLayer
from tvmicro.kernels.scalar.staging import Staging
from tvmicro.kernels.scalar.tiling import blocks_to_fit, split, tiles, unrolls, walk
from tvmicro.kernels.stream import WORD, Field
from tvmicro.machine.operands import Address, Holder, Register

_MAX_PIXELS = 12
_PRODUCTS_IN_A_TRIP = 48
_RUNS = (16, 8, 4, 2)


def _operands(
    code: Scalar, vectors: Vectors, width: int, offsets: Sequence[int], places: Sequence[int], nibbles: bool
) -> Iterator[tuple[list[Holder], Register]]:
    """Each tap's input for each place, and its weights. With `nibbles`, an offset stands for two taps in one byte."""
    inputs, _, table = code.arguments

    def values(offset: int) -> list[Holder]:
        return [code("lb", Address(inputs, offset + place)) for place in places]

    with vectors.borrow(code, width) as (weights,):
        for offset in offsets:
            given = values(offset)
            with vectors.borrow(code, 1) as (stored,):
                vectors.read(code, stored if width > 1 else weights, 1, table)
                if width > 1:
                    code.do("vsext.vf2", weights, stored)
            if nibbles:
                with vectors.borrow(code, width) as (first,):
                    code.do("vsll.vi", first, weights, 8 * width - 4)
                    code.do("vsra.vi", first, first, 8 * width - 4)
                    yield given, first
                given = values(offset + 1)
                code.do("vsra.vi", weights, weights, 4)
            yield given, weights


@dataclass(frozen=True)
class _Widened:
    """Each product is added to the sums at once."""

    vectors: Vectors
    sums: tuple[Register, ...]
    places: tuple[int, ...]  # of each sum's input
    weight_zero: int
    nibbles: bool

    def __call__(self, code: Scalar, inputs: Register, offsets: Sequence[int]) -> None:
        for values, weights in _operands(code, self.vectors, 2, offsets, self.places, self.nibbles):
            if self.weight_zero:
                code.do("vsub.vx", weights, weights, code.constant(self.weight_zero))
            for total, value in zip(self.sums, values, strict=True):
                code.do("vwmacc.vx", total, value, weights)


@dataclass(frozen=True)
class _InRuns:
    """For one pixel: the products of a few taps are added up in 16 bits first, which halves most of the work."""

    vectors: Vectors
    total: Register
    run: int
    nibbles: bool

    def __call__(self, code: Scalar, inputs: Register, offsets: Sequence[int]) -> None:
        vectors = self.vectors
        with vectors.borrow(code, 2) as (partial,):
            for run in split(offsets, self.run >> self.nibbles):
                vectors.switch(code, 1)
                for index, ((value,), weights) in enumerate(_operands(code, vectors, 1, run, [0], self.nibbles)):
                    if index:
                        code.do("vwmacc.vx", partial, value, weights)
                    else:
                        code.do("vwmul.vx", partial, weights, value)
                vectors.switch(code, 2)
                code.do("vwadd.wv", self.total, self.total, partial)


def _packings(layer: ScalarLayer) -> tuple[bool, ...]:
    """The choices for `nibbles`."""
    filters = layer.numbers.filters
    is_small = has_four_bits(filters) and not layer.numbers.weight_zero
    return (False, True) if is_small and filters.shape[3] % 2 == 0 else (False,)


def _longest_run(layer: ScalarLayer) -> int:
    """Of neighbouring taps, wherever they start, whose sum always fits 16 bits."""
    if layer.numbers.weight_zero:
        return 1
    totals = np.cumsum(np.pad(np.abs(layer.numbers.matrix), [(0, 0), (max(_RUNS), 0)]), axis=1, dtype=np.int32)
    return next((run for run in _RUNS if (totals[:, run:] - totals[:, :-run]).max() * 128 < 2**15), 1)


def _shapes(layer: ScalarLayer) -> list[tuple[int, int]]:
    """(lanes, pixels). One group is left for the weights, and then for the factors."""
    return [
        (lanes, pixels)
        for lanes in LANES
        if lanes < 2 * max(layer.channels, LANES[0])
        for pixels in range(1, min(32 // Vectors(lanes).registers(4) - 1, _MAX_PIXELS) // layer.block + 1)
        if pixels <= layer.result.shape[2] and (layer.pool[0] == 1 or layer.window.dilation[0] == 1)
    ]


@dataclass(frozen=True)
class VectorConv(VectorKernel):
    family = "conv_rvv"
    fuses_pool = True

    unroll: int
    blocks: int
    nibbles: bool = added(False)  # weights of four bits stay packed

    @classmethod
    def _of(cls, layer: ScalarLayer, lanes: int, pixels: int, nibbles: bool) -> list[Self]:
        sums = pixels * layer.block
        blocks = blocks_to_fit(layer, lanes, (layer.depth >> nibbles) + 12, layer.pixels // sums)
        counts = unrolls(layer.depth, _PRODUCTS_IN_A_TRIP // max(sums, 3))
        return [cls(lanes, pixels, unroll, count, nibbles) for unroll in counts for count in (1, blocks)]

    @classmethod
    def configurations(cls, layer: ScalarLayer) -> Iterator[Self]:
        return (k for nibbles in _packings(layer) for shape in _shapes(layer) for k in cls._of(layer, *shape, nibbles))

    @classmethod
    def favourites(cls, layer: ScalarLayer) -> Iterator[Self]:
        def work(shape: tuple[int, int]) -> float:
            return sum(
                count
                * spans
                * (
                    sum(map(Vectors(lanes).registers, (1, 2)))
                    + 1
                    + pixels * layer.block * (1 + Vectors(lanes).registers(4))
                )
                for _, count, lanes in tiles(layer.channels, shape[0])
                for _, spans, pixels in tiles(layer.result.shape[2], shape[1])
            )

        if shapes := _shapes(layer):
            lanes, pixels = min(shapes, key=work)
            for nibbles in _packings(layer):
                yield from (cls._of(layer, lanes, pixels, nibbles)[-1], cls._of(layer, lanes, 1, nibbles)[0])

    @property
    def name(self) -> str:
        return f"{self.family}_{self.lanes}x{self.pixels}x{self.unroll}x{self.blocks}{'_int4' if self.nibbles else ''}"

    def block_count(self) -> int:
        return self.blocks

    def weights(self, layer: ScalarLayer, filters: Array) -> Field:
        if self.nibbles:
            return in_bytes(filters[:, 1::2] << 4 | filters[:, ::2] & 15, 1)
        return in_bytes(filters + layer.numbers.weight_zero, 1)

    def accumulate(self, code: Scalar, staging: Staging, vectors: Vectors, sums: Sequence[Register]) -> None:
        layer, (inputs, _, table) = staging.layer, code.arguments
        (down, across), run, together = layer.pool, _longest_run(layer) if len(sums) == 1 else 1, 1 + self.nibbles
        places = tuple(
            y * layer.window.stride[0] * staging.rows.pitch + (pixel * across + x) * layer.step
            for pixel, y, x in np.ndindex(len(sums) // layer.block, down, across)
        )
        taps = (
            _InRuns(vectors, sums[0], run, self.nibbles)
            if run > 1
            else _Widened(vectors, tuple(sums), places, layer.numbers.weight_zero, self.nibbles)
        )
        axes = [*staging.rows.axes, (layer.data.shape[3] // together, together)]
        walk(code, inputs, axes, max(self.unroll // together, 1), taps)
        code.advance(table, -(layer.depth // together) * vectors.count % WORD)
