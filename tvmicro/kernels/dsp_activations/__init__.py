"""Kernels in Thumb-2, and mostly in its DSP extension, for quantised layers that have no weights."""

from tvmicro.graph import Node, ops
from tvmicro.targets import Feature, Target


def may_suit(node: Node, target: Target) -> bool:
    return target.has(Feature.THUMB2) and isinstance(node.op, ops.Binary | ops.MatMul | ops.Convert | ops.Softmax)
