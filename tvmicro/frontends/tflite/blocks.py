"""Operators that move blocks of pixels into the batch or the channels, and the dilated convolutions that they spell."""

import math
from dataclasses import replace

from tvmicro.frontends.tflite.call import OperatorCall, converts
from tvmicro.graph import Node, Tensor, ops
from tvmicro.graph.make import make_node
from tvmicro.graph.shapes import require

_DILATED = "around a convolution, folded into its dilation"


def _shuffle(
    call: OperatorCall, data: Tensor, split: tuple[int, ...], order: tuple[int, ...], shape: tuple[int, ...]
) -> Tensor:
    return call.graph.reshape(call.graph.transpose(call.graph.reshape(data, split), order), shape)


def _block_size(call: OperatorCall) -> int:
    require(call.options["BlockSize"] > 0, "its block size is below 1")
    return int(call.options["BlockSize"])


@converts("SPACE_TO_DEPTH", "transpose")
def _space_to_depth(call: OperatorCall) -> Tensor:
    data, block = call.image(0), _block_size(call)
    batch, height, width, channels = data.shape
    split = (batch * (height // block), block, width // block, block * channels)
    return _shuffle(call, data, split, (0, 2, 1, 3), (batch, height // block, width // block, block * block * channels))


@converts("DEPTH_TO_SPACE", "transpose")
def _depth_to_space(call: OperatorCall) -> Tensor:
    data, block = call.image(0), _block_size(call)
    batch, height, width, channels = data.shape
    split = (batch * height, width, block, channels // block)
    return _shuffle(call, data, split, (0, 2, 1, 3), (batch, height * block, width * block, channels // block**2))


def _blocking(call: OperatorCall) -> tuple[list[int], list[int], list[int]]:
    """The block, and the padding or cropping before and after, for each spatial axis."""
    rank = len(call.input(0).shape)
    require(rank in (3, 4), f"its input has {rank} axes, not 3 or 4")
    block, margins = call.integers(1, rank - 2), call.integers(2, 2 * (rank - 2))
    require(min(block) > 0 and min(margins) >= 0, "its block size is below 1, or a margin is negative")
    return block, margins[::2], margins[1::2]


@converts("SPACE_TO_BATCH_ND", "transpose", _DILATED)
def _space_to_batch(call: OperatorCall) -> Tensor:
    data, (block, before, after) = call.as_output(call.input(0)), _blocking(call)
    if any(before + after):
        data = call.emit(ops.Pad((0, *before, 0), (0, *after, 0), data.zero_point), [data])
    batch, *lengths, channels = data.shape
    counts = [length // size for length, size in zip(lengths, block, strict=True)]
    split = (batch, *(n for pair in zip(counts, block, strict=True) for n in pair), channels)
    order = (2, 0, 1, 3) if len(block) == 1 else (2, 4, 0, 1, 3, 5)
    result = _shuffle(call, data, split, order, (batch * math.prod(block), *counts, channels))
    call.scope.batched[result] = call.operator
    return result


@converts("BATCH_TO_SPACE_ND", "transpose", _DILATED)
def _batch_to_space(call: OperatorCall) -> Tensor:
    data, (block, before, after) = call.input(0), _blocking(call)
    blocks, *counts, channels = data.shape
    batch = blocks // math.prod(block)
    lengths = [count * size for count, size in zip(counts, block, strict=True)]
    kept = [range(start, length - end) for start, length, end in zip(before, lengths, after, strict=True)]
    require(all(kept), "it crops everything")
    if dilated := _dilated_convolution(call, block, kept):
        return call.graph.reshape(dilated, (batch, *map(len, kept), channels))
    order = (1, 2, 0, 3) if len(block) == 1 else (2, 3, 0, 4, 1, 5)
    whole = _shuffle(call, data, (*block, batch, *counts, channels), order, (batch, *lengths, channels))
    return call.graph.slice(whole, dict(enumerate(kept, 1)))


def _before_reshapes(call: OperatorCall, tensor: Tensor) -> Tensor:
    """Looks back through the reshapes that only add or drop axes of length 1, as a Conv1D has them."""
    while tensor not in call.scope.batched and (node := call.graph.producers.get(tensor)):
        source = node.inputs[0]
        if not isinstance(node.op, ops.Reshape) or source.quantization != tensor.quantization:
            break
        if (source.shape[:1], source.shape[-1:]) != (tensor.shape[:1], tensor.shape[-1:]):
            break
        if [n for n in source.shape if n != 1] != [n for n in tensor.shape if n != 1]:
            break
        tensor = source
    return tensor


def _dilated_convolution(call: OperatorCall, block: list[int], kept: list[range]) -> Tensor | None:
    """SPACE_TO_BATCH_ND, a plain convolution and this BATCH_TO_SPACE_ND, as one node. The three are left unread."""
    node: Node | None = call.graph.producers.get(_before_reshapes(call, call.input(0)))
    if not (
        node and isinstance(node.op, ops.Conv | ops.Depthwise) and node.op.window == ops.Window(node.op.window.size)
    ):
        return None
    batched = _before_reshapes(call, node.inputs[0])
    opener = call.scope.batched.get(batched)
    opening = replace(call, operator=opener) if opener else None
    if not opening or _blocking(opening)[0] != block:
        return None
    source, padding = opening.as_output(opening.input(0)), _blocking(opening)[1]
    size, image = node.op.window.size, node.inputs[0].shape[1:3]
    if len(block) == 2:
        axes = [0, 1]
        if image != batched.shape[1:3] or node.output.shape != call.input(0).shape:
            return None
    else:
        axes = [0 if image[0] > 1 else 1]

    def spread(values: list[int], other: int) -> tuple[int, int]:
        placed = dict(zip(axes, values, strict=True))
        return placed.get(0, other), placed.get(1, other)

    lengths, counts = spread(list(source.shape[1:-1]), 1), spread([len(span) for span in kept], 1)
    before = spread([pad - span.start for pad, span in zip(padding, kept, strict=True)], 0)
    window = ops.Window(size, dilation=spread(block, 1), before=before)
    rows, columns = (counts[axis] - window.output_length(axis, lengths[axis]) for axis in (0, 1))
    if min(*before, rows, columns) < 0:
        return None
    data = call.graph.reshape(source, (source.shape[0], *lengths, source.shape[-1]))
    op, output = replace(node.op, window=replace(window, after=(rows, columns))), node.output
    fused = make_node(op, [data, *node.inputs[1:]], call.graph.layer, None, output.dtype, output.quantization)
    first = call.graph.producers[batched].layers if batched in call.graph.producers else ()
    return call.graph.append(replace(fused, layers=(*first, *node.layers, *fused.layers)))[0]
