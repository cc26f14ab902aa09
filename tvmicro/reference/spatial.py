"""Pooling and resizing of NHWC data."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tvmicro.graph import Array, Node, ops
from tvmicro.reference.quantized import shift_right, store


def windows(data: Array, window: ops.Window, padding: float) -> Array:
    """A view of (batch, output row, output column, channel, tap row, tap column)."""
    widths = [(0, 0), *zip(window.before, window.after, strict=True), (0, 0)]
    padded = np.pad(data, widths, constant_values=padding)
    view = sliding_window_view(padded, (window.extent(0), window.extent(1)), (1, 2))
    return np.asarray(
        view[:, :: window.stride[0], :: window.stride[1], :, :: window.dilation[0], :: window.dilation[1]]
    )


def pool(op: ops.Pool, node: Node, data: Array) -> Array:
    """Integers are pooled as stored, so an average rounds away from stored zero."""
    values = data.astype(np.float64)
    if op.kind == "max_pool":
        pooled = np.fmax.reduce(windows(values, op.window, -np.inf), (4, 5), initial=-np.inf)  # TFLM passes over NaN
    else:
        counts = windows(np.ones_like(values[:1, :, :, :1]), op.window, 0).sum(axis=(4, 5))
        sums = windows(values, op.window, 0).sum(axis=(4, 5))
        pooled = sums / counts if data.dtype.kind == "f" else np.sign(sums) * ((np.abs(sums) + counts // 2) // counts)
    return store(pooled - node.output.zero_point, node.output, op.clamp)


def resize(op: ops.Resize, node: Node, data: Array) -> Array:
    is_float = data.dtype.kind == "f"
    values, one = (data.astype(np.float64), 1) if is_float else (data.astype(np.int64), 1024)
    for axis in (1, 2):
        length, count = data.shape[axis], node.output.shape[axis]
        spanned, steps = (length - 1, count - 1) if op.coordinates == "align_corners" and count > 1 else (length, count)
        step = spanned / steps if is_float else (one * spanned + steps // 2) // steps
        positions = np.arange(count) * step
        if op.coordinates == "half_pixel":
            positions = positions + ((step - 1) / 2 if is_float else step // 2 - one // 2)
        positions = np.clip(positions, 0, (length - 1) * one)
        lower = (positions // one).astype(np.int64)
        share = (positions - lower * one).reshape(-1, *[1] * (3 - axis))
        values = values.take(lower, axis) * (one - share) + values.take(np.minimum(lower + 1, length - 1), axis) * share
    return values if is_float else shift_right(values, 20)
