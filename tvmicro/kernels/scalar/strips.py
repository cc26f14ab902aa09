"""A few channels along a row of pixels, with a whole register for each sum. That suits sums too long to pack."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.activations.cores import elements_of, routine
from tvmicro.kernels.activations.elements import Elements
from tvmicro.kernels.activations.rescale import Finish
from tvmicro.kernels.scalar.idioms import Scalar
from tvmicro.kernels.scalar.tiling import Axis, split, tiles, walk
from tvmicro.kernels.stream import Field, as_words
from tvmicro.machine.assembly import WORD
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Holder, Register, in_order
from tvmicro.targets import Feature, Target

_UNROLL = 8  # taps, so that the loop over pixels needs no branch that would take the link register
_SMALL_CACHE = 1024  # bytes, which so many taps of a depthwise tile would not fit

Finishing = Callable[[Elements], Callable[[Holder, int], Holder]]
"""Makes the step from a sum and its lane to the value to store."""


def finishing_alike(finish: Finish, each: Elements) -> Callable[[Holder, int], Holder]:
    """For lanes that have one scale."""
    last = each.raising_and_finishing(finish)
    return lambda total, lane: last(total)


def tile_sizes(target: Target) -> list[tuple[int, int]]:
    """Pixels and lanes, the largest last. A Cortex-M0+ shares no weight, since its multiplication overwrites it."""
    if target.has(Feature.RISCV):
        return [(1, 4), (1, 8), (2, 4), (4, 4)]
    return [(1, 4)] if target.reserved else [(1, 4), (1, 8), *[(2, 4)] * target.has(Feature.THUMB2)]


@dataclass(frozen=True)
class Strip:
    """Its stream has each lane's first sum, the weights tap by tap, and any words to finish with. Sizes are bytes."""

    item: int  # of an input, and of an output unless that is wide
    axes: tuple[Axis, ...]
    length: int  # in pixels
    step: int  # from a pixel's inputs to the next one's
    pitch: int  # and of its outputs
    pixels: int  # of a tile
    lanes: int
    widened: bool  # weights are words, or else bytes in whole words
    is_depthwise: bool = False  # each lane has an input of its own
    lends: int = 2  # of the pointers to the inputs and to the stream, those whose registers the finishing needs
    has_wide_outputs: bool = False

    @property
    def out_item(self) -> int:
        return 2 if self.has_wide_outputs else self.item

    @property
    def taps(self) -> int:
        return math.prod(count for count, _ in self.axes)

    @property
    def weight_words(self) -> int:
        return self.taps * (self.lanes if self.widened else -(-self.lanes // WORD))

    def weights(self, target: Target, matrix: Array) -> Field:
        """Of whole tiles of channels, each of which has a row."""

        def words() -> Array:
            taps = matrix.reshape(-1, self.lanes, matrix.shape[1]).swapaxes(1, 2).reshape(-1, self.lanes)
            if self.widened:
                return taps
            fours = np.pad(taps, ((0, 0), (0, -self.lanes % WORD))).reshape(-1, WORD)
            return as_words(fours[:, elements_of(target).idioms.byte_order])

        return Field(self.weight_words, words)

    def routine(self, target: Target, finishing: Finishing) -> Function:
        parameters = [f"const int{8 * self.item}_t *in", f"int{8 * self.out_item}_t *out", "const int32_t *weights"]
        each = routine(target, f"KERNEL_strip{self.lanes}", parameters, f"{self.lanes} channels of a row of pixels.")
        code, count = each.code, min(self.pixels, self.length) * self.lanes
        (inputs, outputs, table), is_cramped = code.arguments, 0 < target.chip.code_cache.size <= _SMALL_CACHE
        unroll = _UNROLL // 2 if self.is_depthwise and (is_cramped or self.taps > _UNROLL + 1) else _UNROLL
        registers = in_order([code.take_sum() for _ in range(count)])
        finisher = each.after_loops(lambda: finishing(each))
        code.flush()
        for _, trips, pixels in tiles(self.length, self.pixels):
            with code.across(outputs, trips, pixels * self.pitch, rereads=True):
                sums = split(registers[: pixels * self.lanes], self.lanes)
                with code.parked(outputs):
                    code.load_sums(table, sums[0])
                    for index in range(self.lanes, pixels * self.lanes):
                        code.copy(registers[index], registers[index % self.lanes])
                    walk(code, inputs, self.axes, unroll, _Products(self, sums))
                    code.advance(inputs, pixels * self.step)
                with ExitStack() as lent:
                    for pointer in (inputs, table)[: self.lends]:
                        lent.enter_context(code.parked(pointer))
                    self._store(each, finisher(), sums)
                code.advance(outputs, pixels * self.pitch)
                code.advance(table, -WORD * (self.lanes + self.weight_words))
        return code.finish()

    def _store(
        self, each: Elements, finish: Callable[[Holder, int], Holder], sums: Sequence[Sequence[Register]]
    ) -> None:
        for pixel, totals in enumerate(sums):
            for lane, total in enumerate(totals):
                value, at = finish(each.at_hand(total), lane), pixel * self.pitch + lane * self.out_item
                each.code.store(value, each.code.arguments[1], at, each.stores[self.out_item])


@dataclass(frozen=True)
class _Products:
    strip: Strip
    sums: Sequence[Sequence[Register]]

    def __call__(self, code: Scalar, inputs: Register, offsets: Sequence[int]) -> None:
        strip, table = self.strip, code.arguments[2]
        room, count = len(self.sums) + strip.is_depthwise, len(offsets)
        taps = (
            code.words(table, count * strip.lanes, room)
            if strip.widened
            else code.bytes(table, count, strip.lanes, room)
        )
        with taps as weights:
            for offset in offsets:
                values = [self._values(code, inputs, offset + pixel * strip.step) for pixel in range(len(self.sums))]
                for lane, weight in enumerate(islice(weights, strip.lanes)):
                    for totals, own in zip(self.sums, values, strict=True):
                        code.multiply_add(totals[lane], weight, next(own))

    def _values(self, code: Scalar, inputs: Register, offset: int) -> Iterator[Holder]:
        """For each lane of a pixel."""
        strip = self.strip
        if not strip.is_depthwise:
            yield from [(code.load_byte if strip.item == 1 else code.load_half)(inputs, offset)] * strip.lanes
        elif strip.pitch % WORD:
            yield from (code.load_half(inputs, offset + 2 * lane) for lane in range(strip.lanes))
        else:
            for at in range(offset, offset + 2 * strip.lanes, WORD):
                yield from code.halves(inputs, at)
