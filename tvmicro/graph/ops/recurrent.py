"""What the recurrent operators share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tvmicro.graph.ir import Node
from tvmicro.graph.ops.base import Op
from tvmicro.graph.shapes import Shape


@dataclass(frozen=True)
class Recurrent(Op):
    """Inputs: data, two matrices, biases, and the states."""

    is_folded = False

    def macs(self, node: Node) -> int:
        return math.prod(node.inputs[0].shape[:-1]) * (node.inputs[1].size + node.inputs[2].size)

    def gated_shapes(self, inputs: Sequence[Shape], gate_count: int) -> list[Shape]:
        data, state = inputs[0], inputs[-1]
        if len(data) != 3 or len(state) != 2 or state[0] != data[0]:
            return []
        rows, biases = state[1] * gate_count, len(self.parameters) - 2
        expected = [(rows, data[2]), (rows, state[1]), *[(rows,)] * biases, *[state] * self.state_count]
        return [(*data[:2], state[1])] if list(inputs[1:]) == expected else []
