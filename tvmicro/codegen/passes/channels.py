"""Removes the channels of int8 tensors that are constant, or that nothing reads. Trained networks have many."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tvmicro.codegen.passes.ranges import Ranges, accumulators, is_channelwise, is_dense_layer, is_padded
from tvmicro.graph import Array, Graph, Node, Origin, Tensor, constant, ops
from tvmicro.graph.rewrite import derived, substitute

_CHANNEL_MULTIPLE = 4  # a word of int8: kernels are at their best on whole ones


def _tied_tensors(graph: Graph) -> list[list[Tensor]]:
    """Sets of tensors that can lose channels, but only all the same ones."""
    sets: dict[Tensor, list[Tensor]] = {}
    fixed = {*graph.inputs, *graph.results, *(state.current for state in graph.states)}
    for node in graph.nodes:
        operands = (*node.activations, *node.outputs)
        for tensor in operands:
            sets.setdefault(tensor, [tensor])
        if is_channelwise(node):
            union = list(dict.fromkeys(member for tensor in operands for member in sets[tensor]))
            sets |= dict.fromkeys(union, union)
        elif not is_dense_layer(node):
            fixed.update(operands)
    return [members for members in {id(s): s for s in sets.values()}.values() if fixed.isdisjoint(members)]


def _channels_read(node: Node, ranges: Ranges, outputs: Array) -> Array:
    """The input channels that a convolution must be given to compute `outputs`."""
    data = ranges[node.inputs[0]]
    is_weighted = node.inputs[1].value[outputs & ~ranges[node.output].is_constant].any(axis=(0, 1, 2))
    # Next to padding, a constant other than zero adds less at the borders than elsewhere.
    folds = data.is_constant & ((data.low == node.inputs[0].zero_point) | (not is_padded(node)))
    return np.asarray(is_weighted & ~folds)


def _live_channels(graph: Graph, ranges: Ranges) -> dict[Tensor, Array]:
    """A mask for each tensor that can lose channels."""
    live: dict[Tensor, Array] = {}
    for members in _tied_tensors(graph):
        live |= dict.fromkeys(members, np.zeros(members[0].shape[-1], bool))
    readers = [node for node in reversed(graph.nodes) if is_dense_layer(node) and node.inputs[0] in live]
    changed = True
    while changed:  # residual connections carry needs backwards more than once
        changed = False
        for node in readers:
            mask = live[node.inputs[0]]
            count = mask.sum()
            mask |= _channels_read(node, ranges, live.get(node.output, np.ones(node.output.shape[-1], bool)))
            spare = -mask.sum() % _CHANNEL_MULTIPLE if mask.any() else _CHANNEL_MULTIPLE
            mask[np.flatnonzero(~mask)[:spare]] = True
            changed |= mask.sum() > count
    return live


def _narrowed_layer(node: Node, ranges: Ranges, live: Mapping[Tensor, Array]) -> tuple[Tensor, Tensor]:
    """The weights and bias of a layer between narrowed tensors."""
    data, weights, bias = node.inputs
    inputs, outputs = (live.get(tensor, np.ones(tensor.shape[-1], bool)) for tensor in (data, node.output))
    values, offsets = weights.value, bias.value.astype(np.int64)
    if isinstance(node.op, ops.Conv):
        is_constant = ranges[node.output].is_constant
        dropped = np.where(inputs, 0, ranges[data].low - data.zero_point)
        offsets = offsets + values.sum(axis=(1, 2), dtype=np.int64) @ dropped
        offsets = np.where(is_constant, accumulators(node, ranges[data]).low, offsets)
        values = np.where(is_constant[:, None, None, None], 0, values)[outputs][..., inputs]
    else:
        values = values[..., outputs]
    quantization = weights.quantization
    assert quantization
    if len(quantization.scales) > 1:
        scales = tuple(np.array(quantization.scales)[outputs].tolist())
        quantization = replace(quantization, scales=scales, zero_points=(0,) * len(scales))
    return constant(weights.name, values, quantization), constant(bias.name, offsets[outputs].astype(bias.dtype))


def drop_dead_channels(graph: Graph) -> Graph:
    ranges = Ranges(graph)
    live = {tensor: mask for tensor, mask in _live_channels(graph, ranges).items() if not mask.all()}
    narrowed = {}
    for tensor, mask in live.items():
        origin = replace(tensor.origin or Origin(tensor), channels=tuple(np.flatnonzero(mask).tolist()))
        narrowed[tensor] = derived(tensor, shape=(*tensor.shape[:-1], int(mask.sum())), origin=origin)

    def rewritten(node: Node) -> Node:
        if isinstance(node.op, ops.Conv | ops.Depthwise) and (node.inputs[0] in live or node.output in live):
            return replace(node, inputs=(node.inputs[0], *_narrowed_layer(node, ranges, live)))
        return node

    return substitute(replace(graph, nodes=tuple(map(rewritten, graph.nodes))), narrowed)
