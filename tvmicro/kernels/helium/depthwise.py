"""Depthwise convolution by VMLADAV, which wants one channel's taps side by side.

VST4 interleaves four rows in scratch, so that a word holds a column of one channel. A gather of four words is then a
window of up to 4×4 taps, and one VMLADAV gives an output. Neighbouring outputs share a gather, and shift the weights.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.base import Built, RowKernel
from tvmicro.kernels.helium.common import ADDRESSES, SCRATCH, VECTOR, VECTORS, Rows, block_starts, has_near_rows
from tvmicro.kernels.helium.epilogue import GROUP, PIXELS, Epilogue, channel_groups, emit_group, lead, suits_table
from tvmicro.kernels.helium.interleave import Interleaved
from tvmicro.kernels.helium.layer import VectorLayer, analysed
from tvmicro.kernels.helium.products import Filler, by_channels, collect, multiply
from tvmicro.kernels.nodes import window_of
from tvmicro.kernels.stream import Field, Run, Stream, as_words
from tvmicro.machine.assembly import WORD
from tvmicro.machine.isa.arm import ODD, SP
from tvmicro.machine.operands import Address, Holder, Mode, Register
from tvmicro.targets import Feature, Target

_MAX_VECTORS = 7  # of one channel's weights
_MAX_BASES = 4
_MAX_OVERLAPPED_BASES = 2
_FINISH, _TILE = 13, 20  # roughly what else a channel of a tile, and starting a tile, amount to
_REACH = 508 - VECTOR

Gather = tuple[int, ...]
"""The offsets in scratch of four words."""


class _Term(NamedTuple):
    pixel: int  # its lane
    weight: int  # an offset into the channel's weights
    gather: Gather


@dataclass(frozen=True)
class _Plan:
    """Which gathers make up a tile, and the vectors of addresses that they start from."""

    staged: Interleaved

    @classmethod
    def of(cls, node: Node, rows: int, whole: bool) -> "_Plan":
        """As many output rows share their input as can without more products."""
        shares = [share for share in (4, 2, 1) if share <= (rows if window_of(node).dilation[0] == 1 else 1)]
        return min((cls(Interleaved(node, rows, share, whole)) for share in shares), key=lambda plan: len(plan.terms))

    @property
    def node(self) -> Node:
        return self.staged.node

    @property
    def columns(self) -> int:
        return PIXELS // self.staged.rows

    @property
    def length(self) -> int:
        """Of a channel's weights, which lie by columns as the words do."""
        height, width = window_of(self.node).size
        return (width - 1) * WORD * self.staged.layers + height

    @cached_property
    def terms(self) -> list[_Term]:
        """Lower rows take lower lanes: where they lie past the call's last row, that is stored over them."""
        window, staged, terms, origin = window_of(self.node), self.staged, [], 0
        for x, row in itertools.product(range(self.columns), range(staged.rows)):
            left, (line, within) = x * window.stride[1], divmod(row, staged.share)
            column = WORD * staged.layers * left
            start = column + within * window.stride[0]
            own = range(start - start % WORD, start + self.length, VECTOR)
            if window.dilation[1] > 1 or len(range(start - (start - origin) % VECTOR, own.stop, VECTOR)) > len(own):
                origin = own.start
            for first in range(start - (start - origin) % VECTOR, own.stop, VECTOR):
                taps = (divmod((first - column) // WORD + word, staged.layers) for word in range(WORD))
                gather = tuple(staged.offset(line, layer, left + tap * window.dilation[1]) for tap, layer in taps)
                terms.append(_Term((staged.rows - 1 - row) * self.columns + x, first - start, gather))
        # Few registers are left for operands, so those that are used again are used soon.
        parts = {term.gather: -(-term.weight // VECTOR) for term in terms}
        return sorted(terms, key=lambda term: (parts[term.gather], term.gather))

    @cached_property
    def bases(self) -> dict[Gather, Gather]:
        """For each gather, the first one from which an immediate offset reaches it."""
        bases: dict[Gather, Gather] = {}
        for gather in dict.fromkeys(term.gather for term in self.terms):
            alike = (base for base in bases.values() if len({a - b for a, b in zip(gather, base, strict=True)}) == 1)
            bases[gather] = next((base for base in alike if abs(gather[0] - base[0]) <= _REACH), gather)
        return bases

    @property
    def distinct_bases(self) -> list[Gather]:
        return list(dict.fromkeys(self.bases.values()))

    @cached_property
    def epilogue(self) -> Epilogue:
        layer = analysed(self.node)
        return Epilogue(self.node, layer.shortest if len(self.distinct_bases) < _MAX_BASES else layer.rescale())

    @cached_property
    def spacing(self) -> tuple[int, int]:
        """The zeros before the weights of a half's two channels, and the bytes of each, with the zeros after it."""
        before = -min(term.weight for term in self.terms)
        each = max(self.length + before, max(term.weight for term in self.terms) + VECTOR)
        return before + -before % WORD, each + -each % WORD

    @property
    def scratch(self) -> int:
        """The unused words of the last gather may lie past the staged rows."""
        last_tile = (self.node.output.shape[2] - self.columns) * window_of(self.node).stride[1] + 1
        furthest = max(max(term.gather) for term in self.terms) + last_tile * self.staged.pitch + VECTOR
        return max(furthest, self.staged.size + VECTOR)

    @property
    def loads(self) -> float:
        """For one channel of an image, with the stores that interleave it. A gather counts thrice."""
        (_, height, width, channels), staged = self.node.output.shape, self.staged
        tile = 3 * len(self.bases) + len({term.weight for term in self.terms}) + _FINISH
        staging = staged.size / staged.pitch * (1 if staged.whole else len(self.starts) * VECTOR / channels)
        return -(-height // staged.rows) * (
            -(-width // self.columns) * (tile + _TILE * len(self.starts) / channels) + staging
        )

    @property
    def starts(self) -> list[int]:
        """The first channel of each block."""
        return [0] if self.staged.whole else block_starts(self.node.output.shape[3])

    @cached_property
    def groups(self) -> Array:
        """In the order of work. The first block stops where the second begins."""
        count = self.node.output.shape[3]
        if self.staged.whole:
            return channel_groups(count)
        second = self.starts[1]
        return np.array([*range(second + -second % GROUP), *range(second, count)]).reshape(-1, GROUP)

    @cached_property
    def header(self) -> Run:
        y, x = np.divmod(np.arange(PIXELS), self.columns)
        parts = {
            "entries": self.staged.entries,
            "rows": self.staged.rows - 1 - y,
            "columns": x * self.node.output.shape[3] - lead(self.node),
            "bases": np.array(self.distinct_bases) + WORD * self.epilogue.halves[0][0] - VECTOR,
        }
        return Run(1, **{name: Field(part.size, part.copy) for name, part in parts.items()})

    def run(self) -> Run:
        epilogue, (before, each) = self.epilogue, self.spacing

        def pack(half: int) -> Array:
            taps = analysed(self.node).filters[..., 0].swapaxes(1, 2)
            columns = np.pad(taps, ((0, 0), (0, 0), (0, WORD * self.staged.layers - taps.shape[2])))
            flat = np.pad(columns.reshape(len(taps), -1)[:, : self.length], ((0, 0), (0, each - self.length)))
            pairs = flat[self.groups[:, epilogue.halves[half]]].reshape(len(self.groups), -1)
            return as_words(np.pad(pairs, ((0, 0), (before, 0))))

        words, (first, second) = (before + 2 * each) // WORD, (epilogue.parameters(n, self.groups) for n in (0, 1))
        weights = Field(words, lambda: pack(0)), Field(words, lambda: pack(1))
        return Run(len(self.groups), first_weights=weights[0], first=first, second_weights=weights[1], second=second)


@dataclass(frozen=True)
class HeliumDepthwise(RowKernel):
    family = "depthwise_helium"
    version = 2
    needs = Feature.HELIUM
    fuses_table = True

    rows: int  # of a tile of four pixels
    whole: bool  # interleave all channels at once, and not 16 at a time

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        layer = VectorLayer.of(node) if isinstance(node.op, ops.Depthwise) else None
        if not (layer and layer.item == node.output.dtype.itemsize == 1 and has_near_rows(node) and suits_table(node)):
            return
        (_, _, width, channels), data = node.output.shape, node.inputs[0]
        for rows, whole in itertools.product((1, 2, 4), (False, True)):
            fits = data.strides[2] >= VECTOR if whole else channels > VECTOR
            if fits and channels == data.shape[3] and PIXELS // rows <= width:
                plan = _Plan.of(node, rows, whole)
                if plan.length <= _MAX_VECTORS * VECTOR and len(plan.distinct_bases) <= _MAX_BASES:
                    yield cls(rows, whole)

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        """The one with the fewest loads, and the one with the least scratch."""
        plans = {kernel: _Plan.of(node, kernel.rows, kernel.whole) for kernel in cls.candidates(node, target)}
        ranks = {k: plan.loads for k, plan in plans.items()}, {k: plan.scratch for k, plan in plans.items()}
        return iter(dict.fromkeys(min(rank, key=rank.__getitem__) for rank in ranks if rank))

    @property
    def name(self) -> str:
        return f"{self.family}_{self.rows}x{PIXELS // self.rows}"

    def build(self, node: Node, target: Target) -> Built:
        plan = _Plan.of(node, self.rows, self.whole)
        purpose = "Rows of a depthwise convolution. Scratch interleaves the input, so that a gather gives a window."
        code, entries = Rows(target, purpose, SCRATCH), plan.epilogue.rescale.entries
        plan.staged.pad_columns(code)
        with code.each_row(node.output.shape[1], window_of(node).stride[0], self.rows):
            code.advance(header := code.take_weights(), entries.stride)
            offsets, vectors = plan.staged.find_rows(code, header), _aim(code, plan, header)
            weights = code.spill(header)
            code.release(header)
            with _each_block(code, plan) as (channel, groups):
                plan.staged.copy(code, offsets, channel)
                code.flush()
                _sweep(code, plan, vectors, weights, channel, groups)
        return Built(code.finish(), (Stream(entries, plan.header, plan.run()),), plan.scratch, self.rows)


def _aim(code: Rows, plan: _Plan, header: Register) -> Address:
    """Puts in the frame the addresses of the first tile's outputs, and then those that its gathers start from."""
    vectors = code.reserve(VECTOR * (1 + len(plan.distinct_bases)))
    last = code.vector("vdup.32", code.add(code.fetch(code.rows), -1))
    rows = code.vector("vmin.u32", code.read(header, "vldrw.32", VECTORS), last)
    places = code.vector(
        "vadd.i32", code.look_up(code.fetch(code.outputs), rows), code.read(header, "vldrw.32", VECTORS)
    )
    code.store_vector(code.vector("vadd.i32", places, code.fetch(code.arena)), SP, vectors.offset)
    for index in range(len(plan.distinct_bases)):
        base = code.vector("vadd.i32", code.read(header, "vldrw.32", VECTORS), code.fetch(code.scratch))
        code.store_vector(base, SP, vectors.offset + VECTOR * (1 + index))
    return vectors


@contextmanager
def _each_block(code: Rows, plan: _Plan) -> Iterator[tuple[Address, Address]]:
    """Gives the words of the frame that hold a block's first channel, and how many groups it has."""
    starts, channel = plan.starts, code.spill(code.constant(0))
    groups = code.spill(code.constant(len(plan.groups) - (len(starts) - 1) * GROUP))
    if len(starts) == 1:
        yield channel, groups
        return
    step = code.spill(code.constant(starts[1]))
    with code.loop(len(starts)) as again:
        yield channel, groups
        code.spill(following := code("add", code.fetch(channel), code.fetch(step)), channel)
        if starts[1] != VECTOR:
            code.spill(code.constant(VECTOR), step)
            code.spill(code.constant(GROUP), groups)
        again.append(code.compare(following, "<", code.small(plan.node.output.shape[3])))


def _sweep(code: Rows, plan: _Plan, vectors: Address, start: Address, channel: Address, groups: Address) -> None:
    """Along the rows, through the block's groups for each tile."""
    epilogue, (_, _, width, channels) = plan.epilogue, plan.node.output.shape
    with code.borrow(1 + len(plan.distinct_bases), ADDRESSES) as (addresses, *bases):
        with code.each_tile(width, plan.columns) as x:
            first = code.fetch(channel) if epilogue.stores_words else code.constant(0)
            distances = [code("mla", x, code.constant(channels), first)]
            distances += len(bases) * [
                code("mul", x, code.constant(plan.staged.pitch * window_of(plan.node).stride[1]))
            ]
            for index, (vector, distance) in enumerate(zip((addresses, *bases), distances, strict=True)):
                code.vector("vadd.i32", code.load_vector(SP, vectors.offset + VECTOR * index), distance, into=vector)
            weights = code.take_weights(start)
            sums = _Sums(code, plan, weights, dict(zip(plan.distinct_bases, bases, strict=True)))
            trips = len(plan.groups) / len(plan.starts)
            with code.counted(trips, count=groups) if len(bases) < _MAX_BASES else _count_down(code, groups, trips):
                emit_group(code, epilogue, [partial(sums.of_half, half) for half in (0, 1)], weights, addresses, [])
        if len(plan.starts) > 1:
            code.spill(weights, start)
        code.release(weights)


@contextmanager
def _count_down(code: Rows, count: Address, trips: float) -> Iterator[None]:
    with code.borrow(1, ODD) as (counter,):
        code.fetch(count, counter)
        with code.count_down(counter, trips):
            yield


class _Sums(NamedTuple):
    code: Rows
    plan: _Plan
    weights: Register
    bases: dict[Gather, Register]

    def of_half(self, half: int, filler: Filler) -> list[Holder]:
        """An operand is a gather for a lane of the group, or the offset of some weights."""
        code, plan, weights, bases = self
        epilogue, (before, each), behind = plan.epilogue, plan.spacing, set() if half else set(bases)

        def load(operand: int | tuple[int, Gather]) -> Holder:
            if isinstance(operand, int):
                return code.load_vector(weights, operand, operand % WORD == 0)
            lane, gather = operand
            if (base := plan.bases[gather]) in behind:  # the first gather through each moves it on to this group
                behind.remove(base)
                return code.vector("vldrw.u32", Address(bases[base], VECTOR, Mode.MOVE_BEFORE))
            return code.load(bases[base], WORD * lane + gather[0] - base[0], "vldrw.u32", VECTORS)

        products: list[tuple[int, int | tuple[int, Gather], int | tuple[int, Gather]]] = [
            (PIXELS * n + term.pixel, (lane - epilogue.halves[0][0], term.gather), before + n * each + term.weight)
            for n, lane in enumerate(epilogue.halves[half])
            for term in plan.terms
        ]
        if len(bases) > _MAX_OVERLAPPED_BASES:
            filler.run()
        if len(bases) < _MAX_BASES:
            vectors = by_channels(code, products, load, filler=filler)
        else:  # no vector is left to wait in
            sums: dict[int, Holder] = {}
            multiply(code, sums, products, load)
            vectors = collect(code, sums)
        code.advance(weights, before + 2 * each)
        return vectors
