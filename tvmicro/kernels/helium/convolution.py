"""Convolutions as tiles of four pixels by two channels, in the eight registers that VMLADAV can sum into."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.kernels.assembly import WORD, Assembly
from tvmicro.kernels.base import Code, Cost, RowKernel
from tvmicro.kernels.helium.common import SUMS, VECTOR, Pointer, RowFrame, cost_of, is_supported, load_mnemonic, reach
from tvmicro.kernels.helium.epilogue import HALVES, TileEpilogue, channel_groups
from tvmicro.kernels.helium.patches import Patches
from tvmicro.kernels.helium.products import loop_split, multiply
from tvmicro.kernels.helium.strips import Strips
from tvmicro.kernels.helium.tiles import PIXELS, InPlace, Place, Tiles, load_runs
from tvmicro.targets import Feature, Target

METHODS: dict[str, type[InPlace | Strips | Patches]] = {"direct": InPlace, "strips": Strips, "im2col": Patches}

_WEIGHTS_ARGUMENT = 4
_WEIGHT = -1  # in place of a pointer's index
_MAX_STRAIGHT = 10  # vectors of weights in a sum that has no loop; with both halves, about 1 KiB of code
_MAX_LOOPED = 12


@dataclass(frozen=True)
class HeliumConv(RowKernel):
    family = "conv_helium"
    needs = Feature.HELIUM

    method: str
    unroll: int  # steps in the loop over a sum, or 0 for no loop
    held: int  # vectors of input that stay in registers for all channels

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if not (isinstance(node.op, ops.Conv) and node.op.groups == 1 and is_supported(node)):
            return
        for method, kind in METHODS.items():
            if not kind.applies(node):
                continue
            tiles = kind(node)
            taps, furthest = len(tiles.taps(0)), max(offset for tap in tiles.taps(tiles.steps - 1) for _, offset in tap)
            if tiles.steps * taps <= _MAX_STRAIGHT and furthest <= reach(tiles.aligned):
                holdings = (0,) if taps > 1 else (3, 0) if tiles.steps > 1 else (PIXELS,)
                yield from (cls(method, 0, held) for held in holdings)
            for unroll in (1, 2, 3, 4, 6, 8, 12):
                if unroll * taps <= _MAX_LOOPED and (loop_split(tiles.steps, unroll)[1] or unroll == 1 < tiles.steps):
                    yield cls(method, unroll, 0)

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        """Of each method: the straight form, and the shortest loop with the two longest."""
        for _, kernels in itertools.groupby(cls.candidates(node, target), lambda kernel: kernel.method):
            first, *others = kernels
            looped = [kernel for kernel in others if kernel.unroll]
            yield from dict.fromkeys([first, *looped[:1], *looped[-2:]])

    @property
    def name(self) -> str:
        return f"{self.family}_{self.method}_4x2"

    def cost(self, node: Node, target: Target) -> Cost:
        tiles, epilogue = METHODS[self.method](node), TileEpilogue(node)
        group = 4 * VECTOR * tiles.steps * len(tiles.taps(0)) + WORD * (epilogue.words(0) + epilogue.words(1))
        size = group * len(channel_groups(node.output.shape[3]))
        return cost_of(self._assemble(tiles, target), node, size, tiles.scratch, tiles.band)

    def generate(self, node: Node, target: Target) -> Code:
        tiles, groups = METHODS[self.method](node), channel_groups(node.output.shape[3])
        filters, parts = tiles.arrange(node.inputs[1].value), []
        for half, table in zip(HALVES, TileEpilogue(node).tables(groups), strict=True):
            parts += [filters[groups[:, half]].swapaxes(1, 2).reshape(len(groups), -1), table.view(np.int8)]
        return Code(self._assemble(tiles, target).source(), (np.concatenate(parts, axis=1).ravel(),))

    def _assemble(self, tiles: Tiles, target: Target) -> Assembly:
        purpose = "Rows of a convolution, in tiles of four pixels by two channels."
        frame = RowFrame.open(target, purpose, "const int8_t *weights", *["void *scratch"] * bool(tiles.scratch))
        asm, epilogue = frame.asm, TileEpilogue(tiles.node)
        addresses, result = asm.take_many(2, "vector")
        saved = asm.reserve(WORD * PIXELS)
        with (
            tiles.walk(frame, addresses) as pointers,
            asm.borrow(1, "odd") as (weights,),
            asm.borrow(self.held, "vector") as vectors,
        ):
            places = (place for step in range(tiles.steps) for place in tiles.taps(step)[0])
            held = dict(zip(places, vectors, strict=False))
            depth = tiles.node.inputs[0].shape[3]
            if isinstance(tiles, InPlace) and depth < VECTOR:
                load_runs(asm, vectors, pointers, depth)
            else:
                for (pointer, offset), vector in held.items():
                    Pointer(asm, pointers[pointer], tiles.aligned).load(vector, offset)
            if self.unroll:
                _transfer(asm, "str", pointers, saved)
            asm(f"ldr {weights}, {asm.stacked_argument(_WEIGHTS_ARGUMENT)}")
            with self._groups(asm, tiles.node), asm.holding(*SUMS):
                for half in range(len(HALVES)):
                    self._sum(asm, tiles, pointers, weights, held)
                    if self.unroll:
                        _transfer(asm, "ldr", pointers, saved)
                    epilogue.emit(asm, half, weights, result, addresses)
        return asm

    @contextmanager
    def _groups(self, asm: Assembly, node: Node) -> Iterator[None]:
        """The loop over groups of channels. Its counter moves to the frame if the sum's loop needs the register."""
        trips = len(channel_groups(node.output.shape[3]))
        if asm.free("odd") > bool(self.unroll):
            with asm.repeat(trips, "odd"):
                yield
            return
        slot = asm.slot()
        with asm.borrow(1, "odd") as (counter,):
            asm.move(counter, trips)
        with asm.loop(counter, trips):
            asm(f"str {counter}, {slot}")
            yield
            asm(f"ldr {counter}, {slot}")

    def _sum(self, asm: Assembly, tiles: Tiles, pointers: list[str], weights: str, held: dict[Place, str]) -> None:
        def emit(steps: range) -> None:
            products = []
            step_of: dict[Place, int] = {}
            for step in steps:
                taps = tiles.taps(step)
                for tap, places in enumerate(taps):
                    # Sliding keeps four inputs in registers and streams the weights. Otherwise it is the reverse.
                    order = sorted(range(len(SUMS)), key=lambda n: n if len(taps) > 1 else n % PIXELS)
                    first = 2 * (step * len(taps) + tap)
                    products += [(SUMS[n], (_WEIGHT, first + n // PIXELS), places[n % PIXELS]) for n in order]
                    step_of |= dict.fromkeys(places, step)

            def load(place: Place, vector: str) -> str:
                pointer, offset = place
                if pointer == _WEIGHT:
                    return f"vldrw.32 {vector}, [{weights}], #{VECTOR}"
                operand = f"], #{tiles.advance(step_of[place])}" if self.unroll else f", #{offset}]"
                return f"{load_mnemonic(tiles.aligned)} {vector}, [{pointers[pointer]}{operand}"

            multiply(asm, products, load, held, fresh=not steps.start)

        head, trips = loop_split(tiles.steps, self.unroll or tiles.steps)
        emit(range(head))
        if trips:
            with asm.repeat(trips, "odd"):
                emit(range(head, head + self.unroll))


def _transfer(asm: Assembly, mnemonic: str, pointers: list[str], offset: int) -> None:
    for n in range(0, len(pointers), 2):
        pair = pointers[n : n + 2]
        asm(f"{mnemonic}{'d' * (len(pair) - 1)} {', '.join(pair)}, [sp, #{offset + WORD * n}]")
