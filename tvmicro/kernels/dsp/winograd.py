"""Convolutions by exact integer Winograd: 3×3 windows along both axes, and others along their width."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Array, Layout, Node
from tvmicro.kernels.dsp.arithmetic import arithmetic
from tvmicro.kernels.dsp.common import DspKernel
from tvmicro.kernels.dsp.patches import Patches
from tvmicro.kernels.dsp.widening import Widening
from tvmicro.kernels.dsp.winograd_tiles import SUMS, DspTiles
from tvmicro.kernels.nodes import own_shape, pool_of, window_of
from tvmicro.kernels.stream import WORD, Stream
from tvmicro.kernels.transforms import Transform
from tvmicro.kernels.winograd import SQUARES, Winograd, is_int8_convolution, is_square
from tvmicro.machine.expr import Expr
from tvmicro.machine.source import Source
from tvmicro.targets import Target

_POINTS = (4, 6)
_BATCHES = (0, 4, 8, 12, 16, 32)
_FAST_UNROLL = 16
_LEAST_SAVING = 14  # products for each output; along one axis, the transforms cost about as much
_MOST_TILES_FROM_FLASH = 16  # for more, filters that wait for flash lose to those made in scratch
_MOST_SCRATCH = 40 * 1024
_ROOMY_SCRATCH = 26 * 1024  # beyond it, a larger batch of square tiles gains too little for an untuned compile


@dataclass(frozen=True)
class DspWinograd(Winograd, DspKernel):
    """Transformed filters are up to 8 times as large, so they cost either flash, or scratch and time.

    With one row in a tile, the window's rows count as more depth, and so do the columns within a stride.
    """

    family = "conv_winograd_dsp"
    fuses_table = True

    unroll: int

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        return cls._unrolled(node, target, 4, 8, _FAST_UNROLL)

    @classmethod
    def _unrolled(cls, node: Node, target: Target, *unrolls: int) -> Iterator[Self]:
        if not (shapes := _shapes(node)) or not (numbers := arithmetic(node)) or numbers.layer.weight_zero:
            return
        kernels = (cls(*shape, *rest) for shape, *rest in itertools.product(shapes, _BATCHES, unrolls))
        exact = (kernel for kernel in kernels if kernel._suits(node, target, numbers.layer.accumulators))
        yield from (kernel for kernel in exact if kernel._scratch(node, target) <= _MOST_SCRATCH)

    @classmethod
    def _favourites(cls, node: Node, target: Target) -> Iterator[Self]:
        """The tile with the fewest products, and along both axes also the one with the least scratch."""
        kernels = cls._unrolled(node, target, 8 if 0 < target.chip.code_cache.size < 2048 else _FAST_UNROLL)
        fitting = [kernel for kernel in kernels if kernel._may_pay(node, target)]
        if likely := [kernel for kernel in fitting if kernel.rows > 1] or fitting:
            best = min(likely, key=lambda kernel: kernel._products(node, target))
            yield from (k for k in likely if (k.rows, k.columns) in ((best.rows, best.columns), SQUARES[0]))

    def _may_pay(self, node: Node, target: Target) -> bool:
        products = self._products(node, target) / math.prod(own_shape(node)[1:3])
        if self.rows == 1 and math.prod(node.inputs[1].shape[1:]) - products < _LEAST_SAVING:
            return False
        if self.batch:
            return self.rows == 1 or self.batch == _BATCHES[1] or self._scratch(node, target) <= _ROOMY_SCRATCH
        tiles, cache = self._tiles(node, target), target.chip.data_cache or target.chip.code_cache
        waits = target.chip.flash_wait and cache.size < WORD * tiles.channels * tiles.tile_words
        return not waits or self._count(node) <= _MOST_TILES_FROM_FLASH

    @property
    def name(self) -> str:
        return f"{self.family}_{self.rows}x{self.columns}{'' if self.batch else '_stored'}"

    def writes(self, layout: Layout) -> bool:
        return True

    def _tiles(self, node: Node, target: Target) -> DspTiles:
        numbers, window = arithmetic(node), window_of(node)
        assert numbers
        channels = 2 if self.batch else 4  # fewer need less scratch for their filters
        return DspTiles(
            down=Transform(self.rows, 1 if self.rows == 1 else window.size[0]),
            across=Transform(self.columns, window.size[1] // window.stride[1]),
            depth=_strip(node).stride // 2 if self.rows == 1 else node.inputs[0].shape[3],
            tiles=SUMS // channels,
            channels=channels,
            pool=pool_of(node),
            stored=not self.batch,
            strides=node.output.strides[:2],
            unroll=self.unroll,
            epilogue=numbers.epilogue,
        )

    def _widening(self, node: Node) -> Widening:
        if self.rows == 1:
            return _strip(node).widening(8)
        window, data, height = window_of(node), node.inputs[0], self.rows + 2
        padding = data.zero_point if window.before[0] or window.after[0] else None
        return Widening(height, 1, data.shape[3], 1, height * data.shape[3], padding, 8)

    def _constants(self, node: Node, target: Target) -> tuple[Stream, dict[str, Array]]:
        numbers = arithmetic(node)
        assert numbers

        def arranged() -> Array:
            filters = numbers.layer.filters
            return _strip(node).arranged(filters) if self.rows == 1 else filters[..., self._widening(node).order]

        tables = dict(zip(numbers.epilogue.parameters, numbers.tables, strict=True))
        return self._tiles(node, target).stream(numbers, arranged), tables

    def _transform_inputs(self, code: Source, node: Node, target: Target, rows: Expr, first: Expr, to: Expr) -> None:
        (arena, *_, scratch), tiles, window = code.arguments, self._tiles(node, target), window_of(node)
        beside, span = (
            (window.before[1] + window.after[1]) / self._grid(node)[1],
            tiles.across.points * window.stride[1],
        )
        gather = self._widening(node).gatherer(target, window, node.inputs[0], span - beside, beside)
        columns = code.let("columns", scratch.cast("int32_t *") + self._held(node, tiles) * tiles.tile_words, "void *")
        code.call(gather, arena, rows, columns, first, span)
        code.call(tiles.routine("inputs", target), columns, to)


def _shapes(node: Node) -> list[tuple[int, int]]:
    """The rows and columns of outputs that a tile may have."""
    if not is_int8_convolution(node):
        return []
    window = window_of(node)
    taps, rest = divmod(window.size[1], window.stride[1])
    if rest or taps < 2 or window.dilation[1] > 1:
        return []
    return [*(SQUARES if is_square(node) else ()), *((1, points - taps + 1) for points in _POINTS if points > taps)]


def _strip(node: Node) -> Patches:
    return Patches(node, "strip", 1, 1)
