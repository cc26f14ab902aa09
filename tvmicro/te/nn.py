"""Layers that can be called on placeholders. Each has a schedule whose choices are named after the layer."""

from collections.abc import Sequence
from typing import Literal

from tvmicro.te import functions
from tvmicro.te.arithmetic import FLOAT32, INT32
from tvmicro.te.errors import DefinitionError
from tvmicro.te.expr import Axis, Expr
from tvmicro.te.functions import reduce_axis
from tvmicro.te.schedule import Choice, Reorder, Split, Transform, Unroll, reductions
from tvmicro.te.tensor import Tensor, as_shape, compute

Pair = int | Sequence[int]
DataLayout = Literal["NCHW", "NHWC"]


def _widened(value: Expr) -> Expr:
    return value if value.dtype == FLOAT32 or value.dtype.itemsize > 4 else value.astype(INT32)


def _tile(name: str, extent: int, options: Sequence[int]) -> Choice:
    return Choice(name, [size for size in options if size <= max(extent, 1)])


def _scheduled(layer: Tensor, schedule: Sequence[Transform]) -> Tensor:
    """A sum over nothing, or over padding alone, has no loops left to schedule."""
    return layer.scheduled(*schedule) if reductions([layer.stages[0].body]) else layer


def _check_bias(bias: Tensor | None, channels: int) -> None:
    if bias is not None and bias.shape != (channels,):
        raise DefinitionError(f"the bias has the shape {bias.shape}. Give one value a channel: ({channels},).")


def dense(data: Tensor, weights: Tensor, bias: Tensor | None = None, name: str = "dense") -> Tensor:
    """(batch, depth) by (units, depth). Integers are summed as int32."""
    if not data.ndim == weights.ndim == 2 or data.shape[1] != weights.shape[1]:
        raise DefinitionError(f"{name} got {data.shape} and {weights.shape}. Give (batch, depth) and (units, depth).")
    (batch, depth), units = data.shape, weights.shape[0]
    _check_bias(bias, units)
    k = reduce_axis(depth)

    def element(row: Axis, unit: Axis) -> Expr:
        total = functions.sum(_widened(data[row, k]) * _widened(weights[unit, k]), k)
        return total if bias is None else total + bias[unit]

    schedule: list[Transform] = [
        Split("row", _tile(f"{name}.rows", batch, (2, 1, 4))),
        Split("unit", _tile(f"{name}.units", units, (4, 2, 1, 8))),
        Split("k", _tile(f"{name}.unroll", depth, [1, *(step for step in (2, 4, 8) if depth % step == 0)])),
        Reorder("row.outer unit.outer k.outer k.inner row.inner unit.inner"),
        Unroll("k.inner row.inner unit.inner"),
    ]
    return _scheduled(compute((batch, units), element, name), schedule)


def _pair(value: Pair, what: str, least: int) -> tuple[int, ...]:
    values = as_shape(value)
    if len(values) not in (1, 2) or min(values) < least:
        raise DefinitionError(f"the {what} is {value!r}. Give one number or (height, width), from {least} up.")
    return values * (2 // len(values))


def conv2d(
    data: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    layout: DataLayout = "NCHW",
    name: str = "conv2d",
) -> Tensor:
    """NCHW data takes OIHW weights, and NHWC data OHWI. Integers are summed as int32.

    `padding` is one number, (height, width) or (top, left, bottom, right).
    """
    if layout not in ("NCHW", "NHWC") or not data.ndim == weights.ndim == 4:
        raise DefinitionError(f"{name} got {data.shape} and {weights.shape} in {layout!r}. Give 4 axes, NCHW or NHWC.")
    (batch, channels, *size), (units, depth, *window) = (
        [tensor.shape[layout.index(axis)] for axis in "NCHW"] for tensor in (data, weights)
    )
    if groups < 1 or channels != depth * groups or units % groups:
        raise DefinitionError(
            f"{name} cannot apply {units} filters of {depth} channels to {channels} channels in {groups} groups. "
            f"Check that both tensors are laid out for {layout}."
        )
    _check_bias(bias, units)
    strides, dilations = _pair(stride, "stride", 1), _pair(dilation, "dilation", 1)
    pads = as_shape(padding) if len(as_shape(padding)) == 4 else _pair(padding, "padding", 0) * 2
    height, width = (
        (pads[a] + size[a] + pads[a + 2] - (window[a] - 1) * dilations[a] - 1) // strides[a] + 1 for a in (0, 1)
    )
    if min(height, width) < 1 or 0 in (depth, *window):
        raise DefinitionError(f"{name}'s weights {weights.shape} do not fit its data {data.shape}. Check the padding.")
    ky, kx, kc = reduce_axis(window[0], "ky"), reduce_axis(window[1], "kx"), reduce_axis(depth, "kc")

    def lay_out(*nchw: Expr) -> tuple[Expr, ...]:
        return tuple(nchw["NCHW".index(axis)] for axis in layout)

    def element(n: Axis, c: Axis, y: Axis, x: Axis) -> Expr:
        row, column = y * strides[0] + ky * dilations[0] - pads[0], x * strides[1] + kx * dilations[1] - pads[1]
        inside = functions.all(row >= 0, row < size[0], column >= 0, column < size[1])
        value = data[lay_out(n, c // (units // groups or 1) * depth + kc, row, column)]
        total = functions.sum(_widened(value) * _widened(weights[lay_out(c, kc, ky, kx)]), [ky, kx, kc], inside)
        return total if bias is None else total + bias[c]

    inner = "ky kx kc.outer kc.inner c.inner"
    schedule: list[Transform] = [
        Split("c", _tile(f"{name}.channels", units, (4, 2, 1, 8))),
        Split("kc", _tile(f"{name}.unroll", depth, [1, *(step for step in (2, 3, 4) if depth % step == 0)])),
        Reorder(Choice(f"{name}.order", [f"n y x c.outer {inner}", f"n c.outer y x {inner}"])),
        Unroll("kc.inner c.inner"),
        Unroll(Choice(f"{name}.window", ["", "kx"][: 1 + (1 < window[1] <= 7)])),
    ]
    if layout == "NCHW":
        return _scheduled(compute((batch, units, height, width), element, name), schedule)
    return _scheduled(compute((batch, height, width, units), lambda n, y, x, c: element(n, c, y, x), name), schedule)


def depthwise_conv2d(
    data: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    layout: DataLayout = "NCHW",
    name: str = "depthwise",
) -> Tensor:
    """A conv2d with a group for each channel: the weights are (channels × multiplier, 1, H, W), or OHWI for NHWC."""
    groups = data.shape[1 if layout == "NCHW" else 3] if data.ndim == 4 else 1
    return conv2d(
        data, weights, bias, stride=stride, padding=padding, dilation=dilation, groups=groups, layout=layout, name=name
    )
