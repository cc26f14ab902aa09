"""Kernels in the DSP extension for quantised layers that have no weights."""

from tvmicro.graph import Node, ops
from tvmicro.targets import Feature, Target


def may_suit(node: Node, target: Target) -> bool:
    return target.has(Feature.DSP) and isinstance(node.op, ops.Binary | ops.MatMul | ops.Convert | ops.Softmax)
