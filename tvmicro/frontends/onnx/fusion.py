"""Folds into a layer what ONNX writes after it: a bias, a batch normalisation, a clamping activation."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tvmicro.graph import Array, Graph, Node, Tensor, ops

_ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}


def fuse(graph: Graph, constant_scales: dict[str, Array]) -> Graph:
    """Weights that were dequantised and are now rescaled get a new entry in `constant_scales`."""
    nodes: list[Node] = []
    absorbed: set[Node] = set()
    for node in graph.nodes:
        if node in absorbed:
            continue
        shape, passed = node.output.shape, []
        for follower in _followers(graph, node):
            passed.append(follower)
            if isinstance(follower.op, ops.Reshape):
                continue
            if not (fused := _absorb(node, shape[-1:], follower, constant_scales)):
                break
            layers = tuple(dict.fromkeys(node.layers + follower.layers))
            node = replace(fused, outputs=follower.outputs, layers=layers)
            absorbed.update(passed)
        if node.output.shape == shape:
            nodes.append(node)
        else:
            unshaped = replace(node.output, shape=shape)
            nodes += [replace(node, outputs=(unshaped,)), Node(ops.Reshape(), (unshaped,), node.outputs, node.layers)]
    return replace(graph, nodes=tuple(nodes))


def _followers(graph: Graph, node: Node) -> Iterator[Node]:
    """The chain of nodes that each see nothing but the result of the one before, and keep its size and scale."""
    first = node.output
    while (first.dtype.kind == "f" or first.quantization) and (follower := graph.sole_consumer(node.output)):
        is_alike = (follower.output.size, follower.output.quantization) == (first.size, first.quantization)
        if not is_alike or follower.activations != (node.output,):
            return
        yield (node := follower)


def _absorb(node: Node, channels: tuple[int, ...], follower: Node, constant_scales: dict[str, Array]) -> Node | None:
    op = node.op
    is_weighted = isinstance(op, ops.Weighted)
    if getattr(op, "clamp", None) != ops.Clamp():
        return None
    match follower.op:
        case ops.Unary("clamp", clamp=clamp) if is_weighted or isinstance(op, ops.Pool) or op.name in _ARITHMETIC:
            return replace(node, op=replace(op, clamp=clamp))  # type: ignore[call-arg]
        case ops.Binary(kind) if is_weighted and kind in _ARITHMETIC and not node.output.quantization:
            if kind in ("sub", "div") and follower.inputs[0].is_constant:
                return None
            operand = next(tensor.value for tensor in follower.inputs if tensor.is_constant)
            rows = np.broadcast_to(operand, follower.output.shape).reshape(-1, *channels)
            if (rows == rows[0]).all() and np.isfinite(rows[0]).all() and (kind != "div" or rows[0].all()):
                return _with_arithmetic(node, kind, rows[0], constant_scales)
    return None


def _with_arithmetic(node: Node, kind: str, operands: Array, constant_scales: dict[str, Array]) -> Node:
    """`operands` has one value for each output channel."""

    def changed(tensor: Tensor, axis: int) -> Tensor:
        along = operands.reshape((-1,) + (1,) * (len(tensor.shape) - axis - 1))
        return replace(tensor, data=_ARITHMETIC[kind](tensor.value, along))

    data, weights, bias = node.inputs
    if kind in ("mul", "div"):
        scales = constant_scales.get(weights.name)
        weights = changed(weights, node.op.channel_axis or 0)
        if scales is not None:
            weights = replace(weights, name=f"{weights.name}/{len(constant_scales)}")
            magnitudes = np.where(operands, abs(operands), 1)
            constant_scales[weights.name] = _ARITHMETIC[kind](np.resize(scales, len(operands)), magnitudes)
    return replace(node, inputs=(data, weights, changed(bias, 0)))
