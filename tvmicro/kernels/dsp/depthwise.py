"""Depthwise convolutions. A tile is some pixels of one row, and SMLAD pairs up neighbouring taps."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from tvmicro.graph import Layout, Node, ops
from tvmicro.kernels.base import Code, Cost
from tvmicro.kernels.dsp.arithmetic import Arithmetic, arithmetic
from tvmicro.kernels.dsp.common import DRIVER_STACK, DspKernel, driver, largest_divisor
from tvmicro.kernels.dsp.depthwise_row import DepthwiseRow
from tvmicro.targets import Target

_MAX_SUMS = 8
_BUDGETS = (24, 64, 112)
_PLANAR = Layout(planar=True, wide=True)


@dataclass(frozen=True)
class DspDepthwise(DspKernel):
    family = "depthwise_dsp"

    planar: bool  # the input has each channel's pixels together, as int16, so that one load gives two taps
    pixels: int
    channels: int
    unroll: int  # products in the inner loop, at most
    packed: bool  # weights are bytes: less flash, and no SMLAD

    @classmethod
    def _space(cls, node: Node, dual_issue: bool) -> Iterator[Self]:
        if not _applies(node):
            return iter(())
        width, channels = node.output.shape[2:]
        tiles = [(p, c) for p in range(1, min(width, _MAX_SUMS) + 1) for c in range(1, _MAX_SUMS // p + 1)]
        kernels = (
            cls(dual_issue, planar, *tile, unroll, packed)
            for tile, unroll in itertools.product(tiles, _BUDGETS)
            for planar, packed in ((False, False), (False, True), (True, False))
            if channels % tile[1] == 0 and tile[1] in (1, 2, 4, 6, 8)
        )
        return iter(dict.fromkeys(k for k in (*cls._favourites(node, dual_issue), *kernels) if k._suits(node)))

    @classmethod
    def _favourites(cls, node: Node, dual_issue: bool) -> Iterator[Self]:
        if not _applies(node):
            return
        width, channels = node.output.shape[2:]
        multiplier = channels // node.inputs[0].shape[3]

        def tiled(planar: bool, most: int, unroll: int, packed: bool = False) -> Self:
            sizes = range(1, max(min(width, most // multiplier), 1) + 1)
            kernels = [cls(dual_issue, planar, pixels, multiplier, unroll, packed) for pixels in sizes]
            suited = [kernel for kernel in kernels if kernel._suits(node)] or kernels
            kernel = min(suited, key=lambda kernel: (-(-width // kernel.pixels), kernel.pixels))
            return (
                replace(kernel, channels=largest_divisor(channels, most // kernel.pixels))
                if multiplier == 1
                else kernel
            )

        kernels = [
            tiled(False, 6, _BUDGETS[-1]),
            tiled(False, 4, _BUDGETS[1]),
            tiled(False, 3, _BUDGETS[0], packed=True),
        ]
        if width > 1 and _window(node).size[1] > 1:
            kernels.append(tiled(True, 6, _BUDGETS[-1]))
        yield from (kernel for kernel in kernels if kernel._suits(node))

    def _suits(self, node: Node) -> bool:
        """Tiles start on a whole input channel and, in a planar row, on a word."""
        width, channels = node.output.shape[2:]
        is_aligned = not self.planar or self.pixels * _window(node).stride[1] % 2 == 0 or width <= 3 * self.pixels
        return is_aligned and self.channels % (channels // node.inputs[0].shape[3]) == 0

    @property
    def name(self) -> str:
        return f"{self.family}{'_planar' * self.planar}_{self.pixels}x{self.channels}"

    def reads(self) -> Layout:
        return _PLANAR if self.planar else Layout()

    def writes(self, layout: Layout) -> bool:
        return True

    def _row(self, node: Node) -> tuple[DepthwiseRow, Arithmetic]:
        numbers, data = arithmetic(node), node.inputs[0]
        assert numbers
        row = DepthwiseRow(
            _window(node),
            data.shape[2:],
            node.output.shape[2:],
            self.reads().strides(*data.shape[2:], 1)[:2],
            node.output.strides[:2],
            self.planar,
            self.pixels,
            self.channels,
            self.unroll,
            self.packed,
            numbers.epilogue,
            self.dual_issue,
        )
        return row, numbers

    def _padding_size(self, node: Node) -> int:
        """Of the row in scratch that stands for padding."""
        window, data = _window(node), node.inputs[0]
        size = self.reads().strides(*data.shape[2:], 1)[2]
        return -(-size // 4) * 4 if window.before[0] or window.after[0] else 0

    def cost(self, node: Node, target: Target) -> Cost:
        row, window, scratch = self._row(node)[0], _window(node), self._padding_size(node)
        routine = row.routine(target)
        cycles = node.output.shape[1] * (routine.cycles + 16 + 6 * window.size[0]) + 2 * scratch
        stack = DRIVER_STACK + 4 * window.size[0] + routine.stack
        return Cost(cycles, routine.size + row.stream_size + 140, scratch, stack, call_cycles=30)

    def generate(self, node: Node, target: Target) -> Code:
        row, numbers = self._row(node)
        zero_point = 0 if self.planar else node.inputs[0].zero_point
        text = driver(
            "depthwise",
            [row.routine(target)],
            window=_window(node),
            padding_words=self._padding_size(node) // 4,
            padding=(zero_point & 0xFF) * 0x01010101,
        )
        return Code(text, (row.pack(numbers, zero_point),))


def _applies(node: Node) -> bool:
    return isinstance(node.op, ops.Depthwise) and arithmetic(node) is not None


def _window(node: Node) -> ops.Window:
    assert isinstance(node.op, ops.Depthwise)
    return node.op.window
