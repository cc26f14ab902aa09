"""A transposed convolution as an ordinary one, whose channels are the pixels of a block of the stride's size."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tvmicro.graph import Graph, Node, Tensor, constant, ops
from tvmicro.graph.rewrite import derived, rewrite


class _Axis(NamedTuple):
    """The ordinary convolution along one axis. The result begins `start` pixels into its blocks."""

    taps: int
    before: int
    after: int
    blocks: int
    start: int


def _axis(node: Node, window: ops.Window, axis: int) -> _Axis:
    stride, cropped, length = window.stride[axis], window.before[axis], node.inputs[0].shape[axis + 1]
    taps = -(-window.size[axis] // stride)
    first = min(cropped // stride, taps - 1)
    end = max(-(-(cropped + node.output.shape[axis + 1]) // stride), length)
    return _Axis(taps, taps - 1 - first, end - length, end - first, cropped - first * stride)


def _parameters(node: Node, stride: tuple[int, int], taps: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """The weights and the bias. Each pixel of a block gets the taps that reach it, from last to first."""
    _, weights, bias = node.inputs
    filters, height, width, depth = weights.shape
    whole = np.full((filters, taps[0] * stride[0], taps[1] * stride[1], depth), weights.zero_point, weights.dtype)
    whole[:, :height, :width] = weights.value
    by_pixel = whole.reshape(filters, taps[0], stride[0], taps[1], stride[1], depth).transpose(2, 4, 0, 1, 3, 5)
    values = np.ascontiguousarray(by_pixel.reshape(-1, *taps, depth)[:, ::-1, ::-1])
    pixels, quantization = stride[0] * stride[1], weights.quantization
    if quantization and len(quantization.scales) > 1:
        scales, zero_points = quantization.scales * pixels, quantization.zero_points * pixels
        quantization = replace(quantization, scales=scales, zero_points=zero_points)
    return constant(weights.name, values, quantization), constant(bias.name, np.tile(bias.value, pixels))


def _expanded(node: Node, op: ops.TransposedConv) -> Iterator[Node]:
    result, (down, across) = node.output, op.window.stride
    batch, *_, channels = result.shape
    rows, columns = (_axis(node, op.window, axis) for axis in (0, 1))
    taps, before, after, blocks, start = zip(rows, columns, strict=True)
    whole = (batch, blocks[0] * down, blocks[1] * across, channels)
    is_cropped, is_shuffled = whole != result.shape, down > 1 and blocks[1] > 1

    def tensor(*shape: int, is_result: bool = not is_cropped) -> Tensor:
        return derived(result, shape=shape) if is_result else replace(result, shape=shape, origin=None)

    data = tensor(batch, *blocks, down * across * channels, is_result=not (is_cropped or is_shuffled))
    conv = ops.Conv(ops.Window(taps, before=before, after=after), op.clamp)
    yield Node(conv, (node.inputs[0], *_parameters(node, op.window.stride, taps)), (data,), node.layers)
    moves: list[tuple[ops.Op, Tensor]] = []
    if is_shuffled:
        moves += [
            (ops.Reshape(), tensor(batch * blocks[0], blocks[1], down, across * channels, is_result=False)),
            (ops.Transpose((0, 2, 1, 3)), tensor(batch * blocks[0], down, blocks[1], across * channels)),
        ]
    if is_cropped:
        moves += [(ops.Reshape(), tensor(*whole)), (ops.Slice((0, *start, 0), (1, 1, 1, 1)), result)]
    else:
        moves.append((ops.Reshape(), result))
    for move, moved in moves:
        yield Node(move, (data,), (moved,), node.layers)
        data = moved


def expand_transposed(graph: Graph) -> Graph:
    """Many times faster, but the weights are padded to whole strides. Without any such layer, the graph itself."""
    expanded = {
        node: list(_expanded(node, node.op))
        for node in graph.nodes
        if isinstance(node.op, ops.TransposedConv)
        and (node.op.groups, node.op.window.dilation) == (1, (1, 1))
        and all(np.greater_equal(node.op.window.size, node.op.window.stride))
        and not node.inputs[0].is_constant
    }
    return rewrite(graph, expanded.get) if expanded else graph
