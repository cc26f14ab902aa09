"""Matches TFLite Micro as built from its source, which works some multipliers out in float32.

Kernels work them out in float64, as the wheel does. So each such node is given scales, a part in ten million from its
own, with which they arrive at the source's multipliers.
"""

from dataclasses import replace

import numpy as np

from tvmicro.graph import Graph, Node, Tensor, ops
from tvmicro.graph.rewrite import rewrite

_RAMP_SCALE = 128 * 3 / 32768  # by which hard swish divides its input's


def match_firmware(graph: Graph) -> Graph:
    return rewrite(graph, lambda node: _matched(node) if node.output.quantization else None)


def _single(value: float) -> float:
    return float(np.float32(value))


def _matched(node: Node) -> list[Node] | None:
    if not all(tensor.quantization for tensor in node.inputs[:1]):
        return None
    op, inputs, output = node.op, list(node.inputs), node.output
    source, result = inputs[0].scale, output.scale
    before: list[Node] = []
    after: list[Node] = []

    def rescale(index: int, *scales: float) -> None:
        old = inputs[index]
        inputs[index] = _with_scales(old, *scales)
        if not old.is_constant:
            before.append(Node(ops.Reshape(), (old,), (inputs[index],), node.layers))

    def round_products(index: int, scale: float) -> None:
        if quantization := inputs[index].quantization:
            rescale(index, *(_single(scale * own) / scale for own in quantization.scales))

    match op:
        case ops.Dense() | ops.MatMul() if inputs[1].quantization and inputs[1].quantization.axis is None:
            round_products(1, source)
        case ops.Lstm():
            round_products(1, source)
            round_products(2, result)
        case ops.Svdf():
            feature, time, memory = (inputs[index].scale for index in (1, 2, 4))
            rescale(1, _single(_single(source * feature) / memory) * memory / source)
            rescale(2, _single(_single(memory * time) / result) * result / memory)
        case ops.Unary("abs" | "clamp") if source != result:
            rescale(0, _single(source / result) * result)
        case ops.Unary("leaky_relu"):
            rescale(0, _single(source / result) * result)
            op = replace(op, alpha=_single(_single(source * op.alpha) / result) / _single(source / result))
        case ops.Unary("rsqrt"):
            rescale(0, (_single(_single(source**0.5) * result) / result) ** 2)
        case ops.Unary("hard_swish"):
            rescale(0, _single(source / _RAMP_SCALE) * _RAMP_SCALE)
            output = _with_scales(output, inputs[0].scale / _single(source / result))
            after.append(Node(ops.Reshape(), (output,), node.outputs, node.layers))
        case ops.Binary("div"):
            rescale(0, _single(source / _single(inputs[1].scale * result)) * inputs[1].scale * result)
        case ops.Binary("sub"):
            larger = max(source, inputs[1].scale)
            for index, tensor in enumerate(node.inputs):
                rescale(index, _single(tensor.scale / larger) * _single(larger / result) * result)
        case _:
            return None
    return [*before, Node(op, tuple(inputs), (output, *node.outputs[1:]), node.layers), *after]


def _with_scales(tensor: Tensor, *scales: float) -> Tensor:
    assert tensor.quantization
    return replace(tensor, quantization=replace(tensor.quantization, scales=scales))
