"""An SVDF's filter over time. The whole state moves down by one, and each filter's newest value is scattered in."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.filters import bounds_of, filter_parameters, gain_of, is_filter, offsets_of, taps_by_unit
from tvmicro.kernels.helium.arithmetic import scaling_of
from tvmicro.kernels.helium.common import VECTOR, Helium, block_starts, predicated
from tvmicro.kernels.helium.layer import in_blocks
from tvmicro.kernels.helium.products import collect, multiply
from tvmicro.kernels.helium.rescale import Rescale
from tvmicro.kernels.helium.runs import Span, spans, store_name
from tvmicro.kernels.stream import Field, Run, Stream, as_words
from tvmicro.machine.assembly import WORD
from tvmicro.machine.isa.arm import EVEN, ODD
from tvmicro.machine.operands import Address, Holder, Region
from tvmicro.targets import Feature, Target

_MOST_BYTES = 64 * VECTOR  # of a unit's taps, so that a loop over four units reaches its start
_UNROLL = 4


@dataclass(frozen=True)
class HeliumHistory(Kernel):
    family = "history_helium"
    needs = Feature.HELIUM

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if is_filter(node) and node.output.dtype == np.int8 and taps_by_unit(node)[0].nbytes <= _MOST_BYTES:
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        code, run = _Filters(target, node), _run(node)
        code.shift()
        code.insert()
        code.add_up(run)
        return Built(code.finish(), (Stream(run),))


def _run(node: Node) -> Run:
    """A unit of less than a vector is read with what follows it, which meets zeros."""
    taps = np.ascontiguousarray(taps_by_unit(node)).view(np.uint8)
    blocks = taps if taps.shape[1] < VECTOR else in_blocks(taps, VECTOR).reshape(len(taps), -1)
    words, units = as_words(blocks), np.arange(len(taps) + -len(taps) % WORD).reshape(-1, WORD) % len(taps)
    return Run(
        len(units),
        taps=Field(WORD * words.shape[1], lambda: words[units]),
        offsets=Field(WORD, lambda: offsets_of(node)[units]),
    )


class _Filters(Helium):
    def __init__(self, target: Target, node: Node) -> None:
        super().__init__(target, "KERNEL", filter_parameters(node), "Moves each filter's values down, and sums them.")
        self._node, self._memory, self._item = node, node.inputs[3], node.inputs[3].dtype.itemsize
        self._features, self._state, self._out, self._next = self.arguments

    def shift(self) -> None:
        moved = self._memory.nbytes - self._item
        self.advance(self._state, self._item)
        for span in spans(self, moved, VECTOR, _UNROLL):
            span.write(span.read(self._state), self._next)
        self.advance(self._next, -moved)
        self.release(self._state)
        self.flush()

    def insert(self) -> None:
        pitch, store = self._node.inputs[1].value[0].nbytes, store_name(self._item, WORD)
        self.move(first := self.value(EVEN), 0)
        places = self.vector("vmul.i32", self.vector("vidup.u32", first, 1), self.constant(pitch))
        self.update("vadd.i32", places, self.constant(pitch - self._item))
        with self.borrow(2, ODD) as (stride, zero):
            self.move(stride, WORD * pitch)
            self.move(zero, self._memory.zero_point)
            for span in spans(self, self._node.inputs[0].size, WORD, 1, places):
                newest = self.vector("vadd.i32", span.read(self._features, self._item), zero)
                self.do(store if span.length == WORD else predicated(store), newest, Address(self._next, by=places))
                self.update("vadd.i32", places, stride)
        self.release(self._features)
        self.flush()

    def add_up(self, run: Run) -> None:
        result, size = self._node.output, taps_by_unit(self._node)[0].nbytes
        rescale = Rescale.of(scaling_of(gain_of(self._node), result.zero_point, *bounds_of(self._node)))
        weights = self.points(self.fetch(self.stacked_argument(4), self.take(ODD)), Region.WEIGHTS)
        numbers = [*(int(values[0]) for _, values in rescale.steps), *rescale.last_words]
        held = {number: self.kept(number, ODD) for number in list(dict.fromkeys(numbers))[: self.free(ODD)]}
        starts, pitch = block_starts(size), run.offset("offsets") // WORD

        def load(at: int) -> Holder:
            """Values by their offset, or taps by the complement of theirs."""
            if at < 0:
                return self.load_vector(weights, ~at)
            return (
                self.load_part(self._next, at) if size < VECTOR else self.load_vector(self._next, at, size % WORD == 0)
            )

        def tile(count: int) -> None:
            blocks, sums = itertools.product(range(count), enumerate(starts)), dict[int, Holder]()
            products = [(n, n * size + start, ~(n * pitch + VECTOR * block)) for n, (block, start) in blocks]
            multiply(self, sums, products, load, f"s{8 * self._item}")
            (total,) = collect(self, {n: sums[n % count] for n in range(WORD)})
            self.update("vadd.i32", total, self.load_vector(weights, run.offset("offsets")))
            words = (held.get(number) or self.constant(number) for number in numbers)
            list(rescale.run(self, [total], words))
            if count < WORD:
                self.mask(count, 32)
            Span(self, WORD, count).write(rescale.narrow(self, [total], words), self._out)
            self.advance(self._next, count * size)
            self.advance(weights, run.stride)

        with self.repeat(result.shape[0], rereads=True):
            if size < VECTOR:
                self.mask(size)
            if trips := result.shape[1] // WORD:
                with self.counted(trips):
                    tile(WORD)
            if rest := result.shape[1] % WORD:
                tile(rest)
            self.advance(weights, -run.tiles * run.stride)
