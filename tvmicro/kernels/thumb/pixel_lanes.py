"""Convolution that packs the patches of several pixels together at run time, and keeps its weights as bytes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Self

import numpy as np

from tvmicro.kernels.assembly import WORD
from tvmicro.kernels.base import Cost
from tvmicro.kernels.source import c_source
from tvmicro.kernels.thumb.emitter import Cursor, Thumb
from tvmicro.kernels.thumb.epilogue import Epilogue
from tvmicro.kernels.thumb.family import (
    Built,
    ThumbKernel,
    as_words,
    by_tile,
    multiply_packed,
    split,
    tap_instructions,
    tiles,
    unrolls,
    walk,
)
from tvmicro.kernels.thumb.layer import Layer
from tvmicro.kernels.thumb.packing import MAX_WORDS, Packing
from tvmicro.targets import Target

_MAX_UNROLL = 32
_MAX_CHANNELS = 2
_ADDITIONS_IN_A_TRIP = 4
_BAND_WASTE = 1.05  # against computing all rows in one call


def _lane_counts(layer: Layer) -> range:
    return range(2, min(32 * MAX_WORDS // layer.bits, layer.result.shape[1] * layer.result.shape[2]) + 1)


def _most_channels(layer: Layer, lanes: int, thumb2: bool) -> int:
    return min(MAX_WORDS // Packing(lanes, layer.bits).size, layer.channels, _MAX_CHANNELS) if thumb2 else 1


@dataclass(frozen=True)
class PixelLanes(ThumbKernel):
    """Its scratch holds the sums' first values, then the packed words of every tap, then each lane's output address."""

    family = "conv_thumb_pixels"

    lanes: int
    channels: int  # that share each load of packed words; ARMv6-M's multiplication overwrites them
    unroll: int

    @classmethod
    def configurations(cls, layer: Layer, thumb2: bool) -> Iterator[Self]:
        for lanes in _lane_counts(layer):
            for channels in range(1, _most_channels(layer, lanes, thumb2) + 1):
                yield from (cls(lanes, channels, unroll) for unroll in unrolls(layer.depth, _MAX_UNROLL // channels))

    @classmethod
    def favourites(cls, layer: Layer, thumb2: bool) -> Iterator[Self]:
        pixels = layer.result.shape[1] * layer.result.shape[2]

        def work(lanes: int) -> float:
            tile = layer.depth * tap_instructions(Packing(lanes, layer.bits).size, thumb2) + 12 * lanes + 16
            return -(-pixels // lanes) * tile

        if counts := _lane_counts(layer):
            best, frugal = min(counts, key=work), min(counts[:3], key=work)
            for lanes, length in ((best, -1), (best, 0), (frugal, -1)):
                channels = _most_channels(layer, lanes, thumb2)
                yield cls(lanes, channels, unrolls(layer.depth, _MAX_UNROLL // channels)[length])

    def offset(self, layer: Layer) -> int:
        return 1 << (layer.bits - 1)

    def build(self, layer: Layer, epilogue: Epilogue, target: Target) -> Built:
        packing = Packing(self.lanes, layer.bits)
        purpose = f"All output channels of the {self.lanes} pixels whose patches are packed in scratch."
        asm = Thumb(target, "KERNEL_tile", ["uint32_t *scratch", "const uint32_t *table"], purpose)
        packed, table = map(asm.cursor, asm.arguments)
        # ARMv6-M loads unsigned bytes faster, and weights with a zero point fit a byte only with one.
        signed = asm.thumb2 and not layer.weight_zero
        zero = 0 if signed else 128 + layer.weight_zero
        epilogue.begin(asm, table)
        if zero:
            self._subtract_inputs(asm, packed, packing.size, layer.depth, zero)
        parts, position = [epilogue.header], asm.slot()
        for first, count, channels in tiles(layer.channels, self.channels):
            end = first + count * channels
            weights = as_words(by_tile(layer.filters[first:end] + zero, channels).reshape(count, -1))
            parts.append(np.hstack([weights, epilogue.rows[first:end].reshape(count, -1)]).ravel())
            with asm.temporaries(1) as (channel,):
                asm.move(channel, first)
                asm(f"str {channel}, {position}")
            with table.loop(count, parts[-1].nbytes // count), asm.sums(channels * packing.size) as registers:
                sums = split(registers, packing.size)
                for totals in sums:
                    packed.load_sums(totals)
                    packed.advance(-WORD * packing.size * (totals is not sums[-1]))
                products = partial(multiply_packed, asm, sums, packed, table, signed=signed)
                walk(table, [(layer.depth, channels)], self.unroll, products)
                table.advance(weights[0].nbytes)
                with asm.temporaries(1) as (channel,):
                    asm(f"ldr {channel}, {position}")
                    for totals in sums:
                        with epilogue.channel(asm, table, self.lanes, spare=1) as finish:
                            for lane, value in enumerate(packing.unpack(asm, totals)):
                                finish(value)
                                with asm.temporaries(1) as (pixel,):
                                    asm(f"ldr {pixel}, {packed.address(WORD * lane)}")
                                    asm(f"strb {value}, [{pixel}, {channel}]")
                        asm(f"adds {channel}, #1")
                    asm(f"str {channel}, {position}")
                packed.advance(-WORD * packing.size * (1 + layer.depth))

        def source() -> str:
            return asm.source() + c_source("thumb/pixel_lanes", layer=layer, packing=packing)

        words = np.concatenate(parts)
        return Built(self._cost(layer, packing, asm, words.nbytes), words, source)

    def _subtract_inputs(self, asm: Thumb, packed: Cursor, size: int, depth: int, zero: int) -> None:
        """Start every sum lower by what the weights' zero point will add to it."""
        with asm.sums(size) as sums:
            packed.advance(WORD * size)
            packed.load_sums(sums)
            for _, trips, taps in tiles(depth - 1, _ADDITIONS_IN_A_TRIP):
                with packed.loop(trips, WORD * size * taps), asm.temporaries(asm.spare) as batch:
                    for word, total in zip(packed.words(size * taps, batch), cycle(sums)):
                        asm(f"add {total}, {word}")
            packed.advance(-WORD * size * (1 + depth))
            packed.settle()
            with asm.temporaries(2) as (factor, first):
                asm.move(factor, zero)
                for index, total in enumerate(sums):
                    with asm.editing(total) as inputs:
                        place = packed.address(WORD * index)
                        asm.multiply(inputs, factor)
                        asm(f"ldr {first}, {place}", f"subs {first}, {first}, {inputs}", f"str {first}, {place}")

    def _cost(self, layer: Layer, packing: Packing, asm: Thumb, table_size: int) -> Cost:
        batch, height, width, _ = layer.result.shape
        taps = layer.window.size[0] * layer.window.size[1]
        gather = self.lanes * (20 + 18 * taps + layer.depth * (5 if asm.thumb2 else 10))
        core = asm.cost()
        tile = core.cycles + gather

        def tiles_per_row(rows: int) -> float:
            return -(-rows * width // self.lanes) / rows

        band = next(rows for rows in range(1, height + 1) if tiles_per_row(rows) <= _BAND_WASTE * tiles_per_row(height))
        return Cost(
            cycles=batch * height * tiles_per_row(height) * tile,
            flash=table_size + core.flash + 250 + 40 * self.lanes + layer.data.shape[3],
            scratch=WORD * (packing.size * (1 + layer.depth) + self.lanes),
            stack=core.stack + 128 + 16 * self.lanes,
            call_cycles=60 + tile * (band * tiles_per_row(band) - band * width / self.lanes),
            band=band,
        )
