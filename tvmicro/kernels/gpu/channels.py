"""Depthwise convolutions and pooling, where each channel has a window of its own. An item takes a vector of them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.gpu.common import BIAS, DATA, RESULT, clamped, finish, has_weights, launching, widths
from tvmicro.kernels.gpu.windows import Window
from tvmicro.kernels.nodes import window_of
from tvmicro.machine.expr import Expr, all_of, binary, constant, floats, variable
from tvmicro.machine.gpu import PLAIN_GROUP, Item, at_least, load, splat
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Region
from tvmicro.targets import Feature, Target


@dataclass(frozen=True)
class _ByChannels(Kernel):
    needs = Feature.GPU

    pixels: int  # that an item computes
    width: int
    group: int

    @classmethod
    def _choices(cls, node: Node, target: Target) -> Iterator[Self]:
        for width in dict.fromkeys([*widths(node.output.shape[3], target), 1]):
            yield from (cls(pixels, width, group) for pixels in (1, 4) for group in (PLAIN_GROUP, 256))

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        return (k for k in cls.candidates(node, target) if k.group == PLAIN_GROUP and k.width <= 8)

    def _each_pixel(self, code: Item, node: Node, compute: Callable[[Expr, Expr], None]) -> Function:
        pixels, vectors = math.prod(node.output.shape[:3]), node.output.shape[3] // self.width
        vector, run = code.coordinates(code.index, vector=vectors, run=-(-pixels // self.pixels))
        with code.each("step", self.pixels) as step:
            pixel = code.named("pixel", run * self.pixels + step)
            with code.when(pixel < pixels, 1):
                compute(pixel, vector)
        return code.spread(-(-pixels // self.pixels) * vectors, self.group)

    def _taps(self, code: Item, node: Node, pixel: Expr, vector: Expr) -> Iterator[tuple[Expr, Expr]]:
        """Yields once, inside the loop over the taps that are not padding: the tap, and its values."""
        window = Window(code, node, pixel)
        with code.each("tap", math.prod(window_of(node).size)) as tap:
            at, inside = window.tap(tap)
            with code.when(all_of(*inside) if inside else None, 0.9):
                yield tap, code.let("tapped", load(at + vector * self.width, self.width))


@dataclass(frozen=True)
class GpuDepthwise(_ByChannels):
    family = "depthwise_gpu"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Depthwise) and has_weights(node) and node.inputs[0].shape[3] == node.output.shape[3]:
            yield from cls._choices(node, target)

    def build(self, node: Node, target: Target) -> Built:
        weights = variable("weights", f"const {floats(self.width)} *", Region.WEIGHTS)
        code, vectors = Item("depthwise", [DATA, RESULT, weights, BIAS]), node.output.shape[3] // self.width

        def compute(pixel: Expr, vector: Expr) -> None:
            total = code.let("sum", splat(0, self.width))
            for tap, values in self._taps(code, node, pixel, vector):
                code.set(total, total + values * weights[tap * vectors + vector])
            finish(code, node, total, pixel, vector * self.width)

        function = self._each_pixel(code, node, compute)
        return launching(node, [function], {weights: node.inputs[1].value, BIAS: node.inputs[2].value})


@dataclass(frozen=True)
class GpuPool(_ByChannels):
    family = "pool_gpu"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Pool) and node.activations and node.output.dtype == np.float32 and node.output.size:
            yield from cls._choices(node, target)

    def build(self, node: Node, target: Target) -> Built:
        code, op = Item("pool", [DATA, RESULT]), node.op
        assert isinstance(op, ops.Pool)

        def compute(pixel: Expr, vector: Expr) -> None:
            if op.kind == "max_pool":
                pooled = code.let("best", splat(-math.inf, self.width))
                for _, values in self._taps(code, node, pixel, vector):
                    code.set(pooled, at_least(pooled, values))
            else:
                pooled, count = code.let("mean", splat(0, self.width)), code.let("count", 0)
                for _, values in self._taps(code, node, pixel, vector):
                    code.set(pooled, pooled + values)
                    code.set(count, count + 1)
                code.set(pooled, pooled * binary("/", constant(1, "float"), count))
            code.store(clamped(pooled, op.clamp), RESULT + (pixel * node.output.shape[3] + vector * self.width))

        return launching(node, [self._each_pixel(code, node, compute)], {})
