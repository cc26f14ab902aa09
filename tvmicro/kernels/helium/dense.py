"""Dense layers: one pixel by eight channels. Every weight is used once, so loading it is half of the work."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.base import Built, RowKernel
from tvmicro.kernels.helium.common import ODD_FROM_TOP, VECTOR, Rows, block_starts, predicated
from tvmicro.kernels.helium.layer import VectorLayer, analysed, interleaved
from tvmicro.kernels.helium.products import SUMS, collect, loop_split, multiply, scalars
from tvmicro.kernels.helium.runs import store_name
from tvmicro.kernels.stream import Field, Run, Stream
from tvmicro.machine.assembly import WORD, Test
from tvmicro.machine.isa.arm import ODD
from tvmicro.machine.operands import Holder, Register
from tvmicro.targets import Feature, Target

_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]  # narrowing interleaves the two vectors of sums
_MAX_STRAIGHT = 16
_USUAL_UNROLL = 8
_MAX_HELD = 5


def _varies(step: str, parameters: Array) -> bool:
    return step == "vmlas" or bool(np.ptp(parameters))


def _runs(node: Node) -> tuple[Run, Run]:
    """The weights, and the parameters. Those that all channels have in common are scalars."""
    layer, count = analysed(node), node.output.shape[3]
    blocks = np.minimum(np.add.outer(np.arange(0, count, SUMS), _ORDER), count - 1)
    rescale = layer.shortest
    vectors = [values[blocks] for name, values in rescale.steps if _varies(name, values)]
    common = [1 << rescale.left] if rescale.left else []
    common += [values[0] for name, values in rescale.steps if not _varies(name, values)]
    common += rescale.last_words

    def weights() -> Array:
        return interleaved(layer.blocks(layer.filters[:, 0, 0]), blocks)

    words = SUMS * len(block_starts(node.inputs[0].strides[0])) * layer.lanes // WORD
    return Run(len(blocks), weights=Field(words, weights)), Run(
        len(blocks),
        vectors=Field(SUMS * len(vectors), lambda: np.hstack(vectors)),
        common=Field(len(common), lambda: np.tile(common, (len(blocks), 1))),
    )


@dataclass(frozen=True)
class HeliumDense(RowKernel):
    family = "dense_helium"
    version = 2
    needs = Feature.HELIUM
    keeps_weights_apart = fuses_table = True

    unroll: int  # vectors of input in the loop over a sum, or 0 for no loop

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        is_pointwise = isinstance(node.op, ops.Conv) and node.op.window == ops.Window()
        if is_pointwise and node.output.shape[2] == 1 and VectorLayer.of(node):
            steps = len(block_starts(node.inputs[0].strides[0]))
            if steps <= _MAX_STRAIGHT:
                yield cls(0)
            yield from (cls(unroll) for unroll in (1, 2, 4, 8, 13) if steps >= 2 * unroll)

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        """The straight form or a long loop, and the shortest loop."""
        kernels = [kernel for kernel in cls.candidates(node, target) if kernel.unroll <= _USUAL_UNROLL]
        return iter(kernels[:2] if kernels and not kernels[0].unroll else kernels[:1] + kernels[-1:])

    @property
    def name(self) -> str:
        return f"{self.family}_1x8"

    def build(self, node: Node, target: Target) -> Built:
        code = Rows(target, "A dense layer on each row, eight channels at a time.", "const int32_t *parameters")
        depth, (_, height, _, channels), runs = node.inputs[0].strides[0], node.output.shape, _runs(node)
        entries = analysed(node).shortest.entries
        with code.each_row(height, 1), code.borrow(1, ODD_FROM_TOP) as (source,), code.borrow(1, ODD) as (to,):
            code.row(code.inputs, source)
            code.row(code.outputs, to)
            if depth < VECTOR:
                code.mask(depth)
                held = {0: code.load_part(source)}
            else:
                starts = [] if self.unroll else block_starts(depth)[:_MAX_HELD]
                held = {start: code.load_vector(source, start, depth % WORD == 0) for start in starts}
            pointers = weights, table = code.take_weights(), code.take_weights(code.stacked_argument(5))
            code.advance(table, entries.stride)
            # The channels that are left wait in the frame where a register is reserved.
            left = code.kept(channels, ODD) if code.free(ODD) > 1 else code.spill(code.constant(channels))
            with code.loop(runs[0].tiles, held.values()) as again:
                result = _finish(code, node, runs[1], self._sums(code, node, source, weights, held), table)
                if isinstance(left, Register):
                    _store(code, node, result, to, left)
                else:
                    with code.borrow(1, ODD) as (count,):
                        _store(code, node, result, to, code.fetch(left, count))
                        code.spill(count, left)
                again.append(Test("bgt"))
            code.release(*pointers, *([left] if isinstance(left, Register) else []))
        return Built(code.finish(), (Stream(runs[0]), Stream(entries, runs[1])))

    def _sums(self, code: Rows, node: Node, source: Holder, weights: Holder, held: dict[int, Holder]) -> list[Holder]:
        layer, depth, sums = analysed(node), node.inputs[0].strides[0], dict[int, Holder]()
        starts = block_starts(depth)

        def load(operand: int) -> Holder:
            """The offset of an input, or the complement of that of some weights."""
            if operand < 0:
                return layer.load_weights(code, weights, ~operand)
            return held.get(operand) or code.load_vector(source, operand, depth % WORD == 0)

        def add(part: list[int]) -> None:
            steps = ((n, SUMS * step + n, start - part[0]) for step, start in enumerate(part) for n in range(SUMS))
            multiply(code, sums, [(n, start, ~(index * layer.lanes)) for n, index, start in steps], load, layer.product)
            code.advance(weights, SUMS * len(part) * layer.lanes)

        head, trips = loop_split(len(starts), self.unroll or len(starts))
        add(starts[:head])
        if trips:
            code.advance(source, starts[head])
            with code.repeat(trips, sums.values(), ODD):
                add(starts[-self.unroll :])
                code.advance(source, VECTOR * self.unroll)
            code.advance(source, -depth)
        return collect(code, sums)


def _finish(code: Rows, node: Node, run: Run, halves: list[Holder], table: Holder) -> Holder:
    rescale, (vectors, words) = analysed(node).shortest, (run.fields[name].words for name in ("vectors", "common"))
    common = scalars(code, table, WORD * vectors, words)
    own = (code.load_vector(table, offset) for offset in range(0, WORD * vectors, VECTOR))
    for name, parameters in rescale.steps:
        scalar = next(common) if name == "vmlas" or not _varies(name, parameters) else None
        for index, values in enumerate(halves):
            if scalar and name == "vmlas":  # whose addend cannot be a vector
                halves[index] = code.vector("vmla.s32", values, scalar, into=next(own))
            else:
                rescale.apply(code, name, values, scalar or next(own), is_scalar=bool(scalar))
    result = rescale.narrow(code, halves, common)
    code.advance(table, run.stride)
    return code.translated(code.vector("vmovlb.u8", result), 16, code.stacked_argument(5)) if rescale.table else result


def _store(code: Rows, node: Node, result: Holder, to: Holder, left: Holder) -> None:
    item = node.output.dtype.itemsize
    if is_ragged := node.output.shape[3] % SUMS:
        code.mask(left, 16)
    code.store(result, to, name=predicated(store_name(item, SUMS)) if is_ragged else store_name(item, SUMS))
    code.advance(to, SUMS * item)
    code.do("subs", left, SUMS)
