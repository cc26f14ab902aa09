"""Winograd's convolution, for windows of three taps at stride 1."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.base import Built
from tvmicro.kernels.float32.assembled import FpuProduct, HeliumProduct
from tvmicro.kernels.float32.common import FLOAT, floats_at, pointer_size, vector_type, vector_widths
from tvmicro.kernels.float32.patches import Patches
from tvmicro.kernels.float32.product import Product, ScalarProduct, Shape, VectorProduct
from tvmicro.kernels.float32.tiled import Tiled
from tvmicro.kernels.float32.transforms import TRANSFORMS, Transform
from tvmicro.kernels.nodes import own_shape, pool_of
from tvmicro.kernels.source import ROW_PARAMETERS
from tvmicro.kernels.stream import Field, Run, Stream
from tvmicro.machine.expr import Expr, minimum, select
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target

_CACHE_LINE = 64


def _pitch(floats: int, target: Target) -> int:
    """Of transformed patches. A power of two would put a whole tile into one set of the cache."""
    return floats + _CACHE_LINE // FLOAT if target.has(Feature.VECTOR) else floats


@dataclass(frozen=True)
class _Winograd(Tiled):
    """Each point of a transformed patch is one group of the product, and each patch one of its pixels."""

    fuses_residual = fuses_pool = True

    height: int  # of the outputs of one patch
    width: int
    compact: bool  # keep the plain weights, and transform a panel at a time for each block of patches

    @classmethod
    def _methods(cls, node: Node, op: ops.Conv) -> Iterator[tuple[int, int, bool]]:
        is_plain = op.groups == 1 and op.window.stride == op.window.dilation == (1, 1)
        if is_plain and not any(other.is_constant for other in node.inputs[3:]):
            sizes = (
                [outputs for outputs, taps in TRANSFORMS if taps == size and outputs <= length and outputs % pool == 0]
                for size, length, pool in zip(op.window.size, own_shape(node)[1:3], op.pool, strict=True)
            )
            for height, width in itertools.product(*sizes):
                if max(height, 2) <= width:
                    yield from ((height, width, compact) for compact in (False, True)[: 1 + (height == width)])

    def _blocks(self, node: Node, target: Target) -> tuple[int, ...]:
        if not self.compact:
            return super()._blocks(node, target)
        return () if node.output.shape[3] % self.channels else (1, 2, 4)

    @property
    def _is_small(self) -> bool:
        return self.compact and self.block == 1

    def _is_promising(self, node: Node) -> bool:
        """No patch of one row where it could have more. Narrow patches save RAM, so they have the least block."""
        is_widest = self.width == 4 or own_shape(node)[2] < 4
        is_flat = self.height == 1 and node.inputs[1].shape[1] > 1 and own_shape(node)[1] > 1
        return not is_flat and (is_widest or self.block == 1 or not self.compact)

    def _transforms(self, node: Node) -> tuple[Transform, Transform]:
        return TRANSFORMS[self.height, node.inputs[1].shape[1]], TRANSFORMS[self.width, node.inputs[1].shape[2]]

    def _problem(self, node: Node, op: ops.Conv) -> tuple[Shape, int]:
        (_, height, width, outputs), (down, across) = own_shape(node), self._transforms(node)
        outputs = self.channels if self.compact else outputs
        shape = Shape(1, node.inputs[0].shape[3], outputs, down.points * across.points, ops.Clamp(), biased=False)
        return shape, -(-height // self.height) * -(-width // self.width)

    def _band(self, node: Node) -> int:
        (_, height, width, _), slots = own_shape(node), self.block * self.pixels
        return min(height, self.height * slots // math.gcd(-(-width // self.width), slots)) // pool_of(node)[0]

    @property
    def name(self) -> str:
        return f"{super().name}_f{self.height}x{self.width}{'_compact' if self.compact else ''}"

    def _weights(self, node: Node, product: Product) -> Array:
        weights = node.inputs[1].value
        if self.compact:
            return weights.reshape(-1, self.channels, 9, weights.shape[3]).transpose(0, 3, 2, 1).ravel()
        down, across = (np.divide(np.transpose(axis.weights), axis.divisors) for axis in self._transforms(node))
        return product.pack(np.einsum("ya,xb,oyxi->aboi", down, across, weights, optimize=True))

    def build(self, node: Node, target: Target) -> Built:
        assert isinstance(node.op, ops.Conv)
        (product, total), slots = self._product(node, target), self.block * self.pixels
        shape, per_row = product.shape, -(-own_shape(node)[2] // self.width)
        lanes = vector_widths(math.gcd(shape.depth, shape.outputs), target)[0] if self.lanes > 1 else 1
        helium, size = target if Feature.HELIUM in self.needs else None, (self.height, self.width)
        patches = Patches(node.inputs[0].shape[1:], *self._transforms(node), size, self.compact, lanes, helium)
        pitches = [_pitch(shape.groups * count, target) for count in (shape.depth, shape.outputs)]
        other = ["const int32_t *other"] if node.op.residual else []
        constants = "const float *weights", "const float *bias"
        code = Source("KERNEL", [*ROW_PARAMETERS[:2], *other, *ROW_PARAMETERS[2:], *constants, "void *scratch"])
        arena, table, *outputs, rows, weights, bias, scratch = code.arguments
        sources = code.let("from", scratch, "const float **")
        targets = code.let("to", (sources + slots).cast("float **"))
        rest = code.let("rest", (targets + slots).cast("uint8_t *"))
        inputs = code.let(
            "inputs", floats_at(rest + (_CACHE_LINE - rest.cast("uintptr_t") % _CACHE_LINE) % _CACHE_LINE)
        )
        products, spare = inputs + slots * pitches[0], inputs + slots * sum(pitches)
        (tall, wide), own_rows = node.op.pool, code.named("own_rows", rows * node.op.pool[0])
        wanted, blocks = code.let("patches", (own_rows + self.height - 1) // self.height * per_row), -(-total // slots)
        with code.each("done", wanted, slots, trips=blocks, rereads=True, by_rows=True) as done:
            count, usual = code.let("count", minimum(wanted - done, slots)), total / blocks

            def each_patch() -> Iterator[tuple[Expr, Expr, Expr]]:
                with code.each("slot", count, trips=usual) as slot:
                    yield (
                        slot,
                        code.named("y", (done + slot) // per_row * self.height),
                        (done + slot) % per_row * self.width,
                    )

            with code.each("n", slots) as slot:
                code.set(sources[slot], inputs + select(slot < count, slot, 0) * pitches[0])
                code.set(targets[slot], products + slot * pitches[1])
            for slot, y, x in each_patch():
                (height, _), left = node.op.window.size, x - node.op.window.before[1]
                code.call(
                    patches.enter(),
                    arena,
                    table + y,
                    own_rows - y + height - 1,
                    left,
                    spare,
                    inputs + slot * pitches[0],
                )
            with code.each("c", node.output.shape[3], shape.outputs) as c:
                if self.compact:
                    code.call(patches.expand(shape.outputs), weights + c * (9 * shape.depth), spare)
                    with code.each("first", count, self.pixels, trips=-(-total // self.pixels) / blocks) as first:
                        product.call(code, sources + first, targets + first, spare, 1)
                else:
                    product.call(code, sources, targets, weights, (count + self.pixels - 1) // self.pixels, self.block)
                for slot, y, x in each_patch():
                    tables = (table + y // tall for table in outputs)
                    code.call(
                        patches.leave(node.op, node.output.shape[1:], shape.outputs),
                        arena + c * FLOAT,
                        *tables,
                        rows - y // tall,
                        x // wide,
                        bias + c,
                        targets[slot],
                        spare,
                    )
        words = node.inputs[1].size if self.compact else product.weight_bytes // FLOAT
        stream = Stream(Run(1, weights=Field(words, lambda: self._weights(node, product))), dtype=np.float32)
        # The same room holds padded rows, then a panel's weights, and on Helium what is between the two axes.
        floats = shape.groups * (max(2 * shape.depth, shape.outputs) if helium else shape.depth)
        room = max(product.weight_bytes if self.compact else 0, FLOAT * floats)
        room += slots * (2 * pointer_size(target) + FLOAT * sum(pitches)) + _CACHE_LINE
        helpers = tuple(dict.fromkeys((*product.helpers, vector_type(lanes))))
        return Built(code.finish(), (stream, node.inputs[2].value), room, self._band(node), helpers)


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
    version = 2
    needs = Feature.FPU
    product = FpuProduct


@dataclass(frozen=True)
class HeliumWinograd(_Winograd):
    family = "winograd_f32_helium"
    version = 3
    needs = Feature.HELIUM
    product = HeliumProduct
    fuses_pool = False  # the registers hold the terms of only one row, and a pooling of its own takes 2% of the time
