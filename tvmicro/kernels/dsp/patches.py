"""Where a convolution finds the inputs under each pixel's window."""

from typing import Literal

import numpy as np

from tvmicro.graph import Array, Layout, Node
from tvmicro.kernels.dsp.widening import Widening
from tvmicro.kernels.nodes import own_shape, window_of
from tvmicro.kernels.stream import word_order

PatchSource = Literal["strip", "patches", "wide", "direct"]
"""
strip:   columns of input rows, widened once for a span of pixels, whose patches overlap.
patches: each pixel's own copy. This serves any window, and lets a pair of pixels straddle two rows.
wide:    a pointwise layer's input, which its producer stored as int16.
direct:  a pointwise layer's input as the model has it. Bytes are widened in the inner loop.
"""


class Patches:
    """A patch is the window's columns in turn. A column has the channels of one pixel from each of its rows."""

    def __init__(self, node: Node, source: PatchSource, pixels: int, span: int) -> None:
        self.node, self.source, self.pixels, self.window = node, source, pixels, window_of(node)
        window, channels, (_, height, width, _) = self.window, node.inputs[0].shape[3], own_shape(node)
        self.item = node.inputs[0].dtype.itemsize
        self.is_narrow = source == "direct" and self.item == 1
        self.span = span or width + width % 2
        self.is_widened = source in ("strip", "patches")
        if not self.is_widened:
            self.column, self.scratch = channels, 0
            self.stride = Layout(wide=source == "wide").strides(1, channels, self.item)[0] * window.stride[1]
        else:
            self.columns_apart = window.stride[1] if source == "strip" and window.size[1] > 1 else window.size[1]
            self.column = window.size[0] * channels
            self.column += self.column * self.columns_apart % 2  # so that every patch starts on a word
            self.stride = 2 * self.column * self.columns_apart  # in bytes
            size = 2 * self.column * self.columns(min(span, width) if pixels == 1 else span)
            self.scratch = size + size % 4
        self.depth = -(-self.column * window.size[1] // 2) * 2
        # In two rows, the tensor that is added lies at two distances from the output.
        has_lone_pixels = pixels == 2 and width % 2 == 1 and height > 1 and len(node.activations) == 1
        self.carries = has_lone_pixels and (source == "patches" or (source == "strip" and window.size[1] == 1))
        """Whether a row's odd pixel waits for the first of the next row."""
        self.pairs_ends = has_lone_pixels and source == "wide" and span > 0
        """Whether the last pixels of two rows are copied to scratch, to make a pair."""
        self.waits = self.carries or self.pairs_ends
        if self.pairs_ends:
            self.scratch = self.stride + 2 * self.depth

    def columns(self, patches: float) -> int:
        """Under this many neighbouring patches."""
        return round((patches - 1) * self.columns_apart) + self.window.size[1]

    def widening(self, unroll: int) -> Widening:
        window, data = self.window, self.node.inputs[0]
        gap = window.stride[1] if window.size[1] == 1 else window.dilation[1]
        padding = data.zero_point if window.before[0] or window.after[0] else None
        return Widening(window.size[0], window.dilation[0], data.shape[3], gap, self.column, padding, unroll, self.item)

    def arranged(self, filters: Array) -> Array:
        """From OHWI to a row for each channel, in the order of a patch."""
        if self.is_widened or self.is_narrow:
            filters = filters[..., self.widening(1).order if self.is_widened else word_order(self.column)]
        columns = filters.transpose(0, 2, 1, 3).reshape(len(filters), filters.shape[2], -1)
        rows = np.pad(columns, [(0, 0), (0, 0), (0, self.column - columns.shape[2])]).reshape(len(filters), -1)
        return np.pad(rows, [(0, 0), (0, self.depth - rows.shape[1])])
