"""Operators that slide a window over each channel alone: depthwise convolution and pooling."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.base import Code, Cost, RowKernel
from tvmicro.kernels.float32.common import clamp_steps, core, is_float_layer, source, vector_type, vector_widths
from tvmicro.targets import Target

_MAX_UNROLLED = 16  # taps in a row of the window


@dataclass(frozen=True)
class _Sliding(RowKernel):
    pixels: int  # neighbours that share their loads; 1 keeps the taps in a loop
    vectors: int
    lanes: int
    channels_first: bool  # the outer loop, so that a few weights serve a whole row

    @classmethod
    def _choices(cls, node: Node, window: ops.Window, target: Target) -> Iterator[Self]:
        channels = node.output.shape[3]
        multiplied = channels != node.inputs[0].shape[3]
        most = len(_interior(node, window)) if window.size[1] <= _MAX_UNROLLED else 1
        widths = [1] if multiplied else vector_widths(channels, target)[:2]
        for pixels, vectors, lanes, order in itertools.product((1, 2, 3, 4, 6), (1, 2, 4), widths, (False, True)):
            if pixels <= max(most, 1) and channels % (vectors * lanes) == 0 and pixels * vectors <= 12:
                yield cls(pixels, vectors, lanes, order)

    @property
    def name(self) -> str:
        return f"{self.family}_{self.pixels}x{self.vectors * self.lanes}"

    def cost(self, node: Node, target: Target) -> Cost:
        assert isinstance(node.op, ops.Depthwise | ops.Pool)
        window, unit, (batch, height, width, channels) = node.op.window, core(target), node.output.shape
        weighted, taps = isinstance(node.op, ops.Depthwise), window.size[1]
        work = unit.multiply_add if weighted else 3 * unit.add
        tiled = len(_interior(node, window)) // self.pixels * self.pixels * (self.pixels > 1)
        loads = len(self._columns(window)) + weighted * taps
        spilled = max(self.vectors * (self.pixels + weighted * taps) + 2 - unit.registers, 0)
        tile = taps * work + (loads + (2 * spilled + 8) / self.vectors) * unit.load / self.pixels
        single = taps * (work + (1 + weighted + 6 / self.vectors) * unit.load) + 8 * unit.load / self.vectors
        finishing = 4 * unit.load + 4 * unit.add * len(clamp_steps(node.op.clamp))
        row = window.size[0] * (tiled * tile + (width - tiled) * single) + width * finishing
        code = self.vectors * (self.pixels * (self.pixels > 1) * (taps + 4) + 6) * (8 if unit.add <= 1 else 28)
        return Cost(
            batch * height * row * channels / self.lanes,
            300 + code + sum(tensor.nbytes for tensor in node.inputs[1:]),
            stack=256 + 8 * self.lanes * self.vectors * (self.pixels + min(taps, _MAX_UNROLLED)),
            call_cycles=40,
        )

    def _columns(self, window: ops.Window) -> dict[int, list[tuple[int, int]]]:
        """For each input column under a tile, the (pixel, tap) pairs that read it."""
        columns: dict[int, list[tuple[int, int]]] = {}
        for pixel, tap in itertools.product(range(self.pixels), range(window.size[1])):
            columns.setdefault(pixel * window.stride[1] + tap * window.dilation[1], []).append((pixel, tap))
        return dict(sorted(columns.items()))

    def generate(self, node: Node, target: Target) -> Code:
        assert isinstance(node.op, ops.Depthwise | ops.Pool)
        window = node.op.window
        text = source(
            "depthwise",
            self.lanes,
            clamp=node.op.clamp,
            kernel=self,
            kind=node.op.name,
            window=window,
            data=node.inputs[0],
            result=node.output,
            interior=_interior(node, window),
            columns=self._columns(window),
        )
        constants: tuple[Array, ...] = ()
        if isinstance(node.op, ops.Depthwise):
            rows = np.vstack([node.inputs[2].value, node.inputs[1].value.reshape(math.prod(window.size), -1)])
            constants = (rows.reshape(len(rows), -1, self.vectors * self.lanes).swapaxes(0, 1).ravel(),)
        return Code(text, constants, (vector_type(self.lanes),))


def _interior(node: Node, window: ops.Window) -> range:
    """The output columns whose window meets no padding."""
    last = (node.inputs[0].shape[2] + window.before[1] - window.extent(1)) // window.stride[1]
    return range(-(-window.before[1] // window.stride[1]), min(last + 1, node.output.shape[2]))


@dataclass(frozen=True)
class FloatDepthwise(_Sliding):
    family = "depthwise_f32"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Depthwise) and is_float_layer(node):
            yield from cls._choices(node, node.op.window, target)


@dataclass(frozen=True)
class FloatPool(_Sliding):
    family = "pool_f32"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Pool) and node.output.dtype == np.float32 and not node.inputs[0].is_constant:
            yield from (kernel for kernel in cls._choices(node, node.op.window, target) if not kernel.channels_first)
