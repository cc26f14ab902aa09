"""Depthwise convolution by VMLADAV, which wants one channel's taps side by side.

VST4 interleaves four rows in scratch, so that a word holds a column of one channel. A gather of four words is then a
window of up to 4×4 taps, and one VMLADAV gives an output.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.assembly import WORD, Assembly
from tvmicro.kernels.base import Code, Cost, RowKernel
from tvmicro.kernels.helium.common import SUMS, VECTOR, RowFrame, block_starts, cost_of, is_supported, reach
from tvmicro.kernels.helium.epilogue import GROUP, HALVES, TileEpilogue, channel_groups
from tvmicro.kernels.helium.interleave import Interleaved
from tvmicro.kernels.helium.products import multiply
from tvmicro.kernels.helium.tiles import PIXELS
from tvmicro.kernels.nodes import window_of
from tvmicro.targets import Feature, Target

_WEIGHTS, _TABLE, _SCRATCH = 4, 5, 6  # arguments
_MAX_VECTORS = 7  # of one channel's weights, so that a group's lie within reach
_MAX_BASES = 4
_REACH = reach(aligned=True) - VECTOR

Gather = tuple[int, ...]
"""The offsets in scratch of four words."""


class _Term(NamedTuple):
    pixel: int
    weight: int  # an offset into the channel's weights
    gather: Gather


@dataclass(frozen=True)
class _Plan:
    """Which gathers make up a tile, and the vectors of addresses that they start from."""

    staged: Interleaved

    @property
    def node(self) -> Node:
        return self.staged.node

    @property
    def columns(self) -> int:
        return PIXELS // self.staged.rows

    @property
    def words(self) -> int:
        return window_of(self.node).size[1] * self.staged.layers

    @property
    def vectors(self) -> int:
        return -(-self.words // WORD)

    @cached_property
    def terms(self) -> list[_Term]:
        """Where a channel's weights end in zero words, neighbours share gathers and shift the weights instead."""
        window, layers = window_of(self.node), self.staged.layers
        slack = WORD * self.vectors - self.words if window.dilation[1] == 1 else 0
        terms, origin = [], 0
        for x in range(self.columns):
            left = x * window.stride[1]
            if (left * layers - origin) % WORD > slack:
                origin = left * layers
            firsts = range(-((left * layers - origin) % WORD), self.words, WORD)
            for row, first in itertools.product(range(self.staged.rows), firsts):
                taps = (divmod(word, layers) for word in range(first, first + WORD))
                gather = (self.staged.offset(row, layer, left + tap * window.dilation[1]) for tap, layer in taps)
                terms.append(_Term(row * self.columns + x, WORD * first, tuple(gather)))
        # Few registers are left for operands, so those that are used again are used soon.
        return sorted(terms, key=lambda term: (-(-term.weight // VECTOR) * (self.staged.rows > 1), term.gather))

    @cached_property
    def bases(self) -> dict[Gather, Gather]:
        """For each gather, the first one from which an immediate offset reaches it."""
        bases: dict[Gather, Gather] = {}
        for gather in dict.fromkeys(term.gather for term in self.terms):
            alike = (base for base in bases.values() if len({a - b for a, b in zip(gather, base, strict=True)}) == 1)
            bases[gather] = next((base for base in alike if abs(gather[0] - base[0]) <= _REACH), gather)
        return bases

    @property
    def scratch(self) -> int:
        """The unused words of the last gather may lie past the staged rows."""
        last_tile = (self.node.output.shape[2] - self.columns) * window_of(self.node).stride[1] + 1
        furthest = max(max(term.gather) for term in self.terms) + last_tile * self.staged.pitch + VECTOR
        return max(furthest, self.staged.size + VECTOR)

    @property
    def starts(self) -> list[int]:
        """The first channel of each block."""
        return [0] if self.staged.whole else block_starts(self.node.output.shape[3])

    @property
    def channels(self) -> Array:
        """By groups, in the order of work. The first block stops where the second begins."""
        count = self.node.output.shape[3]
        if self.staged.whole:
            return channel_groups(count)
        second = self.starts[1]
        return np.array([*range(second + -second % GROUP), *range(second, count)]).reshape(-1, GROUP)


@dataclass(frozen=True)
class HeliumDepthwise(RowKernel):
    family = "depthwise_helium"
    needs = Feature.HELIUM

    rows: int  # of a tile of four pixels
    whole: bool  # interleave all channels at once, and not 16 at a time

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if not (isinstance(node.op, ops.Depthwise) and is_supported(node)):
            return
        (_, _, width, channels), data = node.output.shape, node.inputs[0]
        for rows, whole in itertools.product((1, 2, 4), (False, True)):
            fits = data.strides[2] >= VECTOR if whole else channels > VECTOR
            if fits and channels == data.shape[3] and PIXELS // rows <= width:
                plan = cls(rows, whole)._plan(node)
                if plan.vectors <= _MAX_VECTORS and len(set(plan.bases.values())) <= _MAX_BASES:
                    yield cls(rows, whole)

    @property
    def name(self) -> str:
        return f"{self.family}_{self.rows}x{PIXELS // self.rows}"

    def _plan(self, node: Node) -> _Plan:
        return _Plan(Interleaved(node, self.rows, self.whole))

    def cost(self, node: Node, target: Target) -> Cost:
        plan, epilogue = self._plan(node), TileEpilogue(node)
        group = GROUP * VECTOR * plan.vectors + WORD * (epilogue.words(0) + epilogue.words(1))
        size = group * len(plan.channels) + VECTOR * (_MAX_BASES + 3)
        return cost_of(_assemble(plan, target), node, size, plan.scratch, self.rows)

    def generate(self, node: Node, target: Target) -> Code:
        plan = self._plan(node)
        taps = node.inputs[1].value[0].transpose(2, 1, 0)
        words = np.pad(taps, ((0, 0), (0, 0), (0, -taps.shape[2] % WORD))).reshape(len(taps), -1)
        vectors = np.pad(words, ((0, 0), (0, -words.shape[1] % VECTOR)))[plan.channels]
        y, x = np.divmod(np.arange(PIXELS), plan.columns)
        lanes = [y, x * node.output.shape[3] - TileEpilogue(node).lead]
        bases = [np.subtract(base, VECTOR) for base in dict.fromkeys(plan.bases.values())]
        table = np.concatenate([*lanes, *bases, np.hstack(TileEpilogue(node).tables(plan.channels)).ravel()])
        return Code(_assemble(plan, target).source(), (np.pad(vectors.ravel(), (VECTOR, 0)), table.astype(np.int32)))


def _assemble(plan: _Plan, target: Target) -> Assembly:
    purpose = "Rows of a depthwise convolution. Scratch interleaves the input, so that a gather gives a window."
    frame = RowFrame.open(target, purpose, "const int8_t *weights", "const int32_t *table", "void *scratch")
    asm, staged, (_, height, _, channels) = frame.asm, plan.staged, plan.node.output.shape
    starts, bases = plan.starts, list(dict.fromkeys(plan.bases.values()))
    constants = f"[sp, #{asm.reserve(2 * WORD)}]"
    staged.pad_columns(asm, asm.stacked_argument(_SCRATCH))
    with asm.loop(None, -(-height // staged.rows), "gt"), asm.borrow(2, "odd") as (channel, groups):
        with asm.borrow(2) as (weights, table):
            asm(f"ldrd {weights}, {table}, {asm.stacked_argument(_WEIGHTS)}")
            asm.add(weights, weights, VECTOR - GROUP * VECTOR * plan.vectors)
            asm.add(table, table, VECTOR * (2 + len(bases)))
            asm(f"strd {weights}, {table}, {constants}", f"mov {channel}, #0")
        asm.move(groups, len(plan.channels) - (len(starts) - 1) * GROUP)
        top = asm.label()
        asm(f"{top}:")
        with asm.repeated(len(starts)):
            staged.copy(frame, channel, asm.stacked_argument(_SCRATCH))
            with asm.borrow(1, "vector") as (addresses,), asm.borrow(len(bases), "vector") as vectors:
                _aim(frame, plan, channel, addresses, vectors)
                _sweep(asm, plan, groups, constants, addresses, dict(zip(bases, vectors, strict=True)))
            if len(starts) > 1:
                if starts[1] != VECTOR:
                    asm(f"cmp {channel}, #0", "it eq", f"subeq {channel}, #{VECTOR - starts[1]}")
                    asm(f"mov {groups}, #{GROUP}")
                asm(f"add {channel}, #{VECTOR}")
                asm.with_constant(f"cmp {channel}", channels)
                asm(f"blt {top}b")
        with asm.borrow(3) as (inputs, outputs, rows):
            asm(f"ldr {inputs}, {frame.inputs}", f"ldrd {outputs}, {rows}, {frame.outputs}")
            asm.add(inputs, inputs, WORD * staged.rows * window_of(plan.node).stride[0])
            asm(f"add {outputs}, #{WORD * staged.rows}", f"subs {rows}, #{staged.rows}")
            asm(f"str {inputs}, {frame.inputs}", f"strd {outputs}, {rows}, {frame.outputs}")
    return asm


def _aim(frame: RowFrame, plan: _Plan, channel: str, addresses: str, bases: list[str]) -> None:
    """Point at the first tile of a block. The last row of a call fills up its tiles."""
    asm = frame.asm
    with asm.borrow(4) as (table, scratch, outputs, rows), asm.borrow(1, "vector") as (lanes,):
        asm(f"ldrd {table}, {scratch}, {asm.stacked_argument(_TABLE)}", f"ldrd {outputs}, {rows}, {frame.outputs}")
        asm(f"vldrw.32 {lanes}, [{table}]")
        if plan.staged.rows > 1:
            asm(f"sub {rows}, #1", f"vdup.32 {addresses}, {rows}", f"vmin.u32 {lanes}, {lanes}, {addresses}")
        asm(f"vldrw.u32 {addresses}, [{outputs}, {lanes}, uxtw #2]", f"ldr {outputs}, {frame.arena}")
        if TileEpilogue(plan.node).stores_words and not plan.staged.whole:
            asm(f"add {outputs}, {channel}")
        asm(f"vldrw.32 {lanes}, [{table}, #{VECTOR}]", f"vadd.i32 {addresses}, {addresses}, {outputs}")
        asm(f"vadd.i32 {addresses}, {addresses}, {lanes}")
        for index, base in enumerate(bases):
            asm(f"vldrw.32 {base}, [{table}, #{VECTOR * (2 + index)}]", f"vadd.i32 {base}, {base}, {scratch}")


def _sweep(asm: Assembly, plan: _Plan, groups: str, constants: str, addresses: str, bases: dict[Gather, str]) -> None:
    """Along the rows, through the block's groups for each tile. The last tile overlaps the one before it."""
    epilogue, (_, _, width, channels) = TileEpilogue(plan.node), plan.node.output.shape
    tiles, top, done = -(-width // plan.columns), asm.label(), asm.label()
    with asm.borrow(4, "odd") as (weights, table, counter, left), asm.borrow(1, "vector") as (result,):
        asm.move(left, width - plan.columns)
        asm(f"{top}:")
        with asm.repeated(tiles):
            asm(f"ldrd {weights}, {table}, {constants}", f"mov {counter}, {groups}")
            with asm.loop(counter, len(plan.channels) / len(plan.starts)), asm.holding(*SUMS):
                for half in range(len(HALVES)):
                    _sum(asm, plan, half, weights, bases)
                    epilogue.emit(asm, half, table, result, addresses)
            if tiles > 1:
                asm(f"cmp {left}, #0", f"ble {done}f")
        with asm.repeated(tiles - 1):
            # Write-back has moved each vector by 2^shift bytes for every group, which the step takes back.
            pitches = [(channels, 2 if epilogue.stores_words else None, [addresses])]
            pitches.append((plan.staged.pitch * window_of(plan.node).stride[1], 4, list(bases.values())))
            for pitch, shift, vectors in pitches * (tiles > 1):
                with asm.constant(pitch * plan.columns) as step:
                    if width % plan.columns:
                        with asm.constant(pitch * (width % plan.columns)) as last:
                            asm(f"cmp {left}, #{plan.columns}", "it lt", f"movlt {step}, {last}")
                    if shift:
                        asm(f"sub {step}, {step}, {groups}, lsl #{shift}")
                    asm(*(f"vadd.i32 {vector}, {vector}, {step}" for vector in vectors))
            asm(*[f"sub {left}, #{plan.columns}", f"b {top}b"] * (tiles > 1))
        asm(f"{done}:", f"strd {weights}, {table}, {constants}")


def _sum(asm: Assembly, plan: _Plan, half: int, weights: str, bases: dict[Gather, str]) -> None:
    """An operand is a lane of the group with a gather, or with the offset of a weight."""
    # The first load through each register moves it on to this group.
    steps = {} if half else {weights: GROUP * VECTOR * plan.vectors} | dict.fromkeys(bases.values(), VECTOR)

    def load(operand: tuple[int, Gather | int], vector: str) -> str:
        lane, place = operand
        if isinstance(place, int):
            register, offset = weights, lane * VECTOR * plan.vectors + place
        else:
            register, offset = bases[plan.bases[place]], lane * WORD + place[0] - plan.bases[place][0]
        if register in steps:
            return f"vldrw.u32 {vector}, [{register}, #{steps.pop(register)}]!"
        return f"vldrw.u32 {vector}, [{register}, #{offset}]"

    products: list[tuple[str, tuple[int, Gather | int], tuple[int, Gather | int]]] = [
        (SUMS[PIXELS * n + term.pixel], (lane, term.weight), (lane, term.gather))
        for n, lane in enumerate(HALVES[half])
        for term in plan.terms
    ]
    multiply(asm, products, load, {}, fresh=True)
