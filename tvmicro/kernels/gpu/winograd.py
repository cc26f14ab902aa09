"""3×3 convolutions in three launches: patches are transformed, multiplied point by point, and transformed back.

The weights are transformed at compile time. The scratch memory has a matrix of patches for each point, and then one of
products for each.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from operator import add
from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from tvmicro.graph import Array, Node
from tvmicro.kernels.base import Built
from tvmicro.kernels.gpu.common import BIAS, DATA, SCRATCH, Constants, finish, launching, operands, widths
from tvmicro.kernels.gpu.convolution import is_plain_convolution
from tvmicro.kernels.gpu.product import Product, Shape
from tvmicro.kernels.nodes import window_of
from tvmicro.machine.expr import Expr, all_of, constant, select
from tvmicro.machine.gpu import Item, load, splat
from tvmicro.machine.ir import Function
from tvmicro.targets import Target

_TAPS = 3
_POINTS = (0, 1, -1, 2, -2)  # and infinity
_LEAST_CHANNELS = 8
_GAP = 16  # floats between the points' matrices, so that they do not share the sets of a cache


class _Matrices(NamedTuple):
    data: Array
    weights: Array
    results: Array


@cache
def _matrices(outputs: int) -> _Matrices:
    """Along one axis, by Toom and Cook's construction: evaluate polynomials at some points, and interpolate."""
    points = np.array(_POINTS[: outputs + _TAPS - 2], float)
    others = [np.delete(points, index) for index in range(len(points))]
    data = np.array([*(np.append(polyfromroots(roots), 0) for roots in others), polyfromroots(points)])
    divisors = [*(np.prod(point - roots) for point, roots in zip(points, others, strict=True)), 1]

    def evaluating(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    return _Matrices(data, evaluating(_TAPS) / np.c_[divisors], evaluating(outputs).T)


def _transformed(code: Item, matrix: Array, patch: Sequence[Sequence[Expr]]) -> list[list[Expr]]:
    """matrix × patch × the transposed matrix."""

    def mixed(factors: Array, values: Sequence[Expr]) -> Expr:
        terms = (v if f == 1 else v * constant(f, "float") for f, v in zip(factors, values, strict=True) if f)
        return code.let("mixed", reduce(add, terms))

    half = [[mixed(factors, column) for column in zip(*patch, strict=True)] for factors in matrix]
    return [[mixed(factors, row) for factors in matrix] for row in half]


@dataclass(frozen=True)
class _Patches:
    """A node's output in squares of `size` pixels."""

    node: Node
    size: int

    @property
    def side(self) -> int:
        return self.size + _TAPS - 1

    @property
    def counts(self) -> dict[str, int]:
        images, height, width, _ = self.node.output.shape
        return {"x": -(-width // self.size), "y": -(-height // self.size), "image": images}

    @property
    def shape(self) -> Shape:
        return Shape(self.side**2, math.prod(self.counts.values()), 1, *self.node.inputs[1].shape[::-3])

    def operand(self, point: Expr | int, patch: Expr | int) -> Expr:
        return SCRATCH + point * (self.shape.rows * self.shape.depth + _GAP) + patch * self.shape.depth

    def product(self, point: Expr | int, patch: Expr | int) -> Expr:
        start = self.operand(self.side**2, 0)
        return start + point * (self.shape.rows * self.shape.columns + _GAP) + patch * self.shape.columns

    @property
    def scratch(self) -> int:
        return self.side**2 * (self.shape.rows * (self.shape.depth + self.shape.columns) + 2 * _GAP)

    def _place(self, code: Item, channels: int, width: int) -> tuple[Expr, Expr, Expr, Expr, Expr]:
        """Of an item: its first channel, its patch, and that one's image and top left pixel."""
        vector, patch = code.coordinates(code.index, vector=channels // width, patch=self.shape.rows)
        x, y, image = code.coordinates(patch, **self.counts)
        return vector * width, patch, image, y * self.size, x * self.size

    def forward(self, lanes: int) -> Function:
        code, before = Item("winograd_in", [DATA, SCRATCH]), window_of(self.node).before
        _, height, width, channels = self.node.inputs[0].shape
        items = self.shape.rows * channels // lanes
        with code.when(code.index < items, 1):
            channel, patch, image, top, left = self._place(code, channels, lanes)

            def value(y: Expr, x: Expr) -> Expr:
                inside = all_of(y.cast("uint32_t") < height, x.cast("uint32_t") < width)
                found = load(DATA + (((image * height + y) * width + x) * channels + channel), lanes)
                return code.let("value", select(inside, found, splat(0, lanes)))

            steps = range(self.side)
            values = [[value(top + (y - before[0]), left + (x - before[1])) for x in steps] for y in steps]
            mixed = _transformed(code, _matrices(self.size).data, values)
            for y, x in np.ndindex(self.side, self.side):
                code.store(mixed[y][x], self.operand(y * self.side + x, patch) + channel)
        return code.spread(items)

    def backward(self, lanes: int) -> Function:
        code = Item("winograd_out", [*operands(self.node)[1:], BIAS, SCRATCH])
        _, height, width, channels = self.node.output.shape
        items, steps = self.shape.rows * channels // lanes, range(self.side)
        with code.when(code.index < items, 1):
            channel, patch, image, top, left = self._place(code, channels, lanes)
            places = [[self.product(y * self.side + x, patch) + channel for x in steps] for y in steps]
            products = [[code.let("product", load(place, lanes)) for place in row] for row in places]
            totals = _transformed(code, _matrices(self.size).results, products)
            for y, x in np.ndindex(self.size, self.size):
                inside = [at < end for at, end in ((top + y, height), (left + x, width)) if end % self.size]
                with code.when(all_of(*inside) if inside else None, 0.9):
                    finish(code, self.node, totals[y][x], (image * height + top + y) * width + left + x, channel)
        return code.spread(items)


@lru_cache(32)
def _transforms(patches: _Patches, lanes_in: int, lanes_out: int) -> tuple[Function, Function]:
    return patches.forward(lanes_in), patches.backward(lanes_out)


@dataclass(frozen=True)
class GpuWinograd(Product):
    family = "winograd_gpu"

    size: int  # of the square of outputs that one patch gives

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if not is_plain_convolution(node) or min(node.inputs[1].shape[::3]) < _LEAST_CHANNELS:
            return
        if (window := window_of(node)).size == (_TAPS, _TAPS) and window.stride == window.dilation == (1, 1):
            for size in (2, 4):
                yield from (k for k in cls.tilings(_Patches(node, size).shape, target, size) if k.slices == 1)

    def build(self, node: Node, target: Target) -> Built:
        patches, (_, weights, bias, *_) = _Patches(node, self.size), node.inputs
        shape, along = patches.shape, _matrices(self.size).weights

        def matrices() -> Array:
            taps = weights.value.transpose(1, 2, 0, 3).reshape(_TAPS**2, -1)
            return (np.kron(along, along) @ taps).astype(np.float32).reshape(shape.batches, shape.columns, -1)

        code = Item("winograd_products", [self.weights, SCRATCH])
        products = self.multiply(
            code,
            shape,
            lambda point, patch: lambda _: (patches.operand(point, patch), []),
            lambda total, point, patch, column: code.store(total, patches.product(point, patch) + column),
        )
        # A patch of narrow vectors would not fit an item's registers.
        lanes = [max(w for w in (1, *widths(n, target)) if w <= self.width) for n in (shape.depth, shape.columns)]
        forward, backward = _transforms(patches, *(width if width > 4 else 1 for width in lanes))
        constants: Constants = {self.weights: self.packed(shape, matrices), BIAS: bias.value}
        return launching(node, [forward, products, backward], constants, patches.scratch)
