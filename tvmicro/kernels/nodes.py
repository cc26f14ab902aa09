"""What several families ask about a node."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache, wraps
from typing import TypeVar

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.graph.attributes import NO_POOL

Result = TypeVar("Result")


@dataclass(frozen=True)
class _Numbers:
    identity: tuple[object, ...]
    node: Node = field(compare=False)


def per_layer(analyse: Callable[[Node], Result]) -> Callable[[Node], Result]:
    """Caches what follows from a layer's weights and quantisation alone, whatever its activations' layouts."""
    cached = lru_cache(maxsize=512)(lambda numbers: analyse(numbers.node))

    @wraps(analyse)
    def lookup(node: Node) -> Result:
        data, *constants = node.inputs
        return cached(_Numbers((node.op, *constants, data.quantization, node.output.quantization), node))

    return lookup


def window_of(node: Node) -> ops.Window:
    assert isinstance(node.op, ops.Conv | ops.Depthwise | ops.Pool)
    return node.op.window


def pool_of(node: Node) -> tuple[int, int]:
    """The rows and columns of a convolution's own result that make one of its output."""
    return node.op.pool if isinstance(node.op, ops.Conv) else NO_POOL


def own_shape(node: Node) -> tuple[int, ...]:
    """Of an image before any pooling that was fused in."""
    return node.op.own_result(node).shape if isinstance(node.op, ops.Conv) else node.output.shape


def padding_rows(node: Node) -> Array:
    """For each row of a node's own result and row of its window, whether that lies outside the input."""
    window = window_of(node)
    tops = np.arange(own_shape(node)[1]) * window.stride[0] - window.before[0]
    rows = np.add.outer(tops, np.arange(window.size[0]) * window.dilation[0])
    return np.asarray((rows < 0) | (rows >= node.inputs[0].shape[1]))


def interior_of(node: Node) -> range:
    """The output columns whose window meets no padding."""
    window = window_of(node)
    last = (node.inputs[0].shape[2] + window.before[1] - window.extent(1)) // window.stride[1]
    return range(-(-window.before[1] // window.stride[1]), min(last + 1, node.output.shape[2]))


def over_pooled_rows(window: ops.Window, rows: int) -> ops.Window:
    """One window for so many neighbouring rows of the output. With more than one, it must not be dilated downwards."""
    (height, width), (down, across) = window.size, window.stride
    return replace(window, size=(height + (rows - 1) * down, width), stride=(rows * down, across))


def filters_of(node: Node) -> Array:
    """The stored weights of a convolution or depthwise node, as OHWI."""
    weights = node.inputs[1].value
    return weights if isinstance(node.op, ops.Conv) else weights.transpose(3, 1, 2, 0)


def has_four_bits(weights: Array) -> bool:
    return bool(weights.min() >= -8 and weights.max() < 8)


def is_one_product(node: Node) -> bool:
    """Whether it is a convolution whose one window is its whole input: a matrix times a vector."""
    if not (isinstance(node.op, ops.Conv) and node.op.groups == 1 and own_shape(node)[:3] == (1, 1, 1)):
        return False
    window = node.op.window
    return window.size == node.inputs[0].shape[1:3] and not any(window.before + window.after)


def is_all_int8(node: Node) -> bool:
    """Whether every operand is int8, and known only at run time."""
    return all(tensor.dtype == np.int8 and not tensor.is_constant for tensor in (*node.inputs, *node.outputs))


def is_quantized(node: Node) -> bool:
    """Whether all operands are int8, or all are symmetric int16, each with one scale."""
    tensors = (*node.inputs, node.output)
    return bool(node.output.size) and any(
        all(t.dtype == dtype and t.quantization and t.quantization.axis is None for t in tensors)
        and (dtype is np.int8 or not any(t.zero_point for t in tensors))
        for dtype in (np.int8, np.int16)
    )


def has_int8_operands(node: Node, wide: bool = False) -> bool:
    """Whether a convolution or depthwise node has int8 data, and constant int8 weights with one zero point.

    With `wide`, the data and the result may be int16.
    """
    data, weights, bias = node.inputs[:3]
    return (
        weights.dtype == np.int8
        and all(tensor.dtype == np.int8 or (wide and tensor.dtype == np.int16) for tensor in (data, node.output))
        and not data.is_constant
        and weights.is_constant
        and bias.is_constant
        and weights.quantization is not None
        and len(set(weights.quantization.zero_points)) == 1
    )


def is_int8_layer(node: Node) -> bool:
    """The same, where the weights are symmetric."""
    return has_int8_operands(node) and not node.inputs[1].zero_point


def adds_images(node: Node, dtype: type[np.generic]) -> bool:
    """Whether the node is the sum of two NHWC activations of this type and of one shape."""
    shape = node.output.shape
    if not (isinstance(node.op, ops.Binary) and node.op.kind == "add" and len(shape) == 4):
        return False
    return all(t.dtype == dtype and t.shape == shape and not t.is_constant for t in (*node.inputs, node.output))


def mean_shape(node: Node, wide: bool = False) -> tuple[int, int, int] | None:
    """For a mean over neighbouring axes, of int8 or with `wide` int16: the elements before, along and after them."""
    if not (isinstance(node.op, ops.Reduce) and node.op.kind == "mean" and node.op.axes and node.activations):
        return None
    if not (is_all_int8(node) or (wide and is_quantized(node))):
        return None
    shape, first, last = node.inputs[0].shape, min(node.op.axes), max(node.op.axes) + 1
    if len(set(node.op.axes)) < last - first or not node.inputs[0].size:
        return None
    return math.prod(shape[:first]), math.prod(shape[first:last]), math.prod(shape[last:])
