"""Dense layers whose weights have four bits, on the Cortex-M0+, M3 and RV32. They wait for half as much flash."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Node, ops
from tvmicro.kernels.generic.family import Generic
from tvmicro.kernels.generic.projection import Projection
from tvmicro.kernels.nodes import is_int8_layer, is_one_product
from tvmicro.targets import Feature, Target


@dataclass(frozen=True)
class PackedDense(Generic):
    """The generic kernel, whose projection packs such weights. Under this name it is weighed for its speed."""

    family = "dense_thumb_int4"
    needs = Feature.THUMB

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Conv) and is_int8_layer(node) and is_one_product(node):
            projection, weights = Projection(target), node.inputs[1]
            if projection.suits(weights) and projection.packs_nibbles(weights.value):
                yield cls()

    @property
    def is_compact(self) -> bool:
        return False


class Rv32PackedDense(PackedDense):
    family, needs = "dense_rv32_int4", Feature.RISCV
