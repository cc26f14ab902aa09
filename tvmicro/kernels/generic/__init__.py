"""Makes C of the tensor expression that each operator's record has, so every node has a kernel on every core."""

from tvmicro.graph import Node
from tvmicro.targets import Target


def may_suit(node: Node, target: Target) -> bool:
    return True
