"""Softmax, with the exponential of every distance from the maximum in a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.graph.ops.rows import exponentials, softmax_scaling
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.int8_c.common import Portable
from tvmicro.kernels.nodes import is_all_int8
from tvmicro.machine.expr import Expr, all_of, maximum, select, variable
from tvmicro.machine.operands import Region
from tvmicro.targets import Target

_NEGLIGIBLE = 2**11  # a smaller exponential adds nothing to the sum, and its own share rounds to zero
_USUALLY = 0.8
NEWTON_START = -1010580540, 1515870810  # -32/17 and 48/17, in Q29
_MAX_DEPTH = 2**13 - 1  # the sum fits 32 bits


def _scaling(node: Node) -> tuple[int, int]:
    assert isinstance(node.op, ops.Softmax)
    return softmax_scaling(node.op.beta * node.inputs[0].scale)


def exponentials_of(node: Node) -> Array:
    values = exponentials(*_scaling(node))
    return values[: np.flatnonzero(values >= _NEGLIGIBLE)[-1] + 1].astype(np.int32)


@dataclass(frozen=True)
class PortableSoftmax(Kernel):
    family = "softmax_c"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        result = node.output
        if isinstance(node.op, ops.Softmax) and is_all_int8(node) and result.shape and result.zero_point == -128:
            multiplier, shift = _scaling(node)
            if 0 < result.shape[-1] <= _MAX_DEPTH and multiplier > 0 and shift >= 0:
                yield cls()

    def in_place(self, node: Node) -> bool:
        return True

    def build(self, node: Node, target: Target) -> Built:
        table, depth = exponentials_of(node), node.output.shape[-1]
        powers = variable("exponentials", "const int32_t *", Region.WEIGHTS)
        code = Portable(target, ["const int8_t *in", "int8_t *out", powers])
        data, out, _ = code.arguments
        with code.each("row", node.output.size // depth, rereads=True) as row:
            largest, total = code.let("largest", -128), code.let("sum", 0, "uint32_t")
            with code.each("i", depth) as i:
                code.set(largest, maximum(largest, code.let("value", data[i], "int32_t")))
            with code.each("i", depth, rereads=True) as i:
                distance = code.let("distance", largest - data[i])
                with code.when(distance < len(table), _USUALLY):
                    code.set(total, total + ((powers[distance].cast("uint32_t") + _NEGLIGIBLE) >> 12))
            inverse, shift = invert(code, total)
            with code.each("i", depth, rereads=True) as i:
                share, distance = code.let("share", 0), code.let("distance", largest - data[i])
                with code.when(all_of(distance < len(table), shift < 31), _USUALLY):
                    code.set(share, ((code.multiply(inverse, powers[distance]) >> shift) + 1) >> 1)
                code.set(out[i], select(share > 255, 127, share - 128).cast("int8_t"))
            if row.number is None:
                code.set(data, data + depth)
                code.set(out, out + depth)
        return code.built(table)


def invert(code: Portable, total: Expr) -> tuple[Expr, Expr]:
    """The sum is at least 2^19. It is brought between 1/2 and 1, then inverted by three steps of Newton's method."""
    shift, above = code.let("shift", 22), code.let("above", total >> 20)
    with code.loop(above.differs(0), 1, (shift, 1)):
        code.set(above, above >> 1)
    half = code.let("half", ((total << (34 - shift)) >> 1).cast("int32_t"))
    inverse = code.let("inverse", code.multiply(half, NEWTON_START[0]) + NEWTON_START[1])
    with code.each("step", 3):
        code.set(inverse, inverse + code.multiply(inverse, 2**29 - code.multiply(half, inverse)) * 4)
    code.set(inverse, select(inverse >= 2**30, 2**31 - 1, inverse * 2))
    return inverse, shift
