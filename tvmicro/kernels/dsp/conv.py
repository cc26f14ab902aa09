"""Convolutions and dense layers: patches are widened into scratch, a few at a time, and multiplied."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from tvmicro.graph import Layout, Node, ops
from tvmicro.graph.attributes import NO_POOL
from tvmicro.kernels.base import Built, Kernel, added
from tvmicro.kernels.dsp.add import FusedAdd
from tvmicro.kernels.dsp.arithmetic import arithmetic
from tvmicro.kernels.dsp.common import DspKernel
from tvmicro.kernels.dsp.conv_driver import ConvDriver
from tvmicro.kernels.dsp.dense import DspDense
from tvmicro.kernels.dsp.patches import Patches, PatchSource
from tvmicro.kernels.nodes import own_shape, pool_of, window_of
from tvmicro.kernels.staging import pays_to_stage
from tvmicro.targets import Target

_TILES = ((2, 4), (2, 2), (1, 8), (1, 6), (1, 4), (1, 2))
_PAIRS = (1, 2)  # the pooling that a tile of two pixels can do
_UNROLLS = (2, 4, 8, 10, 16, 32)
_SPANS = (2, 8, 16, 64)
_BLOCK_BYTES = (1024, 2560, 6144, 20480)
_USUAL_SCRATCH = (1024, 3584)
_BYTES_FOR_EACH_UNROLL = 100  # of the code cache: a step's own, and its share of the epilogue and the loops around


@dataclass(frozen=True)
class DspConv(DspKernel):
    family = "conv_dsp"
    fuses_table = fuses_residual = fuses_pool = True

    source: PatchSource
    pixels: int
    channels: int
    unroll: int  # pairs of taps in the inner loop
    span: int  # pixels that are widened at once; if they are wide, any number pairs the ends of odd rows
    single: bool  # the code for a pixel left without a partner is unrolled too
    block: int = added(0)  # channels that are done for all rows before the next ones; 0 for all
    staged: bool = added(False)  # a block's weights are first copied to scratch
    nibbles: bool = added(False)  # weights of four bits stay packed

    @classmethod
    def _sources(cls, node: Node) -> list[PatchSource]:
        if not isinstance(node.op, ops.Conv) or node.op.groups != 1 or not arithmetic(node):
            return []
        if pool_of(node) not in (NO_POOL, _PAIRS) or not FusedAdd.suits(node):
            return []
        window, depth, item = node.op.window, node.inputs[0].shape[3], node.inputs[0].dtype.itemsize
        is_pointwise = window.size == (1, 1) and not any(window.before + window.after)
        allowed: dict[PatchSource, bool] = {
            "strip": window.size[1] == 1 or window.dilation[1] == 1,
            "patches": window.size[1] > 1,
            "wide": is_pointwise and item == 1,
            "direct": is_pointwise and depth * item % 4 == 0,
        }
        return [source for source, is_allowed in allowed.items() if is_allowed]

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        tiles = [tile for tile in _TILES if tile[0] >= pool_of(node)[1]]
        choices = itertools.product(cls._sources(node), tiles, _UNROLLS, _SPANS, (False, True))
        plain = dict.fromkeys(cls(s, *tile, n, span, one)._canonical(node) for s, tile, n, span, one in choices)
        reusing = (k._in_blocks(node, *way) for k in plain if k.unroll >= 8 for way in k._reuses(node, target))
        return iter(dict.fromkeys([*cls._favourites(node, target), *plain, *reusing]))

    @classmethod
    def outdone_by(cls, node: Node) -> tuple[type[Kernel], ...]:
        """A dense layer has a family of its own, which only packed weights can beat."""
        numbers = arithmetic(node)
        return (DspDense,) if numbers and node.inputs[0].shape[1] == 1 and not numbers.fits_nibbles else ()

    @classmethod
    def _favourites(cls, node: Node, target: Target) -> Iterator[Self]:
        if not (sources := cls._sources(node)):
            return
        _, height, width, channels = own_shape(node)
        pixels, cache = min(height * width, 2), target.chip.code_cache.size
        tile = pixels, 2 if channels <= 2 else 8 if pixels == 1 and channels % 8 == 0 else 4
        unroll = max(n for n in _UNROLLS[:-1] if not cache or n * _BYTES_FOR_EACH_UNROLL <= max(cache, 512))
        if (adds := len(node.activations) > 1) and unroll < _UNROLLS[-2]:
            unroll = min(unroll, 6)  # a sum's epilogue leaves less of the cache
        fast = cls(sources[0], *tile, unroll, 2, single=True)
        spans = [replace(fast, span=span)._canonical(node) for span in _SPANS]
        quick = [[fast, *(k for k in spans if k._patches(node).scratch <= most)][-1] for most in _USUAL_SCRATCH]
        compact = replace(fast, channels=min(4 // pixels, fast.channels), unroll=4, single=False)
        small = [fast, replace(quick[0], unroll=4, single=False), compact]
        if tile == (1, 8) and unroll < _UNROLLS[-2]:
            quick.append(replace(quick[0], unroll=6))  # eight epilogues may leave less of the cache
        if "wide" in sources:
            quick.append(replace(fast, source="wide", span=4))
        if "direct" in sources:
            is_narrow = node.inputs[0].dtype.itemsize == 1
            direct = replace(fast, source="direct", unroll=max(unroll // 2, 8) if is_narrow else unroll)
            (small if is_narrow and pixels > 1 else quick).append(direct)
            if pixels == 1:
                small.append(replace(compact, source="direct"))
        if "patches" in sources and width % 2:
            quick.append(replace(fast, source="patches"))
        if (numbers := arithmetic(node)) and numbers.fits_nibbles and fast.channels % 4 == 0 and not adds:
            # The mask takes a register, which a sum, or bytes widened in the loop, would need.
            quick += [replace(k, nibbles=True, unroll=min(unroll, 8)) for k in quick if k.source != "direct"]
        for kernel in (kernel._canonical(node) for kernel in quick):
            yield kernel
            yield from (kernel._in_blocks(node, *way) for way in kernel._reuses(node, target))
        yield from (kernel._canonical(node) for kernel in small)

    def _reuses(self, node: Node, target: Target) -> list[tuple[int, bool]]:
        """Bytes of weights in a block, and whether it is staged, for the ways that may spare reads of flash."""
        if not pays_to_stage(target, math.prod(own_shape(node)[1:3]) / self.pixels):
            return []
        cache = target.chip.data_cache or target.chip.code_cache
        held = [(cache.size * 3 // 4, False)] if cache.size >= _BLOCK_BYTES[0] else []
        return held + [(size, True) for size in _BLOCK_BYTES]

    def _in_blocks(self, node: Node, size: int, staged: bool) -> Self:
        """The last block steps back to end on the last channel, so the best size also leaves little overlap."""
        channels, *taps = node.inputs[1].shape
        tiles, tile_size = -(-channels // self.channels), self.channels * (taps[0] * taps[1] * taps[2] + 12)
        if (most := max(size // tile_size, 1)) >= tiles:
            return replace(self, staged=staged)
        best = min(range(1, most + 1), key=lambda count: -(-tiles // count) * (count + 0.5))
        return replace(self, block=best * self.channels, staged=staged)

    def _canonical(self, node: Node) -> Self:
        """The one configuration that stands for all that give the same code."""
        _, height, width, _ = own_shape(node)
        pairs_ends = self.pixels == 2 and width % 2 == 1 and height > 1 and self.span > 2
        within = min(self.span, width + width % 2)
        patches = within if window_of(node).dilation[1] > 1 else 2  # otherwise a strip holds many pixels in less room
        spans = {"strip": within, "patches": patches, "wide": 4 if pairs_ends else 0, "direct": 0}
        span = spans[self.source]
        return replace(self, span=span, single=self.single and self.pixels == 2 and width % 2 == 1)

    @property
    def name(self) -> str:
        packing, staging = "_int4" if self.nibbles else "", "_staged" if self.staged else ""
        return f"{self.family}_{self.source}_{self.pixels}x{self.channels}{packing}{staging}"

    @property
    def is_compact(self) -> bool:
        return self.unroll <= (8 if (self.source, self.pixels) == ("direct", 2) else 4)  # which widens in its loop

    def reads(self) -> Layout:
        return Layout(wide=self.source == "wide")

    def writes(self, layout: Layout) -> bool:
        return True

    def _patches(self, node: Node) -> Patches:
        return Patches(node, self.source, self.pixels, self.span)

    def build(self, node: Node, target: Target) -> Built:
        lone_unroll = self.unroll if self.single else 2
        patches = self._patches(node)
        return ConvDriver(
            patches, target, self.channels, self.unroll, lone_unroll, self.block, self.staged, self.nibbles
        ).build()
