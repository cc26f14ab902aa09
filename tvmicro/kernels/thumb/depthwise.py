"""Depthwise convolution. A tile is some pixels of one channel, which share inputs, or some channels of one pixel."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import ops
from tvmicro.kernels.assembly import WORD
from tvmicro.kernels.thumb.emitter import Cursor, Thumb
from tvmicro.kernels.thumb.epilogue import Epilogue
from tvmicro.kernels.thumb.family import Built, ThumbKernel, as_words, by_tile, split, tiles
from tvmicro.kernels.thumb.layer import Layer
from tvmicro.kernels.thumb.staging import Staging, row_function
from tvmicro.targets import Target

_MAX_SUMS = {True: 7, False: 6}  # with Thumb-2, and without
_COMPACT_TILE = 2
_UNROLLED_PRODUCTS = 128  # larger tiles loop over the window's rows
_MAX_ROW_PRODUCTS = 160


def _multiplier(layer: Layer) -> int:
    return layer.channels // layer.data.shape[3]


@dataclass(frozen=True)
class ThumbDepthwise(ThumbKernel):
    family = "depthwise_thumb"

    pixels: int
    channels: int
    widened: bool  # weights are words, so that one instruction loads several

    @classmethod
    def accepts(cls, op: ops.Op) -> bool:
        return isinstance(op, ops.Depthwise)

    @classmethod
    def configurations(cls, layer: Layer, thumb2: bool) -> Iterator[Self]:
        sizes = [size for size in range(1, _MAX_SUMS[thumb2] + 1) if size * layer.window.size[1] <= _MAX_ROW_PRODUCTS]
        shapes = [(size, 1) for size in sizes if size <= layer.result.shape[2]]
        shapes += [(1, size) for size in sizes[1:] if size <= layer.channels and _multiplier(layer) == 1]
        formats = (True,) if layer.weight_zero else (True, False)
        return (cls(pixels, channels, widened) for pixels, channels in shapes for widened in formats)

    @classmethod
    def favourites(cls, layer: Layer, thumb2: bool) -> Iterator[Self]:
        kernels, width = list(cls.configurations(layer, thumb2)), layer.result.shape[2]
        if width == 1:
            best = max(kernels, key=lambda k: (k.channels <= 4, k.channels), default=None)
        else:
            fitting = [k for k in kernels if not thumb2 or k.pixels + min(layer.window.size[1], 5) <= 10]
            best = min(fitting, key=lambda k: (-(-width // k.pixels), width % k.pixels > 0, k.pixels), default=None)
        if best:
            yield best
            yield cls(min(best.pixels, _COMPACT_TILE), min(best.channels, _COMPACT_TILE), bool(layer.weight_zero))

    def offset(self, layer: Layer) -> int:
        return 0

    def build(self, layer: Layer, epilogue: Epilogue, target: Target) -> Built:
        staging, asm = Staging(layer), row_function(target)
        inputs, outputs, table = map(asm.cursor, asm.arguments)
        depth, multiplier = layer.data.shape[3], _multiplier(layer)
        runs, parts = tiles(depth, self.channels), []
        for first, count, channels in runs:
            chosen, tile_count = slice(first * multiplier, (first + count * channels) * multiplier), count * multiplier
            ordered = by_tile(layer.filters[chosen], channels).reshape(tile_count, -1)
            weights = ordered.astype(np.uint32) if self.widened else as_words(ordered)
            parts.append(np.hstack([weights, epilogue.rows[chosen].reshape(tile_count, -1)]).ravel())

        epilogue.begin(asm, table)
        for _, spans, pixels in tiles(layer.result.shape[2], self.pixels):
            with outputs.loop(spans, pixels * layer.channels):
                for _, count, channels in runs:
                    with outputs.loop(count, channels * multiplier):
                        with outputs.loop(multiplier, channels), asm.sums(pixels * channels) as sums:
                            by_channel = split(sums, pixels)
                            self._accumulate(asm, staging, inputs, table, by_channel)
                            for channel, totals in enumerate(by_channel):
                                with epilogue.channel(asm, table, pixels, spare=2) as finish:
                                    for pixel, total in enumerate(totals):
                                        with asm.editing(total) as value:
                                            finish(value)
                                            outputs.store_byte(value, pixel * layer.channels + channel)
                            outputs.advance(channels)
                        inputs.advance(channels)
                inputs.advance((pixels * layer.window.stride[1] - 1) * depth)
                outputs.advance((pixels - 1) * layer.channels)
                table.advance(-WORD * sum(map(len, parts)))
        return staging.around(asm, np.concatenate([epilogue.header, *parts]))

    def _accumulate(
        self, asm: Thumb, staging: Staging, inputs: Cursor, table: Cursor, sums: list[Sequence[str]]
    ) -> None:
        (height, pitch), (width, spacing) = staging.axes
        stride = staging.layer.window.stride[1] * staging.layer.data.shape[3]
        # For each weight of one row of the window, the inputs that it multiplies and the sums that take the products.
        uses = [
            [(column * spacing + pixel * stride + channel, total) for pixel, total in enumerate(totals)]
            for column in range(width)
            for channel, totals in enumerate(sums)
        ]
        unset = {total for totals in sums for total in totals}
        loops = height > 1 and height * width * len(unset) > _UNROLLED_PRODUCTS
        if loops:
            with asm.temporaries(1) as (zero,):
                asm(f"movs {zero}, #0", *(f"mov {total}, {zero}" for total in sorted(unset)))
            unset.clear()
        for _ in range(1 if loops else height):
            with inputs.loop(height if loops else 1, pitch):
                self._multiply(asm, inputs, table, uses, unset)
                inputs.advance(pitch)
        inputs.advance(-height * pitch)
        if not self.widened:
            table.advance(-height * len(uses) % WORD)

    def _multiply(
        self, asm: Thumb, inputs: Cursor, table: Cursor, uses: list[list[tuple[int, str]]], unset: set[str]
    ) -> None:
        """Hold as many weights as fit, and load each input once for all of them."""
        shares_inputs = len(uses[0]) > 1
        with asm.temporaries(1 if asm.thumb2 or not shares_inputs else 2) as (value, *copy):
            batches = -(-len(uses) // asm.spare)
            size = -(-len(uses) // batches)
            for first in range(0, len(uses), size):
                batch = uses[first : first + size]
                with asm.temporaries(len(batch)) as weights:
                    self._load_weights(table, weights)
                    products = defaultdict(list)
                    for weight, pairs in zip(weights, batch, strict=True):
                        for offset, total in pairs:
                            products[offset].append((weight, total))
                    for offset, takers in sorted(products.items()):
                        inputs.load_byte(value, offset)
                        for left, (weight, total) in zip(range(len(takers), 0, -1), takers, strict=True):
                            spent = copy[0] if copy and left > 1 else value
                            if spent != value:
                                asm(f"movs {spent}, {value}")
                            asm.multiply_add(total, spent, weight, first=total in unset)
                            unset.discard(total)

    def _load_weights(self, table: Cursor, weights: Sequence[str]) -> None:
        if self.widened:
            table.load_words(weights)
            return
        for offset, weight in enumerate(weights):
            table.load_byte(weight, offset)
        table.advance(len(weights))
