"""Convolutions and pools. ONNX has channels first; a single spatial axis becomes the width of a one-row image."""

from collections.abc import Sequence
from dataclasses import replace

from tvmicro.frontends.assembler import Refusal
from tvmicro.frontends.onnx.assembler import OnnxAssembler
from tvmicro.frontends.onnx.operators.registry import Integers, converts, one_of
from tvmicro.graph import Tensor, ops
from tvmicro.graph.shapes import pad_same, require

Pair = tuple[int, int]
REMARK = "1-D and 2-D"


@converts("Conv", remark=REMARK)
def conv(
    g: OnnxAssembler,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Integers = None,
    group: int = 1,
    kernel_shape: Integers = None,
    pads: Integers = None,
    strides: Integers = None,
) -> Tensor:
    image, filters = _to_image(g, x), _to_image(g, weights)
    require(tuple(kernel_shape or weights.shape[2:]) == weights.shape[2:], "kernel_shape is not that of its weights")
    require(x.shape[1] == group * weights.shape[1], f"weights of {weights.shape} do not fit the input {x.shape}")
    window = _auto_padded(_window(x, weights.shape[2:], strides, dilations, pads), auto_pad, image)
    bias = bias or g.broadcast(g.scalar(0, weights), weights.shape[:1])
    if group == x.shape[1] > 1:
        return _from_image(g, g.apply(ops.Depthwise(window), image, g.transpose(filters, (3, 1, 2, 0)), bias), x)
    return _from_image(g, g.apply(ops.Conv(window, groups=group), image, filters, bias), x)


@converts("ConvTranspose", remark=REMARK)
def conv_transpose(
    g: OnnxAssembler,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Integers = None,
    group: int = 1,
    kernel_shape: Integers = None,
    output_padding: Integers = None,
    output_shape: Integers = None,
    pads: Integers = None,
    strides: Integers = None,
) -> Tensor:
    one_of("auto_pad", auto_pad, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    image = _to_image(g, x)
    depth, per_group, *size = weights.shape
    require(list(kernel_shape or size) == size, "kernel_shape is not that of its weights")
    require(x.shape[1] == depth, f"weights of {weights.shape} do not fit the input {x.shape}")
    if group > 1:
        weights = g.move_axis(g.reshape(weights, (group, depth // group, per_group, *size)), 1, 2)
    else:
        weights = g.move_axis(weights, 0, 1)
    filters = _to_image(g, g.reshape(weights, (group * per_group, depth // group, *size)))
    window = _window(x, size, strides, dilations, pads)
    extra = _pair(output_padding, 0, x)
    whole = [window.stride[axis] * (image.shape[1 + axis] - 1) + window.extent(axis) + extra[axis] for axis in (0, 1)]
    lengths = [whole[axis] - window.before[axis] - window.after[axis] for axis in (0, 1)]
    if output_shape or auto_pad.startswith("SAME"):
        strided = [image.shape[1 + axis] * window.stride[axis] for axis in (0, 1)]
        lengths = list(_pair(output_shape[-len(size) :], 1, x)) if output_shape else strided
        top, left = (max(whole[axis] - lengths[axis] + (auto_pad != "SAME_UPPER"), 0) // 2 for axis in (0, 1))
        window = replace(window, before=(top, left))
    shape = (x.shape[0], *lengths, filters.shape[0])
    bias = bias or g.broadcast(g.scalar(0, filters), filters.shape[:1])
    op = ops.TransposedConv(replace(window, after=(0, 0)), groups=group)
    return _from_image(g, g.apply(op, image, filters, bias, shape=shape), x)


@converts("MaxPool", remark=f"{REMARK}, without the indices")
def max_pool(
    g: OnnxAssembler,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Integers = None,
    pads: Integers = None,
    storage_order: int = 0,
    strides: Integers = None,
) -> Tensor:
    """The storage order matters only for the indices."""
    image = _to_image(g, x)
    window = _auto_padded(_window(x, kernel_shape, strides, dilations, pads), auto_pad, image)
    op = ops.Pool("max_pool", _rounded_up(window, image) if ceil_mode else window)
    return _from_image(g, g.on_stored_values(image, lambda values: g.apply(op, values)), x)


@converts("AveragePool", remark=REMARK)
def average_pool(
    g: OnnxAssembler,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Integers = None,
    pads: Integers = None,
    strides: Integers = None,
) -> Tensor:
    image = _to_image(g, x)
    padded = _auto_padded(_window(x, kernel_shape, strides, dilations, pads), auto_pad, image)
    window = _rounded_up(padded, image) if ceil_mode else padded
    if count_include_pad and any(padded.before + padded.after):  # what rounding up adds never counts
        image = g.apply(ops.Pad((0, *padded.before, 0), (0, *padded.after, 0)), image)
        overhang = (window.after[0] - padded.after[0], window.after[1] - padded.after[1])
        window = replace(window, before=(0, 0), after=overhang)
    return _from_image(g, g.apply(ops.Pool("average_pool", window), image), x)


def _to_image(g: OnnxAssembler, x: Tensor) -> Tensor:
    require(len(x.shape) > 2, f"a tensor of shape {x.shape} has no spatial axis")
    if len(x.shape) > 4:
        raise Refusal(f"windows over {len(x.shape) - 2} axes are not implemented", "Use 1-D or 2-D layers.")
    image = g.move_axis(x, 1, -1)
    return image if len(x.shape) == 4 else g.reshape(image, (image.shape[0], 1, *image.shape[1:]))


def _from_image(g: OnnxAssembler, image: Tensor, like: Tensor) -> Tensor:
    if len(like.shape) == 3:
        image = g.reshape(image, (image.shape[0], *image.shape[2:]))
    return g.move_axis(image, -1, 1)


def _pair(values: Integers, neutral: int, x: Tensor) -> Pair:
    if not values:
        return neutral, neutral
    require(len(values) == len(x.shape) - 2, f"{list(values)} does not fit the spatial axes of {x.shape}")
    require(min(values) >= neutral, f"{list(values)} holds a value below {neutral}")
    return int(values[0]) if len(values) == 2 else neutral, int(values[-1])


def _window(x: Tensor, size: Sequence[int], strides: Integers, dilations: Integers, pads: Integers) -> ops.Window:
    before, after = (pads[: len(size)], pads[len(size) :]) if pads else (None, None)
    return ops.Window(
        _pair(size, 1, x), _pair(strides, 1, x), _pair(dilations, 1, x), _pair(before, 0, x), _pair(after, 0, x)
    )


def _auto_padded(window: ops.Window, auto_pad: str, image: Tensor) -> ops.Window:
    one_of("auto_pad", auto_pad, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if auto_pad == "NOTSET":
        return window
    if auto_pad == "VALID":
        return replace(window, before=(0, 0), after=(0, 0))
    same = pad_same(window, image.shape[1:3])
    return same if auto_pad == "SAME_UPPER" else replace(same, before=same.after, after=same.before)


def _rounded_up(window: ops.Window, image: Tensor) -> ops.Window:
    """With room for a last, partial window, unless that would start beyond the image."""
    after = list(window.after)
    for axis in (0, 1):
        end = window.before[axis] + image.shape[1 + axis]
        start = -(-(end + after[axis] - window.extent(axis)) // window.stride[axis]) * window.stride[axis]
        if start < end:
            after[axis] = start + window.extent(axis) - end
        else:
            after[axis] = min(after[axis], start + window.extent(axis) - end - 1)
    return replace(window, after=(after[0], after[1]))
