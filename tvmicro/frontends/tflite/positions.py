"""Parts of a tensor at positions that are known only at run time, as in the body of a loop."""

from collections.abc import Sequence

import numpy as np

from tvmicro.frontends.assembler import Assembler, Refusal
from tvmicro.frontends.tflite.call import OperatorCall
from tvmicro.frontends.tflite.scope import OpenSlice, Position
from tvmicro.graph import Tensor, constant, limits, ops
from tvmicro.graph.shapes import require


def positions(call: OperatorCall, input_number: int, count: int | None = None) -> list[Position]:
    """Each element of an input: its value, or the scalar that holds it."""
    tensor = call.input(input_number)
    if tensor.is_constant:
        return [*call.integers(input_number, count)]
    require(tensor.dtype in (np.int32, np.int64), f"{tensor.name!r} is {tensor.dtype}, not int32 or int64")
    require(count in (None, tensor.size), f"{tensor.name!r} has {tensor.size} values, not {count}")
    limits.require_within(tensor.size, limits.NUMPY_RANK, f"the length of {tensor.name!r}")
    return _elements(call.graph, tensor)


def _elements(graph: Assembler, tensor: Tensor) -> list[Position]:
    while (node := graph.producers.get(tensor)) and isinstance(node.op, ops.Reshape):
        tensor = node.inputs[0]
    if tensor.is_constant:
        return list(tensor.value.ravel().tolist())
    if node and isinstance(node.op, ops.Concat) and len(tensor.shape) == 1:
        return [element for part in node.inputs for element in _elements(graph, part)]
    if tensor.size == 1:
        return [tensor]
    flat = graph.reshape(tensor, (-1,))
    return [graph.slice(flat, {0: range(index, index + 1)}) for index in range(tensor.size)]


def take_from(graph: Assembler, data: Tensor, axis: int, start: Tensor, length: int) -> Tensor:
    require(0 < length <= data.shape[axis], "it leaves its input")
    graph.charge(8 * length)
    indices = graph.reshape(start, (1,))
    if length > 1:
        indices = graph.emit(ops.Binary("add"), [indices, constant(start.name, np.arange(length, dtype=start.dtype))])
    return graph.emit(ops.Gather(axis), [data, indices])


def distance(graph: Assembler, start: Position, stop: Position) -> int | None:
    """Where one is the other plus a constant."""
    if isinstance(start, int) or isinstance(stop, int):
        return stop - start if isinstance(start, int) and isinstance(stop, int) else None
    if (node := graph.producers.get(stop)) and node.op == ops.Binary("add"):
        for first, second in (node.inputs, node.inputs[::-1]):
            if second.is_constant and _elements(graph, first) == [start]:
                return int(second.value.item())
    return None


def open_slice(data: Tensor, starts: Sequence[Position], sizes: Sequence[Position]) -> OpenSlice:
    """Of a SLICE whose length is known only at run time."""
    spans = zip(starts, sizes, data.shape, strict=True)
    cut = [(axis, start, size) for axis, (start, size, n) in enumerate(spans) if start != 0 or size not in (-1, n)]
    match cut:
        case [(axis, 0, Tensor() as size)]:
            return OpenSlice(data, axis, size, is_head=True)
        case [(axis, Tensor() as start, -1)]:
            return OpenSlice(data, axis, start, is_head=False)
    raise Refusal("its result has a length that is known only at run time", "Give it a constant size.")


def replaced_rows(call: OperatorCall, axis: int) -> Tensor | None:
    """A CONCATENATION of all before some rows, new rows, and all after them: how Keras gathers a sequence."""
    match [call.scope.open_slices.get(index) for index in call.operator.inputs]:
        case [OpenSlice(data, cut, start, True), None, OpenSlice(other, other_cut, stop, False)]:
            rows, is_same_cut = (
                call.input(1),
                (data, cut) == (other, other_cut) and axis in (cut, cut - len(data.shape)),
            )
            if is_same_cut and rows.shape[cut : cut + 1] == (distance(call.graph, start, stop),):
                return call.graph.emit(ops.Update(cut), [call.as_output(data), call.as_output(rows), start])
    return None
