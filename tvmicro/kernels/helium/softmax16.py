"""Softmax of int16, which interpolates its exponentials and its reciprocal between the points of two tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.graph.ops.rows import softmax_curve
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.helium.arithmetic import Constants, scaling_of
from tvmicro.kernels.helium.common import VECTORS, Helium, flat_parameters, predicated
from tvmicro.kernels.helium.last_axis import largest_of
from tvmicro.kernels.helium.rescale import Rescale
from tvmicro.kernels.helium.runs import spans
from tvmicro.kernels.nodes import is_quantized
from tvmicro.machine.assembly import WORD
from tvmicro.machine.isa.arm import LOW, R
from tvmicro.machine.operands import Address, Holder, Shift
from tvmicro.targets import Feature, Target

_ITEM, _UNROLL = 2, 2
_TOP = 2**16 - 1  # of a table's argument, which for the exponential spans -10 to 0
_FRACTION = 7  # bits, between two points
_MOST_DEPTH = 2**16  # whose sum fits an int32


@dataclass(frozen=True)
class HeliumWideSoftmax(Kernel):
    family = "softmax16_helium"
    needs = Feature.HELIUM

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        is_softmax = isinstance(node.op, ops.Softmax) and not node.op.log and node.activations and is_quantized(node)
        if is_softmax and node.output.dtype == np.int16 and WORD <= node.output.shape[-1] <= _MOST_DEPTH:
            yield cls()

    def in_place(self, node: Node) -> bool:
        return True

    def build(self, node: Node, target: Target) -> Built:
        """The exponentials wait in the output."""
        assert isinstance(node.op, ops.Softmax)
        tables = [np.asarray(softmax_curve(name).data) for name in ("exp", "reciprocal")]
        code = Helium(target, "KERNEL", [*flat_parameters(node), "const int16_t *weights"], "Softmax of each row.")
        (source, to, points), depth, zeros = code.arguments, node.output.shape[-1], code.kept(0, VECTORS)
        largest, total, following = code.take(LOW), code.take(R[4]), code.take(LOW)
        gain = scaling_of(node.inputs[0].scale * node.op.beta / (10 / _TOP), 0, -1, 1)
        scale, top = Constants(code, node).rescaler(Rescale.of(gain, 32)), code.kept(_TOP, VECTORS)
        fractions = code.kept(2**_FRACTION - 1, VECTORS)

        def along(values: Holder, load: str = "vldrh.s32") -> Holder:
            places = code.vector("vshr.u32", values, _FRACTION)
            left, right = (
                code.vector(load, Address(base, by=places, shift=Shift("uxtw", 1))) for base in (points, following)
            )
            rise = code.vector("vmul.i32", code.vector("vsub.i32", right, left), code.vector("vand", values, fractions))
            return code.vector("vadd.i32", left, code.vector("vrshr.s32", rise, _FRACTION))

        def choose_table(distance: int) -> None:
            code.add(code.add(points, distance, into=points), _ITEM, into=following)

        choose_table(0)
        with code.repeat(node.output.size // depth, rereads=True):
            largest_of(code, source, depth, largest, _ITEM)
            code.move(total, 0)
            for span in spans(code, depth, WORD, _UNROLL):
                scale(below := code.vector("vsub.i32", span.read(source, _ITEM), largest))
                argument = code.vector("vmax.s32", code.vector("vadd.i32", below, top), zeros)
                powers = along(argument, "vldrh.s32" if span.length == WORD else predicated("vldrh.s32"))
                code.do("vaddva.u32", total, powers)
                span.write(powers, to, _ITEM)
            code.advance(to, -_ITEM * depth)
            shift = code("clz", total, into=largest)
            mantissa = code.vector("vrshr.u32", code.vector("vdup.32", code("lsl", code("lsl", total, shift), 1)), 16)
            choose_table(tables[0].nbytes)
            inverse = along(code.vector("vmin.u32", mantissa, top))
            choose_table(-tables[0].nbytes)
            code.do("sub", shift, 31)
            code.flush([inverse])
            for span in spans(code, depth, WORD, _UNROLL, inverse):
                shares = code.vector("vmul.i32", span.read(to, _ITEM), inverse)
                code.advance(to, -_ITEM * span.length)
                code.do("vrshl.s32", shares, shift)
                span.write(code.vector("vqmovnb.s32", shares), to, _ITEM)
        return Built(code.finish(), (np.concatenate(tables),))
