"""Softmax, with the exponential of every distance from the maximum in a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.graph.ops.rows import exponentials, softmax_scaling
from tvmicro.kernels.base import Code, Cost, Kernel
from tvmicro.kernels.nodes import is_all_int8
from tvmicro.kernels.portable.common import helpers, rescale_cycles
from tvmicro.kernels.source import c_source
from tvmicro.targets import Target

_NEGLIGIBLE = 2**11  # a smaller exponential adds nothing to the sum, and its own share rounds to zero
_MAX_DEPTH = 2**13 - 1  # the sum fits 32 bits


def _scaling(node: Node) -> tuple[int, int]:
    assert isinstance(node.op, ops.Softmax)
    return softmax_scaling(node.op.beta * node.inputs[0].scale)


def _table(node: Node) -> Array:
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

    def cost(self, node: Node, target: Target) -> Cost:
        rows = node.output.size // node.output.shape[-1]
        multiply = rescale_cycles(target) / 2
        return Cost(node.output.size * (30 + multiply) + rows * (50 + 7 * multiply), 400 + _table(node).nbytes)

    def generate(self, node: Node, target: Target) -> Code:
        table, depth = _table(node), node.output.shape[-1]
        text = c_source("portable/softmax", rows=node.output.size // depth, depth=depth, entries=len(table))
        return Code(text, (table,), helpers("rescale"))
