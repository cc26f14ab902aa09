"""Int8 kernels for Helium, the vector extension of the Cortex-M55. See docs/internals/helium-kernels.md."""

from tvmicro.graph import Node
from tvmicro.targets import Feature, Target


def may_suit(node: Node, target: Target) -> bool:
    return target.has(Feature.HELIUM)
