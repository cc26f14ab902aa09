"""Convolution whose weights are packed at compile time. They take 2 to 3 bytes each, and the input is read as it is."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.scalar.direct import DirectKernel, Patch, Sums
from tvmicro.kernels.scalar.layer import ScalarLayer
from tvmicro.kernels.scalar.packing import Packing
from tvmicro.kernels.scalar.staging import Staging
from tvmicro.kernels.scalar.tiling import (
    LEAST_BLOCK,
    PackedProducts,
    blocks_to_fit,
    cached_bytes,
    tap_work,
    tile_shapes,
    tiles,
    unrolls,
    walk,
)
from tvmicro.kernels.stream import Field
from tvmicro.machine.operands import Register
from tvmicro.targets import Feature

_MAX_UNROLL = 32
_MAX_WORDS = 6
_MOST_CODE = 8192
_TILE_WORK = 24
_LEAST_REUSE = 12  # pixels; with fewer, reading the larger weights from flash costs more than they save


def _shapes(layer: ScalarLayer) -> list[tuple[int, int]]:
    """(lanes, pixels)"""
    counts = range(1, min(32 * min(layer.most_sums, _MAX_WORDS) // layer.bits, layer.channels) + 1)
    width = layer.result.shape[2] if layer.most_sums > _MAX_WORDS else 1
    return [
        (lanes, pixels) for lanes in counts for pixels in tile_shapes(layer, Packing(lanes, layer.bits).size, width)
    ]


def _blocks(layer: ScalarLayer, lanes: int) -> int:
    return blocks_to_fit(
        layer, lanes, 4 * Packing(lanes, layer.bits).size * (1 + layer.depth) / lanes + 24, layer.pixels, _MOST_CODE
    )


@dataclass(frozen=True)
class ChannelLanes(DirectKernel):
    @classmethod
    def configurations(cls, layer: ScalarLayer) -> Iterator[Self]:
        for lanes, pixels in _shapes(layer):
            for unroll in unrolls(layer.depth, _MAX_UNROLL // pixels):
                for blocks in (1, _blocks(layer, lanes)):
                    yield from cls(lanes, unroll, blocks, pixels).stagings(layer)

    @classmethod
    def favourites(cls, layer: ScalarLayer) -> Iterator[Self]:
        def work(shape: tuple[int, int]) -> float:
            return sum(
                count * spans * (layer.depth * tap_work(Packing(lanes, layer.bits).size, pixels) + _TILE_WORK)
                for _, count, lanes in tiles(layer.channels, shape[0])
                for _, spans, pixels in tiles(layer.result.shape[2], shape[1])
            )

        room = cached_bytes(layer)
        if room == math.inf or (layer.pixels >= _LEAST_REUSE and room >= LEAST_BLOCK):
            lanes, pixels = min(_shapes(layer), key=work)
            unroll = unrolls(layer.depth, _MAX_UNROLL // (2 * pixels if pixels > 1 else 1))[-1]
            yield cls(lanes, unroll, _blocks(layer, lanes), pixels).stagings(layer)[-1]

    def staging(self, layer: ScalarLayer) -> Staging:
        return Staging(layer)

    def offset(self, staging: Staging) -> int:
        return 1 << (staging.layer.bits - 1)

    def registers(self, layer: ScalarLayer, lanes: int) -> int:
        return Packing(lanes, layer.bits).size

    def weights(self, staging: Staging, filters: Array) -> Field:
        """The sums' first values, and then each tap's words."""
        packing = Packing(filters.shape[2], staging.layer.bits)

        def packed() -> Array:
            surplus = filters.sum(axis=1, keepdims=True, dtype=np.int64) * (128 if staging.rows.flips else 0)
            return packing.pack(np.concatenate([self.offset(staging) - surplus, filters], axis=1))

        return Field(packing.size * (1 + filters.shape[1]), packed)

    def accumulate(self, patch: Patch, sums: Sequence[Sums], lanes: int) -> list[Iterator[Register]]:
        code, (first, *others) = patch.code, sums
        code.load_sums(patch.table, first)
        for totals in others:
            for total, start in zip(totals, first, strict=True):
                code.copy(total, start)
        products = PackedProducts(sums, patch.table, patch.stride if others else 0, patch.signed)
        walk(code, patch.inputs, patch.axes, self.unroll, products)
        return [Packing(lanes, patch.layer.bits).unpack(code, totals) for totals in sums]


class ThumbChannelLanes(ChannelLanes):
    family, needs = "conv_thumb_channels", Feature.THUMB


class Rv32ChannelLanes(ChannelLanes):
    family, needs = "conv_rv32_channels", Feature.RISCV
