"""Generic kernels around the projection, under names of their own so that they are weighed for their speed."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.kernels.generic.family import Generic
from tvmicro.kernels.generic.projection import Projection
from tvmicro.kernels.nodes import has_int8_operands, is_int8_layer, is_one_product
from tvmicro.targets import Feature, Target


class _Projected(Generic):
    @property
    def is_compact(self) -> bool:
        return False


class PackedDense(_Projected):
    """Dense layers whose weights have four bits wait for half as much flash."""

    family, needs = "dense_thumb_int4", Feature.THUMB

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Conv) and is_int8_layer(node) and is_one_product(node):
            projection, weights = Projection(target), node.inputs[1]
            if projection.suits(weights) and projection.packs_nibbles(weights.value):
                yield cls()


class Rv32PackedDense(PackedDense):
    family, needs = "dense_rv32_int4", Feature.RISCV


class WideProjection(_Projected):
    """For int16 results. It does best with few pixels, since all layers share its code, and with RISC-V's vectors."""

    family, needs = "projection_thumb", Feature.THUMB

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Conv) and node.op.groups == 1 and node.output.dtype == np.int16:
            projection = Projection(target)
            if has_int8_operands(node, wide=True) and projection.takes_columns and projection.suits(node.inputs[1]):
                yield cls()


class Rv32WideProjection(WideProjection):
    family, needs = "projection_rv32", Feature.RISCV
