"""Dense layers: one pixel by eight channels. Every weight is used once, so loading it is half of the work.

Two channels' weights of four bits share a byte, as 16 × second + first + 8. A shift gives the second, in place of its
load. The first's sum follows from that of the bytes as they are, and that of the input.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.base import Built, RowKernel, added
from tvmicro.kernels.helium.common import ODD_FROM_TOP, VECTOR, Rows, block_starts, predicated
from tvmicro.kernels.helium.layer import VectorLayer, analysed, interleaved
from tvmicro.kernels.helium.long_sums import loops
from tvmicro.kernels.helium.products import SUMS, collect, loop_split, multiply, scalars
from tvmicro.kernels.helium.runs import spans, store_name
from tvmicro.kernels.stream import Field, Run, Stream
from tvmicro.machine.assembly import WORD, Test
from tvmicro.machine.isa.arm import ODD, R
from tvmicro.machine.operands import Address, Holder, Register
from tvmicro.targets import Feature, Target

_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]  # narrowing interleaves the two vectors of sums
_HALF = SUMS // 2
_MAX_STRAIGHT = 16
_USUAL_UNROLL = 8
_MAX_HELD = 5
_ALWAYS_PACKED = 8192  # weights; from here, packing costs a few percent of the time at most


def _varies(step: str, parameters: Array) -> bool:
    return step == "vmlas" or bool(np.ptp(parameters))


def _runs(node: Node, nibbles: bool) -> tuple[Run, Run]:
    """The weights, and the parameters. Those that all channels have in common are scalars."""
    layer, count = analysed(node), node.output.shape[3]
    blocks = np.minimum(np.add.outer(np.arange(0, count, SUMS), _ORDER), count - 1)
    rescale = layer.shortest
    vectors = [values[blocks] for name, values in rescale.steps if _varies(name, values)]
    common = [1 << rescale.left] if rescale.left else []
    common += [values[0] for name, values in rescale.steps if not _varies(name, values)]
    common += rescale.last_words

    def weights() -> Array:
        matrix = layer.filters[:, 0, 0]
        if not nibbles:
            return interleaved(layer.blocks(matrix), blocks)
        packed = 16 * matrix[blocks[:, _HALF:].ravel()] + matrix[blocks[:, :_HALF].ravel()] + 8
        return interleaved(layer.blocks(packed), np.arange(len(packed)).reshape(-1, _HALF))

    words = (_HALF if nibbles else SUMS) * len(block_starts(node.inputs[0].strides[0])) * layer.lanes // WORD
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
    nibbles: bool = added(False)  # weights of four bits stay packed

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        is_pointwise = isinstance(node.op, ops.Conv) and node.op.window == ops.Window()
        if is_pointwise and node.output.shape[2] == 1 and (layer := VectorLayer.of(node)):
            steps = len(block_starts(node.inputs[0].strides[0]))
            unrolls = [0] * (steps <= _MAX_STRAIGHT) + [unroll for unroll in (1, 2, 4, 8, 13) if steps >= 2 * unroll]
            yield from (cls(unroll, nibbles) for nibbles in layer.packings for unroll in unrolls)

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        """The straight form or a long loop, and the shortest loop. Many weights of four bits are always packed."""
        kernels = [kernel for kernel in cls.candidates(node, target) if kernel.unroll <= _USUAL_UNROLL]
        if kernels and node.inputs[1].size >= _ALWAYS_PACKED:
            kernels = [kernel for kernel in kernels if kernel.nibbles] or kernels
        unrolls = sorted({kernel.unroll for kernel in kernels})
        chosen = unrolls[:2] if 0 in unrolls else unrolls[:1] + unrolls[-1:]
        return (kernel for kernel in kernels if kernel.unroll in chosen)

    @property
    def name(self) -> str:
        return f"{self.family}_1x8{'_int4' if self.nibbles else ''}"

    def build(self, node: Node, target: Target) -> Built:
        code = Rows(target, "A dense layer on each row, eight channels at a time.", "const int32_t *parameters")
        depth, (_, height, _, channels), runs = node.inputs[0].strides[0], node.output.shape, _runs(node, self.nibbles)
        entries = analysed(node).shortest.entries
        with code.each_row(height, 1), code.borrow(1, ODD_FROM_TOP) as (source,), code.borrow(1, ODD) as (to,):
            code.row(code.inputs, source)
            code.row(code.outputs, to)
            surplus = _surplus(code, node, source) if self.nibbles else None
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
                first, second = halves = self._sums(code, node, source, weights, held)
                if surplus:
                    code.update("vsub.i32", first, code.vector("vshl.i32", second, 4))
                    code.update("vsub.i32", first, next(scalars(code, surplus.base, surplus.offset, 1)))
                result = _finish(code, node, runs[1], halves, table)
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
        starts, stored = block_starts(depth), _HALF if self.nibbles else SUMS

        def add(part: list[int]) -> None:
            @cache
            def load(operand: int | tuple[int, int]) -> Holder:
                """The offset of an input, or a step and a sum."""
                if isinstance(operand, int):
                    return held.get(operand) or code.load_vector(source, operand, depth % WORD == 0)
                step, n = operand
                if n >= stored:
                    return code.vector(f"vshr.{layer.product}", load((step, n - stored)), 4)
                return layer.load_weights(code, weights, (stored * step + n) * layer.lanes)

            order = sorted(range(SUMS), key=lambda n: n % stored)
            products: list[tuple[int, int | tuple[int, int], int | tuple[int, int]]] = [
                (n, start - part[0], (step, n)) for step, start in enumerate(part) for n in order
            ]
            multiply(code, sums, products, load, layer.product)
            code.advance(weights, stored * len(part) * layer.lanes)

        head, trips = loop_split(len(starts), self.unroll or len(starts))
        add(starts[:head])
        if trips:
            code.advance(source, starts[head])
            for _ in loops(code, sums, trips, self.unroll, [], layer.is_long):
                add(starts[-self.unroll :])
                code.advance(source, VECTOR * self.unroll)
            code.advance(source, -depth)
        return collect(code, sums)


def _surplus(code: Rows, node: Node, source: Holder) -> Address:
    """Puts 8 × the sum of the input in the frame."""
    layer, depth = analysed(node), node.inputs[0].shape[3]
    with code.borrow(1, R[12]) as (total,):
        code.move(total, 0)
        for span in spans(code, depth, layer.lanes, _USUAL_UNROLL):
            code.do(f"vaddva.{layer.product}", total, span.read(source, layer.item))
        code.advance(source, -depth * layer.item)
        slot = code.spill(code("lsl", total, 3))
    code.flush()
    return slot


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
