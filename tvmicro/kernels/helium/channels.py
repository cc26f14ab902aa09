"""Depthwise convolution of int16 data. A vector holds four neighbouring channels."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.base import Built, RowKernel
from tvmicro.kernels.helium.common import VECTOR, VECTORS, Helium, block_starts
from tvmicro.kernels.helium.layer import VectorLayer, analysed
from tvmicro.kernels.helium.runs import load_name, store_name
from tvmicro.kernels.int8_c.windows import Taps
from tvmicro.kernels.nodes import window_of
from tvmicro.kernels.source import ROW_PARAMETERS
from tvmicro.kernels.stream import Field, Run, Stream, as_words
from tvmicro.machine.assembly import WORD
from tvmicro.machine.expr import select
from tvmicro.machine.ir import Function
from tvmicro.machine.isa.arm import LOW
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target

_ITEM = 2


@dataclass(frozen=True)
class HeliumWideDepthwise(RowKernel):
    family = "depthwise16_helium"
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

    def build(self, node: Node, target: Target) -> Built:
        code = Source("KERNEL", [*ROW_PARAMETERS, "const int32_t *weights", "void *scratch"])
        (arena, table, out, rows, weights, scratch), taps, run = code.arguments, Taps(code, node), self._run(node)
        places, pixel = code.let("places", scratch, "const uint8_t **"), node.output.strides[0]
        with (
            code.each("y", rows, trips=node.output.shape[1], by_rows=True) as y,
            code.each("x", node.output.shape[2]) as x,
        ):
            for ky in taps.steps("ky", 0, unroll=False):
                row = code.let("row", table[y * taps.stride[0] + ky * taps.dilation[0]])
                for kx in taps.steps("kx", 1, unroll=False):
                    column = taps.left(x) + kx * taps.dilation[1]
                    place = select(taps.is_inside(column) & (row >= 0), arena + row + column * pixel, 0)
                    code.set(places[ky * taps.size[1] + kx], place)
            code.call(self._pixel(node, target, run), places, weights, arena + out[y] + x * pixel)
        return Built(code.finish(), (Stream(run),), WORD * taps.size[0] * taps.size[1])

    def _run(self, node: Node) -> Run:
        layer, block = analysed(node), WORD * self.vectors
        starts = np.array(block_starts(node.output.shape[3], block))
        channels, steps = np.add.outer(starts, np.arange(block)), layer.rescale().steps

        def taps() -> Array:
            return as_words(layer.quantized.matrix[channels].swapaxes(1, 2).reshape(len(starts), -1))

        return Run(
            len(starts),
            offset=Field(1, lambda: _ITEM * starts),
            taps=Field(self.vectors * layer.quantized.depth, taps),
            parameters=Field(block * len(steps), lambda: np.hstack([values[channels] for _, values in steps])),
        )

    def _pixel(self, node: Node, target: Target, run: Run) -> Function:
        parameters = "const uint8_t **places", "const int32_t *weights", "uint8_t *to"
        code = Helium(
            target, "KERNEL_pixel", parameters, "One pixel. Each tap has a place, which is null in the padding."
        )
        (places, weights, to), rescale, size = code.arguments, analysed(node).rescale(), window_of(node).size
        offset, source, counter = (code.take(LOW) for _ in range(3))
        code.move(counter, run.tiles)
        with code.count_down(counter, run.tiles):
            code.read(weights, into=offset)
            sums = [code.filled(0) for _ in range(self.vectors)]
            with code.counted(size[0] * size[1], sums):
                with code.when(code.compare(code.read(places, into=source), "!=", 0), 0.9, sums):
                    code.do("add", source, offset)
                    for n, total in enumerate(sums):
                        values = code.load(source, n * WORD * _ITEM, load_name(_ITEM, WORD), VECTORS)
                        factors = code.load(weights, n * WORD, load_name(1, WORD), VECTORS)
                        code.update("vadd.i32", total, code.vector("vmul.i32", values, factors))
                code.advance(weights, WORD * self.vectors)
            code.advance(places, -WORD * size[0] * size[1])
            for (name, _), total in itertools.product(rescale.steps, sums):
                rescale.apply(code, name, total, code.load_vector(weights), is_scalar=False)
                code.advance(weights, VECTOR)
            code.do("add", offset, to)
            for n, total in enumerate(sums):
                result = rescale.narrow(code, [total], map(code.constant, rescale.last_words))
                code.store(result, offset, n * WORD * _ITEM, store_name(_ITEM, WORD))
        return code.finish()
