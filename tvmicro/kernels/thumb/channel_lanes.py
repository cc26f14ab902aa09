"""Convolution whose weights are packed at compile time. They take 2 to 3 bytes each, and the input is read as it is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.thumb.direct import DirectKernel, Patch
from tvmicro.kernels.thumb.family import multiply_packed, tap_instructions, tiles, unrolls, walk
from tvmicro.kernels.thumb.layer import Layer
from tvmicro.kernels.thumb.packing import MAX_WORDS, Packing

_MAX_UNROLL = 32
_CACHED_BYTES = 16 * 1024  # every pixel reads all the weights, which larger layers would wait for


def _lane_counts(layer: Layer) -> range:
    return range(1, min(32 * MAX_WORDS // layer.bits, layer.channels) + 1)


@dataclass(frozen=True)
class ChannelLanes(DirectKernel):
    family = "conv_thumb_channels"

    @classmethod
    def configurations(cls, layer: Layer, thumb2: bool) -> Iterator[Self]:
        return (cls(lanes, unroll) for lanes in _lane_counts(layer) for unroll in unrolls(layer.depth, _MAX_UNROLL))

    @classmethod
    def favourites(cls, layer: Layer, thumb2: bool) -> Iterator[Self]:
        def work(lanes: int) -> float:
            runs = [(count, Packing(size, layer.bits).size) for _, count, size in tiles(layer.channels, lanes)]
            return sum(
                count * (layer.depth * (tap_instructions(words, thumb2) + (not thumb2)) + 12) for count, words in runs
            )

        if layer.filters.size * layer.bits // 8 <= _CACHED_BYTES:
            lanes, choices = min(_lane_counts(layer), key=work), unrolls(layer.depth, _MAX_UNROLL)
            yield from (cls(lanes, choices[-1]), cls(lanes, choices[0]))

    def offset(self, layer: Layer) -> int:
        return 1 << (layer.bits - 1)

    def registers(self, layer: Layer, lanes: int) -> int:
        return Packing(lanes, layer.bits).size

    def weights(self, layer: Layer, filters: Array) -> Array:
        packing = Packing(filters.shape[2], layer.bits)
        return np.hstack([np.tile(packing.middle, (len(filters), 1)), packing.pack(filters).reshape(len(filters), -1)])

    def accumulate(self, patch: Patch, sums: Sequence[str], lanes: int) -> Iterator[str]:
        patch.table.load_sums(sums)
        walk(
            patch.inputs,
            patch.axes,
            self.unroll,
            partial(multiply_packed, patch.asm, [sums], patch.table, patch.inputs),
        )
        return Packing(lanes, patch.layer.bits).unpack(patch.asm, sums)
