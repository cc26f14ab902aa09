"""Int8 and 16x8 kernels for the DSP extension of the Cortex-M4, M7 and M33. See docs/internals/dsp-kernels.md."""

from tvmicro.graph import Node
from tvmicro.targets import Feature, Target


def may_suit(node: Node, target: Target) -> bool:
    return target.has(Feature.DSP)
