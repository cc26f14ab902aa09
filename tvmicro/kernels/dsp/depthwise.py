"""Depthwise convolutions. A tile is some pixels of one row, and SMLAD pairs up neighbouring taps."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Layout, Node, ops
from tvmicro.kernels.base import Code, Cost
from tvmicro.kernels.dsp.arithmetic import Arithmetic, arithmetic
from tvmicro.kernels.dsp.common import DRIVER_STACK, DspKernel, driver, for_estimate
from tvmicro.kernels.dsp.depthwise_row import ROWS_IN_REGISTERS, DepthwiseRow, free_registers
from tvmicro.kernels.nodes import window_of
from tvmicro.targets import Target

_MAX_SUMS = 8
_MAX_VARIANTS = 4  # of a row's tiles, each with its own code
_UNROLLS = (24, 64, 128)
_STYLES = ((False, False), (False, True), (True, False))  # planar, packed
_PLANAR = Layout(planar=True, wide=True)


@dataclass(frozen=True)
class DspDepthwise(DspKernel):
    family = "depthwise_dsp"

    planar: bool  # the input has each channel's pixels together, as int16, so that one load gives two taps
    packed: bool  # weights are bytes: less flash, and no SMLAD
    pixels: int
    channels: int
    unroll: int  # products in the inner loop, at most

    @classmethod
    def _space(cls, node: Node, dual_issue: bool) -> Iterator[Self]:
        for (planar, packed), tile, unroll in itertools.product(_STYLES, _tiles(node), _UNROLLS):
            if not (packed and node.inputs[1].zero_point):
                yield cls(dual_issue, planar, packed, *tile, unroll)

    @classmethod
    def _favourites(cls, node: Node, dual_issue: bool) -> Iterator[Self]:
        if not (tiles := _tiles(node)):
            return
        window, width = window_of(node), node.output.shape[2]
        is_indexed = window.size[0] > ROWS_IN_REGISTERS

        def largest(planar: bool, packed: bool, unroll: int, most: int = _MAX_SUMS) -> Iterator[Self]:
            """The fewest tiles in a row, evenly, that leave a register to load ahead into."""
            small = [tile for tile in tiles if tile[0] <= most]
            small.sort(key=lambda tile: (-(-width // tile[0]), tile[0], -tile[1] if is_indexed else tile[1]))
            kernels = [cls(dual_issue, planar, packed, *tile, unroll) for tile in small]
            rows = ((kernel, kernel._row(node)[0]) for kernel in kernels)
            suited = (k for k, row in rows if row.registers < free_registers(window) and row.variants <= _MAX_VARIANTS)
            yield next(suited, kernels[-1])

        yield from largest(False, False, _UNROLLS[-1])
        yield from largest(False, not node.inputs[1].zero_point, _UNROLLS[0], most=3)
        if window.size[1] > 1 and node.inputs[0].shape[2] > 1:
            for unroll in _UNROLLS[1:]:
                yield from largest(True, False, unroll)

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
            window_of(node),
            data.shape[2:],
            node.output.shape[2:],
            self.reads().strides(data.shape[2], data.shape[3], 1)[:2],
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
        window, data = window_of(node), node.inputs[0]
        size = self.reads().strides(data.shape[2], data.shape[3], 1)[2]
        return -(-size // 16) * 16 if window.before[0] or window.after[0] else 0

    def cost(self, node: Node, target: Target) -> Cost:
        row, window, scratch = self._row(for_estimate(node))[0], window_of(node), self._padding_size(node)
        routine = row.routine(target)
        cycles = node.output.shape[1] * (routine.cycles + 16 + 14 * window.size[0]) + scratch
        stack = DRIVER_STACK + 4 * window.size[0] + routine.stack
        return Cost(node.output.shape[0] * cycles, routine.size + row.stream_size + 150, scratch, stack, call_cycles=30)

    def generate(self, node: Node, target: Target) -> Code:
        row, numbers = self._row(node)
        zero_point = 0 if self.planar else node.inputs[0].zero_point
        text = driver(
            "depthwise",
            [row.routine(target)],
            window=window_of(node),
            padding_words=self._padding_size(node) // 4,
            padding=(zero_point & 0xFF) * 0x01010101,
        )
        return Code(text, (row.pack(numbers, zero_point),))


def _tiles(node: Node) -> list[tuple[int, int]]:
    """Pixels and channels. A tile starts on a whole input channel, and leaves registers for its operands."""
    if not isinstance(node.op, ops.Depthwise) or not arithmetic(node):
        return []
    (width, channels), most = node.output.shape[2:], min(free_registers(node.op.window) - 3, _MAX_SUMS)
    multiplier = channels // node.inputs[0].shape[3]
    counts = [count for count in range(multiplier, most + 1, multiplier) if channels % count == 0]
    return [(pixels, count) for count in counts for pixels in range(1, min(most // count, width) + 1)]
