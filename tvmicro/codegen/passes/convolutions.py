"""Fewer forms for the kernels to know."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from tvmicro.graph import Array, Graph, Node, Tensor, constant, ops
from tvmicro.graph.rewrite import derived, rewrite


def _filters(weights: Tensor, values: Array) -> Tensor:
    """The same weights as OHWI."""
    quantization = weights.quantization
    if quantization and quantization.axis is not None:
        quantization = replace(quantization, axis=0)
    return constant(weights.name, values, quantization)


def as_convolutions(graph: Graph) -> Graph:
    """A dense layer is a 1×1 convolution, and a depthwise one of a single channel is an ordinary one."""

    @cache  # unrolled recurrent layers keep sharing their weights
    def pointwise(weights: Tensor) -> Tensor:
        return _filters(weights, weights.value[:, None, None, :])

    def rewritten(node: Node) -> Iterator[Node]:
        if isinstance(node.op, ops.Dense) and not node.inputs[0].is_constant:
            data, weights, bias = node.inputs
            image, result = (derived(t, shape=(1, t.shape[0], 1, t.shape[1])) for t in (data, node.output))
            yield Node(ops.Reshape(), (data,), (image,))
            yield Node(ops.Conv(clamp=node.op.clamp), (image, pointwise(weights), bias), (result,), node.layers)
            yield Node(ops.Reshape(), (result,), node.outputs)
        elif isinstance(node.op, ops.Depthwise) and node.inputs[0].shape[3] == 1:
            data, weights, bias = node.inputs
            filters = _filters(weights, weights.value.transpose(3, 1, 2, 0))
            yield replace(node, op=ops.Conv(node.op.window, node.op.clamp), inputs=(data, filters, bias))
        else:
            yield node

    return rewrite(graph, lambda node: list(rewritten(node)))


def fold_padding(graph: Graph) -> Graph:
    """Zeros around an image become the padding of the convolutions that read it."""

    def folded(node: Node) -> Node:
        if not isinstance(node.op, ops.Conv | ops.Depthwise) or not (source := graph.producers.get(node.inputs[0])):
            return node
        pad, window = source.op, node.op.window
        if not isinstance(pad, ops.Pad) or pad.mode != "constant" or pad.value != source.output.zero_point:
            return node
        image = source.inputs[0]
        if any((*pad.before[::3], *pad.after[::3])) or image.quantization != source.output.quantization:
            return node
        before = (window.before[0] + pad.before[1], window.before[1] + pad.before[2])
        after = (window.after[0] + pad.after[1], window.after[1] + pad.after[2])
        op = replace(node.op, window=replace(window, before=before, after=after))
        return Node(op, (image, *node.inputs[1:]), node.outputs, source.layers + node.layers)

    return rewrite(graph, lambda node: [folded(node)])
