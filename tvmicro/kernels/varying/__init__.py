"""Layers of a rolled-up network. One piece of code serves all steps, and finds each one's scales in a table."""

from tvmicro.graph import Node, ops
from tvmicro.targets import Target


def may_suit(node: Node, target: Target) -> bool:
    return isinstance(node.op, ops.Varying)
