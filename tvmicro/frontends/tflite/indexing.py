"""Operators that pick parts of a tensor."""

import math
from itertools import accumulate

import numpy as np

from tvmicro.frontends import composites
from tvmicro.frontends.assembler import Refusal
from tvmicro.frontends.tflite import tensors
from tvmicro.frontends.tflite.call import OperatorCall, converts
from tvmicro.frontends.tflite.positions import distance, open_slice, positions, take_from
from tvmicro.frontends.tflite.scope import OpenSlice
from tvmicro.graph import Tensor, constant, limits, ops
from tvmicro.graph.shapes import axis_of, require


@converts("SLICE", "slice", "it may begin at a run-time position")
def _slice(call: OperatorCall) -> Tensor | OpenSlice:
    data = call.input(0)
    starts, sizes = (positions(call, number, len(data.shape)) for number in (1, 2))
    ranges = {}
    for axis, (start, size, length) in enumerate(zip(starts, sizes, data.shape, strict=True)):
        if isinstance(size, Tensor) or (isinstance(start, Tensor) and size == -1):
            return open_slice(call.input(0), starts, sizes)
        if isinstance(start, Tensor):
            data = take_from(call.graph, data, axis, start, size)
        else:
            ranges[axis] = kept = range(start, length if size == -1 else start + size)
            require(0 <= kept.start <= kept.stop <= length, "it leaves its input")
    return call.graph.slice(data, ranges)


@converts("STRIDED_SLICE", "slice", "every mask; it may begin at a run-time position")
def _strided_slice(call: OperatorCall) -> Tensor:
    data, starts = call.input(0), positions(call, 1)
    stops, steps = positions(call, 2, len(starts)), call.integers(3, len(starts))
    require(all(steps) and len(starts) <= limits.NUMPY_RANK, "a stride is zero, or there are too many")

    def flagged(mask: str, position: int) -> bool:
        return bool(call.options[f"{mask}Mask"] >> position & 1)

    ranges: list[range] = []
    shape: list[int] = []

    def take_whole(count: int) -> None:
        lengths = data.shape[len(ranges) :][: max(count, 0)]
        ranges.extend(map(range, lengths))
        shape.extend(lengths)

    for position, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        if flagged("Ellipsis", position):
            later = sum(not flagged("NewAxis", other) for other in range(position + 1, len(starts)))
            take_whole(len(data.shape) - len(ranges) - later)
        elif flagged("NewAxis", position):
            shape.append(1)
        else:
            require(len(ranges) < len(data.shape), f"it has more indices than {data.shape} has axes")
            whole = range(data.shape[len(ranges)])
            first = None if flagged("Begin", position) else start
            last = None if flagged("End", position) or flagged("ShrinkAxis", position) else stop
            if isinstance(first, Tensor) or isinstance(last, Tensor):
                length = 1 if flagged("ShrinkAxis", position) else distance(call.graph, start, stop)
                if not (isinstance(first, Tensor) and length and step == 1 and not call.options["Offset"]) or (
                    last is None and not flagged("ShrinkAxis", position)
                ):
                    raise Refusal("its result has a length that is known only at run time", "Give it a constant size.")
                data = take_from(call.graph, data, len(ranges), first, length)
                whole, first, last = range(length), None, None
            if flagged("ShrinkAxis", position):
                require(-len(whole) <= (first or 0) < len(whole), f"the index {start} is outside {data.shape}")
                ranges.append(whole[first:][:1])
                continue
            if call.options["Offset"] and last is not None:
                last += call.integers(1)[position]
            ranges.append(whole[first:last:step])
            shape.append(len(ranges[-1]))
    take_whole(len(data.shape))
    return call.graph.reshape(call.graph.slice(data, dict(enumerate(ranges))), shape)


@converts("REVERSE_V2", "slice")
def _reverse(call: OperatorCall) -> Tensor:
    data = call.input(0)
    axes = {axis_of(axis, len(data.shape)) for axis in call.integers(1)}
    return call.graph.slice(data, {axis: range(data.shape[axis])[::-1] for axis in axes})


def _pieces(call: OperatorCall, data: Tensor, axis: int, sizes: list[int]) -> list[Tensor]:
    is_whole = (
        len(sizes) == len(call.operator.outputs) and sum(sizes) == data.shape[axis] and min(sizes, default=-1) >= 0
    )
    require(is_whole, f"it cannot cut {data.shape} along axis {axis} into its {len(call.operator.outputs)} outputs")
    return [
        call.graph.slice(data, {axis: range(end - size, end)}, output.name)
        for size, end, output in zip(sizes, accumulate(sizes), call.outputs, strict=True)
    ]


@converts("SPLIT", "slice")
def _split(call: OperatorCall) -> list[Tensor]:
    data, count = call.input(1), len(call.operator.outputs)
    axis = axis_of(call.integers(0, 1)[0], len(data.shape))
    return _pieces(call, data, axis, [data.shape[axis] // max(count, 1)] * count)


@converts("SPLIT_V", "slice")
def _split_v(call: OperatorCall) -> list[Tensor]:
    data, sizes = call.input(0), call.integers(1)
    axis = axis_of(call.integers(2, 1)[0], len(data.shape))
    rest = data.shape[axis] - sum(sizes) - 1
    return _pieces(call, data, axis, [rest if size == -1 else size for size in sizes])


@converts("UNPACK", "slice")
def _unpack(call: OperatorCall) -> list[Tensor]:
    data = call.input(0)
    axis = axis_of(call.options["Axis"], len(data.shape))
    pieces = _pieces(call, data, axis, [1] * len(call.operator.outputs))
    return [call.graph.reshape(piece, data.shape[:axis] + data.shape[axis + 1 :], piece.name) for piece in pieces]


def _take(call: OperatorCall, data: Tensor, indices: Tensor, axis: int) -> Tensor:
    if indices.is_constant and indices.size:
        is_inside = -data.shape[axis] <= indices.value.min() and indices.value.max() < data.shape[axis]
        require(is_inside, f"an index in {indices.name!r} is outside {data.shape}")
    return call.graph.emit(ops.Gather(axis), [data, indices])


@converts("GATHER", "gather", "batch_dims only over axes of length 1; a run-time index outside reads the nearest end")
def _gather(call: OperatorCall) -> Tensor:
    data, indices = call.input(0), call.input(1)
    axis, batch = axis_of(call.options["Axis"], len(data.shape)), call.options["BatchDims"]
    batch += len(indices.shape) if batch < 0 else 0
    require(0 <= batch <= min(axis, len(indices.shape)), f"batch_dims is {batch}")
    if math.prod(indices.shape[:batch] + data.shape[:batch]) != 1:
        raise Refusal("batch_dims over a batch above 1 is not supported", "Export the model with a batch of 1.")
    return _take(call, data, call.graph.reshape(indices, indices.shape[batch:]), axis)


@converts("EMBEDDING_LOOKUP", "gather", "a quantised table may give float32")
def _embedding_lookup(call: OperatorCall) -> Tensor:
    table = call.input(1)
    if call.output.dtype == np.float32 and table.quantization and table.quantization.axis is not None:
        table = tensors.convert(call.graph, table, call.output)
    rows = _take(call, table, call.input(0), axis_of(0, len(table.shape)))
    return tensors.convert(call.graph, rows, call.output) if rows.dtype != call.output.dtype else rows


@converts("GATHER_ND", "gather")
def _gather_nd(call: OperatorCall) -> Tensor:
    graph, data, indices = call.graph, call.input(0), call.input(1)
    require(indices.shape and 0 < indices.shape[-1] <= len(data.shape), f"{indices.shape} cannot index {data.shape}")
    require(indices.dtype in (np.int32, np.int64), f"its indices are {indices.dtype}")
    depth = indices.shape[-1]
    strides = np.array([math.prod(data.shape[axis + 1 : depth]) for axis in range(depth)], indices.dtype)
    offsets = graph.emit(ops.Binary("mul"), [indices, constant(f"{indices.name}/strides", strides)])
    flat = graph.emit(ops.Reduce("sum", (len(indices.shape) - 1,)), [offsets], indices.shape[:-1])
    return _take(call, graph.reshape(data, (math.prod(data.shape[:depth]), *data.shape[depth:])), flat, 0)


@converts("DYNAMIC_UPDATE_SLICE", "concat", "the position may be known only at run time along one axis")
def _update_slice(call: OperatorCall) -> Tensor:
    data, update = call.as_output(call.input(0)), call.as_output(call.input(1))
    starts = positions(call, 2, len(data.shape))
    fits = len(update.shape) == len(data.shape) and all(a <= b for a, b in zip(update.shape, data.shape, strict=True))
    require(fits, f"{update.shape} does not fit into {data.shape}")
    cut = [axis for axis, length in enumerate(data.shape) if update.shape[axis] < length]
    if any(isinstance(starts[axis], Tensor) for axis in cut):
        if len(cut) > 1 or not isinstance(start := starts[cut[0]], Tensor):
            raise Refusal("at a run-time position, the update must be whole along all axes but one")
        return call.graph.emit(ops.Update(cut[0]), [data, update, start])
    fixed = [start if isinstance(start, int) else 0 for start in starts]
    corner = np.clip(fixed, 0, np.subtract(data.shape, update.shape)).tolist()
    box = [range(start, start + size) for start, size in zip(corner, update.shape, strict=True)]
    return composites.paste(call.graph, data, update, box)
