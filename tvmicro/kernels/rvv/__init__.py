"""Assembly for RISC-V's integer vectors, which run along the channels. See docs/internals/riscv-kernels.md."""

from tvmicro.graph import Node
from tvmicro.targets import Feature, Target


def may_suit(node: Node, target: Target) -> bool:
    return target.has(Feature.RISCV_VECTOR)
