"""Operators that take a state and give the next."""

import math
from collections.abc import Callable

import numpy as np

from tvmicro import graph, te
from tvmicro.graph import Array, ops
from tvmicro.kernels.generic import fixed
from tvmicro.kernels.generic.operands import Format, Operands, tiled
from tvmicro.kernels.generic.weighted import Accumulator
from tvmicro.te import Expr
from tvmicro.te.arithmetic import FLOAT32

_GATE_SCALE = 2**-12


def _project(
    source: graph.Tensor, weights: graph.Tensor, bias: Array, batch: int
) -> Callable[[Callable[[Expr, Expr], Expr], int, int], te.Tensor]:
    """Gives the products of a vector, read by (batch, position), with some rows of the weights."""
    matrix = te.constant(weights.value, name="weights")
    accumulator = Accumulator(source, weights, bias, _GATE_SCALE)
    k = te.reduce_axis(weights.shape[1])

    def rows(vector: Callable[[Expr, Expr], Expr], first: int, count: int) -> te.Tensor:
        def element(n: Expr, row: Expr) -> Expr:
            total = te.sum(accumulator.product(vector(n, k), matrix[row + first, k]), k)
            gate = accumulator.finish(total, row + first)
            return gate if gate.dtype == FLOAT32 else fixed.saturate(gate, 16).astype("int16")

        return te.compute((batch, count), element, "gates", tiled("row", count, "k"))

    return rows


def lstm(op: ops.Lstm, operands: Operands) -> list[te.Tensor]:
    source, weights, recurrent, bias, state, _ = operands.node.inputs
    data, (batch, units) = operands.view(0), state.shape
    from_input = _project(source, weights, bias.value, batch)
    from_hidden = _project(state, recurrent, np.zeros_like(bias.value), batch)
    arithmetic = _FloatCell(op) if source.dtype == FLOAT32 else _IntegerCell(op, *operands.formats[4:])

    def step(time: Expr, hidden: te.Tensor, cell: te.Tensor) -> list[te.Tensor]:
        present = from_input(lambda n, k: data[n, time, k], 0, 4 * units)
        past = from_hidden(lambda n, k: hidden[n, k], 0, 4 * units)

        def gate(number: int, n: Expr, unit: Expr) -> Expr:
            return arithmetic.gate(present[n, number * units + unit], past[n, number * units + unit])

        following = te.compute(
            state.shape, lambda n, unit: arithmetic.cell(cell[n, unit], *(gate(g, n, unit) for g in range(3))), "cell"
        )
        shown = te.compute(
            state.shape, lambda n, unit: arithmetic.hidden(following[n, unit], gate(3, n, unit)), "hidden"
        )
        return [shown, following]

    histories, last = te.scan(data.shape[1], [operands.view(4), operands.view(5)], step, 1, op.reverse)
    return [histories[0], *last]


class _FloatCell:
    def __init__(self, op: ops.Lstm) -> None:
        self.bound = float(op.cell_clip or math.inf)

    def gate(self, present: Expr, past: Expr) -> Expr:
        return present + past

    def cell(self, cell: Expr, admit: Expr, keep: Expr, candidate: Expr) -> Expr:
        return te.clip(te.sigmoid(keep) * cell + te.sigmoid(admit) * te.tanh(candidate), -self.bound, self.bound)

    def hidden(self, cell: Expr, show: Expr) -> Expr:
        return te.sigmoid(show) * te.tanh(cell)


class _IntegerCell:
    """A gate is Q12 before its activation, and Q15 after."""

    def __init__(self, op: ops.Lstm, hidden: Format, cell: Format) -> None:
        self.bound = int(min(op.cell_clip / cell.scale, 32767)) if op.cell_clip else 32768
        self.output, self.scale = hidden, cell.scale

    def gate(self, present: Expr, past: Expr) -> Expr:
        return 3 * fixed.saturate(present.astype("int32") + past, 16)

    def cell(self, cell: Expr, admit: Expr, keep: Expr, candidate: Expr) -> Expr:
        kept = fixed.rescale(fixed.sigmoid16(keep) * cell, 2**-15)
        admitted = fixed.rescale(fixed.sigmoid16(admit) * fixed.tanh16(candidate), 2**-30 / self.scale)
        total = fixed.saturate(kept, 16) + fixed.saturate(admitted, 16)
        return te.clip(total, -self.bound, min(self.bound, 32767)).astype("int16")

    def hidden(self, cell: Expr, show: Expr) -> Expr:
        shift, tripled = round(math.log2(self.scale / _GATE_SCALE)), 3 * cell.astype("int32")
        argument = tripled << shift if shift >= 0 else (tripled + (1 << -shift - 1)) >> -shift
        return self.output.store(
            fixed.rescale(fixed.tanh16(argument) * fixed.sigmoid16(show), 2**-30 / self.output.scale)
        )


def gru(op: ops.Gru, operands: Operands) -> list[te.Tensor]:
    source, weights, recurrent, bias, recurrent_bias, state = operands.node.inputs
    data, (batch, units) = operands.view(0), state.shape
    from_input = _project(source, weights, bias.value, batch)
    from_hidden = _project(state, recurrent, recurrent_bias.value, batch)

    def step(time: Expr, hidden: te.Tensor) -> list[te.Tensor]:
        present = from_input(lambda n, k: data[n, time, k], 0, 3 * units)
        past = from_hidden(lambda n, k: hidden[n, k], 0, (2 + op.reset_after) * units)

        def gate(number: int, n: Expr, unit: Expr) -> Expr:
            return te.sigmoid(present[n, number * units + unit] + past[n, number * units + unit])

        reset = te.compute(state.shape, lambda n, unit: gate(1, n, unit) * hidden[n, unit], "reset")
        from_reset = from_hidden(lambda n, k: reset[n, k], 2 * units, units)

        def element(n: Expr, unit: Expr) -> Expr:
            recalled = gate(1, n, unit) * past[n, 2 * units + unit] if op.reset_after else from_reset[n, unit]
            candidate = te.tanh(present[n, 2 * units + unit] + recalled)
            return candidate + gate(0, n, unit) * (hidden[n, unit] - candidate)

        return [te.compute(state.shape, element, "hidden")]

    histories, last = te.scan(data.shape[1], [operands.view(5)], step, 1, op.reverse)
    return [*histories, *last]


def svdf(op: ops.Svdf, operands: Operands) -> list[te.Tensor]:
    (source, feature, time, _, memory), result = operands.formats, operands.result
    data, weights, decay, bias = (
        operands.view(n, name=name) for n, name in enumerate(["input", "weights", "decay", "bias"])
    )
    (batch, depth), (filters, length), units = data.shape, decay.shape, bias.size
    state, rank = operands.view(4, batch, filters, length, name="state"), filters // units
    k, r, t = te.reduce_axis(depth), te.reduce_axis(rank, "r"), te.reduce_axis(length, "t")

    def rescale(total: Expr, left: Format, right: Format, to: Format) -> Expr:
        if total.dtype == FLOAT32:
            return total
        return fixed.rescale(total, np.float32(left.scale) * np.float32(right.scale) / np.float32(to.scale))

    def newest(n: Expr, f: Expr, _: Expr) -> Expr:
        value = rescale(te.sum(source.centre(data[n, k]) * weights[f, k], k), source, feature, memory)
        if value.dtype == FLOAT32:
            return value
        # TFLM adds the zero point after saturating, so this may wrap.
        return (fixed.saturate(value, 8 * state.dtype.itemsize) + memory.zero_point).astype(state.dtype)

    older = te.compute((batch, filters, length - 1), lambda n, f, age: state[n, f, age + 1])
    following = te.concatenate([older, te.compute((batch, filters, 1), newest, schedule=tiled("f", filters, "_ k"))], 2)

    def element(n: Expr, unit: Expr) -> Expr:
        total = te.sum(memory.centre(following[n, unit * rank + r, t]) * decay[unit * rank + r, t], [r, t])
        return result.store(rescale(total + bias[unit], memory, time, result), op.clamp)

    return [te.compute((batch, units), element, "output", tiled("unit", units, "r t", 2)), following]
