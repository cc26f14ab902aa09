"""The shapes that each operator takes and gives. A node that obeys them stays inside its tensors."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tvmicro.errors import ModelError
from tvmicro.graph import limits, ops
from tvmicro.graph.ir import Tensor

Shape = tuple[int, ...]

_INPUT_COUNTS: dict[type[ops.Op], int] = {
    **dict.fromkeys((ops.MatMul, ops.Binary, ops.Compare, ops.Gather), 2),
    **dict.fromkeys((ops.Conv, ops.Depthwise, ops.Dense, ops.TransposedConv, ops.Select), 3),
    ops.Svdf: 5,
    ops.Lstm: 6,
    ops.Gru: 6,
}


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ModelError(problem)


def axis_of(axis: int, rank: int) -> int:
    """An axis that may count from the end."""
    require(-rank <= axis < rank, f"there is no axis {axis} among {rank}")
    return axis % rank


def fill_in(shape: Sequence[int], size: int) -> Shape:
    """Replaces a single -1 by the length that gives `size` elements."""
    limits.require_within(len(shape), limits.NUMPY_RANK, "the number of axes")
    known = math.prod(length for length in shape if length != -1)
    is_open = list(shape).count(-1) == 1 and known > 0
    return tuple(size // known if length == -1 and is_open else length for length in shape)


def pad_same(window: ops.Window, lengths: Sequence[int]) -> ops.Window:
    """With TensorFlow's SAME padding for this height and width: an odd pixel goes after."""
    _check_window(window)
    last_starts = [(length - 1) // stride * stride for length, stride in zip(lengths, window.stride, strict=True)]
    rows, columns = (max(last_starts[axis] + window.extent(axis) - lengths[axis], 0) for axis in (0, 1))
    return replace(window, before=(rows // 2, columns // 2), after=(rows - rows // 2, columns - columns // 2))


def carried_states(op: ops.Op, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """The inputs whose next values are the outputs after the first."""
    return inputs[-2:] if isinstance(op, ops.Lstm) else inputs[-1:] if isinstance(op, ops.Gru | ops.Svdf) else ()


def infer(op: ops.Op, inputs: Sequence[Tensor], wanted: Shape | None = None) -> list[Shape]:
    """The outputs' shapes, or a ModelError.

    `wanted` is the output's shape where the inputs leave it open: for Reshape, Broadcast, Slice, Resize and
    TransposedConv, for a Reduce that drops its axes, and for a Custom whose result is not shaped like its data.
    """
    shapes = [tensor.shape for tensor in inputs]
    if isinstance(op, ops.Custom) and shapes:
        return [shapes[0] if wanted is None else wanted]
    count = _INPUT_COUNTS.get(type(op), 1) + bool(isinstance(op, ops.Conv) and op.residual)
    require(len(shapes) == count or (shapes and isinstance(op, ops.Concat)), f"{op.name} has {len(shapes)} inputs")
    if isinstance(op, ops.Lstm | ops.Gru | ops.Svdf):
        results = _recurrent(op, shapes)
    else:
        result = _single(op, shapes, wanted)
        results = [] if result is None else [result]
    given = "" if wanted is None else f" to {wanted}"
    require(results, f"{op.name} cannot take shapes {', '.join(map(str, shapes[:8]))}{given}{_settings(op)}")
    return results


def _settings(op: ops.Op) -> str:
    shown = [
        f"{name} {value}" for name, value in vars(op).items() if name not in ("kind", "clamp", "alpha", "residual")
    ]
    return f" with {', '.join(shown)}" if shown else ""


def broadcast(*shapes: Shape) -> Shape | None:
    limits.require_within(max(map(len, shapes)), limits.NUMPY_RANK, "the number of axes")
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None


def _single(op: ops.Op, shapes: list[Shape], wanted: Shape | None) -> Shape | None:
    data = shapes[0]
    match op:
        case ops.Conv() | ops.Depthwise() | ops.TransposedConv():
            return _convolution(op, shapes, wanted)
        case ops.Dense():
            fits = len(data) == 2 and shapes[1][1:] == data[1:] and shapes[2] == shapes[1][:1]
            return (data[0], shapes[1][0]) if fits else None
        case ops.MatMul():
            batch = broadcast(data[:-2], shapes[1][:-2])
            if batch is None or min(map(len, shapes)) < 2 or data[-1] != shapes[1][-2]:
                return None
            return (*batch, data[-2], shapes[1][-1])
        case ops.Pool():
            result = _slide(op.window, data)
            return result if result and all(_sees_data(op.window, axis, data, result) for axis in (0, 1)) else None
        case ops.Resize():
            return wanted if wanted and len(data) == len(wanted) == 4 and data[::3] == wanted[::3] else None
        case ops.Binary() | ops.Compare() | ops.Select():
            return broadcast(*shapes)
        case ops.Softmax() | ops.Normalize():
            return data or None
        case ops.Reduce():
            return _reduce(op, data, wanted)
        case ops.Unary() | ops.Convert() | ops.Cast():
            return data
    return _movement(op, shapes, wanted)


def _check_window(window: ops.Window) -> None:
    require(min(window.size + window.stride + window.dilation) > 0, f"{window} has a size, stride or dilation below 1")
    require(min(window.before + window.after) >= 0, f"{window} has negative padding")
    largest = max(window.extent(0), window.extent(1), *window.stride, *window.dilation, *window.before, *window.after)
    limits.require_within(largest, limits.WINDOW, "a window's extent, stride or padding")


def _slide(window: ops.Window, data: Shape) -> Shape | None:
    _check_window(window)
    if len(data) != 4:
        return None
    padded = [window.before[axis] + data[axis + 1] + window.after[axis] for axis in (0, 1)]
    limits.check_tensor("the padded input", (data[0], *padded, data[3]), np.int8)
    height, width = window.output_length(0, data[1]), window.output_length(1, data[2])
    return (data[0], height, width, data[3]) if min(height, width) > 0 else None


def _sees_data(window: ops.Window, axis: int, data: Shape, result: Shape) -> bool:
    """Whether every position of the window has a tap outside the padding."""
    starts = np.arange(result[axis + 1]) * window.stride[axis] - window.before[axis]
    skipped = np.maximum(-(starts // window.dilation[axis]), 0)
    return bool(np.all((skipped < window.size[axis]) & (starts + skipped * window.dilation[axis] < data[axis + 1])))


def _convolution(
    op: ops.Conv | ops.Depthwise | ops.TransposedConv, shapes: list[Shape], wanted: Shape | None
) -> Shape | None:
    data, weights, bias = shapes[:3]
    if len(data) != 4 or len(weights) != 4 or weights[1:3] != op.window.size or 0 in data + weights:
        return None
    if isinstance(op, ops.Depthwise):
        channels, fits = weights[3], weights[0] == 1 and weights[3] % data[3] == 0
    else:
        channels, fits = weights[0], weights[3] * op.groups == data[3] and weights[0] % op.groups == 0
    if not fits or bias != (channels,):
        return None
    if isinstance(op, ops.TransposedConv):
        _check_window(op.window)
        reach = max(data[axis + 1] * op.window.stride[axis] for axis in (0, 1))
        limits.require_within(reach, limits.TENSOR_BYTES, "the input's length times the stride")
        return wanted if wanted and len(wanted) == 4 and wanted[::3] == (data[0], channels) else None
    slid = _slide(op.window, data)
    result = slid and (*slid[:3], channels)
    return result if all(addend == result for addend in shapes[3:]) else None


def _recurrent(op: ops.Lstm | ops.Gru | ops.Svdf, shapes: list[Shape]) -> list[Shape]:
    data, state = shapes[0], shapes[-1]
    if isinstance(op, ops.Svdf):
        if [len(shape) for shape in shapes] != [2, 2, 2, 1, 2]:
            return []
        (filters, memory), (units,) = shapes[2:4]
        fits = shapes[1] == (filters, data[1]) and units and filters % units == 0
        return [(data[0], units), state] if fits and state == (data[0], filters * memory) else []
    if len(data) != 3 or len(state) != 2 or state[0] != data[0]:
        return []
    states = [state] * (2 if isinstance(op, ops.Lstm) else 1)
    rows = state[1] * (4 if isinstance(op, ops.Lstm) else 3)
    expected = [(rows, data[2]), (rows, state[1]), *[(rows,)] * (3 - len(states)), *states]
    return [(*data[:2], state[1]), *states] if shapes[1:] == expected else []


def _reduce(op: ops.Reduce, data: Shape, wanted: Shape | None) -> Shape | None:
    if len(set(op.axes) & set(range(len(data)))) != len(op.axes) or (op.kind.startswith("arg") and len(op.axes) != 1):
        return None
    if any(data[axis] == 0 for axis in op.axes) and op.kind not in ("sum", "prod"):
        return None
    dropped = tuple(length for axis, length in enumerate(data) if axis not in op.axes)
    kept = tuple(1 if axis in op.axes else length for axis, length in enumerate(data))
    return dropped if wanted == dropped else kept


def _movement(op: ops.Op, shapes: list[Shape], wanted: Shape | None) -> Shape | None:
    data, rank = shapes[0], len(shapes[0])
    match op:
        case ops.Reshape() if wanted is not None and math.prod(wanted) == math.prod(data):
            return wanted
        case ops.Broadcast() if wanted is not None and broadcast(data, wanted) == wanted:
            return wanted
        case ops.Transpose() if sorted(op.order) == list(range(rank)):
            return tuple(data[axis] for axis in op.order)
        case ops.Slice() if wanted is not None and len(wanted) == len(op.starts) == len(op.steps) == rank:
            inside = all(
                step and (count == 0 or (0 <= start < length and 0 <= start + (count - 1) * step < length))
                for length, start, step, count in zip(data, op.starts, op.steps, wanted, strict=True)
            )
            return wanted if inside else None
        case ops.Gather() if 0 <= op.axis < rank and data[op.axis]:
            return data[: op.axis] + shapes[1] + data[op.axis + 1 :]
        case ops.Concat() if 0 <= op.axis < rank:
            others = {(len(shape), shape[: op.axis], shape[op.axis + 1 :]) for shape in shapes}
            if len(others) == 1:
                return (*data[: op.axis], sum(shape[op.axis] for shape in shapes), *data[op.axis + 1 :])
        case ops.Pad() if len(op.before) == len(op.after) == rank:
            sides = list(zip(op.before, data, op.after, strict=True))
            room = {"reflect": [n - 1 for n in data], "symmetric": data, "edge": [n and math.inf for n in data]}
            widest = room.get(op.mode, [math.inf] * rank)
            if all(0 <= a <= most and 0 <= b <= most for (a, _, b), most in zip(sides, widest, strict=True)):
                return tuple(map(sum, sides))
    return None
