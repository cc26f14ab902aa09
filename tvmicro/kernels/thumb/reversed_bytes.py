"""Convolution that multiplies by whole words of four unsigned weights, for dense layers, which use each weight once.

With e = 2^8, a word, its REV16 and its REV give three sums of the four channels' sums s0 to s3, modulo e^4:

    plain = s0 + e s1 + e² s2 + e³ s3     swapped = s1 + e s0 + e² s3 + e³ s2     reversed = s3 + e s2 + e² s1 + e³ s0

A few shifted additions turn them into s1 - e³ s2, s0 + e² s2 and s3 + e s2: four lanes of 24 bits in three words.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.thumb.direct import DirectKernel, Patch
from tvmicro.kernels.thumb.emitter import Thumb
from tvmicro.kernels.thumb.family import as_words, unrolls, walk
from tvmicro.kernels.thumb.layer import Layer
from tvmicro.kernels.thumb.packing import Packing

_PACKING = Packing(lanes=4, bits=24)
_LANE_IN_BYTE = [1, 0, 2, 3]
_EVERY_BYTE = 0x01010101
_MAX_UNROLL = 16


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


@dataclass(frozen=True)
class ReversedBytes(DirectKernel):
    family = "conv_thumb_bytes"

    @classmethod
    def configurations(cls, layer: Layer, wide: bool) -> Iterator[Self]:
        if layer.bits <= _PACKING.bits:
            tiles = (4, 8) if layer.channels > 4 else (4,)
            yield from (cls(lanes, unroll) for lanes in tiles for unroll in unrolls(layer.depth, _MAX_UNROLL))

    @classmethod
    def favourites(cls, layer: Layer, wide: bool) -> Iterator[Self]:
        if all_of_them := list(cls.configurations(layer, wide)):
            yield from (all_of_them[-1], all_of_them[0])

    def offset(self, layer: Layer) -> int:
        return 1 << (_PACKING.bits - 1)

    def registers(self, layer: Layer, lanes: int) -> int:
        return _PACKING.size * -(-lanes // _PACKING.lanes)

    def weights(self, layer: Layer, filters: Array) -> Array:
        filled = np.pad(filters, ((0, 0), (0, 0), (0, -filters.shape[2] % _PACKING.lanes)))
        words = filled.reshape(len(filters), -1, _PACKING.lanes)[..., _LANE_IN_BYTE]
        return as_words(words.reshape(len(filters), -1) + 128 + layer.weight_zero)

    def prepare(self, patch: Patch) -> None:
        """Every sum starts from the offset, less what the weights' zero point will add to it."""
        asm = patch.asm
        with asm.temporaries(2) as (total, value):

            def add(offsets: list[int]) -> None:
                for offset in offsets:
                    patch.inputs.load_byte(value, offset)
                    asm(f"adds {total}, {total}, {value}")

            asm.set(total, 0)
            walk(patch.inputs, patch.axes, self.unroll, add)
            asm.set(value, -(128 + patch.layer.weight_zero) * _EVERY_BYTE % 2**32)
            asm(f"muls {total}, {value}, {total}")
            asm.set(value, self.offset(patch.layer) * _EVERY_BYTE % 2**32)
            asm(f"adds {total}, {total}, {value}", f"str {total}, {patch.slot}")

    def accumulate(self, patch: Patch, sums: Sequence[str], lanes: int) -> None:
        asm = patch.asm
        groups = [sums[first : first + _PACKING.size] for first in range(0, len(sums), _PACKING.size)]

        def multiply(offsets: list[int]) -> None:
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

        with asm.temporaries(1) as (start,):
            asm(f"ldr {start}, {patch.slot}", *(f"mov {total}, {start}" for total in sums))
        walk(patch.inputs, patch.axes, self.unroll, multiply)

    def results(self, patch: Patch, sums: Sequence[str], lanes: int) -> Iterator[str]:
        for group, first in enumerate(range(0, lanes, _PACKING.lanes)):
            words = _untangle(patch.asm, *sums[group * _PACKING.size :][: _PACKING.size])
            yield from (value for lane, value in enumerate(_PACKING.unpack(patch.asm, words), first) if lane < lanes)
