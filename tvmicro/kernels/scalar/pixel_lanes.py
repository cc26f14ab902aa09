"""Convolution that packs the patches of several pixels together at run time, and keeps its weights as bytes.

Its scratch holds the sums' first values, then the packed words of every tap, then each lane's output address.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import cycle
from typing import Self

import numpy as np

from tvmicro.graph import Array, Node
from tvmicro.kernels.base import Built, Cost, added
from tvmicro.kernels.nodes import pool_of
from tvmicro.kernels.scalar.epilogue import Epilogue
from tvmicro.kernels.scalar.family import ScalarKernel
from tvmicro.kernels.scalar.idioms import Scalar
from tvmicro.kernels.scalar.layer import ScalarLayer
from tvmicro.kernels.scalar.packing import Packing
from tvmicro.kernels.scalar.pooling import largest_of_each
from tvmicro.kernels.scalar.staging import row_source
from tvmicro.kernels.scalar.tiling import (
    LEAST_BLOCK,
    Blocks,
    PackedProducts,
    blocks_to_fit,
    cached_bytes,
    split,
    tap_work,
    tile_shapes,
    tiles,
    unrolls,
    walk,
)
from tvmicro.kernels.stream import WORD, Field, Run, as_words
from tvmicro.machine.expr import Expr, expr, select
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Holder, Register
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target

_MAX_UNROLL = 32
_MAX_WORDS = 6
_TAPS_IN_A_TRIP = 4
_SHALLOW = 64  # taps, whose packed words take little scratch
_FEW_CHANNELS = 32
_BAND_WASTE = 1.05  # against computing all rows in one call


def _shapes(layer: ScalarLayer) -> list[tuple[int, int]]:
    """(lanes, channels)"""
    counts = range(2, min(32 * min(layer.most_sums, _MAX_WORDS) // layer.bits, layer.pixels) + 1)
    whole = (lanes for lanes in counts if lanes % layer.block == 0)
    return [(lanes, n) for lanes in whole for n in tile_shapes(layer, Packing(lanes, layer.bits).size, layer.channels)]


def _blocks(layer: ScalarLayer, lanes: int, channels: int) -> int:
    return blocks_to_fit(layer, channels, layer.depth + 24, -(-layer.pixels // lanes))


def _weight_zero(layer: ScalarLayer) -> int:
    """Weights with a zero point fit a byte only with one."""
    return 128 + layer.numbers.weight_zero if layer.idioms.prefers_unsigned or layer.numbers.weight_zero else 0


@lru_cache(maxsize=256)
def _packer(idioms: type[Scalar], target: Target, packing: Packing, channels: int) -> Function:
    declarations = ["uint32_t *packed", "const int8_t *const *pixels"]
    code = idioms(target, "KERNEL_pack", declarations, f"Packs one tap of {packing.lanes} pixels.")
    packed, pixels = code.arguments

    def pack(lane: Callable[[int], Holder]) -> None:
        for *guests, host in packing.words:
            word = lane(host.lane)
            for field in guests:
                if not field.seen:
                    guest = lane(field.lane)
                code.add_shifted(word, guest, field.shift)
            code.store_words(packed, [word])

    if code.free() > packing.lanes + 3:
        held = [code.load(pixels, WORD * lane, into=code.take()) for lane in range(packing.lanes)]
        for _, trips, size in tiles(channels, _TAPS_IN_A_TRIP):
            with code.across(packed, trips, WORD * packing.size * size):
                for _ in range(size):
                    pack(lambda lane: code.load_byte(held[lane]))
                    for pointer in held:
                        code.advance(pointer, 1)
    else:
        code.move(channel := code.take(code.isa.for_loads), 0)
        with code.across(packed, channels, WORD * packing.size):
            pack(lambda lane: code.load_indexed(code.load(pixels, WORD * lane), channel))
            code.add(channel, 1, into=channel)
    return code.finish()


@dataclass(frozen=True)
class PixelLanes(ScalarKernel):
    """The pixels of a block that is pooled have neighbouring lanes."""

    fuses_pool = fuses_table = True

    lanes: int
    channels: int  # that share each load of packed words
    unroll: int
    blocks: int = added(1)

    @classmethod
    def configurations(cls, layer: ScalarLayer) -> Iterator[Self]:
        for lanes, channels in _shapes(layer):
            for unroll in unrolls(layer.depth, _MAX_UNROLL // channels):
                yield from (cls(lanes, channels, unroll, blocks) for blocks in (1, _blocks(layer, lanes, channels)))

    @classmethod
    def favourites(cls, layer: ScalarLayer) -> Iterator[Self]:
        def work(shape: tuple[int, int]) -> float:
            lanes, size = shape[0], Packing(shape[0], layer.bits).size
            runs = tiles(layer.channels, shape[1])
            tile = sum(count * (layer.depth * tap_work(size, n) + 16 * lanes * n + 24) for _, count, n in runs)
            return -(-layer.pixels // lanes) * tile

        # Few channels do not repay the packing, and their weights are small enough to be packed at compile time.
        is_outdone = layer.channels <= _FEW_CHANNELS and layer.depth <= _SHALLOW and cached_bytes(layer) >= LEAST_BLOCK
        if not is_outdone and (shapes := _shapes(layer)):
            best = min(shapes, key=work)
            frugal = min((shape for shape in shapes if shape[0] <= 4), key=work, default=best)
            for lanes, channels in (best, frugal) if layer.depth > _SHALLOW else (best,):
                yield cls(
                    lanes, channels, unrolls(layer.depth, _MAX_UNROLL // channels)[-1], _blocks(layer, lanes, channels)
                )

    def program(self, layer: ScalarLayer) -> Built:
        packing, epilogue = Packing(self.lanes, layer.bits), layer.epilogue(1 << (layer.bits - 1))
        (_, height, width, _), depth, zero = layer.result.shape, layer.data.shape[3], _weight_zero(layer)

        def as_bytes(filters: Array) -> Field:
            return Field(-(-filters[0].size // WORD), lambda: as_words(filters.reshape(len(filters), -1) + zero))

        blocks = Blocks.of(layer, epilogue, self.channels, self.blocks, as_bytes)
        pads = any(layer.window.before + layer.window.after)
        padding = Field(-(-depth // WORD) if pads else 0, lambda: as_words(np.full((1, depth), layer.data.zero_point)))
        code = row_source(has_scratch=True)
        *_, rows, weights, scratch = code.arguments
        words = code.let("words", scratch.cast("uint32_t *"))
        for index, (channels, first, part) in enumerate(blocks.each(code, weights + padding.words)):
            y, x, suffix = code.let("y", 0), code.let("x", 0), "_rest" if index else ""
            with code.loop(y < rows, -(-layer.pixels // self.lanes), rereads=True, by_rows=True):
                self._gather(code, layer, packing, words, y, x, first)
                code.call(self._tile(layer, packing, epilogue, channels, suffix), words, part)

        def tiles_per_row(count: int) -> float:
            return -(-count * width * layer.block // self.lanes) / count

        band = next(n for n in range(1, height + 1) if tiles_per_row(n) <= _BAND_WASTE * tiles_per_row(height))
        size = WORD * (packing.size * (1 + layer.depth) + self.lanes)
        return Built(code.finish(), (blocks.stream(Run(1, padding=padding)),), size, band)

    def _priced(self, built: Built, node: Node, target: Target) -> Cost:
        """The last tile of each call has idle lanes."""
        cost, (images, height, width, _) = super()._priced(built, node, target), node.output.shape
        idle = -cost.band * width % (self.lanes // math.prod(pool_of(node)))
        return replace(cost, call_cycles=cost.call_cycles + cost.cycles * idle / (images * height * width))

    def _gather(
        self, code: Source, layer: ScalarLayer, packing: Packing, words: Expr, y: Expr, x: Expr, first: Expr
    ) -> None:
        """Fill the scratch for the pixels from (y, x) on, and move past them. Idle lanes repeat the last pixel."""
        arena, rows_in, rows_out, rows, weights, _ = code.arguments
        window, (_, _, length, depth), width = layer.window, layer.data.shape, layer.result.shape[2]
        tops, lefts = code.array("tops", "int32_t", self.lanes), code.array("lefts", "int32_t", self.lanes)
        down, across = layer.pool
        with code.each("lane", self.lanes // layer.block) as lane:
            with code.when(y.equals(rows), 0):
                code.set(y, rows - 1)
                code.set(x, width - 1)
            for at, (i, j) in enumerate(np.ndindex(layer.pool)):
                code.set(tops[lane * layer.block + at], (y * down + i) * window.stride[0])
                code.set(lefts[lane * layer.block + at], (x * across + j) * layer.step - window.before[1] * depth)
            place = arena + rows_out[y] + x * layer.channels + first
            code.set(words[lane + packing.size * (1 + layer.depth)], place.cast("uintptr_t").cast("uint32_t"))
            code.set(x, x + 1)
            with code.when(x.equals(width), 1 / width):
                code.set(y, y + 1)
                code.set(x, 0)
        for index, word in enumerate(packing.middle.view(np.int32).tolist()):
            code.set(words[index], expr(word).cast("uint32_t"))
        pixels = code.array("pixels", "const int8_t *", self.lanes)
        with code.each("ky", window.size[0]) as ky, code.each("kx", window.size[1]) as kx:
            with code.each("lane", self.lanes) as lane:
                row = code.let("row", rows_in[tops[lane] + ky * window.dilation[0]])
                column = code.let("column", lefts[lane] + kx * (window.dilation[1] * depth))
                place = arena.cast("const int8_t *") + row + column
                if window.before[1] or window.after[1]:
                    place = select(column.cast("uint32_t") < length * depth, place, weights.cast("const int8_t *"))
                if window.before[0] or window.after[0]:
                    place = select(row >= 0, place, weights.cast("const int8_t *"))
                code.set(pixels[lane], place)
            packed = words + (ky * window.size[1] + kx) * (packing.size * depth) + packing.size
            code.call(_packer(layer.idioms, layer.target, packing, depth), packed, pixels)

    def _tile(self, layer: ScalarLayer, packing: Packing, epilogue: Epilogue, total: int, suffix: str) -> Function:
        purpose = f"{total} output channels of the {self.lanes} pixels whose patches are packed in scratch."
        code = layer.routine(f"tile{suffix}", ["uint32_t *scratch", "const int32_t *weights"], purpose)
        (packed, table), zero = code.arguments, _weight_zero(layer)
        epilogue.begin(code, table)
        if zero:
            self._subtract_inputs(code, packed, packing.size, layer.depth, zero)
        position = code.spill(code.constant(0))
        largest = code.reserve(WORD if layer.block > 1 else 0)
        for _, count, channels in tiles(total, self.channels):
            weights = -(-layer.depth * channels // WORD) * WORD
            step = weights + channels * epilogue.row_size
            with code.across(table, count, step), code.sums(channels * packing.size) as registers:
                sums = split(registers, packing.size)
                code.load_sums(packed, sums[0])
                for register, start in zip(registers[packing.size :], cycle(sums[0])):
                    code.copy(register, start)
                products = PackedProducts(sums, packed, 1, not zero)
                walk(code, table, [(layer.depth, channels)], self.unroll, products)
                code.advance(table, weights)
                code.flush()
                with code.temporaries(1) as (channel,):
                    code.fetch(position, channel)
                    for totals, row in zip(sums, code.records(table, channels, epilogue.row_size), strict=True):
                        with epilogue.channel(code, table, row, room=3) as finish:
                            values = largest_of_each(code, packing.unpack(code, totals), layer.block, largest)
                            for lane, value in enumerate(values):
                                code.store_indexed(finish(value), code.load(packed, WORD * lane), channel)
                        code.add(channel, 1, into=channel)
                        code.release(*totals)  # the next channel can keep more constants in registers
                    code.spill(channel, position)
                code.advance(packed, -WORD * packing.size * (1 + layer.depth))
        return code.finish()

    def _subtract_inputs(self, code: Scalar, packed: Register, size: int, depth: int, zero: int) -> None:
        """Start every sum lower by what the weights' zero point will add to it."""
        with code.sums(size) as sums:
            code.advance(packed, WORD * size)
            code.load_sums(packed, sums)
            for _, trips, taps in tiles(depth - 1, _TAPS_IN_A_TRIP):
                with code.across(packed, trips, WORD * size * taps), code.words(packed, size * taps, room=1) as words:
                    for word, total in zip(words, cycle(sums)):
                        code.add_shifted(total, word)
            code.advance(packed, -WORD * size * (1 + depth))
            code.flush()
            for index, total in enumerate(sums):
                with code.editing(total) as inputs:
                    code.multiply(inputs, code.constant(-zero))
                    code.add_shifted(inputs, code.load(packed, WORD * index))
                    code.store(inputs, packed, WORD * index)


class ThumbPixelLanes(PixelLanes):
    family, needs = "conv_thumb_pixels", Feature.THUMB


class Rv32PixelLanes(PixelLanes):
    family, needs = "conv_rv32_pixels", Feature.RISCV
