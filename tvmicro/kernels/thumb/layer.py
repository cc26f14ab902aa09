"""A convolution as the assembly sees it: sums of stored inputs times weights, whose range is known."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from tvmicro.graph import Array, Node, Tensor, ops
from tvmicro.kernels.fixed_point import Requantization, sum_range
from tvmicro.kernels.nodes import filters_of, has_int8_operands

_LEAST_BITS, _MOST_BITS = 16, 29


@dataclass(frozen=True, eq=False)
class Layer:
    data: Tensor
    result: Tensor
    window: ops.Window
    filters: Array  # (output channels, taps), less their zero point
    weight_zero: int
    bias: Array  # with the input's zero point folded in, so padding must be read as that
    scaling: Requantization
    least: Array  # of each channel's sum before the bias, whatever the input
    most: Array

    @property
    def channels(self) -> int:
        return len(self.filters)

    @property
    def depth(self) -> int:
        return int(self.filters.shape[1])

    @cached_property
    def bits(self) -> int:
        """That hold any sum, with its sign. Not even the negated sum overflows."""
        return max(int(max(-self.least.min(), self.most.max())).bit_length() + 1, _LEAST_BITS)


def layer_of(node: Node) -> Layer | None:
    if isinstance(node.op, ops.Conv | ops.Depthwise) and has_int8_operands(node):
        return _analyse(node.op, node.inputs, node.output)
    return None


@lru_cache(maxsize=256)
def _analyse(op: ops.Conv | ops.Depthwise, inputs: tuple[Tensor, ...], result: Tensor) -> Layer | None:
    node, (data, weights, biases) = Node(op, inputs, (result,)), inputs
    filters = filters_of(node).reshape(result.shape[3], -1).astype(np.int32) - weights.zero_point
    scaling, (least, most) = Requantization.of(node), sum_range(filters, -128, 127)
    bias = biases.value.astype(np.int64) - data.zero_point * filters.sum(axis=1, dtype=np.int64)
    layer = Layer(data, result, op.window, filters, weights.zero_point, bias, scaling, least, most)
    overflows = np.maximum(-(bias + least), bias + most) >= 2**31 >> np.maximum(scaling.shifts, 0)
    return None if overflows.any() or scaling.low == scaling.high or layer.bits > _MOST_BITS else layer
