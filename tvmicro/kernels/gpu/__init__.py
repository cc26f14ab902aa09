"""Float32 kernels for OpenCL and CUDA. Each is a function on the host that launches some on the device."""

import numpy as np

from tvmicro.graph import Node
from tvmicro.targets import Feature, Target


def may_suit(node: Node, target: Target) -> bool:
    return target.has(Feature.GPU) and node.output.dtype == np.float32
