"""int8 kernels in plain C, for every core."""

from tvmicro.graph import Node
from tvmicro.targets import Target


def may_suit(node: Node, target: Target) -> bool:
    return True
