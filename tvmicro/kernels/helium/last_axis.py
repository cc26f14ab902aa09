"""Softmax and the mean along the last axis of a tensor, which attention and layer normalisation need."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.helium.common import VECTOR, VECTORS, Helium, flat_parameters, predicated
from tvmicro.kernels.helium.pool import mean_rescale
from tvmicro.kernels.helium.rescale import Rescale
from tvmicro.kernels.helium.runs import Span, load_name, spans
from tvmicro.kernels.int8_c.softmax import NEWTON_START, PortableSoftmax, exponentials_of
from tvmicro.kernels.nodes import mean_shape
from tvmicro.machine.assembly import WORD
from tvmicro.machine.isa.arm import LOW, R
from tvmicro.machine.operands import Address, Bank, Holder, Shift
from tvmicro.targets import Feature, Target

_UNROLL = 2
_EVEN = Bank("even", *R[0:8:2])  # and not lr
_SHARES = Rescale((), -128, -128, 127, 8)


@dataclass(frozen=True)
class HeliumSoftmax(Kernel):
    family = "softmax_helium"
    needs = Feature.HELIUM

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if any(PortableSoftmax.candidates(node, target)) and node.output.shape[-1] >= WORD and node.output.size:
            yield cls()

    def in_place(self, node: Node) -> bool:
        return True

    def build(self, node: Node, target: Target) -> Built:
        """The table rises to the exponential of a row's maximum, and starts with a zero for all that lie far below."""
        table, depth = np.append(exponentials_of(node), 0)[::-1].astype(np.int32), node.output.shape[-1]
        code = Helium(target, "KERNEL", [*flat_parameters(node), "const int32_t *weights"], "Softmax of each row.")
        (source, to, powers), zero_point, zeros = code.arguments, code.kept(-128), code.kept(0, VECTORS)
        lowest, total, shift = code.take(LOW), code.take(_EVEN), code.take(LOW)

        def exponentials(span: Span) -> Holder:
            places = code.vector("vmax.s32", code.vector("vsub.i32", span.read(source), lowest), zeros)
            load = "vldrw.u32" if span.length == span.lanes else predicated("vldrw.u32")
            return code.vector(load, Address(powers, by=places, shift=Shift("uxtw", 2)))

        with code.repeat(node.output.size // depth, rereads=True):
            largest_of(code, source, depth, lowest)
            code.add(lowest, 1 - len(table), into=lowest)
            code.move(total, 0)
            for span in spans(code, depth, WORD, _UNROLL):
                code.do("vaddva.u32", total, code.vector("vrshr.s32", exponentials(span), 12))
            code.advance(source, -depth)
            code.do("clz", shift, total)
            inverse = _inverse(code, code("lsr", code("lsl", total, shift), 1))
            code.do("sub", shift, 35)
            for span in spans(code, depth, WORD, _UNROLL, inverse):
                shares = code.vector("vqrdmulh.s32", exponentials(span), inverse)
                code.do("vrshl.s32", shares, shift)
                span.write(_SHARES.narrow(code, [shares], iter([zero_point])), to)
        return Built(code.finish(), (table,))


def largest_of(code: Helium, source: Holder, depth: int, result: Holder, item: int = 1) -> None:
    """The last vector overlaps the one before it."""
    lanes = next(lanes for lanes in (VECTOR, VECTOR // 2, WORD) if lanes <= min(depth, VECTOR // item))
    bits, largest = 8 * VECTOR // lanes, code.vector(load_name(item, lanes), Address(source, item * (depth - lanes)))
    covered = (depth - 1) // lanes * lanes
    for span in spans(code, covered, lanes, 1, largest):
        code.update(f"vmax.s{bits}", largest, span.read(source, item))
    code.advance(source, -item * covered)
    code.move(result, -(1 << 8 * item - 1))
    code.do(f"vmaxv.s{bits}", result, largest)


def _inverse(code: Helium, half: Holder) -> Holder:
    """Of a fraction between 1/2 and 1, by three steps of Newton's method from 48/17 - 32/17 × half, in every lane."""
    inverse, one = code.vector("vqrdmulh.s32", code.splat(NEWTON_START[0]), half), code.vector("vmov.i32", 1 << 29)
    code.update("vadd.i32", inverse, code.constant(NEWTON_START[1]))
    for _ in range(3):
        error = code.vector("vsub.i32", one, code.vector("vqrdmulh.s32", inverse, half))
        code.update("vadd.i32", inverse, code.vector("vshl.i32", code.vector("vqrdmulh.s32", inverse, error), 2))
    return code.vector("vqshl.s32", inverse, 1)


@dataclass(frozen=True)
class HeliumRowMean(Kernel):
    family = "row_mean_helium"
    needs = Feature.HELIUM

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if (shape := mean_shape(node, wide=True)) and shape[2] == 1:
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        code, rescale = Helium(target, "KERNEL", flat_parameters(node), "The mean of each row."), mean_rescale(node)
        (source, to), total, item = code.arguments, code.take(_EVEN), node.output.dtype.itemsize
        words = [code.kept(word) for word in (*(int(values[0]) for _, values in rescale.steps), *rescale.last_words)]
        with code.repeat(node.output.size, counter=LOW):
            code.move(total, 0)
            for span in spans(code, node.inputs[0].size // node.output.size, VECTOR // item, _UNROLL):
                code.do(f"vaddva.s{8 * item}", total, span.read(source, item))
            mean, given = code.vector("vdup.32", total), iter(words)
            list(rescale.run(code, [mean], given))
            code.mask(1, 32)
            Span(code, WORD, 1).write(rescale.narrow(code, [mean], given), to, item)
        return Built(code.finish())
