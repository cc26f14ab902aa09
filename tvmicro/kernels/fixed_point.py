"""TFLite Micro's integer parameters, worked out at compile time."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Array, Node, ops


def quantize_multiplier(real: float) -> tuple[int, int]:
    """(multiplier, shift), where real ≈ multiplier × 2^(shift - 31)."""
    fraction, shift = math.frexp(real)
    multiplier = math.floor(fraction * 2**31 + 0.5)
    if multiplier == 2**31:
        multiplier, shift = 2**30, shift + 1
    return (0, 0) if shift < -31 else (multiplier, shift)


def rescale(values: Array, multiplier: Array | int, shift: Array | int) -> Array:
    """What a kernel must compute: a product rounded half up, then a right shift rounded half away from zero."""
    left, right = np.maximum(shift, 0), np.maximum(np.negative(shift), 0).astype(np.int64)
    product = ((values.astype(np.int64) << left).astype(np.int32) * np.asarray(multiplier, np.int64) + 2**30) >> 31
    return np.asarray(np.sign(product) * ((np.abs(product) + ((1 << right) >> 1)) >> right))


def stored_range(clamp: ops.Clamp, dtype: np.dtype[np.generic], scale: float, zero_point: int) -> tuple[int, int]:
    limits = np.iinfo(dtype.name)

    def stored(real: float) -> int:
        with np.errstate(over="ignore"):
            steps = float(np.float32(real) / np.float32(scale))
        rounded = math.copysign(np.floor(abs(steps) + 0.5), steps)
        return int(min(max(zero_point + rounded, limits.min), limits.max))

    return stored(clamp.low), stored(clamp.high)


def is_int8_layer(node: Node) -> bool:
    """Whether a convolution or depthwise node has int8 data, and constant, symmetric int8 weights."""
    data, weights, bias = node.inputs[:3]
    return (
        data.dtype == weights.dtype == node.output.dtype == np.int8
        and not data.is_constant
        and weights.is_constant
        and bias.is_constant
        and weights.quantization is not None
        and not any(weights.quantization.zero_points)
    )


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
        """For a convolution, depthwise or dense node; with a residual, up to the addition."""
        assert isinstance(node.op, ops.Conv | ops.Depthwise | ops.Dense)
        data, weights = node.inputs[:2]
        result = getattr(node.op, "residual", None) or node.output
        scales = np.broadcast_to(weights.quantization.scales if weights.quantization else 1.0, node.output.shape[-1])
        pairs = np.array([quantize_multiplier(data.scale * scale / result.scale) for scale in scales.tolist()])
        low, high = stored_range(node.op.clamp, node.output.dtype, result.scale, result.zero_point)
        return cls(pairs[:, 0], pairs[:, 1], result.zero_point, low, high)

    def apply(self, accumulators: Array) -> Array:
        return np.asarray(
            np.clip(rescale(accumulators, self.multipliers, self.shifts) + self.zero_point, self.low, self.high)
        )
