"""Winograd's convolution for three taps at stride 1, with the weights transformed at compile time."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Code, Cost
from tvmicro.kernels.float32.assembled import FpuProduct, HeliumProduct
from tvmicro.kernels.float32.common import FLOAT, POINTER, clamp_steps, core, source, vector_type, vector_widths
from tvmicro.kernels.float32.product import ScalarProduct, Shape, VectorProduct
from tvmicro.kernels.float32.tiled import Tiled
from tvmicro.targets import Feature, Target


@dataclass(frozen=True)
class Transform:
    """Along one axis. The formulas repeat their common terms, which the C compiler then shares."""

    weights: tuple[tuple[float, ...], ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    operations: int  # in each of the two sets of formulas, roughly


TRANSFORMS = {  # by (outputs, taps)
    (1, 1): Transform(((1,),), ("{0}",), ("{0}",), 0),
    (1, 3): Transform(((1, 0, 0), (0, 1, 0), (0, 0, 1)), ("{0}", "{1}", "{2}"), ("{0} + {1} + {2}",), 1),
    (2, 3): Transform(
        ((1, 0, 0), (1 / 2, 1 / 2, 1 / 2), (1 / 2, -1 / 2, 1 / 2), (0, 0, 1)),
        ("{0} - {2}", "{1} + {2}", "{2} - {1}", "{1} - {3}"),
        ("{0} + {1} + {2}", "{1} - {2} - {3}"),
        4,
    ),
    (4, 3): Transform(
        (
            (1 / 4, 0, 0),
            (-1 / 6, -1 / 6, -1 / 6),
            (-1 / 6, 1 / 6, -1 / 6),
            (1 / 24, 1 / 12, 1 / 6),
            (1 / 24, -1 / 12, 1 / 6),
            (0, 0, 1),
        ),
        (
            "({4} - {2}) + 4.0f * ({0} - {2})",
            "({4} - 4.0f * {2}) + ({3} - 4.0f * {1})",
            "({4} - 4.0f * {2}) - ({3} - 4.0f * {1})",
            "({4} - {2}) + 2.0f * ({3} - {1})",
            "({4} - {2}) - 2.0f * ({3} - {1})",
            "({5} - {3}) - 4.0f * ({3} - {1})",
        ),
        (
            "({1} + {2}) + ({3} + {4}) + {0}",
            "({1} - {2}) + 2.0f * ({3} - {4})",
            "({1} + {2}) + 4.0f * ({3} + {4})",
            "({1} - {2}) + 8.0f * ({3} - {4}) + {5}",
        ),
        20,
    ),
}


def _pitch(floats: int, target: Target) -> int:
    """Of transformed patches. A power of two would put a whole tile into one set of the cache."""
    return floats + 16 * target.has(Feature.VECTOR)


@dataclass(frozen=True)
class _Winograd(Tiled):
    """Each point of a transformed patch is one group of the product, and each patch one of its pixels."""

    height: int  # of the outputs of one patch
    width: int

    @classmethod
    def _methods(cls, node: Node, op: ops.Conv) -> Iterator[tuple[int, int]]:
        if op.groups == 1 and op.window.stride == op.window.dilation == (1, 1):
            sizes = (
                [outputs for outputs, taps in TRANSFORMS if taps == size and outputs <= length]
                for size, length in zip(op.window.size, node.output.shape[1:3], strict=True)
            )
            yield from ((height, width) for height, width in itertools.product(*sizes) if max(height, 2) <= width)

    def _transforms(self, node: Node) -> tuple[Transform, Transform]:
        return TRANSFORMS[self.height, node.inputs[1].shape[1]], TRANSFORMS[self.width, node.inputs[1].shape[2]]

    def _problem(self, node: Node, op: ops.Conv) -> tuple[Shape, int]:
        (_, height, width, outputs), (down, across) = node.output.shape, self._transforms(node)
        shape = Shape(
            1, node.inputs[0].shape[3], outputs, len(down.inputs) * len(across.inputs), ops.Clamp(), biased=False
        )
        return shape, -(-height // self.height) * -(-width // self.width)

    @property
    def name(self) -> str:
        return f"{super().name}_f{self.height}x{self.width}"

    def _lanes(self, shape: Shape, target: Target) -> int:
        return vector_widths(math.gcd(shape.depth, shape.outputs), target)[0] if self.lanes > 1 else 1

    def cost(self, node: Node, target: Target) -> Cost:
        assert isinstance(node.op, ops.Conv)
        (product, patches), (down, across), unit = self._product(node, target), self._transforms(node), core(target)
        shape, multiplying, slots = product.shape, product.cost(patches, self.block), self.block * self.pixels
        batch, height, width, _ = node.output.shape
        operations = down.operations * len(across.inputs) + across.operations * len(down.inputs)
        clamping = 4 * self.height * self.width * len(clamp_steps(node.op.clamp))
        moving = shape.groups * (3 * unit.load + 2 * (shape.groups > unit.registers) + 6 * (unit.lanes > 1))
        vectors = (shape.depth + shape.outputs) / self._lanes(shape, target)
        transforming = vectors * ((operations + clamping / 2) * unit.add + moving) + 60 + 15 * len(down.inputs)
        floats = sum(_pitch(shape.groups * count, target) for count in (shape.depth, shape.outputs))
        per_row = -(-width // self.width)
        return Cost(
            batch * (multiplying.cycles + patches * transforming),
            multiplying.flash
            + FLOAT * shape.outputs
            + 700
            + (6 if unit.add <= 1 else 24) * (2 * operations + 4 * shape.groups),
            scratch=slots * (2 * POINTER + FLOAT * floats) + FLOAT * shape.groups * shape.depth + 64,
            stack=multiplying.stack + 256 + 3 * FLOAT * shape.groups * self.lanes,
            call_cycles=60 + 10 * slots,
            band=min(height, self.height * slots // math.gcd(per_row, slots)),
        )

    def generate(self, node: Node, target: Target) -> Code:
        assert isinstance(node.op, ops.Conv)
        (product, _), (down, across) = self._product(node, target), self._transforms(node)
        (data, weights, bias), shape = node.inputs, product.shape
        lanes = self._lanes(shape, target)
        driver = source(
            "winograd",
            lanes,
            node.op.clamp,
            kernel=self,
            down=down,
            across=across,
            window=node.op.window,
            data=data,
            result=node.output,
            in_pitch=_pitch(shape.groups * shape.depth, target),
            out_pitch=_pitch(shape.groups * shape.outputs, target),
        )
        transformed = np.einsum("ay,bx,oyxi->aboi", down.weights, across.weights, weights.value, optimize=True)
        helpers = tuple(dict.fromkeys((*product.helpers, vector_type(lanes))))
        return Code(f"{product.source()}\n{driver}", (product.pack(transformed), bias.value), helpers)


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
