"""Arithmetic between two quantised tensors in the DSP extension, where neither has to be a constant."""

from tvmicro.graph import Node, ops
from tvmicro.targets import Feature, Target


def may_suit(node: Node, target: Target) -> bool:
    return target.has(Feature.DSP) and isinstance(node.op, ops.Binary | ops.MatMul)
