"""Softmax of many elements, as in attention. Its table covers every distance from a maximum, so nothing is tested."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.dsp_activations.loops import runs
from tvmicro.kernels.int8_c.softmax import NEWTON_START, PortableSoftmax, exponentials_of
from tvmicro.machine.assembly import WORD, Assembly
from tvmicro.machine.operands import Address, Holder, Region, Register, Shift
from tvmicro.targets import Feature, Target

_LEAST_SIZE = 64  # elements, from which the whole table is worth its flash
_MOST_DEPTH = 512  # up to which the inverse of every sum is at least 2^30
_UNROLL, _TOGETHER = 8, 4


@dataclass(frozen=True)
class DspSoftmax(Kernel):
    family = "softmax_dsp"
    needs = Feature.DSP

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        is_usual = any(PortableSoftmax.candidates(node, target))
        if is_usual and node.output.size >= _LEAST_SIZE and node.output.shape[-1] <= _MOST_DEPTH:
            yield cls()

    def in_place(self, node: Node) -> bool:
        return True

    def build(self, node: Node, target: Target) -> Built:
        falling, depth = exponentials_of(node), node.output.shape[-1]
        parameters = ["const int8_t *in", "int8_t *out", "const int32_t *weights"]
        code = Assembly(target, "KERNEL", parameters, "Softmax of each row.")
        source, to, powers = code.arguments
        top = code.spill(code.add(powers, 255 * WORD))

        def exponentials(count: int) -> Iterator[Holder]:
            for first in range(0, count, _TOGETHER):
                values = [code.read(source, "ldrsb") for _ in range(min(_TOGETHER, count - first))]
                yield from [code("ldr", Address(powers, by=value, shift=Shift("lsl", 2))) for value in values]

        with code.repeat(node.output.size // depth, rereads=True):
            largest = _largest(code, source, depth)
            code("sub", code.fetch(top), largest, Shift("lsl", 2), into=powers)
            code.points(powers, Region.WEIGHTS)
            code.move(total := code.value(), 0)
            for count in runs(code, depth, _UNROLL, [total], rereads=True):
                for power in exponentials(count):
                    code("add", total, code.add(power, 1 << 11), Shift("lsr", 12), into=total)
            code.advance(source, -depth)
            zeros = code("clz", total)
            inverse = _inverse(code, code("lsl", total, zeros))
            # A product with this power of two is the last shift, and rounds.
            scale = code("lsr", code("lsl", code.constant(1), zeros), 3)
            code.move(zero_point := code.value(), -128)
            for count in runs(code, depth, _UNROLL, [inverse, scale, zero_point], rereads=True):
                for power in exponentials(count):
                    share = code("smmlar", code("smmlar", power, inverse, power), scale, zero_point)
                    code.store(code("ssat", 8, share), to, 0, "strb")
                    code.advance(to, 1)
        return Built(code.finish(), (np.pad(falling[::-1], (256 - len(falling), 0)),))


def _largest(code: Assembly, source: Register, depth: int) -> Holder:
    """Four at a time, where rows are whole words."""
    lanes, load = (1, "ldrb") if depth % WORD else (WORD, "ldr")
    code.move(best := code.value(), 0x80808080)

    def keep_larger(other: Holder) -> None:
        code("ssub8", other, best)
        code("sel", other, best, into=best)

    for count in runs(code, depth // lanes, _UNROLL, [best]):
        for _ in range(count):
            keep_larger(code.read(source, load))
    code.advance(source, -depth)
    for rotation in (16, 8) if lanes > 1 else ():
        keep_larger(code("ror", best, rotation))
    return code("sxtb", best)


def _inverse(code: Assembly, normal: Holder) -> Holder:
    """Of a sum whose top bit is set, by Newton's method. It is doubled, so it reads as 2^32 less, as that sum does."""
    slope, offset = map(code.constant, NEWTON_START)
    inverse = code("add", offset, code("smmlar", slope, normal, slope))
    for _ in range(3):
        error = code("rsb", code("smmlar", inverse, normal, inverse), 1 << 29)
        inverse = code("add", inverse, code("smmulr", inverse, code("lsl", error, 1)), Shift("lsl", 2))
    return code("lsl", code("qadd", inverse, inverse), 1)
