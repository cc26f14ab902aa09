"""Convolution that multiplies by whole words of four unsigned weights, which take no more flash than the model's.

With e = 2^8, a word and two other views of it give three sums of the four channels' sums s0 to s3, modulo e^4.
A few shifted additions turn them into a - e³ g, b + e² g and c + e g: four lanes of 24 bits in three words.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, Self

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.scalar.direct import DirectKernel, Patch, Sums
from tvmicro.kernels.scalar.idioms import Scalar
from tvmicro.kernels.scalar.layer import ScalarLayer
from tvmicro.kernels.scalar.packing import Packing
from tvmicro.kernels.scalar.staging import Staging
from tvmicro.kernels.scalar.tiling import blocks_to_fit, split, tiles, unrolls, walk
from tvmicro.kernels.stream import Field, as_words
from tvmicro.machine.operands import Address, Holder, Register
from tvmicro.targets import Feature

_PACKING = Packing(lanes=4, bits=24)
_LEAST_UNROLL, _MAX_UNROLL = 4, 16
_MAX_LANES = 16
_DEEP, _FEW_PIXELS = 100, 16
_MIDDLE = 1 << (_PACKING.bits - 1)
_RUN = 256  # taps whose sum fits a lane, whatever the weights
_MAX_RUNS = 95  # their offsets and the sum stay below 2^30, as the epilogues need


def _fits(layer: ScalarLayer) -> bool:
    return layer.bits <= _PACKING.bits


def _blocks(layer: ScalarLayer, lanes: int) -> int:
    return blocks_to_fit(layer, lanes, layer.depth + 24, layer.pixels)


def _reload(code: Scalar, slots: Sequence[Address]) -> Iterator[Register]:
    with code.temporaries(1) as (value,):
        for slot in slots:
            code.fetch(slot, value)
            yield value


@dataclass(frozen=True)
class _Total:
    total: Register
    signed: bool

    def __call__(self, code: Scalar, inputs: Register, offsets: Sequence[int]) -> None:
        for offset in offsets:
            code.add_shifted(self.total, code.load_byte(inputs, offset, self.signed))


@dataclass(frozen=True)
class _Products:
    views: Callable[[Scalar, Holder], Iterator[Holder]]
    groups: Sequence[Sums]
    table: Register
    signed: bool

    def __call__(self, code: Scalar, inputs: Register, offsets: Sequence[int]) -> None:
        with code.words(self.table, len(offsets) * len(self.groups), room=2) as words:
            for offset in offsets:
                value = code.load_byte(inputs, offset, self.signed)
                for group, word in zip(self.groups, words, strict=False):
                    for total, view in zip(group, self.views(code, word), strict=True):
                        code.multiply_add(total, view, value)


@dataclass(frozen=True)
class WeightWords(DirectKernel):
    """A subclass says which views its instruction set takes cheaply."""

    lane_in_byte: ClassVar[tuple[int, ...]]
    ones: ClassVar[tuple[int, ...]]  # each view of a word whose bytes are all one

    @staticmethod
    @abstractmethod
    def views(code: Scalar, word: Holder) -> Iterator[Holder]:
        """Each may be overwritten before the next is asked for."""

    @abstractmethod
    def untangle(self, code: Scalar, sums: Sums) -> Sums:
        """From the sums of the views to a - e³ g, b + e² g and c + e g."""

    @classmethod
    def configurations(cls, layer: ScalarLayer) -> Iterator[Self]:
        if _fits(layer) or (layer.window.size == (1, 1) and layer.depth <= _MAX_RUNS * _RUN):
            most = min(layer.most_sums // _PACKING.size * _PACKING.lanes, layer.channels + 3, _MAX_LANES)
            for lanes in range(_PACKING.lanes, most + 1, _PACKING.lanes):
                for unroll in unrolls(layer.depth, min(_MAX_UNROLL, 8 * _MAX_UNROLL // lanes)):
                    for blocks in (1, _blocks(layer, lanes)):
                        yield from cls(lanes, unroll, blocks).stagings(layer)

    @classmethod
    def favourites(cls, layer: ScalarLayer) -> Iterator[Self]:
        if all_of_them := list(cls.configurations(layer)):
            # Shallow layers gain more from narrower lanes than they lose by packing.
            if layer.depth >= _DEEP or layer.pixels < _FEW_PIXELS:
                yield all_of_them[-1]
            yield next(kernel for kernel in all_of_them if kernel.unroll >= min(_LEAST_UNROLL, layer.depth))

    def staging(self, layer: ScalarLayer) -> Staging:
        return Staging(layer, may_flip=_fits(layer) and layer.numbers.sums(0, 255).reach.max() < _MIDDLE)

    def offset(self, staging: Staging) -> Array | int:
        return _MIDDLE * (1 if _fits(staging.layer) else -(-staging.layer.depth // _RUN)) + staging.surplus

    def registers(self, layer: ScalarLayer, lanes: int) -> int:
        return _PACKING.size * -(-lanes // _PACKING.lanes)

    def weights(self, staging: Staging, filters: Array) -> Field:
        def words() -> Array:
            filled = np.pad(filters, ((0, 0), (0, 0), (0, -filters.shape[2] % _PACKING.lanes)))
            ordered = filled.reshape(len(filters), -1, _PACKING.lanes)[..., self.lane_in_byte]
            return as_words(ordered.reshape(len(filters), -1) + 128 + staging.layer.numbers.weight_zero)

        return Field(filters.shape[1] * -(-filters.shape[2] // _PACKING.lanes), words)

    def prepare(self, patch: Patch) -> Patch:
        """Work out what the weights' zero point adds to every sum. The sums start that much lower."""
        code = patch.code
        code.flush()
        with code.temporaries(1) as (total,):
            code.move(total, 0)
            walk(code, patch.inputs, patch.axes, _MAX_UNROLL // 2, _Total(total, patch.signed))
            code.multiply(total, code.constant(-(128 + patch.layer.numbers.weight_zero)))
            if not _fits(patch.layer):
                return patch._replace(slots=[code.spill(total)])
            code.add(total, _MIDDLE, into=total)
            starts = {}
            for ones in dict.fromkeys(self.ones):
                code.multiply(start := code.constant(ones), total)
                starts[ones] = code.spill(start)
        return patch._replace(slots=[starts[ones] for ones in self.ones])

    def accumulate(self, patch: Patch, sums: Sequence[Sums], lanes: int) -> list[Iterator[Register]]:
        code, groups = patch.code, split(sums[0], _PACKING.size)
        if not _fits(patch.layer):
            return [self._accumulate_in_runs(patch, groups, lanes)]
        self._start(code, groups, list(map(cache(code.fetch), patch.slots)))
        walk(code, patch.inputs, patch.axes, self.unroll, _Products(self.views, groups, patch.table, patch.signed))
        return [self._unpack(code, groups, lanes)]

    def _accumulate_in_runs(self, patch: Patch, groups: Sequence[Sums], lanes: int) -> Iterator[Register]:
        """Unpack the sums, and add them to totals in the frame, before any weights could overflow them."""
        code, depth, start = patch.code, patch.layer.depth, patch.code.fetch(patch.slots[0])
        totals = [code.spill(start) for _ in range(lanes)]
        for _, trips, size in tiles(depth, _RUN):
            with code.across(patch.inputs, trips, size):
                self._start(code, groups, [code.constant(_MIDDLE * ones) for ones in self.ones])
                walk(
                    code,
                    patch.inputs,
                    [(size, 1)],
                    self.unroll,
                    _Products(self.views, groups, patch.table, patch.signed),
                )
                code.advance(patch.inputs, size)
                code.flush()
                for value, total in zip(self._unpack(code, groups, lanes), totals, strict=True):
                    code.add_shifted(value, code.fetch(total))
                    code.spill(value, total)
                code.flush()
        code.advance(patch.inputs, -depth)
        return _reload(code, totals)

    def _start(self, code: Scalar, groups: Sequence[Sums], starts: list[Holder]) -> None:
        for group in groups:
            for total, start in zip(group, starts, strict=True):
                code.copy(total, start)

    def _unpack(self, code: Scalar, groups: Sequence[Sums], lanes: int) -> Iterator[Register]:
        for group, left in zip(groups, range(lanes, 0, -_PACKING.lanes), strict=True):
            words = self.untangle(code, group)
            with code.editing(words[0]) as word:  # negate the top byte
                code.add_shifted(word, code.extract(word, 24, 8), 25, -1)
                code.copy(words[0], word)
            yield from (value for lane, value in enumerate(_PACKING.unpack(code, words)) if lane < left)


class ReversedBytes(WeightWords):
    """swapped = s1 + e s0 + e² s3 + e³ s2, and reversed = s3 + e s2 + e² s1 + e³ s0."""

    family, needs = "conv_thumb_bytes", Feature.THUMB
    lane_in_byte, ones = (1, 0, 2, 3), (0x01010101,) * 3

    @staticmethod
    def views(code: Scalar, word: Holder) -> Iterator[Holder]:
        yield code("rev16", word, into=code.isa.for_loads)
        yield code("rev", word, into=code.isa.for_loads)
        yield word

    def untangle(self, code: Scalar, sums: Sums) -> Sums:
        swapped, reverse, plain = sums
        code.add_shifted(plain, swapped, 8, -1)
        code.add_shifted(plain, plain, 16)
        code.add_shifted(swapped, plain, 8, -1)
        code.add_shifted(swapped, reverse, 16, -1)
        code.add_shifted(reverse, swapped, 16, -1)
        code.add_shifted(reverse, plain, 24, -1)
        return swapped, plain, reverse


class ShiftedBytes(WeightWords):
    """odd = s1 + e² s3, and upper = s2 + e s3."""

    family, needs = "conv_rv32_bytes", Feature.RISCV
    lane_in_byte, ones = (0, 1, 3, 2), (0x01010101, 0x00010001, 0x00000101)

    @staticmethod
    def views(code: Scalar, word: Holder) -> Iterator[Holder]:
        yield word
        yield code("and", code("srli", word, 8), code.constant(0x00FF00FF))
        yield code("srli", word, 16)

    def untangle(self, code: Scalar, sums: Sums) -> Sums:
        plain, odd, upper = sums
        code.add_shifted(plain, odd, 8, -1)
        code.add_shifted(plain, upper, 16, -1)
        return sums
