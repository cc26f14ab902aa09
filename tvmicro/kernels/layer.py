"""What is proven about a quantised convolution or depthwise layer from its weights, whatever its input."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.fixed_point import Requantization
from tvmicro.kernels.nodes import filters_of, has_int8_operands, per_layer

_USUAL_SHIFT = -8


class Range(NamedTuple):
    """Both ends are included, and have one element for each channel."""

    low: Array
    high: Array

    @property
    def is_constant(self) -> Array:
        return np.asarray(self.low == self.high)

    @property
    def reach(self) -> Array:
        """The largest magnitude."""
        return np.asarray(np.maximum(-self.low, self.high))

    def plus(self, addend: Array | int) -> "Range":
        return Range(self.low + addend, self.high + addend)


@dataclass(frozen=True, eq=False)
class QuantizedLayer:
    """accumulator = bias + Σ filter × (input - input_zero). The first axis of each array is the output channel."""

    filters: Array  # OHWI, as int16, less their zero point
    weight_zero: int  # not zero only in models that were uint8
    input_zero: int
    bias: Array
    scaling: Requantization

    @staticmethod
    def of(node: Node, wide: bool = False) -> "QuantizedLayer | None":
        """For a convolution or depthwise node of int8 operands and constant weights. It is worked out once.

        With `wide`, the data and the result may be int16. What is proven about accumulators holds for int8 data.
        """
        is_layer = isinstance(node.op, ops.Conv | ops.Depthwise)
        return _analyse(node) if is_layer and has_int8_operands(node, wide) else None

    @property
    def channels(self) -> int:
        return len(self.filters)

    @property
    def matrix(self) -> Array:
        """A row of taps for each channel."""
        return self.filters.reshape(self.channels, -1)

    @property
    def depth(self) -> int:
        return self.filters.size // self.channels

    def folded_bias(self, zero: int | None = None, taps: Array | None = None) -> Array:
        """The bias for sums over inputs as they are stored, so padding must be read as the zero point.

        `zero` is what stands for nothing, where inputs are stored otherwise. `taps` are the filters, less those that
        the sum leaves out.
        """
        taps = self.filters if taps is None else taps
        totals = taps.reshape(self.channels, -1).sum(axis=1, dtype=np.int64)
        return np.asarray(self.bias - (self.input_zero if zero is None else zero) * totals)

    @cached_property
    def _signed_totals(self) -> tuple[Array, Array]:
        """Of the positive and of the negative weights that each filter has for each of its input channels."""
        positive = np.maximum(self.filters, 0).sum(axis=(1, 2), dtype=np.int32)
        return positive, self.filters.sum(axis=(1, 2), dtype=np.int32) - positive

    def sums(self, low: Array | int = -128, high: Array | int = 127) -> Range:
        """Of filter × input alone. The ends broadcast against (output channels, a filter's input channels)."""
        positive, negative = self._signed_totals
        low, high = np.asarray(low, np.int64), np.asarray(high, np.int64)
        ends = (positive * low + negative * high, positive * high + negative * low)
        return Range(*(end.sum(axis=1) for end in ends))

    @cached_property
    def accumulators(self) -> Range:
        return self.sums(-128 - self.input_zero, 127 - self.input_zero).plus(self.bias)

    def wraps(self, accumulators: Range | None = None, bits: int = 32) -> Array:
        """The channels in which an accumulator, after its left shift, may not fit. Requantising then loses order."""
        reach = (accumulators or self.accumulators).reach
        return np.asarray(reach >= 2 ** (bits - 1) >> np.clip(self.scaling.shifts, 0, 31))

    @cached_property
    def dead(self) -> Array:
        """The channels whose output is the same for every input."""
        return np.asarray(Range(*map(self.scaling.apply, self.accumulators)).is_constant & ~self.wraps())

    @cached_property
    def tamed(self) -> "QuantizedLayer":
        """The same function. Training leaves dead channels with extreme biases and scales: here they are ordinary."""
        dead, scaling = self.dead, self.scaling
        if not dead.any():
            return self
        shift = _USUAL_SHIFT if dead.all() else int(np.clip(scaling.shifts[~dead].max(), _USUAL_SHIFT, -2))
        steady = (scaling.apply(self.accumulators.low) - scaling.zero_point) << (1 - shift)
        multipliers, shifts = np.where(dead, 2**30, scaling.multipliers), np.where(dead, shift, scaling.shifts)
        return replace(
            self,
            filters=np.where(dead[:, None, None, None], 0, self.filters),
            bias=np.where(dead, steady, self.bias),
            scaling=replace(scaling, multipliers=multipliers, shifts=shifts),
        )


@per_layer
def _analyse(node: Node) -> QuantizedLayer:
    data, weights, bias = node.inputs[:3]
    filters = filters_of(node).astype(np.int16) - weights.zero_point
    return QuantizedLayer(
        filters, weights.zero_point, data.zero_point, bias.value.astype(np.int64), Requantization.of(node)
    )
