"""Float32 kernels: plain C, C with vector types, and assembly for the FPU and Helium."""

import numpy as np

from tvmicro.graph import Node
from tvmicro.targets import Target


def may_suit(node: Node, target: Target) -> bool:
    return node.output.dtype == np.float32
