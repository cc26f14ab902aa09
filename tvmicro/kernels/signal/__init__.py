"""Fourier transforms, and the filter banks that follow them."""

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.targets import Target


def may_suit(node: Node, target: Target) -> bool:
    is_float_layer = isinstance(node.op, ops.Conv) and node.output.dtype == np.float32
    return is_float_layer or isinstance(node.op, ops.Rfft | ops.Irfft | ops.FilterBank)
