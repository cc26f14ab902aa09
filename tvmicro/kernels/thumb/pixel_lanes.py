"""Convolution that packs the patches of several pixels together at run time, and keeps its weights as bytes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Self

import numpy as np

from tvmicro.kernels.base import Cost
from tvmicro.kernels.thumb.emitter import WORD, Cursor, Thumb
from tvmicro.kernels.thumb.epilogue import Epilogue
from tvmicro.kernels.thumb.family import (
    Built,
    ThumbKernel,
    as_words,
    multiply_packed,
    tap_instructions,
    tiles,
    unrolls,
    walk,
)
from tvmicro.kernels.thumb.layer import Layer
from tvmicro.kernels.thumb.packing import MAX_WORDS, Packing
from tvmicro.resources import render
from tvmicro.targets import Target

_MAX_UNROLL = 32
_ADDITIONS_IN_A_TRIP = 4
_BAND_WASTE = 1.05  # against computing all rows in one call


def _lane_counts(layer: Layer) -> range:
    return range(2, min(32 * MAX_WORDS // layer.bits, layer.result.shape[1] * layer.result.shape[2]) + 1)


@dataclass(frozen=True)
class PixelLanes(ThumbKernel):
    """Its scratch holds the sums' first values, then the packed words of every tap, then each lane's output address."""

    family = "conv_thumb_pixels"

    lanes: int
    unroll: int

    @classmethod
    def configurations(cls, layer: Layer, wide: bool) -> Iterator[Self]:
        return (cls(lanes, unroll) for lanes in _lane_counts(layer) for unroll in unrolls(layer.depth, _MAX_UNROLL))

    @classmethod
    def favourites(cls, layer: Layer, wide: bool) -> Iterator[Self]:
        pixels = layer.result.shape[1] * layer.result.shape[2]

        def work(lanes: int) -> float:
            tile = layer.depth * tap_instructions(Packing(lanes, layer.bits).size, wide) + 12 * lanes + 16
            return -(-pixels // lanes) * tile

        if counts := _lane_counts(layer):
            least, *_, most = unrolls(layer.depth, _MAX_UNROLL) * 2
            frugal = min(counts[:3], key=work)
            yield from (cls(min(counts, key=work), most), cls(frugal, most), cls(frugal, least))

    def offset(self, layer: Layer) -> int:
        return 1 << (layer.bits - 1)

    def build(self, layer: Layer, epilogue: Epilogue, target: Target) -> Built:
        packing = Packing(self.lanes, layer.bits)
        asm = Thumb(target, "KERNEL_tile", ["uint32_t *scratch", "const uint32_t *table"])
        packed, table = map(asm.cursor, asm.arguments)
        # ARMv6-M loads unsigned bytes faster, and weights with a zero point fit a byte only with one.
        signed = asm.wide and not layer.weight_zero
        zero = 0 if signed else 128 + layer.weight_zero
        rows = np.hstack([as_words(layer.filters + zero), epilogue.rows])
        epilogue.begin(asm, table)
        if zero:
            self._subtract_inputs(asm, packed, packing.size, layer.depth, zero)
        channel_slot = asm.slot()
        with asm.temporaries(1) as (channel,):
            asm.set(channel, -layer.channels)
            asm(f"str {channel}, {channel_slot}")
        with asm.repeat(layer.channels), asm.sums(packing.size) as sums:
            packed.load_sums(sums)
            products = partial(multiply_packed, asm, sums, packed, table, signed=signed)
            walk(table, [(layer.depth, 1)], self.unroll, products)
            table.advance(-(-layer.depth // WORD) * WORD)
            table.settle()
            with asm.temporaries(1) as (channel,):
                asm(f"ldr {channel}, {channel_slot}")
                with epilogue.channel(asm, table, self.lanes, spare=1) as finish:
                    for lane, value in enumerate(packing.unpack(asm, sums)):
                        finish(value)
                        with asm.temporaries(1) as (end,):
                            asm(f"ldr {end}, {packed.address(WORD * lane)}", f"strb {value}, [{end}, {channel}]")
                packed.advance(-WORD * packing.size * (1 + layer.depth))
                asm.settle()
                asm(f"adds {channel}, #1", f"str {channel}, {channel_slot}")

        def source() -> str:
            return asm.source() + render("kernels/thumb/pixel_lanes.c.j2", layer=layer, packing=packing)

        table_words = np.concatenate([epilogue.header, rows.ravel()])
        return Built(self._cost(layer, packing, asm, table_words.nbytes), table_words, source)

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
                asm.set(factor, zero)
                for index, total in enumerate(sums):
                    with asm.editing(total) as inputs:
                        place = packed.address(WORD * index)
                        asm.multiply(inputs, factor)
                        asm(f"ldr {first}, {place}", f"subs {first}, {first}, {inputs}", f"str {first}, {place}")

    def _cost(self, layer: Layer, packing: Packing, asm: Thumb, table_size: int) -> Cost:
        batch, height, width, _ = layer.result.shape
        taps = layer.window.size[0] * layer.window.size[1]
        gather = self.lanes * (20 + 18 * taps + layer.depth * (5 if asm.wide else 10))
        tile = asm.cycles + gather

        def tiles_per_row(rows: int) -> float:
            return -(-rows * width // self.lanes) / rows

        band = next(rows for rows in range(1, height + 1) if tiles_per_row(rows) <= _BAND_WASTE * tiles_per_row(height))
        return Cost(
            cycles=batch * height * tiles_per_row(height) * tile,
            flash=table_size + asm.size + 250 + 40 * self.lanes + layer.data.shape[3],
            scratch=WORD * (packing.size * (1 + layer.depth) + self.lanes),
            stack=asm.stack + 128 + 16 * self.lanes,
            call_cycles=60 + tile * (band * tiles_per_row(band) - band * width / self.lanes),
            band=band,
        )
