"""Convolutions and dense layers of any window, read in place or copied into patches."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Code, Cost
from tvmicro.kernels.float32.assembled import FpuProduct, HeliumProduct
from tvmicro.kernels.float32.common import FLOAT, POINTER, core, source
from tvmicro.kernels.float32.product import ScalarProduct, Shape, VectorProduct
from tvmicro.kernels.float32.tiled import Tiled
from tvmicro.targets import Feature, Target


@dataclass(frozen=True)
class _Convolution(Tiled):
    im2col: bool

    @classmethod
    def _methods(cls, node: Node, op: ops.Conv) -> Iterator[tuple[bool]]:
        yield (False,)
        if op.groups == 1 and op.window.size != (1, 1):
            yield (True,)

    def _problem(self, node: Node, op: ops.Conv) -> tuple[Shape, int]:
        outputs, height, width, depth = node.inputs[1].shape
        runs, depth = (1, height * width * depth) if self.im2col else (height * width, depth)
        skips = not self.im2col and any(op.window.before + op.window.after)
        shape = Shape(runs, depth, outputs // op.groups, op.groups, op.clamp, skips=skips)
        return shape, math.prod(node.output.shape[1:3])

    @property
    def name(self) -> str:
        return super().name + "_im2col" * self.im2col

    def cost(self, node: Node, target: Target) -> Cost:
        assert isinstance(node.op, ops.Conv)
        (product, pixels), window = self._product(node, target), node.op.window
        shape, multiplying = product.shape, product.cost(pixels, self.block)
        (batch, height, width, _), unit = node.output.shape, core(target)
        share = 1.0
        if shape.skips and width % self.pixels == 0:
            rows = np.add.outer(np.arange(height) * window.stride[0], np.arange(window.size[0]) * window.dilation[0])
            share = float(np.mean((rows >= window.before[0]) & (rows < window.before[0] + node.inputs[0].shape[1])))
        copying = 20 * window.size[0] + 2 * unit.load * shape.depth
        gathering = 20 + (copying if self.im2col else (6 + 4 * unit.load) * shape.runs)
        slot = POINTER * (shape.runs + 1) + FLOAT * shape.depth * self.im2col
        return Cost(
            batch * (multiplying.cycles * share + pixels * gathering),
            multiplying.flash + 400 + FLOAT * node.inputs[0].shape[3] * shape.skips,
            scratch=self.block * self.pixels * slot,
            stack=multiplying.stack + 128,
            call_cycles=50,
            band=min(height, self.block * self.pixels // math.gcd(width, self.block * self.pixels)),
        )

    def generate(self, node: Node, target: Target) -> Code:
        assert isinstance(node.op, ops.Conv)
        (product, _), (data, weights, bias) = self._product(node, target), node.inputs
        driver = source(
            "convolution",
            1,
            kernel=self,
            shape=product.shape,
            window=node.op.window,
            data=data,
            result=node.output,
        )
        zeros = (np.zeros(data.shape[3], np.float32),) * product.shape.skips
        return Code(f"{product.source()}\n{driver}", (product.pack(weights.value, bias.value), *zeros), product.helpers)


@dataclass(frozen=True)
class ScalarConv(_Convolution):
    family = "conv_f32_c"
    product = ScalarProduct


@dataclass(frozen=True)
class VectorConv(_Convolution):
    family = "conv_f32_vector"
    needs = Feature.VECTOR
    product = VectorProduct


@dataclass(frozen=True)
class FpuConv(_Convolution):
    family = "conv_f32_fpu"
    needs = Feature.FPU
    product = FpuProduct


@dataclass(frozen=True)
class HeliumConv(_Convolution):
    family = "conv_f32_helium"
    needs = Feature.HELIUM
    product = HeliumProduct
