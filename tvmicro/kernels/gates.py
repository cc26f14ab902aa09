"""What the kernels for an integer LSTM's gates share."""

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.graph.expressions.fixed import sigmoid_points

LAST_ENTRY = 255
"""Of a table. It stands for all beyond it."""


def activation_tables() -> Array:
    """For the sigmoid, and then for tanh: how far each point lies above a half, and under that the rise to the next."""
    points = sigmoid_points().astype(np.int32)
    entries = points[:-1] << 16 | np.diff(points)
    return np.concatenate([entries, [0x7FFE << 16], entries, [0x7FFF << 16]]).astype(np.int32)


def is_integer_cell(node: Node) -> bool:
    if not (isinstance(node.op, ops.LstmCell) and node.output.size):
        return False
    wide = (*node.inputs, *node.outputs[node.output.dtype == np.int8 :])
    return all(tensor.dtype == np.int16 and not (tensor.zero_point or tensor.is_constant) for tensor in wide)


def cell_parameters(node: Node) -> list[str]:
    given = [f"const int16_t *{name}" for name in ("present", "past", "cell")]
    return [*given, f"{node.output.dtype}_t *hidden", "int16_t *next", "const int32_t *weights"]
