"""The frame of exact integer Winograd, which each instruction set fills with its routines.

A tile has a grid of positions. Transformed inputs lie by position, pair of input channels and tile; transformed filters
by position, input and output channel; products by position, tile and output channel. So the core reads in sequence.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.base import Built, RowKernel
from tvmicro.kernels.layer import Range
from tvmicro.kernels.nodes import own_shape, window_of
from tvmicro.kernels.source import ROW_PARAMETERS
from tvmicro.kernels.stream import WORD, Run, Stream
from tvmicro.kernels.transforms import Transform
from tvmicro.machine.expr import Expr, condition, minimum
from tvmicro.machine.ir import Function
from tvmicro.machine.source import Source
from tvmicro.targets import Target

SQUARES = ((2, 2), (4, 2), (4, 4))
"""The rows and columns of outputs that a tile of a 3×3 window may have."""
ROUTINES = {
    "filters": (["const int32_t *weights", "int32_t *to"], "Transforms the filters of the next few output channels."),
    "multiply": (
        ["const int32_t *inputs", "const int32_t *filters", "int32_t *products"],
        "Sums over the input channels, at each position of a few tiles and for a few output channels.",
    ),
    "finish": (
        ["int32_t *products", "const int32_t *constants", "uint8_t **out", "int32_t tiles"],
        "Transforms the products back, and stores them. `out` has a pointer for each row of a tile, which moves on.",
    ),
}
_LEAST_DEPTH = 6  # below it, the transforms cost more than they save


def is_square(node: Node) -> bool:
    """Whether both axes of a convolution can be transformed."""
    window, depth = window_of(node), node.inputs[0].shape[3]
    return (window.size, window.stride, window.dilation) == ((3, 3), (1, 1), (1, 1)) and depth % 2 == 0


def is_int8_convolution(node: Node) -> bool:
    return isinstance(node.op, ops.Conv) and node.op.groups == 1 and node.inputs[0].dtype.itemsize == 1


@dataclass(frozen=True)
class Tiles(ABC):
    """The routines that work on a few tiles and a few output channels at a time."""

    down: Transform
    across: Transform
    depth: int
    tiles: int
    channels: int
    pool: tuple[int, int]

    @property
    def stored_rows(self) -> int:
        return self.down.outputs // self.pool[0]

    @property
    def positions(self) -> int:
        return self.down.points * self.across.points

    @property
    def tile_words(self) -> int:
        """Of one tile's inputs."""
        return self.positions * self.depth // 2

    @property
    def scale(self) -> tuple[int, int]:
        """Sums come out times 2^bits × odd. Modulo 2^32 an odd factor has an inverse, so only the bits cost range."""
        scale = self.down.scale * self.across.scale
        bits = (scale & -scale).bit_length() - 1
        return bits, scale >> bits

    @property
    @abstractmethod
    def filter_words(self) -> int:
        """Of scratch, for the channels' transformed filters. None, where flash holds them so."""

    @property
    def finish_parameters(self) -> Sequence[str]:
        """Further ones, which are the kernel's constants after its weights."""
        return ()

    @abstractmethod
    def routine(self, name: str, target: Target) -> Function:
        """One of `ROUTINES`, or `inputs`."""


@dataclass(frozen=True)
class Winograd(RowKernel):
    """Tiles are transformed until they fill a batch, which then goes through all output channels."""

    fuses_pool = True

    rows: int  # of outputs in a tile, before any pooling
    columns: int
    batch: int  # tiles for which the filters are transformed anew; with 0, flash holds them transformed

    @abstractmethod
    def _tiles(self, node: Node, target: Target) -> Tiles: ...

    @abstractmethod
    def _constants(self, node: Node, target: Target) -> tuple[Stream, dict[str, Array]]:
        """The stream has `filters` and `constants` for each few channels. The others come by their declarations."""

    @abstractmethod
    def _transform_inputs(self, code: Source, node: Node, target: Target, rows: Expr, first: Expr, to: Expr) -> None:
        """Of the tile whose rows are in the table `rows`, from the column `first` on."""

    def _suits(self, node: Node, target: Target, sums: Range) -> bool:
        tiles, (*_, width, channels) = self._tiles(node, target), own_shape(node)
        return (
            sums.reach.max() < 2**31 >> tiles.scale[0]
            and self.rows % tiles.pool[0] == self.columns % tiles.pool[1] == 0
            and tiles.depth >= _LEAST_DEPTH
            and channels % tiles.channels == 0
            and width >= self.columns
            and self._count(node) >= max(tiles.tiles, self.batch // 2 + 1)
        )

    def _grid(self, node: Node) -> tuple[int, int]:
        """Tiles down and across."""
        _, height, width, _ = own_shape(node)
        return -(-height // self.rows), -(-width // self.columns)

    def _count(self, node: Node) -> int:
        return math.prod(self._grid(node))

    def _products(self, node: Node, target: Target) -> int:
        """For each output channel."""
        return self._count(node) * 2 * self._tiles(node, target).tile_words

    def _held(self, node: Node, tiles: Tiles) -> int:
        """Tiles in scratch."""
        return -(-min(self.batch or 1, self._count(node)) // tiles.tiles) * tiles.tiles

    def _product_words(self, node: Node, tiles: Tiles) -> int:
        return self._held(node, tiles) * tiles.channels * tiles.positions

    def _scratch(self, node: Node, target: Target) -> int:
        """Transformed inputs; then either room for one more tile's, or the products and the filters."""
        tiles = self._tiles(node, target)
        working = self._product_words(node, tiles) + tiles.filter_words
        return WORD * (self._held(node, tiles) * tiles.tile_words + max(tiles.tile_words, working))

    def build(self, node: Node, target: Target) -> Built:
        tiles, window, (stream, others) = self._tiles(node, target), window_of(node), self._constants(node, target)
        (down, across), held, width = self._grid(node), self._held(node, tiles), node.output.shape[2]
        batches = -(-down * across // held)
        pool, height, columns = tiles.pool, tiles.stored_rows, self.columns // tiles.pool[1]
        code = Source("KERNEL", [*ROW_PARAMETERS, "const int32_t *weights", *others, "void *scratch"])
        arena, table, out, rows, weights, *further, scratch = code.arguments
        inputs = code.let("inputs", scratch, "int32_t *")
        targets, count = code.array("targets", "uint8_t *", held * height), code.let("count", 0)
        with code.each("y", rows, height, trips=down, rereads=True, by_rows=True) as y:
            sources = self._sources(code, node, table, y * pool[0], rows * pool[0])
            with code.each("next", width, columns, rereads=True) as step:
                # A tile that would pass the last column moves left.
                x = code.named("x", minimum(step, width - columns) if width % columns else step)
                with code.each("i", height) as i:
                    row = y if height == 1 else minimum(y + i, rows - 1)
                    code.set(targets[count * height + i], arena + out[row] + x * node.output.strides[0])
                to = inputs + count // tiles.tiles * (tiles.tiles * tiles.tile_words) + count % tiles.tiles
                first = x * (pool[1] * window.stride[1]) - window.before[1]
                self._transform_inputs(code, node, target, sources, first, to)
                code.set(count, count + 1)
                is_last = condition("&&", step + columns >= width, y + height >= rows)
                with code.when(condition("||", count.equals(held), is_last), batches / (down * across)):
                    batch = self._batch(node, target, stream.runs[0], batches)
                    code.call(batch, inputs, weights, targets, count, *further[: len(tiles.finish_parameters)])
                    code.set(count, 0)
        # A call of fewer rows than fill whole batches would leave the core partly idle.
        bands = min(held // math.gcd(held, across), down)
        return Built(code.finish(), (stream, *others.values()), self._scratch(node, target), bands * height)

    def _sources(self, code: Source, node: Node, table: Expr, y: Expr, rows: Expr) -> Expr:
        """The table of the rows under a tile. One that reaches past the call's last row repeats that."""
        if self.rows == 1:
            return table + y * window_of(node).stride[0]
        sources = code.array("sources", "int32_t", self.rows + 2)
        with code.each("i", self.rows + 2) as i:
            code.set(sources[i], table[minimum(y + i, rows + 1)])
        return sources

    def _batch(self, node: Node, target: Target, groups: Run, batches: int) -> Function:
        tiles, purpose = self._tiles(node, target), "All output channels of `count` tiles whose inputs are transformed."
        parameters = ["int32_t *inputs", "const int32_t *weights", "uint8_t **targets", "int32_t count"]
        code = Source("KERNEL_batch", [*parameters, *tiles.finish_parameters], purpose)
        inputs, weights, targets, count, *further = code.arguments
        products = code.let("products", inputs + self._held(node, tiles) * tiles.tile_words)
        trips, words = math.ceil(self._count(node) / tiles.tiles) / batches, tiles.channels * tiles.positions
        with code.each("group", groups.tiles) as group:
            filters = code.named("filters", weights + group * (groups.stride // WORD))
            constants = filters + groups.offset("constants") // WORD
            if tiles.filter_words:
                made = products + self._product_words(node, tiles)
                code.call(tiles.routine("filters", target), filters, filters := made)
            # Each routine has a loop of its own, as both together overflow a small cache.
            with code.each("tile", count, tiles.tiles, trips=trips, rereads=True) as at:
                code.call(
                    tiles.routine("multiply", target), inputs + at * tiles.tile_words, filters, products + at * words
                )
            with code.each("tile", count, tiles.tiles, trips=trips, rereads=True) as at:
                filled, places = minimum(count - at, tiles.tiles), targets + at * tiles.stored_rows
                code.call(tiles.routine("finish", target), products + at * words, constants, places, filled, *further)
        return code.finish()
