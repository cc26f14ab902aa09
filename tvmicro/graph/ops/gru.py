"""The gated recurrent unit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tvmicro import te
from tvmicro.graph.arrays.transcendental import sigmoid
from tvmicro.graph.expressions import floats
from tvmicro.graph.expressions.operands import Operands
from tvmicro.graph.expressions.sums import Reader, gate_sums
from tvmicro.graph.ir import Array, Node, constant
from tvmicro.graph.ops.recurrent import Recurrent
from tvmicro.graph.shapes import Shape
from tvmicro.graph.types import alike
from tvmicro.te import Expr


@dataclass(frozen=True)
class Gru(Recurrent):
    """Inputs: data of (batch, time, depth), weights of (3 × units, depth), recurrent weights of (3 × units, units),
    a bias and a recurrent bias of (3 × units) each, and the hidden state, (batch, units).
    Outputs: every step's hidden state, (batch, time, units), and the state after the last step.

    The gates stand in the order update z, reset r, candidate n, and h becomes (1 - z) × n + z × h.
    n is tanh(W x + b + r × (R h + rb)) with `reset_after`, and tanh(W x + b + R (r × h) + rb) without.
    """

    reset_after: bool = True
    reverse: bool = False

    types = alike("gru", 7, "float32")
    input_count = 6
    parameters = range(1, 5)
    state_count = 1

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        return self.gated_shapes(inputs, 3)

    def reference(
        self,
        node: Node,
        data: Array,
        weights: Array,
        recurrent: Array,
        bias: Array,
        recurrent_bias: Array,
        hidden: Array,
    ) -> tuple[Array, Array]:
        sequence, hidden = np.empty(node.output.shape), hidden.astype(np.float64)
        from_inputs = data.astype(np.float64) @ weights.T + bias

        def from_hidden(state: Array) -> list[Array]:
            return np.split(state @ recurrent.T + recurrent_bias, 3, axis=1)

        for time in range(data.shape[1])[:: -1 if self.reverse else 1]:
            (update, reset, candidate), past = np.split(from_inputs[:, time], 3, axis=1), from_hidden(hidden)
            update, reset = sigmoid(update + past[0]), sigmoid(reset + past[1])
            candidate = np.tanh(candidate + (reset * past[2] if self.reset_after else from_hidden(reset * hidden)[2]))
            sequence[:, time] = hidden = (1 - update) * candidate + update * hidden
        return sequence, hidden

    def kernel(self, operands: Operands) -> tuple[te.Tensor, ...]:
        source, weights, recurrent, bias, recurrent_bias, state = operands.node.inputs
        data, (batch, units) = operands.view(0), state.shape

        def from_hidden(vectors: Reader, rows: slice) -> Reader:
            part = constant(recurrent.name, recurrent.value[rows])
            return gate_sums(vectors, batch, state, part, recurrent_bias.value[rows], operands.projector)

        def step(time: Expr, hidden: te.Tensor) -> list[te.Tensor]:
            present = gate_sums(lambda n, k: data[n, time, k], batch, source, weights, bias.value, operands.projector)
            past = from_hidden(lambda n, k: hidden[n, k], slice((2 + self.reset_after) * units))
            gates = te.compute(
                (batch, 2 * units), lambda n, row: floats.sigmoid(present(n, row) + past(n, row)), "gates"
            )
            reset = te.compute(state.shape, lambda n, unit: gates[n, units + unit] * hidden[n, unit], "reset")
            from_reset = from_hidden(lambda n, k: reset[n, k], slice(2 * units, None))

            def element(n: Expr, unit: Expr) -> Expr:
                recalled = (
                    gates[n, units + unit] * past(n, 2 * units + unit) if self.reset_after else from_reset(n, unit)
                )
                candidate = floats.tanh(present(n, 2 * units + unit) + recalled)
                return candidate + gates[n, unit] * (hidden[n, unit] - candidate)

            return [te.compute(state.shape, element, "hidden")]

        histories, last = te.scan(data.shape[1], [operands.view(5)], step, 1, self.reverse)
        return *histories, *last
