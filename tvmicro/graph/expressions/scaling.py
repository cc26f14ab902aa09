"""TFLite Micro's integer parameters, worked out at compile time."""

import math

import numpy as np

from tvmicro.graph.attributes import Clamp
from tvmicro.graph.ir import Node


def quantize_multiplier(real: float) -> tuple[int, int]:
    """(multiplier, shift), where real ≈ multiplier × 2^(shift - 31)."""
    fraction, shift = math.frexp(real)
    multiplier = math.floor(fraction * 2**31 + 0.5)
    if multiplier == 2**31:
        multiplier, shift = 2**30, shift + 1
    return (0, 0) if shift < -31 else (multiplier, shift)


def stored_range(clamp: Clamp, dtype: np.dtype[np.generic], scale: float, zero_point: int) -> tuple[int, int]:
    limits = np.iinfo(dtype.name)

    def stored(real: float) -> int:
        with np.errstate(over="ignore"):
            steps = float(np.float32(real) / np.float32(scale))
        rounded = math.copysign(np.floor(abs(steps) + 0.5), steps)
        return int(min(max(zero_point + rounded, limits.min), limits.max))

    return stored(clamp.low), stored(clamp.high)


def mean_scaling(node: Node) -> tuple[int, int]:
    """The (multiplier, shift) that turn a sum into the mean."""
    count = node.inputs[0].size // node.output.size
    multiplier, shift = quantize_multiplier(node.inputs[0].scale / node.output.scale)
    headroom = min(count.bit_length() - 1, 31 + shift)
    return (multiplier << headroom) // count, shift - headroom
