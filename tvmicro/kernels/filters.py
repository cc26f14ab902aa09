"""What the kernels for an SVDF's filter over time share."""

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.fixed_point import stored_range


def is_filter(node: Node) -> bool:
    return isinstance(node.op, ops.TimeFilter) and len(node.activations) == 2


def filter_parameters(node: Node) -> list[str]:
    given = [f"const {node.inputs[3].dtype}_t *{name}" for name in ("features", "state")]
    return [*given, "int8_t *out", f"{node.inputs[3].dtype}_t *next", "const int32_t *weights"]


def taps_by_unit(node: Node) -> Array:
    return node.inputs[1].value.reshape(node.output.shape[1], -1)


def offsets_of(node: Node) -> Array:
    """Each unit's bias, less what the state's zero point adds to its sum."""
    bias = node.inputs[2]
    return np.asarray(bias.value - (node.inputs[3].zero_point * taps_by_unit(node).sum(1)).astype(bias.dtype))


def gain_of(node: Node) -> float:
    return node.inputs[3].scale * node.inputs[1].scale / node.output.scale


def bounds_of(node: Node) -> tuple[int, int]:
    assert isinstance(node.op, ops.TimeFilter)
    return stored_range(node.op.clamp, node.output.dtype, node.output.scale, node.output.zero_point)
