"""3×3 convolutions by exact integer Winograd, with 2.25 to 4 times fewer products."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Layout, Node, ops
from tvmicro.kernels.base import Built
from tvmicro.kernels.dsp.arithmetic import arithmetic
from tvmicro.kernels.dsp.common import DspKernel
from tvmicro.kernels.dsp.widening import Widening
from tvmicro.kernels.dsp.winograd_tiles import WinogradTiles
from tvmicro.kernels.nodes import window_of
from tvmicro.kernels.source import ROW_PARAMETERS
from tvmicro.kernels.stream import WORD, Run
from tvmicro.machine.expr import condition, minimum
from tvmicro.machine.ir import Function
from tvmicro.machine.source import Source
from tvmicro.targets import Target

_SHAPES = ((2, 2), (4, 2), (4, 4))
_BATCHES = (0, 4, 8, 16)
_FAST_UNROLL = 16
_LEAST_DEPTH = 6  # below it, the transforms cost more than they save
_MOST_SCRATCH = 40 * 1024
_ROOMY_SCRATCH = 26 * 1024  # beyond it, a batch larger than the least gains too little for an untuned compile


@dataclass(frozen=True)
class DspWinograd(DspKernel):
    """Transformed filters are 3.6 to 8 times as large, so they cost either flash, or scratch and time."""

    family = "conv_winograd_dsp"
    fuses_table = True

    rows: int  # of outputs in a tile
    columns: int
    batch: int  # tiles for which the filters are transformed anew; with 0, flash holds them transformed
    unroll: int

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if not isinstance(node.op, ops.Conv) or node.op.groups != 1:
            return
        window, (channels, *_, depth) = node.op.window, node.inputs[1].shape
        is_suited = (window.size, window.stride, window.dilation) == ((3, 3), (1, 1), (1, 1)) and depth % 2 == 0
        is_suited &= node.inputs[0].dtype.itemsize == 1
        if not is_suited or depth < _LEAST_DEPTH or not (numbers := arithmetic(node)) or numbers.layer.weight_zero:
            return
        for shape, batch, unroll in itertools.product(_SHAPES, _BATCHES, (4, 8, _FAST_UNROLL)):
            kernel = cls(*shape, batch, unroll)
            tiles = kernel._tiles(node)
            if (
                numbers.layer.accumulators.reach.max() < 2**31 >> tiles.scale[0]
                and channels % tiles.channels == 0
                and node.output.shape[2] >= kernel.columns
                and math.prod(kernel._grid(node)) >= kernel._held(tiles)
                and kernel._scratch(tiles) <= _MOST_SCRATCH
            ):
                yield kernel

    @classmethod
    def _favourites(cls, node: Node, target: Target) -> Iterator[Self]:
        unroll = 8 if 0 < target.chip.code_cache.size < 2048 else _FAST_UNROLL
        fast = (kernel for kernel in cls.candidates(node, target) if kernel.unroll == unroll)
        return (k for k in fast if k.batch <= _BATCHES[1] or k._scratch(k._tiles(node)) <= _ROOMY_SCRATCH)

    @property
    def name(self) -> str:
        return f"{self.family}_{self.rows}x{self.columns}{'' if self.batch else '_stored'}"

    def writes(self, layout: Layout) -> bool:
        return True

    def _grid(self, node: Node) -> tuple[int, int]:
        """Tiles down and across."""
        return -(-node.output.shape[1] // self.rows), -(-node.output.shape[2] // self.columns)

    def _held(self, tiles: WinogradTiles) -> int:
        return self.batch or tiles.tiles

    def _product_words(self, tiles: WinogradTiles) -> int:
        return self._held(tiles) * tiles.channels * tiles.positions

    def _scratch(self, tiles: WinogradTiles) -> int:
        """Transformed inputs; then either one tile's widened columns, or the products and the filters."""
        working = self._product_words(tiles) + (0 if tiles.stored else tiles.channels * tiles.tile_words)
        return 4 * (self._held(tiles) * tiles.tile_words + max(tiles.tile_words, working))

    def _tiles(self, node: Node) -> WinogradTiles:
        numbers, depth, strides = arithmetic(node), node.inputs[0].shape[3], node.output.strides[:2]
        assert numbers
        return WinogradTiles(self.rows, self.columns, depth, not self.batch, strides, self.unroll, numbers.epilogue)

    def build(self, node: Node, target: Target) -> Built:
        tiles, numbers, window, data = self._tiles(node), arithmetic(node), window_of(node), node.inputs[0]
        assert numbers
        (down, across), held, width = self._grid(node), self._held(tiles), node.output.shape[2]
        padding = data.zero_point if window.before[0] or window.after[0] else None
        widening = Widening(self.rows + 2, 1, tiles.depth, 1, (self.rows + 2) * tiles.depth, padding, 8)
        beside = (window.before[1] + window.after[1]) / across
        gather = widening.gatherer(target, window, data, self.columns + 2 - beside, beside)
        stream, batches = tiles.stream(numbers, widening.order), -(-down * across // held)

        code = Source(
            "KERNEL", [*ROW_PARAMETERS, "const int32_t *weights", *tiles.epilogue.parameters, "void *scratch"]
        )
        arena, table, out, rows, weights, *entries, scratch = code.arguments
        inputs = code.let("inputs", scratch, "int32_t *")
        columns = code.let("columns", inputs + held * tiles.tile_words, "void *")
        targets, count = code.array("targets", "uint8_t *", held * self.rows), code.let("count", 0)
        with code.each("y", rows, self.rows, trips=down, rereads=True, by_rows=True) as y:
            # A tile that reaches past the last row repeats it. One that would pass the last column moves left.
            sources = code.array("sources", "int32_t", self.rows + 2)
            with code.each("i", self.rows + 2) as i:
                code.set(sources[i], table[minimum(y + i, rows + 1)])
            with code.each("next", width, self.columns, rereads=True) as step:
                x = code.named("x", minimum(step, width - self.columns) if width % self.columns else step)
                with code.each("i", self.rows) as i:
                    place = arena + out[minimum(y + i, rows - 1)] + x * node.output.strides[0]
                    code.set(targets[count * self.rows + i], place)
                code.call(gather, arena, sources, columns, x - window.before[1], self.columns + 2)
                to = inputs + count // tiles.tiles * (tiles.tiles * tiles.tile_words) + count % tiles.tiles
                code.call(tiles.routines(target)["inputs"], columns, to)
                code.set(count, count + 1)
                is_last = condition("&&", step + self.columns >= width, y + self.rows >= rows)
                with code.when(condition("||", count.equals(held), is_last), batches / (down * across)):
                    batch = self._batch(tiles, stream.runs[0], target, down * across / batches)
                    code.call(batch, inputs, weights, targets, count, *entries)
                    code.set(count, 0)
        # A call of fewer rows than fill whole batches would leave the core partly idle.
        bands = min(held // math.gcd(held, across), down)
        return Built(code.finish(), (stream, *numbers.tables), self._scratch(tiles), bands * self.rows)

    def _batch(self, tiles: WinogradTiles, groups: Run, target: Target, usual_count: float) -> Function:
        parameters = ["int32_t *inputs", "const int32_t *weights", "uint8_t **targets", "int32_t count"]
        parameters += tiles.epilogue.parameters
        code = Source("KERNEL_batch", parameters, "All output channels of `count` tiles whose inputs are transformed.")
        (inputs, weights, targets, count, *entries), routines = code.arguments, tiles.routines(target)
        products = code.let("products", inputs + self._held(tiles) * tiles.tile_words)
        with code.each("group", groups.tiles) as group:
            filters = code.named("filters", weights + group * (groups.stride // WORD))
            constants = filters + groups.offset("constants") // WORD
            if not tiles.stored:
                code.call(routines["filters"], filters, filters := products + self._product_words(tiles))
            # Each routine has a loop of its own, as both together overflow a small cache.
            trips, words = math.ceil(usual_count / tiles.tiles), tiles.channels * tiles.positions
            with code.each("tile", count, tiles.tiles, trips=trips, rereads=True) as at:
                code.call(routines["multiply"], inputs + at * tiles.tile_words, filters, products + at * words)
            with code.each("tile", count, tiles.tiles, trips=trips, rereads=True) as at:
                filled, places = minimum(count - at, tiles.tiles), targets + at * self.rows
                code.call(routines["finish"], products + at * words, constants, places, filled, *entries)
        return code.finish()
