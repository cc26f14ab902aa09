"""Sums of products. They run in float64, which holds the integer ones exactly."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tvmicro.graph.arrays.quantized import centred, rescale, rescale_wide, scales, store, wrap
from tvmicro.graph.attributes import Clamp, Window
from tvmicro.graph.ir import Array, Node, Tensor


def windows(data: Array, window: Window, padding: float) -> Array:
    """A view of (batch, output row, output column, channel, tap row, tap column)."""
    widths = [(0, 0), *zip(window.before, window.after, strict=True), (0, 0)]
    padded = np.pad(data, widths, constant_values=padding)
    view = sliding_window_view(padded, (window.extent(0), window.extent(1)), (1, 2))
    return np.asarray(
        view[:, :: window.stride[0], :: window.stride[1], :, :: window.dilation[0], :: window.dilation[1]]
    )


def factors(node: Node, data: Array, weights: Array) -> tuple[Array, Array]:
    return centred(data, node.inputs[0]).astype(np.float64), centred(weights, node.inputs[1]).astype(np.float64)


def rescale_sums(sums: Array, bias: Array, real: Array) -> Array:
    """The bias's type picks the accumulator's."""
    total = sums.astype(np.int64) + bias
    return rescale_wide(total, real) if bias.dtype == np.int64 else rescale(wrap(total), real)


def finish_sums(node: Node, sums: Array, bias: Array, output: Tensor, clamp: Clamp) -> Array:
    if output.dtype.kind == "f":
        return store(sums + bias, output, clamp)
    return store(rescale_sums(sums, bias, node.inputs[0].scale * scales(node.inputs[1]) / output.scale), output, clamp)
