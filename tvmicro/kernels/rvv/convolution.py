"""Convolution that multiplies a vector of weights, one for each channel, by one input of each pixel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.rvv.family import VectorKernel, in_bytes
from tvmicro.kernels.rvv.vectors import LANES, Vectors
from tvmicro.kernels.scalar.idioms import Scalar
from tvmicro.kernels.scalar.layer import ScalarLayer
from tvmicro.kernels.scalar.staging import Staging
from tvmicro.kernels.scalar.tiling import blocks_to_fit, tiles, unrolls, walk
from tvmicro.kernels.stream import WORD, Field
from tvmicro.machine.operands import Address, Register

_MAX_PIXELS = 12
_PRODUCTS_IN_A_TRIP = 48
_RUNS = (8, 4, 2)


@dataclass(frozen=True)
class _Widened:
    """Each product is added to the sums at once."""

    vectors: Vectors
    sums: tuple[Register, ...]
    apart: int  # the inputs of neighbouring pixels
    weight_zero: int

    def __call__(self, code: Scalar, inputs: Register, offsets: Sequence[int]) -> None:
        vectors, table = self.vectors, code.arguments[2]
        with vectors.borrow(code, 2) as (wide,), vectors.borrow(code, 1) as (stored,):
            for offset in offsets:
                vectors.read(code, stored, 1, table)
                values = [code("lb", Address(inputs, offset + n * self.apart)) for n in range(len(self.sums))]
                code.do("vsext.vf2", wide, stored)
                if self.weight_zero:
                    code.do("vsub.vx", wide, wide, code.constant(self.weight_zero))
                for total, value in zip(self.sums, values, strict=True):
                    code.do("vwmacc.vx", total, value, wide)


@dataclass(frozen=True)
class _InRuns:
    """For one pixel: the products of a few taps are added up in 16 bits first, which halves most of the work."""

    vectors: Vectors
    total: Register
    run: int

    def __call__(self, code: Scalar, inputs: Register, offsets: Sequence[int]) -> None:
        vectors, table = self.vectors, code.arguments[2]
        with vectors.borrow(code, 2) as (partial,), vectors.borrow(code, 1) as (stored,):
            for first in range(0, len(offsets), self.run):
                vectors.switch(code, 1)
                for index, offset in enumerate(offsets[first : first + self.run]):
                    value = code("lb", Address(inputs, offset))
                    vectors.read(code, stored, 1, table)
                    if index:
                        code.do("vwmacc.vx", partial, value, stored)
                    else:
                        code.do("vwmul.vx", partial, stored, value)
                vectors.switch(code, 2)
                code.do("vwadd.wv", self.total, self.total, partial)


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
        for pixels in range(1, min(32 // Vectors(lanes).registers(4) - 1, layer.result.shape[2], _MAX_PIXELS) + 1)
    ]


@dataclass(frozen=True)
class VectorConv(VectorKernel):
    family = "conv_rvv"

    unroll: int
    blocks: int

    @classmethod
    def _of(cls, layer: ScalarLayer, lanes: int, pixels: int) -> list[Self]:
        blocks = blocks_to_fit(layer, lanes, layer.depth + 12, layer.pixels // pixels)
        counts = unrolls(layer.depth, _PRODUCTS_IN_A_TRIP // max(pixels, 3))
        return [cls(lanes, pixels, unroll, count) for unroll in counts for count in (1, blocks)]

    @classmethod
    def configurations(cls, layer: ScalarLayer) -> Iterator[Self]:
        return (kernel for shape in _shapes(layer) for kernel in cls._of(layer, *shape))

    @classmethod
    def favourites(cls, layer: ScalarLayer) -> Iterator[Self]:
        def work(shape: tuple[int, int]) -> float:
            return sum(
                count
                * spans
                * (sum(map(Vectors(lanes).registers, (1, 2))) + 1 + pixels * (1 + Vectors(lanes).registers(4)))
                for _, count, lanes in tiles(layer.channels, shape[0])
                for _, spans, pixels in tiles(layer.result.shape[2], shape[1])
            )

        lanes, pixels = min(_shapes(layer), key=work)
        yield from (cls._of(layer, lanes, pixels)[-1], cls._of(layer, lanes, 1)[0])

    def block_count(self) -> int:
        return self.blocks

    def weights(self, layer: ScalarLayer, filters: Array) -> Field:
        return in_bytes(filters + layer.numbers.weight_zero, 1)

    def accumulate(self, code: Scalar, staging: Staging, vectors: Vectors, sums: Sequence[Register]) -> None:
        layer, (inputs, _, table) = staging.layer, code.arguments
        apart, run = layer.window.stride[1] * layer.data.shape[3], _longest_run(layer) if len(sums) == 1 else 1
        taps = (
            _InRuns(vectors, sums[0], run)
            if run > 1
            else _Widened(vectors, tuple(sums), apart, layer.numbers.weight_zero)
        )
        walk(code, inputs, [*staging.axes, (layer.data.shape[3], 1)], self.unroll, taps)
        code.advance(table, -layer.depth * vectors.count % WORD)
