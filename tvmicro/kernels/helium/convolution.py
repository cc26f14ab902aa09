"""Convolutions as tiles of four pixels by two channels, in the eight registers that VMLADAV can sum into."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.graph.attributes import NO_POOL
from tvmicro.kernels.base import Built, RowKernel, added
from tvmicro.kernels.helium.common import ADDRESSES, SCRATCH, Rows, has_near_rows
from tvmicro.kernels.helium.epilogue import PIXELS, Epilogue, Rotation, channel_groups, emit_group, suits_table
from tvmicro.kernels.helium.layer import VectorLayer, analysed, interleaved
from tvmicro.kernels.helium.long_sums import loops
from tvmicro.kernels.helium.patches import Patches
from tvmicro.kernels.helium.pooled import Pooled, suits_pool
from tvmicro.kernels.helium.products import NOTHING, SUMS, Filler, by_channels, collect, loop_split, multiply
from tvmicro.kernels.helium.rescale import Rescale
from tvmicro.kernels.helium.strips import RowPatches, Strips
from tvmicro.kernels.helium.tiles import AlongRows, InPlace, InRow, Place, Tiles
from tvmicro.kernels.nodes import pool_of
from tvmicro.kernels.stream import Field, Run, Stream, as_words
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
    fuses_table = fuses_pool = True

    method: str
    unroll: int  # steps in the loop over a sum, or 0 for no loop
    held: int  # vectors of input that stay in registers for all channels
    nibbles: bool = added(False)  # a byte has the weights of both channels, the first's at the bottom

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if not (isinstance(node.op, ops.Conv) and VectorLayer.of(node) and has_near_rows(node)):
            return
        if not (suits_table(node) and suits_pool(node)):
            return
        packings = analysed(node).packings
        for method, kind in METHODS.items():
            if not kind.applies(node):
                continue
            tiles = kind(node)
            taps = len(tiles.taps(0))
            if tiles.steps * taps <= _MAX_STRAIGHT:
                holdings = (0,) if taps > 1 or tiles.drop else (0, 3) if tiles.steps > 1 else (PIXELS,)
                yield from (cls(method, 0, held) for held in holdings)
                yield from (cls(method, 0, 0, True) for nibbles in packings if nibbles)
            for unroll in (1, 2, 3, 4, 6, 8, 12):
                if unroll * taps <= _MAX_LOOPED and (loop_split(tiles.steps, unroll)[1] or unroll == 1 < tiles.steps):
                    yield from (cls(method, unroll, 0, nibbles) for nibbles in packings)

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        """Of the first method whose tiles are full enough, and of those before it: the fastest form."""
        methods: dict[str, list[Self]] = {}
        for kernel in cls.candidates(node, target):
            if not kernel.nibbles and (kernel.method != "direct" or kernel.held == PIXELS or not _is_lean(target)):
                methods.setdefault(kernel.method, []).append(kernel)
        for method, (first, *others) in methods.items():
            tiles = METHODS[method](node)
            taps, width = len(tiles.taps(0)), tiles.width
            fastest = [first, *(k for k in others if first.unroll and k.unroll * taps <= _USUAL_LOOPED)][-1]
            yield from (replace(fastest, nibbles=True, held=0) if n else fastest for n in analysed(node).packings)
            if not isinstance(tiles, AlongRows) or width + -width % PIXELS <= _LITTLE_WASTE * width:
                return

    @property
    def name(self) -> str:
        return f"{self.family}_{self.method}_4x2{'_int4' if self.nibbles else ''}"

    def build(self, node: Node, target: Target) -> Built:
        tiles, layer = METHODS[self.method](node, _is_lean(target)), analysed(node)
        # Strips wait only for the multiplier. Elsewhere every instruction counts.
        slides = isinstance(tiles, Strips)
        rescale = layer.rescale(slides) if slides or self.held else layer.shortest
        code = Rows(
            target, "Rows of a convolution, in tiles of four pixels by two channels.", SCRATCH if tiles.scratch else ""
        )
        addresses = code.take(ADDRESSES)
        with tiles.walk(code, addresses) as pointers:
            places = (place for step in range(tiles.steps) for place in tiles.taps(step)[0])
            held = {
                at: tiles.load(code, pointers[at[0]], at[1]) for _, at in zip(range(self.held), places, strict=False)
            }
            code.advance(weights := code.take_weights(), rescale.entries.stride)
            sums = _Sums(code, tiles, self.unroll, self.nibbles, pointers, weights, held, list(held.values()))
            runs = (_plain if pool_of(node) == NO_POOL else _pooled)(sums, rescale, addresses)
            code.release(weights, *pointers)
        return Built(code.finish(), (Stream(rescale.entries, *runs),), tiles.scratch, tiles.band)


def _plain(sums: "_Sums", rescale: Rescale, addresses: Register) -> list[Run]:
    """Emits the loop over a tile's channels, and gives what it reads."""
    code, node, weights, carried = sums.code, sums.tiles.node, sums.weights, sums.carried
    epilogue, groups = Epilogue(node, rescale), channel_groups(node.output.shape[3])
    rotates = epilogue.stores_words and not sums.held and len(groups) >= _LEAST_ROTATED
    if rotates:
        groups = np.roll(groups, -WORD // node.output.dtype.itemsize)
    first, second = (sums.field(groups[:, half]) for half in epilogue.halves)
    parameters = [epilogue.parameters(half, groups) for half in (0, 1)]
    run = Run(len(groups), first_weights=first, first=parameters[0], second_weights=second, second=parameters[1])
    unused = epilogue.size(1) // WORD if rotates else 0
    lead = Run(1, unused=Field(unused, lambda: np.zeros(unused)))
    sums.begin(lead)
    rotation = Rotation(code, epilogue, weights, addresses) if rotates else None
    with code.counted(run.tiles, carried) if sums.is_shallow else _each_group(code, run, weights, list(carried)):
        if rotation:
            rotation.emit_group(sums.emit)
        else:
            halves = 2 * [sums.of_held if sums.is_shallow else sums.collected]
            emit_group(code, epilogue, halves, weights, addresses, carried)
    if rotation:
        rotation.finish()
    return [lead, run]


def _pooled(sums: "_Sums", rescale: Rescale, addresses: Register) -> list[Run]:
    code, tiles = sums.code, sums.tiles
    pooled = Pooled(code, tiles.node, rescale, sums.weights, addresses)
    weights, lead = sums.field(pooled.pairs), Run(1, unused=pooled.parameters(pooled.pairs[:1]))
    run = Run(len(pooled.pairs), weights=weights, parameters=pooled.parameters(pooled.pairs))
    sums.begin(lead)
    with _each_group(code, run, sums.weights, sums.carried):
        filler = pooled.filler()
        if tiles.drop:
            pooled.keep(sums.emit(filler), 1)
            code.advance(sums.weights, -WORD * weights.words)
            filler = NOTHING
        sums.advance(tiles.drop)
        pooled.keep(sums.emit(filler), 0)
        code.advance(sums.weights, lead.stride)
        sums.advance(-tiles.drop)
    pooled.filler().run()
    return [lead, run]


def _is_lean(target: Target) -> bool:
    return bool(target.reserved & ODD.bits)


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


def _nibbles(code: Rows, packed: Holder, channel: int, item: int) -> Holder:
    """In bytes, those of the first channel stay 16 times too large."""
    if channel:
        return code.vector(f"vshr.s{8 * item}", packed, 4)
    top = code.vector(f"vshl.i{8 * item}", packed, 8 * item - 4)
    return top if item == 1 else code.vector("vshr.s16", top, 12)


@dataclass(frozen=True)
class _Sums:
    code: Rows
    tiles: Tiles
    unroll: int
    nibbles: bool
    pointers: list[Register]
    weights: Register
    held: dict[Place, Holder]
    carried: list[Holder]

    @property
    def is_shallow(self) -> bool:
        return len(self.held) == PIXELS

    @property
    def _tap(self) -> int:
        """The bytes of weights for one vector of each pixel."""
        return analysed(self.tiles.node).lanes * (1 if self.nibbles else 2)

    def field(self, pairs: Array) -> Field:
        """The weights of each pair of channels."""

        def make() -> Array:
            filters = self.tiles.arrange(analysed(self.tiles.node).filters)
            if not self.nibbles:
                return interleaved(filters, pairs)
            return as_words((filters[pairs[:, 1]] << 4 | filters[pairs[:, 0]] & 15).reshape(len(pairs), -1))

        return Field(self.tiles.steps * len(self.tiles.taps(0)) * self._tap // WORD, make)

    def begin(self, lead: Run) -> None:
        self.code.advance(self.weights, lead.stride)
        self.code.flush(self.carried)
        if self.is_shallow:
            self.code.release(*self.pointers)

    def emit(self, filler: Filler) -> dict[int, Holder]:
        code, tiles, layer, sums = self.code, self.tiles, analysed(self.tiles.node), dict[int, Holder]()
        if self.held:  # no register is left to overlap with
            filler.run()
        head, trips = loop_split(tiles.steps, self.unroll or tiles.steps)
        self._add(sums, range(head), 0, filler)
        if trips:
            start, following = (tiles.taps(step)[0][0][1] for step in (head, head + self.unroll))
            self.advance(start)
            for _ in loops(code, sums, trips, self.unroll * len(tiles.taps(0)), self.carried, layer.is_long):
                self._add(sums, range(head, head + self.unroll), start, NOTHING)
                self.advance(following - start)
            self.advance(-start - trips * (following - start))
        for total in range(PIXELS) if self.nibbles and layer.item == 1 else ():
            code("asr", sums[total], 4, into=sums[total])
        return sums

    def collected(self, filler: Filler) -> list[Holder]:
        return collect(self.code, self.emit(filler))

    def of_held(self, filler: Filler) -> list[Holder]:
        """One vector of each pixel is the whole input."""
        code, layer, inputs = self.code, analysed(self.tiles.node), list(self.held.values())

        def load(n: int) -> Holder:
            return inputs[n] if n >= 0 else layer.load_weights(code, self.weights, ~n * layer.lanes)

        vectors = by_channels(code, [(n, ~(n // PIXELS), n % PIXELS) for n in range(SUMS)], load, layer.product, filler)
        code.advance(self.weights, 2 * layer.lanes)
        return vectors

    def advance(self, distance: int) -> None:
        for pointer in self.pointers if distance else ():
            self.code.advance(pointer, distance)

    def _add(self, sums: dict[int, Holder], steps: range, start: int, filler: Filler) -> None:
        code, tiles, layer = self.code, self.tiles, analysed(self.tiles.node)
        taps = [tap for step in steps for tap in tiles.taps(step)]
        products = []
        for index, places in enumerate(taps):
            order = 0, 4, 1, 5, 2, 6, 3, 7  # two weights stay while the inputs pass
            products += [(n, (_WEIGHT, 2 * index + n // PIXELS), places[n % PIXELS]) for n in order]

        @cache
        def stored(index: int) -> Holder:
            return layer.load_weights(code, self.weights, index * layer.lanes)

        def load(place: Place) -> Holder:
            pointer, offset = place
            if pointer == _WEIGHT:
                return _nibbles(code, stored(offset // 2), offset % 2, layer.item) if self.nibbles else stored(offset)
            return self.held.get(place) or tiles.load(code, self.pointers[pointer], offset - start)

        multiply(code, sums, products, load, layer.product, filler)
        code.advance(self.weights, len(taps) * self._tap)
