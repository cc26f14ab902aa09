"""Depthwise convolution of int16 data. Its vectors run along the channels."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.base import Built, RowKernel
from tvmicro.kernels.helium.common import VECTORS, Helium, block_starts
from tvmicro.kernels.helium.layer import VectorLayer, analysed
from tvmicro.kernels.helium.runs import load_name, store_name
from tvmicro.kernels.int8_c.windows import Taps
from tvmicro.kernels.nodes import interior_of, window_of
from tvmicro.kernels.source import ROW_PARAMETERS
from tvmicro.kernels.stream import Field, Run, Stream, as_words
from tvmicro.machine.assembly import WORD
from tvmicro.machine.expr import select
from tvmicro.machine.ir import Function
from tvmicro.machine.isa.arm import LOW, R
from tvmicro.machine.operands import Bank, Holder
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target

_ITEM = 2
_NOT_LR = Bank("core", *R)
_MOST_UNROLLED = 9  # taps


@dataclass(frozen=True)
class HeliumWideDepthwise(RowKernel):
    family = "depthwise16_helium"
    version = 2
    needs = Feature.HELIUM

    vectors: int

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        layer = VectorLayer.of(node) if isinstance(node.op, ops.Depthwise) else None
        if (
            layer
            and layer.item == _ITEM == node.output.dtype.itemsize
            and node.output.shape[3] == node.inputs[0].shape[3]
        ):
            yield from (cls(vectors) for vectors in (1, 2, 4) if WORD * vectors <= node.output.shape[3])

    @property
    def name(self) -> str:
        return f"{self.family}_{WORD * self.vectors}"

    @property
    def _lanes(self) -> int:
        """Of a load. Eight give one vector of sums for their even channels, and one for the odd."""
        return WORD * min(self.vectors, 2)

    def build(self, node: Node, target: Target) -> Built:
        code = Source("KERNEL", [*ROW_PARAMETERS, "const int32_t *weights", "void *scratch"])
        (arena, table, out, rows, weights, scratch), taps, run = code.arguments, Taps(code, node), self._run(node)
        places, pixel, count = code.let("places", scratch, "uintptr_t *"), node.output.strides[0], math.prod(taps.size)
        interior = interior_of(node) or range(1)  # without any, one pixel stands for them
        first, inner, width, zeros = interior.start, len(interior), node.output.shape[2], places + 2 * count
        parts = width - inner + 1
        with code.each("n", self.vectors * _ITEM) as n:
            code.set(zeros[n], 0)
        with code.each("y", rows, trips=node.output.shape[1], by_rows=True) as y, code.each("part", parts) as part:
            x = code.named("x", select(part > first, part + (inner - 1), part))
            for ky in taps.steps("ky", 0, unroll=False):
                row = code.let("row", table[y * taps.stride[0] + ky * taps.dilation[0]])
                for kx in taps.steps("kx", 1, unroll=False):
                    column, at = taps.left(x) + kx * taps.dilation[1], 2 * (ky * taps.size[1] + kx)
                    is_inside = code.let("is_inside", taps.is_inside(column) & (row >= 0), "uint32_t")
                    place = (arena + row + column * pixel).cast("uintptr_t")
                    code.set(places[at], select(is_inside, place, zeros.cast("uintptr_t")))
                    code.set(places[at + 1], is_inside)
            pixels = self._pixels(node, target, run, width / parts)
            code.call(pixels, places, weights, arena + out[y] + x * pixel, select(part.equals(first), inner, 1))
        return Built(code.finish(), (Stream(run),), WORD * (2 * count + self.vectors * _ITEM))

    def _run(self, node: Node) -> Run:
        layer, block = analysed(node), WORD * self.vectors
        starts = np.array(block_starts(node.output.shape[3], block))
        channels, ((_, bias), *steps) = np.add.outer(starts, np.arange(block)), layer.rescale().steps
        summed = channels.reshape(-1, WORD, self._lanes // WORD).swapaxes(1, 2).reshape(channels.shape)

        def taps() -> Array:
            return as_words(layer.quantized.matrix[channels].swapaxes(1, 2).reshape(len(starts), -1))

        return Run(
            len(starts),
            offset=Field(1, lambda: _ITEM * starts),
            bias=Field(block, lambda: bias[summed]),
            taps=Field(self.vectors * layer.quantized.depth, taps),
            parameters=Field(block * len(steps), lambda: np.hstack([values[summed] for _, values in steps])),
        )

    def _pixels(self, node: Node, target: Target, run: Run, trips: float) -> Function:
        parameters = "const uintptr_t *places", "const int32_t *weights", "uint8_t *to", "int32_t count"
        purpose = "Neighbouring pixels. Each tap has a place and a 1, or in the padding the place of zeros and a 0."
        code, rescale, window = (
            Helium(target, "KERNEL_pixels", parameters, purpose),
            analysed(node).rescale(),
            window_of(node),
        )
        (places, weights, to, count), pixel, lanes = code.arguments, node.output.strides[0], self._lanes
        (offset, source), along = (code.take(LOW) for _ in range(2)), code.kept(0)
        words, depth = [code.kept(word) for word in rescale.last_words], math.prod(window.size)
        unroll = max(n for n in range(1, _MOST_UNROLLED + 1) if depth % n == 0)
        with code.count_down(count, trips, rereads=True):
            with code.repeat(run.tiles, counter=LOW):
                code("add", code.read(weights), along, into=offset)
                sums = [code.read(weights, "vldrw.32", VECTORS) for _ in range(self.vectors)]
                with code.counted(depth // unroll, sums):
                    for _ in range(unroll):
                        self._add_tap(code, sums, offset, source)
                code.advance(places, -2 * WORD * depth)
                for (name, _), total in itertools.product(rescale.steps[1:], sums):
                    rescale.apply(code, name, total, code.read(weights, "vldrw.32", VECTORS), is_scalar=False)
                code("add", code("sub", offset, along), to, into=offset)
                for n in range(0, self.vectors, lanes // WORD):
                    result = rescale.narrow(code, sums[n : n + lanes // WORD], iter(words))
                    code.store(result, offset, n * WORD * _ITEM, store_name(_ITEM, lanes))
            code.advance(weights, -run.tiles * run.stride)
            code.advance(to, pixel)
            code.add(along, window.stride[1] * pixel, into=along)
        return code.finish()

    def _add_tap(self, code: Helium, sums: list[Holder], offset: Holder, source: Holder) -> None:
        (places, weights, *_), lanes, totals = code.arguments, self._lanes, iter(sums)
        with code.borrow(2, _NOT_LR) as (place, moves):
            code.transfer("ldr", [place, moves], places, 0)
            code("mla", offset, moves, place, into=source)
        code.advance(places, 2 * WORD)
        for first in range(0, WORD * self.vectors, lanes):
            values = code.load(source, first * _ITEM, load_name(_ITEM, lanes), VECTORS)
            factors = code.read(weights, load_name(1, lanes), VECTORS)
            for name in ["vmul.i32"] if lanes == WORD else ["vmullb.s16", "vmullt.s16"]:
                code.update("vadd.i32", next(totals), code.vector(name, values, factors))
