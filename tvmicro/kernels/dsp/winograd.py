"""Convolutions by exact integer Winograd: 3×3 windows along both axes, and others along their width."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Array, Layout, Node, ops
from tvmicro.kernels.base import Built
from tvmicro.kernels.dsp.arithmetic import arithmetic
from tvmicro.kernels.dsp.common import DspKernel
from tvmicro.kernels.dsp.patches import Patches
from tvmicro.kernels.dsp.transforms import Transform
from tvmicro.kernels.dsp.widening import Widening
from tvmicro.kernels.dsp.winograd_tiles import WinogradTiles
from tvmicro.kernels.nodes import window_of
from tvmicro.kernels.source import ROW_PARAMETERS
from tvmicro.kernels.stream import WORD, Run
from tvmicro.machine.expr import Expr, condition, minimum
from tvmicro.machine.ir import Function
from tvmicro.machine.source import Source
from tvmicro.targets import Target

_SHAPES = ((2, 2), (4, 2), (4, 4))  # for 3×3
_POINTS = (4, 6)
_BATCHES = (0, 4, 8, 16, 32)
_FAST_UNROLL = 16
_LEAST_DEPTH = 6  # below it, the transforms cost more than they save
_LEAST_SAVING = 14  # products for each output, likewise, along one axis
_MOST_TILES_FROM_FLASH = 16  # for more, filters that wait for flash lose to those made in scratch
_MOST_SCRATCH = 40 * 1024
_ROOMY_SCRATCH = 26 * 1024  # beyond it, a batch larger than the least gains too little for an untuned compile


@dataclass(frozen=True)
class DspWinograd(DspKernel):
    """Transformed filters are up to 8 times as large, so they cost either flash, or scratch and time.

    With one row in a tile, the window's rows count as more depth, and so do the columns within a stride.
    """

    family = "conv_winograd_dsp"
    fuses_table = True

    rows: int  # of outputs in a tile
    columns: int
    batch: int  # tiles for which the filters are transformed anew; with 0, flash holds them transformed
    unroll: int

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        return cls._unrolled(node, 4, 8, _FAST_UNROLL)

    @classmethod
    def _unrolled(cls, node: Node, *unrolls: int) -> Iterator[Self]:
        if not (shapes := _shapes(node)) or not (numbers := arithmetic(node)) or numbers.layer.weight_zero:
            return
        reach, (*_, width, channels) = numbers.layer.accumulators.reach.max(), node.output.shape
        for shape, batch, unroll in itertools.product(shapes, _BATCHES, unrolls):
            kernel = cls(*shape, batch, unroll)
            tiles = kernel._tiles(node)
            if (
                reach < 2**31 >> tiles.scale[0]
                and tiles.depth >= _LEAST_DEPTH
                and channels % tiles.channels == 0
                and width >= kernel.columns
                and math.prod(kernel._grid(node)) >= max(tiles.tiles, batch // 2 + 1)
                and kernel._scratch(node) <= _MOST_SCRATCH
            ):
                yield kernel

    @classmethod
    def _favourites(cls, node: Node, target: Target) -> Iterator[Self]:
        """The tile with the fewest products, and along both axes also the one with the least scratch."""
        kernels = cls._unrolled(node, 8 if 0 < target.chip.code_cache.size < 2048 else _FAST_UNROLL)
        fitting = [kernel for kernel in kernels if kernel._may_pay(node, target)]
        if not (likely := [k for k in fitting if k.rows > 1] or [k for k in fitting if k._pays_along_width(node)]):
            return
        best = min(likely, key=lambda kernel: kernel._products(node))
        yield from (k for k in likely if (k.rows, k.columns) in ((best.rows, best.columns), _SHAPES[0]))

    def _may_pay(self, node: Node, target: Target) -> bool:
        if self.batch:
            return self.batch == _BATCHES[1] or self._scratch(node) <= _ROOMY_SCRATCH
        tiles, cache = self._tiles(node), target.chip.data_cache or target.chip.code_cache
        waits = target.chip.flash_wait and cache.size < WORD * tiles.channels * tiles.tile_words
        return not waits or math.prod(self._grid(node)) <= _MOST_TILES_FROM_FLASH

    def _products(self, node: Node) -> int:
        """For each output channel."""
        return math.prod(self._grid(node)) * 2 * self._tiles(node).tile_words

    def _pays_along_width(self, node: Node) -> bool:
        saving = math.prod(node.inputs[1].shape[1:]) - self._products(node) / math.prod(node.output.shape[1:3])
        return saving >= _LEAST_SAVING

    @property
    def name(self) -> str:
        return f"{self.family}_{self.rows}x{self.columns}{'' if self.batch else '_stored'}"

    def writes(self, layout: Layout) -> bool:
        return True

    def _grid(self, node: Node) -> tuple[int, int]:
        """Tiles down and across."""
        return -(-node.output.shape[1] // self.rows), -(-node.output.shape[2] // self.columns)

    def _held(self, node: Node) -> int:
        """Tiles in scratch."""
        at_once = self._tiles(node).tiles
        return min(self.batch or at_once, -(-math.prod(self._grid(node)) // at_once) * at_once)

    def _product_words(self, node: Node) -> int:
        tiles = self._tiles(node)
        return self._held(node) * tiles.channels * tiles.positions

    def _scratch(self, node: Node) -> int:
        """Transformed inputs; then either one tile's widened columns, or the products and the filters."""
        tiles = self._tiles(node)
        working = self._product_words(node) + (0 if tiles.stored else tiles.channels * tiles.tile_words)
        return WORD * (self._held(node) * tiles.tile_words + max(tiles.tile_words, working))

    def _tiles(self, node: Node) -> WinogradTiles:
        numbers, window = arithmetic(node), window_of(node)
        assert numbers
        down = Transform(self.rows, 1 if self.rows == 1 else window.size[0])
        across = Transform(self.columns, window.size[1] // window.stride[1])
        depth = _strip(node).stride // 2 if self.rows == 1 else node.inputs[0].shape[3]
        strides = node.output.strides[:2]
        return WinogradTiles(down, across, depth, not self.batch, strides, self.unroll, numbers.epilogue)

    def _widening(self, node: Node) -> Widening:
        if self.rows == 1:
            return _strip(node).widening(8)
        window, data, height = window_of(node), node.inputs[0], self.rows + 2
        padding = data.zero_point if window.before[0] or window.after[0] else None
        return Widening(height, 1, data.shape[3], 1, height * data.shape[3], padding, 8)

    def _arranged(self, node: Node, filters: Array) -> Array:
        return _strip(node).arranged(filters) if self.rows == 1 else filters[..., self._widening(node).order]

    def _sources(self, code: Source, node: Node, y: Expr) -> Expr:
        """The table of the rows under a tile. One that reaches past the call's last row repeats that."""
        _, table, _, rows, *_ = code.arguments
        if self.rows == 1:
            return table + y * window_of(node).stride[0]
        sources = code.array("sources", "int32_t", self.rows + 2)
        with code.each("i", self.rows + 2) as i:
            code.set(sources[i], table[minimum(y + i, rows + 1)])
        return sources

    def build(self, node: Node, target: Target) -> Built:
        tiles, numbers, window = self._tiles(node), arithmetic(node), window_of(node)
        assert numbers
        (down, across), held, width = self._grid(node), self._held(node), node.output.shape[2]
        beside, span = (window.before[1] + window.after[1]) / across, tiles.across.points * window.stride[1]
        gather = self._widening(node).gatherer(target, window, node.inputs[0], span - beside, beside)
        stream = tiles.stream(numbers, lambda: self._arranged(node, numbers.layer.filters))
        batches = -(-down * across // held)

        constants = ["const int32_t *weights", *tiles.epilogue.parameters]
        code = Source("KERNEL", [*ROW_PARAMETERS, *constants, "void *scratch"])
        arena, _, out, rows, weights, *entries, scratch = code.arguments
        inputs = code.let("inputs", scratch, "int32_t *")
        columns = code.let("columns", inputs + held * tiles.tile_words, "void *")
        targets, count = code.array("targets", "uint8_t *", held * self.rows), code.let("count", 0)
        with code.each("y", rows, self.rows, trips=down, rereads=True, by_rows=True) as y:
            sources = self._sources(code, node, y)
            with code.each("next", width, self.columns, rereads=True) as step:
                # A tile that would pass the last column moves left.
                x = code.named("x", minimum(step, width - self.columns) if width % self.columns else step)
                with code.each("i", self.rows) as i:
                    row = y if self.rows == 1 else minimum(y + i, rows - 1)
                    code.set(targets[count * self.rows + i], arena + out[row] + x * node.output.strides[0])
                code.call(gather, arena, sources, columns, x * window.stride[1] - window.before[1], span)
                to = inputs + count // tiles.tiles * (tiles.tiles * tiles.tile_words) + count % tiles.tiles
                code.call(tiles.routine("inputs", target), columns, to)
                code.set(count, count + 1)
                is_last = condition("&&", step + self.columns >= width, y + self.rows >= rows)
                with code.when(condition("||", count.equals(held), is_last), batches / (down * across)):
                    batch = self._batch(node, stream.runs[0], target, batches)
                    code.call(batch, inputs, weights, targets, count, *entries)
                    code.set(count, 0)
        # A call of fewer rows than fill whole batches would leave the core partly idle.
        bands = min(held // math.gcd(held, across), down)
        return Built(code.finish(), (stream, *numbers.tables), self._scratch(node), bands * self.rows)

    def _batch(self, node: Node, groups: Run, target: Target, batches: int) -> Function:
        tiles = self._tiles(node)
        parameters = ["int32_t *inputs", "const int32_t *weights", "uint8_t **targets", "int32_t count"]
        parameters += tiles.epilogue.parameters
        code = Source("KERNEL_batch", parameters, "All output channels of `count` tiles whose inputs are transformed.")
        inputs, weights, targets, count, *entries = code.arguments
        products = code.let("products", inputs + self._held(node) * tiles.tile_words)
        trips, words = math.ceil(math.prod(self._grid(node)) / tiles.tiles) / batches, tiles.channels * tiles.positions
        with code.each("group", groups.tiles) as group:
            filters = code.named("filters", weights + group * (groups.stride // WORD))
            constants = filters + groups.offset("constants") // WORD
            if not tiles.stored:
                code.call(tiles.routine("filters", target), filters, filters := products + self._product_words(node))
            # Each routine has a loop of its own, as both together overflow a small cache.
            with code.each("tile", count, tiles.tiles, trips=trips, rereads=True) as at:
                code.call(
                    tiles.routine("multiply", target), inputs + at * tiles.tile_words, filters, products + at * words
                )
            with code.each("tile", count, tiles.tiles, trips=trips, rereads=True) as at:
                filled, places = minimum(count - at, tiles.tiles), targets + at * self.rows
                code.call(tiles.routine("finish", target), products + at * words, constants, places, filled, *entries)
        return code.finish()


def _shapes(node: Node) -> list[tuple[int, int]]:
    """The rows and columns of outputs that a tile may have."""
    if not isinstance(node.op, ops.Conv) or node.op.groups != 1 or node.inputs[0].dtype.itemsize > 1:
        return []
    window = node.op.window
    taps, rest = divmod(window.size[1], window.stride[1])
    if rest or taps < 2 or window.dilation[1] > 1:
        return []
    is_square = (window.size, window.stride, window.dilation) == ((3, 3), (1, 1), (1, 1))
    shapes = list(_SHAPES) if is_square and node.inputs[0].shape[3] % 2 == 0 else []
    return shapes + [(1, points - taps + 1) for points in _POINTS if points > taps]


def _strip(node: Node) -> Patches:
    return Patches(node, "strip", 1, 1)
