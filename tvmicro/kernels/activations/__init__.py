"""Kernels in assembly for quantised layers that have no weights, on cores without vectors."""

from tvmicro.graph import Node, ops
from tvmicro.targets import Feature, Target


def may_suit(node: Node, target: Target) -> bool:
    is_known = isinstance(node.op, ops.Binary | ops.MatMul | ops.Convert | ops.Softmax | ops.Reduce | ops.Broadcast)
    return is_known and (target.has(Feature.THUMB) or target.has(Feature.RISCV))
