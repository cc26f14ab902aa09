"""Rules about shapes that operators and frontends share."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tvmicro.errors import ModelError
from tvmicro.graph import limits
from tvmicro.graph.attributes import Window

Shape = tuple[int, ...]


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


def broadcast(*shapes: Shape) -> Shape | None:
    limits.require_within(max(map(len, shapes)), limits.NUMPY_RANK, "the number of axes")
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None


def spans(shape: Shape, from_end: int) -> bool:
    """Whether it has several elements along a negative axis, and so is not broadcast along that."""
    return len(shape) >= -from_end and shape[from_end] > 1


def pad_same(window: Window, lengths: Sequence[int]) -> Window:
    """With TensorFlow's SAME padding for this height and width: an odd pixel goes after."""
    check_window(window)
    last_starts = [(length - 1) // stride * stride for length, stride in zip(lengths, window.stride, strict=True)]
    rows, columns = (max(last_starts[axis] + window.extent(axis) - lengths[axis], 0) for axis in (0, 1))
    return replace(window, before=(rows // 2, columns // 2), after=(rows - rows // 2, columns - columns // 2))


def check_window(window: Window) -> None:
    require(min(window.size + window.stride + window.dilation) > 0, f"{window} has a size, stride or dilation below 1")
    require(min(window.before + window.after) >= 0, f"{window} has negative padding")
    largest = max(window.extent(0), window.extent(1), *window.stride, *window.dilation, *window.before, *window.after)
    limits.require_within(largest, limits.WINDOW, "a window's extent, stride or padding")


def slide(window: Window, data: Shape) -> Shape | None:
    check_window(window)
    if len(data) != 4:
        return None
    padded = [window.before[axis] + data[axis + 1] + window.after[axis] for axis in (0, 1)]
    limits.check_tensor("the padded input", (data[0], *padded, data[3]), np.int8)
    height, width = window.output_length(0, data[1]), window.output_length(1, data[2])
    return (data[0], height, width, data[3]) if min(height, width) > 0 else None
