"""Convolutions as tiles of four pixels by two channels, in the eight registers that VMLADAV can sum into."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.base import Built, RowKernel
from tvmicro.kernels.helium.common import ADDRESSES, SCRATCH, Rows, has_near_rows
from tvmicro.kernels.helium.epilogue import PIXELS, Epilogue, Rotation, channel_groups, emit_group
from tvmicro.kernels.helium.layer import VectorLayer, analysed, interleaved
from tvmicro.kernels.helium.patches import Patches
from tvmicro.kernels.helium.products import NOTHING, SUMS, Filler, by_channels, collect, loop_split, multiply
from tvmicro.kernels.helium.strips import RowPatches, Strips
from tvmicro.kernels.helium.tiles import AlongRows, InPlace, InRow, Place, Tiles
from tvmicro.kernels.stream import Field, Run, Stream
from tvmicro.machine.assembly import WORD
from tvmicro.machine.isa.arm import ODD
from tvmicro.machine.operands import Holder, Register
from tvmicro.targets import Feature, Target

METHODS: dict[str, type[Tiles]] = {
    "row": InRow,
    "direct": InPlace,
    "strips": Strips,
    "row_im2col": RowPatches,
    "im2col": Patches,
}

_WEIGHT = -1  # in place of a pointer's index
_MAX_STRAIGHT = 10  # vectors of weights in a sum that has no loop; with both halves, about 1 KiB of code
_MAX_LOOPED = 12
_USUAL_LOOPED = 6
_LEAST_ROTATED = 3  # groups
_LITTLE_WASTE = 1.1


@dataclass(frozen=True)
class HeliumConv(RowKernel):
    family = "conv_helium"
    version = 2
    needs = Feature.HELIUM

    method: str
    unroll: int  # steps in the loop over a sum, or 0 for no loop
    held: int  # vectors of input that stay in registers for all channels

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if not (isinstance(node.op, ops.Conv) and VectorLayer.of(node) and has_near_rows(node)):
            return
        for method, kind in METHODS.items():
            if not kind.applies(node):
                continue
            tiles = kind(node)
            taps = len(tiles.taps(0))
            if tiles.steps * taps <= _MAX_STRAIGHT:
                holdings = (0,) if taps > 1 else (0, 3) if tiles.steps > 1 else (PIXELS,)
                yield from (cls(method, 0, held) for held in holdings)
            for unroll in (1, 2, 3, 4, 6, 8, 12):
                if unroll * taps <= _MAX_LOOPED and (loop_split(tiles.steps, unroll)[1] or unroll == 1 < tiles.steps):
                    yield cls(method, unroll, 0)

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        """Of the first method whose tiles are full enough, and of those before it: the fastest form."""
        methods: dict[str, list[Self]] = {}
        for kernel in cls.candidates(node, target):
            if kernel.method != "direct" or kernel.held == PIXELS or not _is_lean(target):
                methods.setdefault(kernel.method, []).append(kernel)
        for method, (first, *others) in methods.items():
            tiles, width = METHODS[method](node), node.output.shape[2]
            taps = len(tiles.taps(0))
            yield [first, *(k for k in others if first.unroll and k.unroll * taps <= _USUAL_LOOPED)][-1]
            if not isinstance(tiles, AlongRows) or width + -width % PIXELS <= _LITTLE_WASTE * width:
                return

    @property
    def name(self) -> str:
        return f"{self.family}_{self.method}_4x2"

    def build(self, node: Node, target: Target) -> Built:
        tiles, layer = METHODS[self.method](node, _is_lean(target)), analysed(node)
        # Strips wait only for the multiplier. Elsewhere every instruction counts.
        slides = isinstance(tiles, Strips)
        epilogue = Epilogue(node, layer.rescale(slides) if slides or self.held else layer.shortest)
        code = Rows(
            target, "Rows of a convolution, in tiles of four pixels by two channels.", SCRATCH if tiles.scratch else ""
        )
        groups, addresses = channel_groups(node.output.shape[3]), code.take(ADDRESSES)
        rotates = epilogue.stores_words and not self.held and len(groups) >= _LEAST_ROTATED
        if rotates:
            groups = np.roll(groups, -WORD // node.output.dtype.itemsize)
        run = _run(tiles, epilogue, groups)
        lead = Run(
            1, unused=Field(epilogue.size(1) // WORD if rotates else 0, lambda: np.zeros(epilogue.size(1) // WORD))
        )
        with tiles.walk(code, addresses) as pointers:
            places = (place for step in range(tiles.steps) for place in tiles.taps(step)[0])
            held = {
                at: tiles.load(code, pointers[at[0]], at[1]) for _, at in zip(range(self.held), places, strict=False)
            }
            weights, carried = code.take_weights(), list(held.values())
            code.advance(weights, lead.stride)
            code.flush(carried)
            if self.held == PIXELS:
                code.release(*pointers)
            sums = _Sums(code, tiles, epilogue, self.unroll, pointers, weights, held, carried)
            rotation = Rotation(code, epilogue, weights, addresses) if rotates else None
            is_shallow = self.held == PIXELS
            with code.counted(run.tiles, carried) if is_shallow else _each_group(code, run, weights, list(carried)):
                if rotation:
                    rotation.emit_group(sums.of_half)
                else:
                    emit_group(
                        code, epilogue, sums.of_held if is_shallow else sums.collected, weights, addresses, carried
                    )
            if rotation:
                rotation.finish()
            code.release(weights, *pointers)
        return Built(code.finish(), (Stream(lead, run),), tiles.scratch, tiles.band)


def _is_lean(target: Target) -> bool:
    return bool(target.reserved & ODD.bits)


def _run(tiles: Tiles, epilogue: Epilogue, groups: Array) -> Run:
    layer = analysed(tiles.node)
    arranged = cache(lambda: tiles.arrange(layer.filters))

    def weights(half: int) -> Field:
        words = 2 * tiles.steps * len(tiles.taps(0)) * layer.lanes // WORD
        return Field(words, lambda: interleaved(arranged(), groups[:, epilogue.halves[half]]))

    first, second = (epilogue.parameters(half, groups) for half in (0, 1))
    return Run(len(groups), first_weights=weights(0), first=first, second_weights=weights(1), second=second)


@contextmanager
def _each_group(code: Rows, run: Run, weights: Register, carried: list[Holder]) -> Iterator[None]:
    """Where the epilogue needs the last registers, the loop ends at the end of the weights."""
    if code.free(ODD) > 2 or run.tiles == 1:
        with code.repeat(run.tiles, carried, ODD):
            yield
        return
    end = code.spill(code.add(weights, run.tiles * run.stride))
    with code.loop(run.tiles, carried) as again:
        yield
        with code.borrow(1, ODD) as (limit,):
            again.append(code.compare(weights, "!=", code.fetch(end, limit)))


@dataclass(frozen=True)
class _Sums:
    code: Rows
    tiles: Tiles
    epilogue: Epilogue
    unroll: int
    pointers: list[Register]
    weights: Register
    held: dict[Place, Holder]
    carried: list[Holder]

    def of_half(self, half: int, filler: Filler) -> dict[int, Holder]:
        code, tiles, sums = self.code, self.tiles, dict[int, Holder]()
        if self.held:  # no register is left to overlap with
            filler.run()
        head, trips = loop_split(tiles.steps, self.unroll or tiles.steps)
        self._add(sums, range(head), 0, filler)
        if trips:
            start, following = (tiles.taps(step)[0][0][1] for step in (head, head + self.unroll))
            self._advance(start)
            with code.repeat(trips, [*sums.values(), *self.carried], ODD):
                self._add(sums, range(head, head + self.unroll), start, NOTHING)
                self._advance(following - start)
            self._advance(-start - trips * (following - start))
        code.advance(self.weights, self.epilogue.size(half))
        return sums

    def collected(self, half: int, filler: Filler) -> list[Holder]:
        return collect(self.code, self.of_half(half, filler))

    def of_held(self, half: int, filler: Filler) -> list[Holder]:
        """One vector of each pixel is the whole input."""
        code, layer, inputs = self.code, analysed(self.tiles.node), list(self.held.values())

        def load(n: int) -> Holder:
            return inputs[n] if n >= 0 else layer.load_weights(code, self.weights, ~n * layer.lanes)

        vectors = by_channels(code, [(n, ~(n // PIXELS), n % PIXELS) for n in range(SUMS)], load, layer.product, filler)
        code.advance(self.weights, 2 * layer.lanes + self.epilogue.size(half))
        return vectors

    def _advance(self, distance: int) -> None:
        for pointer in self.pointers:
            self.code.advance(pointer, distance)

    def _add(self, sums: dict[int, Holder], steps: range, start: int, filler: Filler) -> None:
        code, tiles, layer = self.code, self.tiles, analysed(self.tiles.node)
        taps = [tap for step in steps for tap in tiles.taps(step)]
        products = []
        for index, places in enumerate(taps):
            order = 0, 4, 1, 5, 2, 6, 3, 7  # two weights stay while the inputs pass
            products += [(n, (_WEIGHT, 2 * index + n // PIXELS), places[n % PIXELS]) for n in order]

        def load(place: Place) -> Holder:
            pointer, offset = place
            if pointer == _WEIGHT:
                return layer.load_weights(code, self.weights, offset * layer.lanes)
            return self.held.get(place) or tiles.load(code, self.pointers[pointer], offset - start)

        multiply(code, sums, products, load, layer.product, filler)
        code.advance(self.weights, 2 * len(taps) * layer.lanes)
