"""The values that each channel of an int8 tensor can take, whatever the input."""

import math

import numpy as np

from tvmicro.graph import Graph, Node, Tensor, ops
from tvmicro.kernels.fixed_point import Addition, stored_range
from tvmicro.kernels.layer import QuantizedLayer
from tvmicro.kernels.layer import Range as Range
from tvmicro.kernels.nodes import is_int8_layer


def is_dense_layer(node: Node) -> bool:
    """Every output channel may read every input channel."""
    return isinstance(node.op, ops.Conv) and node.op.groups == 1 and is_int8_layer(node)


def is_channelwise(node: Node) -> bool:
    """An output channel reads the input channel of its own index, and no other."""
    tensors = (*node.activations, *node.outputs)
    if any(
        tensor.dtype != np.int8 or not tensor.shape or tensor.shape[-1] != tensors[0].shape[-1] for tensor in tensors
    ):
        return False
    match node.op:
        case ops.Depthwise():
            return is_int8_layer(node)
        case ops.Binary(kind="add"):
            return len(node.activations) == 2
        case ops.Reduce(kind="mean" | "max", axes=axes):
            return len(node.inputs[0].shape) - 1 not in axes
        case _:
            return isinstance(node.op, ops.Pool | ops.Reshape) and bool(node.activations)


def is_padded(node: Node) -> bool:
    assert isinstance(node.op, ops.Conv | ops.Depthwise)
    return any(node.op.window.before + node.op.window.after)


def accumulators(node: Node, data: Range) -> Range:
    """Of a convolution or depthwise node whose input lies in `data`."""
    layer = QuantizedLayer.of(node)
    assert layer
    low, high = data.plus(-layer.input_zero)
    if is_padded(node):
        low, high = np.minimum(low, 0), np.maximum(high, 0)
    if isinstance(node.op, ops.Depthwise):
        low, high = low[:, None], high[:, None]
    return layer.sums(low, high).plus(layer.bias)


def _output_range(node: Node, inputs: list[Range]) -> Range | None:
    if is_dense_layer(node) or (isinstance(node.op, ops.Depthwise) and is_channelwise(node)):
        layer, sums = QuantizedLayer.of(node), accumulators(node, inputs[0])
        assert layer
        scaling, wraps = layer.scaling, layer.wraps(sums)
        low, high = map(scaling.apply, sums)
        return Range(np.where(wraps, scaling.low, low), np.where(wraps, scaling.high, high))
    if not is_channelwise(node):
        return None
    if isinstance(node.op, ops.Binary):
        return Range(*map(Addition.of(node).apply, *inputs))
    if isinstance(node.op, ops.Pool) and node.inputs[0].quantization == node.output.quantization:
        result = node.output
        limits = stored_range(node.op.clamp, result.dtype, result.scale, result.zero_point)
        return Range(*(np.clip(end, *limits) for end in inputs[0]))
    return inputs[0] if isinstance(node.op, ops.Reshape) else None


class Ranges(dict[Tensor, Range]):
    def __init__(self, graph: Graph) -> None:
        layers = (node for node in graph.nodes if isinstance(node.op, ops.Conv | ops.Depthwise))
        widest = max((tensor.shape[-1] for node in layers for tensor in (node.inputs[0], node.output)), default=0)
        for node in graph.nodes:
            if math.prod(node.output.shape[-1:]) > widest:  # these are no layer's channels, and may be millions
                continue
            if known := _output_range(node, [self[tensor] for tensor in node.activations]):
                self[node.output] = known

    def __missing__(self, tensor: Tensor) -> Range:
        return Range(*(np.broadcast_to(end, tensor.shape[-1:]) for end in (-128, 127)))
