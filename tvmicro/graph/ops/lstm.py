"""Long short-term memory."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tvmicro import te
from tvmicro.graph.arrays.quantized import centred, rescale, saturate, scales, store
from tvmicro.graph.arrays.sums import rescale_sums
from tvmicro.graph.arrays.transcendental import sigmoid, sigmoid16, tanh16
from tvmicro.graph.expressions import fixed, floats
from tvmicro.graph.expressions.operands import Format, Operands, widen
from tvmicro.graph.expressions.sums import GATE_SCALE, Reader, gate_sums
from tvmicro.graph.ir import Array, Node, Tensor
from tvmicro.graph.ops.base import Op, Ratio, ResultType, largest_scale, most_gain
from tvmicro.graph.ops.recurrent import Recurrent
from tvmicro.graph.shapes import Shape, require
from tvmicro.te import Expr
from tvmicro.te.arithmetic import FLOAT32


@dataclass(frozen=True)
class Lstm(Recurrent):
    """Inputs: data of (batch, time, depth), weights of (4 × units, depth), recurrent weights of (4 × units, units),
    a bias of (4 × units), and the hidden and the cell state, each (batch, units).
    Outputs: every step's hidden state, (batch, time, units), and the two states after the last step.

    The gates stand in the order input, forget, cell, output. Integer weights have a scale for each row, and the cell
    state is then int16 with a scale that is a power of two.
    """

    cell_clip: float = 0.0  # 0 for none
    reverse: bool = False  # steps run from last to first; each still writes the output at its own time

    types: ClassVar = {
        "lstm": [
            ("float32",) * 7,
            ("q8", "q8", "q8", "int32", "q8", "q16", "q8"),
            ("q16", "q8", "q8", "int64", "q16", "q16", "q16"),
        ]
    }
    input_count = 6
    parameters = range(1, 4)
    channel_axis = 0
    state_count = 2

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        return self.gated_shapes(inputs, 4)

    def result_types(self, inputs: Sequence[Tensor]) -> list[ResultType]:
        return [(inputs[4].dtype, inputs[4].quantization)]

    def check(self, node: Node) -> None:
        require(math.isfinite(self.cell_clip), "cell_clip is not finite")
        require(self.cell_clip >= 0, "cell_clip is negative")

    def unscaled_inputs(self, node: Node) -> Sequence[Tensor]:
        return node.inputs[4:5]

    def ratios(self, node: Node) -> Iterator[Ratio]:
        source, weights, recurrent, _, _, cell = node.inputs
        yield Ratio(source.scale * largest_scale(weights) * 4096, 0, most_gain(node))
        yield Ratio(node.output.scale * largest_scale(recurrent) * 4096, 0, most_gain(node))
        yield Ratio(2**-30 / node.output.scale, 0, 1)
        yield Ratio(cell.scale, 2**-30, 1)

    def scale_problems(self, node: Node) -> Iterator[str]:
        if abs(math.remainder(math.log2(scale := node.inputs[5].scale), 1)) > 1e-3:
            yield f"its cell state has the scale {scale:g}, which is not a power of two"

    def reference(
        self, node: Node, data: Array, weights: Array, recurrent: Array, bias: Array, hidden: Array, cell: Array
    ) -> tuple[Array, Array, Array]:
        sequence = np.empty(node.output.shape, node.output.dtype)
        weights, recurrent = (
            centred(w, t).astype(np.float64) for w, t in ((weights, node.inputs[1]), (recurrent, node.inputs[2]))
        )
        from_inputs = centred(data, node.inputs[0]) @ weights.T
        for time in range(data.shape[1])[:: -1 if self.reverse else 1]:
            present = _to_gate(from_inputs[:, time], bias, *node.inputs[:2])
            past = _to_gate(centred(hidden, node.inputs[4]) @ recurrent.T, bias * 0, node.inputs[4], node.inputs[2])
            hidden, cell = _step(self.cell_clip, present + past, cell, *node.inputs[4:])
            sequence[:, time] = hidden
        return sequence, hidden, cell

    def kernel(self, operands: Operands) -> tuple[te.Tensor, ...]:
        source, weights, recurrent, bias, state, _ = operands.node.inputs
        data, (batch, units) = operands.view(0), state.shape
        arithmetic = _arithmetic(self.cell_clip, *operands.formats[4:])

        def step(time: Expr, hidden: te.Tensor, cell: te.Tensor) -> list[te.Tensor]:
            present = gate_sums(lambda n, k: data[n, time, k], batch, source, weights, bias.value, operands.projector)
            past = gate_sums(
                lambda n, k: hidden[n, k], batch, state, recurrent, np.zeros_like(bias.value), operands.projector
            )
            gates = te.compute(
                (batch, 4 * units), lambda n, row: arithmetic.gate(present(n, row), past(n, row)), "gates"
            )
            return [*_next_states(arithmetic, lambda n, row: gates[n, row], cell)]

        histories, last = te.scan(data.shape[1], [operands.view(4), operands.view(5)], step, 1, self.reverse)
        return histories[0], *last


@dataclass(frozen=True)
class LstmCell(Op):
    """One step of `Lstm` after its products. Inputs: those of the data and those of the hidden state, each of
    (batch, 4 × units) and float or Q12, and the cell state. Outputs: the next hidden state and the next cell state.
    """

    cell_clip: float = 0.0

    input_count = 3
    state_count = 1

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        present, past, cell = inputs
        return [cell] if len(cell) == 2 and present == past == (cell[0], 4 * cell[1]) else []

    def reference(self, node: Node, present: Array, past: Array, cell: Array) -> tuple[Array, Array]:
        return _step(self.cell_clip, centred(present, node.inputs[0]) + past, cell, *node.outputs)

    def kernel(self, operands: Operands) -> tuple[te.Tensor, ...]:
        present, past, cell = (
            operands.view(index, name=name) for index, name in enumerate(("present", "past", "cell"))
        )
        arithmetic = _arithmetic(self.cell_clip, operands.result, operands.formats[2])
        return _next_states(
            arithmetic, lambda n, row: arithmetic.gate(widen(present[n, row]), widen(past[n, row])), cell
        )


# The reference's arithmetic


def _to_gate(sums: Array, bias: Array, data: Tensor, matrix: Tensor) -> Array:
    if data.dtype.kind == "f":
        return np.asarray(sums + bias)
    return saturate(rescale_sums(sums, bias, data.scale * scales(matrix) * 4096), 16)


def _step(clip: float, gates: Array, cell: Array, hidden_state: Tensor, cell_state: Tensor) -> tuple[Array, Array]:
    if cell_state.dtype.kind == "f":
        return _float_step(clip, gates, cell)
    return _integer_step(clip, gates, cell, hidden_state, cell_state)


def _float_step(clip: float, gates: Array, cell: Array) -> tuple[Array, Array]:
    admit, keep, candidate, emit = np.split(gates, 4, axis=1)
    cell = sigmoid(keep) * cell + sigmoid(admit) * np.tanh(candidate)
    if clip:
        cell = np.clip(cell, -clip, clip)
    return sigmoid(emit) * np.tanh(cell), cell


def _integer_step(
    clip: float, gates: Array, cell: Array, hidden_state: Tensor, cell_state: Tensor
) -> tuple[Array, Array]:
    """Gates are Q12 before their activations and Q15 after."""
    admit, keep, candidate, emit = np.split(3 * saturate(gates, 16), 4, axis=1)
    kept = saturate(rescale(sigmoid16(keep) * cell, 2**-15), 16)
    admitted = saturate(rescale(sigmoid16(admit) * tanh16(candidate), 2**-30 / cell_state.scale), 16)
    cell = saturate(kept + admitted, 16)
    if clip:
        bound = int(min(clip / cell_state.scale, 32767))
        cell = np.clip(cell, -bound, bound)
    shift = 12 + round(math.log2(cell_state.scale))
    squashed = tanh16(3 * cell << shift if shift >= 0 else (3 * cell + (1 << -shift - 1)) >> -shift)
    return store(rescale(squashed * sigmoid16(emit), 2**-30 / hidden_state.scale), hidden_state), cell


# The kernel's arithmetic


def _arithmetic(clip: float, hidden: Format, cell: Format) -> "_FloatCell | _IntegerCell":
    return _FloatCell(clip) if cell.dtype == FLOAT32 else _IntegerCell(clip, hidden, cell)


def _next_states(
    arithmetic: "_FloatCell | _IntegerCell", gates: Reader, cell: te.Tensor
) -> tuple[te.Tensor, te.Tensor]:
    """The hidden state, and the cell's."""

    def gate(number: int, n: Expr, unit: Expr) -> Expr:
        return gates(n, number * cell.shape[1] + unit)

    following = te.compute(
        cell.shape, lambda n, unit: arithmetic.cell(cell[n, unit], *(gate(g, n, unit) for g in range(3))), "next"
    )
    shown = te.compute(cell.shape, lambda n, unit: arithmetic.hidden(following[n, unit], gate(3, n, unit)), "hidden")
    return shown, following


class _FloatCell:
    def __init__(self, clip: float) -> None:
        self.bound = float(clip or math.inf)

    def gate(self, present: Expr, past: Expr) -> Expr:
        return present + past

    def cell(self, cell: Expr, admit: Expr, keep: Expr, candidate: Expr) -> Expr:
        return te.clip(
            floats.sigmoid(keep) * cell + floats.sigmoid(admit) * floats.tanh(candidate), -self.bound, self.bound
        )

    def hidden(self, cell: Expr, show: Expr) -> Expr:
        return floats.sigmoid(show) * floats.tanh(cell)


class _IntegerCell:
    """A gate is Q12 before its activation, and Q15 after."""

    def __init__(self, clip: float, hidden: Format, cell: Format) -> None:
        self.bound = int(min(clip / cell.scale, 32767)) if clip else 32768
        self.output, self.scale = hidden, cell.scale

    def gate(self, present: Expr, past: Expr) -> Expr:
        return fixed.saturate(fixed.saturate(present, 16) + fixed.saturate(past, 16), 16).astype("int16")

    def cell(self, cell: Expr, admit: Expr, keep: Expr, candidate: Expr) -> Expr:
        admit, keep, candidate = (3 * widen(gate) for gate in (admit, keep, candidate))
        kept = fixed.rescale(fixed.sigmoid16(keep) * cell, 2**-15)
        admitted = fixed.rescale(fixed.sigmoid16(admit) * fixed.tanh16(candidate), 2**-30 / self.scale)
        total = fixed.saturate(kept, 16) + fixed.saturate(admitted, 16)
        return te.clip(total, -self.bound, min(self.bound, 32767)).astype("int16")

    def hidden(self, cell: Expr, show: Expr) -> Expr:
        shift, tripled = round(math.log2(self.scale / GATE_SCALE)), 3 * widen(cell)
        argument = tripled << shift if shift >= 0 else (tripled + (1 << -shift - 1)) >> -shift
        return self.output.store(
            fixed.rescale(fixed.tanh16(argument) * fixed.sigmoid16(3 * widen(show)), 2**-30 / self.output.scale)
        )
