"""3×3 convolutions by exact integer Winograd, with 2.25 to 4 times fewer products."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Layout, Node, ops
from tvmicro.kernels.base import Code, Cost
from tvmicro.kernels.dsp.arithmetic import arithmetic
from tvmicro.kernels.dsp.common import DRIVER_STACK, DspKernel, Routine, driver
from tvmicro.kernels.dsp.widening import Widening
from tvmicro.kernels.dsp.winograd_tiles import SUMS, WinogradTiles
from tvmicro.targets import Target

_SHAPES = ((2, 2), (4, 2), (4, 4))
_BATCHES = (0, 4, 8, 16)
_FAST_UNROLL = 16
_LEAST_DEPTH = 6  # below it, the transforms cost more than they save
_MOST_SCRATCH = 32 * 1024
_ROOMY_SCRATCH = 16 * 1024  # beyond it, a batch larger than the least gains too little for an untuned compile
_CALL_CYCLES, _TILE_CYCLES, _FILL_CYCLES = 14, 110, 5  # in the C


@dataclass(frozen=True)
class DspWinograd(DspKernel):
    """Transformed filters are 3.6 to 8 times as large, so they cost either flash, or scratch and time."""

    family = "conv_winograd_dsp"

    rows: int  # of outputs in a tile
    columns: int
    batch: int  # tiles for which the filters are transformed anew; with 0, flash holds them transformed
    unroll: int

    @classmethod
    def _space(cls, node: Node, dual_issue: bool) -> Iterator[Self]:
        if not isinstance(node.op, ops.Conv) or node.op.groups != 1:
            return
        window, (channels, *_, depth) = node.op.window, node.inputs[1].shape
        is_suited = (window.size, window.stride, window.dilation) == ((3, 3), (1, 1), (1, 1)) and depth % 2 == 0
        if not is_suited or depth < _LEAST_DEPTH or not (numbers := arithmetic(node)) or numbers.weight_zero:
            return
        for shape, batch, unroll in itertools.product(_SHAPES, _BATCHES, (4, 8, _FAST_UNROLL)):
            kernel = cls(dual_issue, *shape, batch, unroll)
            tiles = kernel._parts(node)[0]
            if (
                numbers.reach.max() < 2**31 >> tiles.scale[0]
                and channels % tiles.channels == 0
                and node.output.shape[2] >= kernel.columns
                and math.prod(kernel._grid(node)) >= kernel._held(tiles)
                and kernel._scratch(tiles) <= _MOST_SCRATCH
            ):
                yield kernel

    @classmethod
    def _favourites(cls, node: Node, dual_issue: bool) -> Iterator[Self]:
        fast = (kernel for kernel in cls._space(node, dual_issue) if kernel.unroll == _FAST_UNROLL)
        return (k for k in fast if k.batch <= _BATCHES[1] or k._scratch(k._parts(node)[0]) <= _ROOMY_SCRATCH)

    @property
    def name(self) -> str:
        return f"{self.family}_{self.rows}x{self.columns}{'_stored' * (not self.batch)}"

    def writes(self, layout: Layout) -> bool:
        return True

    def _grid(self, node: Node) -> tuple[int, int]:
        """Tiles down and across."""
        return -(-node.output.shape[1] // self.rows), -(-node.output.shape[2] // self.columns)

    def _held(self, tiles: WinogradTiles) -> int:
        return self.batch or tiles.tiles

    def _scratch(self, tiles: WinogradTiles) -> int:
        """Transformed inputs; then either one tile's widened columns, or the products and the filters."""
        working = SUMS * tiles.positions + (not tiles.stored) * tiles.channels * tiles.tile_words
        return 4 * (self._held(tiles) * tiles.tile_words + max(tiles.tile_words, working))

    def _parts(self, node: Node) -> tuple[WinogradTiles, Widening]:
        numbers, data = arithmetic(node), node.inputs[0]
        assert numbers and isinstance(node.op, ops.Conv)
        depth, height, strides = data.shape[3], self.rows + 2, node.output.strides[:2]
        tiles = WinogradTiles(
            self.rows, self.columns, depth, not self.batch, strides, self.unroll, numbers.epilogue, self.dual_issue
        )
        padding = data.zero_point if node.op.window.before[0] or node.op.window.after[0] else None
        return tiles, Widening(height, 1, depth, 1, height * depth, padding, 12, self.dual_issue)

    def _routines(self, node: Node, target: Target) -> dict[str, Routine]:
        tiles, widening = self._parts(node)
        return {"widen": widening.routine(target, self.columns + 2), **tiles.routines(target)}

    def cost(self, node: Node, target: Target) -> Cost:
        (tiles, widening), routines = self._parts(node), self._routines(node, target)
        (down, across), held, groups = self._grid(node), self._held(tiles), node.output.shape[3] // tiles.channels
        # A call of fewer rows than fill whole batches would leave the core partly idle.
        bands = min(held // math.gcd(held, across), down)
        count = down * across
        calls: dict[str, float] = {"widen": count, "inputs": count, "filters": groups * -(-count // held)}
        calls |= {"multiply": groups * -(-count // tiles.tiles), "finish": groups * count / tiles.tiles}
        cycles = sum(calls[name] * (routine.cycles + _CALL_CYCLES) for name, routine in routines.items())
        cycles += count * _TILE_CYCLES + down * 2 * widening.column * _FILL_CYCLES
        flash = 4 * groups * (tiles.filter_words + tiles.constant_words) + sum(r.size for r in routines.values()) + 400
        stack = DRIVER_STACK + 4 * self.rows * (held + 2) + max(routine.stack for routine in routines.values())
        cycles *= node.output.shape[0]
        return Cost(cycles, flash, self._scratch(tiles), stack, call_cycles=40, band=bands * self.rows)

    def generate(self, node: Node, target: Target) -> Code:
        (tiles, widening), numbers, data = self._parts(node), arithmetic(node), node.inputs[0]
        assert numbers and isinstance(node.op, ops.Conv)
        values = {"widening": widening, "window": node.op.window, "data": data, "result": node.output}
        text = driver(
            "winograd", list(self._routines(node, target).values()), tiles=tiles, held=self._held(tiles), **values
        )
        return Code(text, (tiles.pack(numbers, widening.order, data.zero_point),))
