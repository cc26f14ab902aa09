"""3×3 convolutions by exact integer Winograd. Its products are too long to pack, but there are up to 4 times fewer."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Array, Node
from tvmicro.kernels.nodes import window_of
from tvmicro.kernels.scalar.layer import scalar_layer
from tvmicro.kernels.scalar.winograd_tiles import ScalarTiles
from tvmicro.kernels.stream import WORD, Stream
from tvmicro.kernels.transforms import Transform
from tvmicro.kernels.winograd import SQUARES, Winograd, is_int8_convolution, is_square
from tvmicro.machine.expr import Expr
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target

_BATCHES = (4, 8, 16)
_LANES = (2, 4, 6)
_SHARERS = (1, 2, 4)
_MOST_SCRATCH = 44 * 1024


@dataclass(frozen=True)
class ScalarWinograd(Winograd):
    fuses_table = True

    lanes: int  # output channels whose filters are in scratch at once
    sharers: int  # tiles that share each load of a filter

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if not (is_int8_convolution(node) and is_square(node) and (layer := scalar_layer(node, target))):
            return
        if layer.numbers.weight_zero or layer.data.shape[3] % WORD:
            return
        for shape, batch, lanes, sharers in itertools.product(SQUARES, _BATCHES, _LANES, _SHARERS):
            kernel = cls(*shape, batch, lanes, sharers)
            if (
                sharers <= layer.idioms.most_sharers
                and lanes * sharers <= layer.most_sums
                and kernel._suits(node, target, layer.numbers.sums(0, 255))
                and kernel._scratch(node, target) <= _MOST_SCRATCH
            ):
                yield kernel

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        """The tile with the fewest products and the one with the least scratch, with the most sums for each batch."""
        if not (kernels := list(cls.candidates(node, target))):
            return
        best = min(kernels, key=lambda kernel: kernel._products(node, target))
        likely = (k for k in kernels if (k.rows, k.columns) in ((best.rows, best.columns), SQUARES[0]))
        by_sums = sorted(likely, key=lambda kernel: (kernel.lanes * kernel.sharers, kernel.lanes))
        yield from {(kernel.rows, kernel.batch, kernel.lanes > _LANES[0]): kernel for kernel in by_sums}.values()

    @property
    def name(self) -> str:
        return f"{self.family}_{self.rows}x{self.columns}"

    def _tiles(self, node: Node, target: Target) -> ScalarTiles:
        layer = scalar_layer(node, target)
        assert layer
        transforms = Transform(self.rows, 3), Transform(self.columns, 3)
        return ScalarTiles(*transforms, layer.data.shape[3], self.sharers, self.lanes, layer.pool, layer)

    def _constants(self, node: Node, target: Target) -> tuple[Stream, dict[str, Array]]:
        data, tiles = node.inputs[0], self._tiles(node, target)
        padding = np.full((self.columns + 2) * data.shape[3], data.zero_point, np.int8)
        header = dict.fromkeys(tiles.finish_parameters, tiles.epilogue.header.astype(np.int32))
        return tiles.stream(), header | {"const int8_t *padding": padding}

    def _transform_inputs(self, code: Source, node: Node, target: Target, rows: Expr, first: Expr, to: Expr) -> None:
        (*_, padding, scratch), tiles, window = code.arguments, self._tiles(node, target), window_of(node)
        grids = code.let("grids", scratch.cast("int32_t *") + self._held(node, tiles) * tiles.tile_words)
        at_edges = min((bool(window.before[1]) + bool(window.after[1])) / self._grid(node)[1], 1)
        tiles.gather(code, rows, first, padding, grids, at_edges)
        code.call(tiles.routine("inputs", target), grids, to)


class ThumbWinograd(ScalarWinograd):
    family, needs = "conv_winograd_thumb", Feature.THUMB


class Rv32Winograd(ScalarWinograd):
    family, needs = "conv_winograd_rv32", Feature.RISCV
