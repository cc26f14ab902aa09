"""Generated assembly for cores that multiply one pair of words at a time. See docs/internals/scalar-kernels.md."""

from tvmicro.graph import Node
from tvmicro.targets import Feature, Target


def may_suit(node: Node, target: Target) -> bool:
    return target.has(Feature.RISCV) or (target.has(Feature.THUMB) and not target.has(Feature.DSP))
