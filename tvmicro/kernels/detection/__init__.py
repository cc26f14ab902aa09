"""Picking boxes."""

from tvmicro.graph import Node, ops
from tvmicro.targets import Target


def may_suit(node: Node, target: Target) -> bool:
    return isinstance(node.op, ops.Suppress | ops.SuppressQueued)
