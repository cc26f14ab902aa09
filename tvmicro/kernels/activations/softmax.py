"""Softmax of many elements, as in attention. Its table covers every distance from a maximum, so nothing is tested."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Array, Node
from tvmicro.kernels.activations.cores import best_of, routine
from tvmicro.kernels.activations.elements import Step
from tvmicro.kernels.activations.loops import runs
from tvmicro.kernels.activations.thumb2 import rounded_product
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.int8_c.softmax import NEWTON_START, PortableSoftmax, exponentials_of
from tvmicro.machine.assembly import WORD, Assembly
from tvmicro.machine.operands import Address, Holder, Region, Shift
from tvmicro.targets import Feature, Target

_LEAST_SIZE = 64  # elements, from which the whole table is worth its flash
_MOST_DEPTH = 512  # up to which the inverse of every sum is at least 2^30
_UNROLL, _TOGETHER = 8, 4


def all_exponentials(node: Node) -> Array:
    """The last is that of a row's maximum."""
    falling = exponentials_of(node)
    return np.pad(falling[::-1], (256 - len(falling), 0))


class TableSoftmax(Kernel):
    """With a table of all the exponentials."""

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        is_usual = best_of(target) is cls.needs and any(PortableSoftmax.candidates(node, target))
        if is_usual and node.output.size >= _LEAST_SIZE and node.output.shape[-1] <= _MOST_DEPTH:
            yield cls()

    def in_place(self, node: Node) -> bool:
        return True


@dataclass(frozen=True)
class DspSoftmax(TableSoftmax):
    family = "softmax_dsp"
    needs = Feature.DSP

    def _sharing(self, code: Assembly, inverse: Holder, zeros: Holder) -> tuple[list[Holder], Step]:
        """The step from an exponential to the byte to store, and the values that it needs."""
        # A product with this power of two is the last shift, and rounds.
        scale = code("lsr", code("lsl", code.constant(1), zeros), 3)
        code.move(zero_point := code.value(), -128)

        def share(power: Holder) -> Holder:
            product = rounded_product(code, power, inverse, power)
            return code("ssat", 8, rounded_product(code, product, scale, zero_point))

        return [inverse, scale, zero_point], share

    def build(self, node: Node, target: Target) -> Built:
        depth = node.output.shape[-1]
        parameters = ["const int8_t *in", "int8_t *out", "const int32_t *weights"]
        each = routine(target, "KERNEL", parameters, "Softmax of each row.")
        code, (source, to, powers) = each.code, each.code.arguments
        top = code.spill(code.add(powers, 255 * WORD))

        def exponentials(count: int) -> Iterator[Holder]:
            for first in range(0, count, _TOGETHER):
                values = [code.read(source, "ldrsb") for _ in range(min(_TOGETHER, count - first))]
                yield from [code("ldr", Address(powers, by=value, shift=Shift("lsl", 2))) for value in values]

        with code.repeat(node.output.size // depth, rereads=True):
            each.find_largest(source, depth, 1, into=powers)
            code("sub", code.fetch(top), powers, Shift("lsl", 2), into=powers)
            code.points(powers, Region.WEIGHTS)
            code.move(total := code.value(), 0)
            unit = [code.constant(1 << 20)] if target.has(Feature.DSP) else []
            for count in runs(code, depth, _UNROLL, [total, *unit], rereads=True):
                for power in exponentials(count):
                    if unit:
                        code("smmlar", power, *unit, total, into=total)
                    else:
                        code("add", total, code.add(power, 1 << 11), Shift("lsr", 12), into=total)
            code.advance(source, -depth)
            zeros = code("clz", total)
            held, share = self._sharing(code, _inverse(code, code("lsl", total, zeros)), zeros)
            for count in runs(code, depth, _UNROLL, held, rereads=True):
                for power in exponentials(count):
                    code.store(share(power), to, 0, "strb")
                    code.advance(to, 1)
        return Built(code.finish(), (all_exponentials(node),))


@dataclass(frozen=True)
class Thumb2Softmax(DspSoftmax):
    family = "softmax_thumb2"
    needs = Feature.THUMB2

    def _sharing(self, code: Assembly, inverse: Holder, zeros: Holder) -> tuple[list[Holder], Step]:
        """A long product is slow here, so one of them has both roundings."""
        shift = code("rsb", zeros, 35)
        half = code("lsr", code("mov", 2**31), code.add(zeros, -3))

        def share(power: Holder) -> Holder:
            code.do("umlal", code("mov", 2**31), high := code("mov", half), power, inverse)
            return code.add(code("usat", 8, code("lsr", high, shift)), -128)

        return [inverse, shift, half], share


def _inverse(code: Assembly, normal: Holder) -> Holder:
    """Of a sum whose top bit is set, by Newton's method. It is doubled, so it reads as 2^32 less, as that sum does."""
    slope, offset = map(code.constant, NEWTON_START)
    inverse = code("add", offset, rounded_product(code, slope, normal, slope))
    for _ in range(3):
        error = code("rsb", rounded_product(code, inverse, normal, inverse), 1 << 29)
        step = rounded_product(code, inverse, code("lsl", error, 1), code.constant(0))
        inverse = code("add", inverse, step, Shift("lsl", 2))
    # Doubling saturates, which sets the lowest bit too.
    return code("lsl", code("orr", code("lsl", code("usat", 30, inverse), 1), inverse, Shift("lsr", 30)), 1)
