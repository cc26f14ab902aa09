"""Winograd's convolution, for windows of three taps at stride 1."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.base import Code, Cost
from tvmicro.kernels.float32.assembled import FpuProduct, HeliumProduct
from tvmicro.kernels.float32.common import FLOAT, POINTER, clamp_steps, core, source, vector_type, vector_widths
from tvmicro.kernels.float32.product import Product, ScalarProduct, Shape, VectorProduct
from tvmicro.kernels.float32.tiled import Tiled
from tvmicro.kernels.float32.transforms import TRANSFORMS, Transform
from tvmicro.targets import Feature, Target

_CACHE_LINE = 64


def _pitch(floats: int, target: Target) -> int:
    """Of transformed patches. A power of two would put a whole tile into one set of the cache."""
    return floats + _CACHE_LINE // FLOAT * target.has(Feature.VECTOR)


@dataclass(frozen=True)
class _Winograd(Tiled):
    """Each point of a transformed patch is one group of the product, and each patch one of its pixels."""

    fuses_residual = True

    height: int  # of the outputs of one patch
    width: int
    compact: bool  # keep the plain weights, and transform a panel at a time for each block of patches

    @classmethod
    def _methods(cls, node: Node, op: ops.Conv) -> Iterator[tuple[int, int, bool]]:
        is_plain = op.groups == 1 and op.window.stride == op.window.dilation == (1, 1)
        if is_plain and not any(other.is_constant for other in node.inputs[3:]):
            sizes = (
                [outputs for outputs, taps in TRANSFORMS if taps == size and outputs <= length]
                for size, length in zip(op.window.size, node.output.shape[1:3], strict=True)
            )
            for height, width in itertools.product(*sizes):
                if max(height, 2) <= width:
                    yield from ((height, width, compact) for compact in (False, True)[: 1 + (height == width)])

    def _blocks(self, node: Node) -> tuple[int, ...]:
        if not self.compact:
            return super()._blocks(node)
        return () if node.output.shape[3] % self.channels else (1, 2, 4)

    def _transforms(self, node: Node) -> tuple[Transform, Transform]:
        return TRANSFORMS[self.height, node.inputs[1].shape[1]], TRANSFORMS[self.width, node.inputs[1].shape[2]]

    def _problem(self, node: Node, op: ops.Conv) -> tuple[Shape, int]:
        (_, height, width, outputs), (down, across) = node.output.shape, self._transforms(node)
        points = len(down.inputs) * len(across.inputs)
        shape = Shape(1, node.inputs[0].shape[3], outputs, points, ops.Clamp(), biased=False)
        return shape, -(-height // self.height) * -(-width // self.width)

    def _product(self, node: Node, target: Target) -> tuple[Product, int]:
        product, patches = super()._product(node, target)
        if self.compact:
            product = replace(product, shape=replace(product.shape, outputs=self.channels))
        return product, patches

    @property
    def name(self) -> str:
        return f"{super().name}_f{self.height}x{self.width}{'_compact' * self.compact}"

    def _lanes(self, shape: Shape, target: Target) -> int:
        return vector_widths(math.gcd(shape.depth, shape.outputs), target)[0] if self.lanes > 1 else 1

    def _transform_costs(self, node: Node, target: Target, shape: Shape) -> tuple[float, float, int]:
        """The cycles for one patch, those for all weights, and the bytes of code."""
        assert isinstance(node.op, ops.Conv)
        (down, across), unit, outputs = self._transforms(node), core(target), node.output.shape[3]
        operations = down.operations * len(across.inputs) + across.operations * len(down.inputs)
        each = 4.0 * len(clamp_steps(node.op.clamp))
        each += 2.5 + 4 * len(clamp_steps(node.op.residual.clamp)) if node.op.residual else 0
        finishing, moving = self.height * self.width * each, shape.groups * (2 * unit.load + 2 * (unit.lanes > 1))
        patch = (shape.depth + outputs) * (operations * unit.add + moving) + outputs * finishing * unit.add
        filters = shape.depth * outputs * (0.3 * operations * unit.add + 0.75 * moving) * self.compact
        code = (4 if unit.add <= 1 else 16) * ((operations + shape.groups) * (2 + self.compact / 2) + finishing)
        lanes = self._lanes(shape, target)
        return patch / lanes + 150 + 60 * outputs / shape.outputs, filters / lanes, 800 + int(code)

    def cost(self, node: Node, target: Target) -> Cost:
        (product, patches), (batch, height, width, outputs) = self._product(node, target), node.output.shape
        shape, multiplying, slots = product.shape, product.cost(patches, self.block), self.block * self.pixels
        (patch, filters, code), panels = self._transform_costs(node, target, shape), outputs // shape.outputs
        weights = node.inputs[1].nbytes - product.weight_bytes if self.compact else 0
        floats = sum(_pitch(shape.groups * count, target) for count in (shape.depth, shape.outputs))
        # The same room first holds padded rows, and then a panel's weights.
        spare = product.weight_bytes if self.compact else FLOAT * shape.groups * shape.depth
        return Cost(
            batch * (panels * multiplying.cycles + patches * patch + -(-patches // slots) * filters),
            multiplying.flash + weights + FLOAT * outputs + code,
            scratch=slots * (2 * POINTER + FLOAT * floats) + spare + _CACHE_LINE,
            stack=multiplying.stack + 256 + 3 * FLOAT * shape.groups * self._lanes(shape, target),
            call_cycles=60 + 10 * slots,
            band=min(height, self.height * slots // math.gcd(-(-width // self.width), slots)),
        )

    def _weights(self, node: Node, product: Product) -> Array:
        weights = node.inputs[1].value
        if self.compact:
            return weights.reshape(-1, self.channels, 9, weights.shape[3]).transpose(0, 3, 2, 1).ravel()
        down, across = (np.divide(np.transpose(axis.weights), axis.divisors) for axis in self._transforms(node))
        return product.pack(np.einsum("ya,xb,oyxi->aboi", down, across, weights, optimize=True))

    def generate(self, node: Node, target: Target) -> Code:
        assert isinstance(node.op, ops.Conv)
        (product, _), (down, across) = self._product(node, target), self._transforms(node)
        shape, lanes = product.shape, self._lanes(product.shape, target)
        driver = source(
            "winograd",
            lanes,
            op=node.op,
            kernel=self,
            down=down,
            across=across,
            data=node.inputs[0],
            result=node.output,
            panel=shape.outputs,
            in_pitch=_pitch(shape.groups * shape.depth, target),
            out_pitch=_pitch(shape.groups * shape.outputs, target),
        )
        helpers = tuple(dict.fromkeys((*product.helpers, vector_type(lanes))))
        return Code(f"{product.source()}\n{driver}", (self._weights(node, product), node.inputs[2].value), helpers)


@dataclass(frozen=True)
class ScalarWinograd(_Winograd):
    family = "winograd_f32_c"
    product = ScalarProduct


@dataclass(frozen=True)
class VectorWinograd(_Winograd):
    family = "winograd_f32_vector"
    needs = Feature.VECTOR
    product = VectorProduct


@dataclass(frozen=True)
class FpuWinograd(_Winograd):
    family = "winograd_f32_fpu"
    needs = Feature.FPU
    product = FpuProduct


@dataclass(frozen=True)
class HeliumWinograd(_Winograd):
    family = "winograd_f32_helium"
    needs = Feature.HELIUM
    product = HeliumProduct
