"""3×3 convolutions by exact integer Winograd: 2.25 to 4 times fewer products, for 3.6 to 8 times the weights."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Layout, Node, ops
from tvmicro.kernels.base import Code, Cost
from tvmicro.kernels.dsp.arithmetic import arithmetic
from tvmicro.kernels.dsp.common import DRIVER_STACK, DspKernel, Routine, driver
from tvmicro.kernels.dsp.widening import Widening
from tvmicro.kernels.dsp.winograd_tiles import TILES, WIDTH, WinogradTiles
from tvmicro.targets import Target

_SHAPES = ((2, 2), (2, 4), (4, 4))
_FAST_UNROLL = 16
_LEAST_DEPTH = 4  # below it, the transforms cost more than they save


@dataclass(frozen=True)
class DspWinograd(DspKernel):
    family = "conv_winograd_dsp"

    rows: int  # of outputs in a tile
    columns: int
    unroll: int

    @classmethod
    def _space(cls, node: Node, dual_issue: bool) -> Iterator[Self]:
        numbers = arithmetic(node)
        if not numbers or not isinstance(node.op, ops.Conv) or node.op.groups != 1:
            return
        window, (channels, *_, depth) = node.op.window, numbers.filters.shape
        if (window.size, window.stride, window.dilation) != ((3, 3), (1, 1), (1, 1)):
            return
        if channels % WIDTH or depth % 2 or depth < _LEAST_DEPTH:
            return
        for shape, unroll in itertools.product(_SHAPES, (4, 8, _FAST_UNROLL, 32)):
            kernel = cls(dual_issue, *shape, unroll)
            fits = numbers.reach.max() < 2**31 >> kernel._parts(node)[0].scale[0]
            if fits and node.output.shape[1] >= kernel.rows and node.output.shape[2] >= TILES * kernel.columns:
                yield kernel

    @classmethod
    def _favourites(cls, node: Node, dual_issue: bool) -> Iterator[Self]:
        return (kernel for kernel in cls._space(node, dual_issue) if kernel.unroll == _FAST_UNROLL)

    @property
    def name(self) -> str:
        return f"{self.family}_{self.rows}x{self.columns}"

    def writes(self, layout: Layout) -> bool:
        return True

    def _parts(self, node: Node) -> tuple[WinogradTiles, Widening]:
        numbers, data = arithmetic(node), node.inputs[0]
        assert numbers and isinstance(node.op, ops.Conv)
        depth, channels, height = data.shape[3], node.output.shape[3], self.rows + 2
        strides = node.output.strides[:2]
        tiles = WinogradTiles(
            self.rows, self.columns, depth, channels, strides, self.unroll, numbers.epilogue, self.dual_issue
        )
        padding = data.zero_point if node.op.window.before[0] or node.op.window.after[0] else None
        return tiles, Widening(height, 1, depth, 1, height * depth, padding, 8, self.dual_issue)

    def _routines(self, node: Node, target: Target) -> list[Routine]:
        tiles, widening = self._parts(node)
        columns = TILES * self.columns + 2
        return [widening.routine(target, columns), tiles.transform_routine(target), tiles.multiply_routine(target)]

    def cost(self, node: Node, target: Target) -> Cost:
        (tiles, widening), routines = self._parts(node), self._routines(node, target)
        bands, groups = -(-node.output.shape[1] // self.rows), -(-node.output.shape[2] // (TILES * self.columns))
        cycles = bands * (groups * (sum(routine.cycles for routine in routines) + 60) + 8 * widening.column + 80)
        flash = tiles.stream_size + sum(routine.size for routine in routines) + 350
        stack = DRIVER_STACK + 8 * (self.rows + 1) + max(routine.stack for routine in routines)
        return Cost(cycles, flash, tiles.scratch, stack, call_cycles=30, band=self.rows)

    def generate(self, node: Node, target: Target) -> Code:
        (tiles, widening), numbers, data = self._parts(node), arithmetic(node), node.inputs[0]
        assert numbers and isinstance(node.op, ops.Conv)
        values = {"widening": widening, "window": node.op.window, "data": data, "result": node.output}
        text = driver("winograd", self._routines(node, target), band=self.rows, span=TILES * self.columns, **values)
        return Code(text, (tiles.pack(numbers, widening.order, data.zero_point),))
