"""TFLite Micro's integer parameters, worked out at compile time."""

import itertools
import math
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, NamedTuple, Self

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.graph.expressions.scaling import mean_scaling as mean_scaling
from tvmicro.graph.expressions.scaling import quantize_multiplier as quantize_multiplier
from tvmicro.graph.expressions.scaling import stored_range as stored_range

_AFFINE_FROM = 256  # elements


def rescale(values: Array, multiplier: Array | int, shift: Array | int) -> Array:
    """What a kernel must compute: a product rounded half up, then a right shift rounded half away from zero."""
    left, right = np.maximum(shift, 0), np.maximum(np.negative(shift), 0).astype(np.int64)
    product = ((values.astype(np.int64) << left).astype(np.int32) * np.asarray(multiplier, np.int64) + 2**30) >> 31
    return np.asarray(np.sign(product) * ((np.abs(product) + ((1 << right) >> 1)) >> right))


@dataclass(frozen=True)
class Requantization:
    """output = clip(rescale(accumulator, multiplier, shift) + zero_point, low, high), for each output channel."""

    multipliers: Array
    shifts: Array
    zero_point: int
    low: int
    high: int

    @classmethod
    def of(cls, node: Node) -> Self:
        """For a convolution, depthwise or dense node, up to any layer that was fused in."""
        assert isinstance(node.op, ops.Conv | ops.Depthwise | ops.Dense)
        data, weights = node.inputs[:2]
        result = node.op.own_result(node)
        scales = np.broadcast_to(weights.quantization.scales if weights.quantization else 1.0, node.output.shape[-1])
        pairs = np.array(list(map(quantize_multiplier, (data.scale * scales / result.scale).tolist())))
        low, high = stored_range(node.op.clamp, node.output.dtype, result.scale, result.zero_point)
        return cls(pairs[:, 0], pairs[:, 1], result.zero_point, low, high)

    def apply(self, accumulators: Array) -> Array:
        return np.asarray(
            np.clip(rescale(accumulators, self.multipliers, self.shifts) + self.zero_point, self.low, self.high)
        )

    def thresholds(self) -> Array:
        """A row for each output above `low`: every channel's least accumulator that reaches it, or a huge one."""
        levels = np.arange(self.low + 1, self.high + 1)[:, None] - self.zero_point
        left, right = np.maximum(self.shifts, 0), np.maximum(-self.shifts, 0)
        products = (levels << right) - ((1 << right) >> 1) + ((levels <= 0) & (right > 0))
        needed = (np.clip(products, -(2**31), 2**31) << 31) - 2**30
        return np.asarray(-(-needed // np.maximum(self.multipliers, 1) >> left))


class AffineSum(NamedTuple):
    """clip((a × first + b × second + offset) >> shift, low, high) of the stored values. The sum fits an int32."""

    first: int
    second: int
    offset: int
    shift: int


@dataclass(frozen=True)
class Addition:
    """An 8-bit ADD or SUB: each operand is scaled up and brought to a common scale, then their sum is requantised."""

    LEFT_SHIFT: ClassVar[int] = 20

    zero_points: tuple[int, int]
    scalings: tuple[tuple[int, int], tuple[int, int]]  # each operand's (multiplier, shift)
    multiplier: int
    shift: int
    zero_point: int
    low: int
    high: int
    sign: int = 1  # of the second operand

    @classmethod
    def of(cls, node: Node) -> Self:
        """Also for a convolution with a residual, whose own result is the first operand."""
        if isinstance(node.op, ops.Conv):
            assert node.op.residual
            first, second, clamp = node.op.own_result(node), node.inputs[3], node.op.residual.clamp
        else:
            assert isinstance(node.op, ops.Binary)
            (first, second), clamp = node.inputs, node.op.clamp
        result, common = node.output, 2 * max(first.scale, second.scale)
        return cls(
            (first.zero_point, second.zero_point),
            (quantize_multiplier(first.scale / common), quantize_multiplier(second.scale / common)),
            *quantize_multiplier(common / (2**cls.LEFT_SHIFT * result.scale)),
            result.zero_point,
            *stored_range(clamp, result.dtype, result.scale, result.zero_point),
            -1 if node.op.name == "sub" else 1,
        )

    def scaled(self, operand: int, values: Array) -> Array:
        """What operand 0 or 1 contributes to the sum."""
        centred = values.astype(np.int64) - self.zero_points[operand]
        return rescale(centred << self.LEFT_SHIFT, *self.scalings[operand])

    def apply(self, first: Array, second: Array) -> Array:
        total = rescale(self.scaled(0, first) + self.sign * self.scaled(1, second), self.multiplier, self.shift)
        return np.asarray(np.clip(total + self.zero_point, self.low, self.high))

    def affine(self) -> AffineSum | None:
        """A cheaper form that gives the same for all 65,536 pairs, if one is found."""
        return _affine_sum(self)


def worthwhile_affine(node: Node) -> AffineSum | None:
    """Of an int8 ADD or SUB that has enough elements to repay the search."""
    is_sum = node.op.name in ("add", "sub") and node.output.dtype == np.int8 and node.output.quantization
    return Addition.of(node).affine() if is_sum and node.output.size >= _AFFINE_FROM else None


@cache
def _affine_sum(addition: Addition) -> AffineSum | None:
    a, b = (axis.ravel() for axis in np.mgrid[-128:128, -128:128])
    wanted = addition.apply(*np.ogrid[-128:128, -128:128]).ravel()
    slopes = [
        math.ldexp(m * addition.multiplier, s + addition.shift + Addition.LEFT_SHIFT - 62) for m, s in addition.scalings
    ]
    slopes[1] *= addition.sign
    real = sum(slope * (x - zero) for slope, x, zero in zip(slopes, (a, b), addition.zero_points, strict=True))
    real = np.asarray(real + addition.zero_point + 0.5)
    widest = 30 - math.floor(math.log2(max(np.abs(real).max(), 128 * sum(map(abs, slopes))) + 1))
    # Only pairs that come close to a step can decide, so the search looks at those and the last check at all.
    distances = np.abs(real - np.round(real)) + (real < addition.low + 0.5) + (real > addition.high + 0.5)
    near = np.argpartition(distances, 512)[:512]
    nudges = sorted(itertools.product(range(-3, 4), repeat=2), key=lambda pair: math.hypot(*pair))
    for shift, nudge in itertools.product(range(widest, max(widest - 2, 0), -1), nudges):
        first, second = (round(math.ldexp(slope, shift)) + n for slope, n in zip(slopes, nudge, strict=True))
        for pairs in (near, slice(None)):
            products, steps = a[pairs] * first + b[pairs] * second, wanted[pairs]
            slack = (steps << shift) - products
            least = slack[steps > addition.low].max(initial=-(2**40))
            most = slack[steps < addition.high].min(initial=2**40) + 2**shift - 1
            if least > most:
                break
        else:
            offset = int(np.clip(0, least, most))
            if max(np.abs(products + offset).max(), np.abs(products).max(), abs(offset)) < 2**31:
                return AffineSum(first, second, offset, shift)
    return None
