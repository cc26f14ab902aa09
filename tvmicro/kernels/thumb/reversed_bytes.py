"""Convolution that multiplies by whole words of four unsigned weights, for dense layers, which use each weight once.

With e = 2^8, a word, its REV16 and its REV give three sums of the four channels' sums s0 to s3, modulo e^4:

    plain = s0 + e s1 + e² s2 + e³ s3     swapped = s1 + e s0 + e² s3 + e³ s2     reversed = s3 + e s2 + e² s1 + e³ s0

A few shifted additions turn them into s1 - e³ s2, s0 + e² s2 and s3 + e s2: four lanes of 24 bits in three words.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.thumb.direct import DirectKernel, Patch
from tvmicro.kernels.thumb.emitter import Thumb
from tvmicro.kernels.thumb.family import as_words, split, tiles, unrolls, walk
from tvmicro.kernels.thumb.layer import Layer
from tvmicro.kernels.thumb.packing import Packing

_PACKING = Packing(lanes=4, bits=24)
_LANE_IN_BYTE = [1, 0, 2, 3]
_EVERY_BYTE = 0x01010101
_MAX_UNROLL = 16
_MIDDLE = 1 << (_PACKING.bits - 1)
_RUN = 256  # taps whose sum fits a lane, whatever the weights
_MAX_RUNS = 95  # their offsets and the sum stay below 2^30, as the epilogues need


def _untangle(asm: Thumb, plain: str, swapped: str, reverse: str) -> list[str]:
    asm.add_shifted(plain, swapped, 8, "sub")
    asm.add_shifted(plain, plain, 16)
    asm.add_shifted(swapped, plain, 8, "sub")
    asm.add_shifted(swapped, reverse, 16, "sub")
    asm.add_shifted(reverse, swapped, 16, "sub")
    asm.add_shifted(reverse, plain, 24, "sub")
    with asm.editing(swapped) as word, asm.temporaries(1) as (top,):  # negate the top byte
        asm.extract(top, word, 24, 8)
        asm.add_shifted(word, top, 25, "sub")
        if word != swapped:
            asm(f"mov {swapped}, {word}")
    return [swapped, plain, reverse]


def _multiply(patch: Patch, sums: Sequence[str], offsets: list[int]) -> None:
    asm, groups = patch.asm, split(sums, _PACKING.size)
    with asm.temporaries(2) as (value, turned), asm.temporaries(asm.spare) as batch:
        words = patch.table.words(len(offsets) * len(groups), batch)
        for offset in offsets:
            patch.inputs.load_byte(value, offset)
            for plain, swapped, reverse in groups:
                word = next(words)
                for total, turn in ((swapped, "rev16"), (reverse, "rev")):
                    asm(f"{turn} {turned}, {word}")
                    asm.multiply_add(total, turned, value)
                asm.multiply_add(plain, word, value)


def _unpack(asm: Thumb, sums: Sequence[str], lanes: int) -> Iterator[str]:
    values = (value for group in split(sums, _PACKING.size) for value in _PACKING.unpack(asm, _untangle(asm, *group)))
    return (value for lane, value in enumerate(values) if lane < lanes)


def _reload(asm: Thumb, slots: Sequence[str]) -> Iterator[str]:
    with asm.temporaries(1) as (value,):
        for slot in slots:
            asm(f"ldr {value}, {slot}")
            yield value


def _fits(layer: Layer) -> bool:
    return layer.bits <= _PACKING.bits


@dataclass(frozen=True)
class ReversedBytes(DirectKernel):
    family = "conv_thumb_bytes"

    @classmethod
    def configurations(cls, layer: Layer, thumb2: bool) -> Iterator[Self]:
        if _fits(layer) or (layer.window.size == (1, 1) and layer.depth <= _MAX_RUNS * _RUN):
            sizes = (4, 8) if layer.channels > 4 else (4,)
            yield from (cls(lanes, unroll) for lanes in sizes for unroll in unrolls(layer.depth, _MAX_UNROLL))

    @classmethod
    def favourites(cls, layer: Layer, thumb2: bool) -> Iterator[Self]:
        if all_of_them := list(cls.configurations(layer, thumb2)):
            yield from (all_of_them[-1], all_of_them[0])

    def offset(self, layer: Layer) -> int:
        return _MIDDLE * (1 if _fits(layer) else -(-layer.depth // _RUN))

    def registers(self, layer: Layer, lanes: int) -> int:
        return _PACKING.size * -(-lanes // _PACKING.lanes)

    def weights(self, layer: Layer, filters: Array) -> Array:
        filled = np.pad(filters, ((0, 0), (0, 0), (0, -filters.shape[2] % _PACKING.lanes)))
        words = filled.reshape(len(filters), -1, _PACKING.lanes)[..., _LANE_IN_BYTE]
        return as_words(words.reshape(len(filters), -1) + 128 + layer.weight_zero)

    def prepare(self, patch: Patch) -> None:
        """Work out what the weights' zero point adds to every sum, negated."""
        asm = patch.asm
        with asm.temporaries(2) as (total, value):

            def add(offsets: list[int]) -> None:
                for offset in offsets:
                    patch.inputs.load_byte(value, offset)
                    asm(f"adds {total}, {total}, {value}")

            asm.move(total, 0)
            walk(patch.inputs, patch.axes, self.unroll, add)
            asm.move(value, -(128 + patch.layer.weight_zero))
            asm.multiply(total, value)
            if _fits(patch.layer):
                asm.move(value, _EVERY_BYTE)
                asm.multiply(total, value)
                asm.add_constant(total, _MIDDLE * _EVERY_BYTE % 2**32, dead=value)
            asm(f"str {total}, {patch.slot}")

    def accumulate(self, patch: Patch, sums: Sequence[str], lanes: int) -> Iterator[str]:
        if not _fits(patch.layer):
            return self._accumulate_in_runs(patch, sums, lanes)
        with patch.asm.temporaries(1) as (start,):
            patch.asm(f"ldr {start}, {patch.slot}", *(f"mov {total}, {start}" for total in sums))
        walk(patch.inputs, patch.axes, self.unroll, partial(_multiply, patch, sums))
        return _unpack(patch.asm, sums, lanes)

    def _accumulate_in_runs(self, patch: Patch, sums: Sequence[str], lanes: int) -> Iterator[str]:
        """Unpack the sums, and add them to totals in the frame, before any weights could overflow them."""
        asm, depth, totals = patch.asm, patch.layer.depth, [patch.asm.slot() for _ in range(lanes)]
        with asm.temporaries(1) as (start,):
            asm(f"ldr {start}, {patch.slot}", *(f"str {start}, {total}" for total in totals))
        for _, trips, size in tiles(depth, _RUN):
            with patch.inputs.loop(trips, size):
                with asm.temporaries(1) as (start,):
                    asm.move(start, _MIDDLE * _EVERY_BYTE)
                    asm(*(f"mov {total}, {start}" for total in sums))
                walk(patch.inputs, [(size, 1)], self.unroll, partial(_multiply, patch, sums))
                for value, total in zip(_unpack(asm, sums, lanes), totals, strict=True):
                    with asm.temporaries(1) as (earlier,):
                        asm(f"ldr {earlier}, {total}", f"adds {value}, {value}, {earlier}", f"str {value}, {total}")
                patch.inputs.advance(size)
        patch.inputs.advance(-depth)
        return _reload(asm, totals)
