"""Every operator in every type, each written once as a tensor expression."""

from tvmicro.graph import Node
from tvmicro.targets import Target


def may_suit(node: Node, target: Target) -> bool:
    return True
