"""Operators that take a state and give the next."""

import math
from collections.abc import Callable

import numpy as np

from tvmicro import graph, te
from tvmicro.graph import Array, ops
from tvmicro.kernels.generic import fixed, floats
from tvmicro.kernels.generic.operands import Format, Operands, tiled, widen
from tvmicro.kernels.generic.projection import can_project, project
from tvmicro.kernels.generic.weighted import Accumulator
from tvmicro.targets import Target
from tvmicro.te import Expr
from tvmicro.te.arithmetic import FLOAT32
from tvmicro.te.tensor import flattened

_GATE_SCALE = 2**-12


Reader = Callable[[Expr, Expr], Expr]


def _products(
    vectors: Reader, batch: int, source: graph.Tensor, weights: graph.Tensor, is_wide: bool, target: Target
) -> Reader:
    """Sums of products, by batch and by row of the weights."""
    rows, depth = weights.shape
    data, factors = Format.of(source), Format.of(weights)
    if batch == 1 and can_project(weights, target):
        vector = te.compute(depth, lambda k: data.centre(vectors(te.const(0, "int32"), k)).astype("int16"))
        total = project(vector, weights, is_wide, target)
        return lambda n, row: total(row)

    # Each tile's weights lie in the order in which they are read.
    tile = next(size for size in (8, 6, 4, 3, 2, 1) if rows % size == 0 and (size <= 4 or source.dtype == FLOAT32))
    matrix = te.constant(weights.value.reshape(-1, tile, depth).swapaxes(1, 2), name="weights")
    k, sized = te.reduce_axis(depth), fixed.wide if is_wide else widen

    def element(n: Expr, block: Expr, lane: Expr) -> Expr:
        return te.sum(sized(data.centre(vectors(n, k))) * sized(factors.centre(matrix[block, k, lane])), k)

    schedule = (te.Reorder("k lane"), te.Unroll("lane"))
    sums = flattened(te.compute((batch, rows // tile, tile), element, "sums", schedule))
    return lambda n, row: sums[n * rows + row]


def _gates(
    vectors: Reader, batch: int, source: graph.Tensor, weights: graph.Tensor, bias: Array, target: Target
) -> Reader:
    accumulator = Accumulator(source, weights, bias, _GATE_SCALE)
    totals = _products(vectors, batch, source, weights, accumulator.is_wide, target)
    return lambda n, row: accumulator.finish(totals(n, row), row)


def lstm(op: ops.Lstm, operands: Operands) -> list[te.Tensor]:
    source, weights, recurrent, bias, state, _ = operands.node.inputs
    data, (batch, units) = operands.view(0), state.shape
    arithmetic = _FloatCell(op) if source.dtype == FLOAT32 else _IntegerCell(op, *operands.formats[4:])

    def step(time: Expr, hidden: te.Tensor, cell: te.Tensor) -> list[te.Tensor]:
        present = _gates(lambda n, k: data[n, time, k], batch, source, weights, bias.value, operands.target)
        past = _gates(lambda n, k: hidden[n, k], batch, state, recurrent, np.zeros_like(bias.value), operands.target)
        gates = te.compute((batch, 4 * units), lambda n, row: arithmetic.gate(present(n, row), past(n, row)), "gates")

        def gate(number: int, n: Expr, unit: Expr) -> Expr:
            return gates[n, number * units + unit]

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
        return te.clip(
            floats.sigmoid(keep) * cell + floats.sigmoid(admit) * floats.tanh(candidate), -self.bound, self.bound
        )

    def hidden(self, cell: Expr, show: Expr) -> Expr:
        return floats.sigmoid(show) * floats.tanh(cell)


class _IntegerCell:
    """A gate is Q12 before its activation, and Q15 after."""

    def __init__(self, op: ops.Lstm, hidden: Format, cell: Format) -> None:
        self.bound = int(min(op.cell_clip / cell.scale, 32767)) if op.cell_clip else 32768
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
        shift, tripled = round(math.log2(self.scale / _GATE_SCALE)), 3 * widen(cell)
        argument = tripled << shift if shift >= 0 else (tripled + (1 << -shift - 1)) >> -shift
        return self.output.store(
            fixed.rescale(fixed.tanh16(argument) * fixed.sigmoid16(3 * widen(show)), 2**-30 / self.output.scale)
        )


def gru(op: ops.Gru, operands: Operands) -> list[te.Tensor]:
    source, weights, recurrent, bias, recurrent_bias, state = operands.node.inputs
    data, (batch, units) = operands.view(0), state.shape

    def from_hidden(vectors: Reader, rows: slice) -> Reader:
        part = graph.constant(recurrent.name, recurrent.value[rows])
        return _gates(vectors, batch, state, part, recurrent_bias.value[rows], operands.target)

    def step(time: Expr, hidden: te.Tensor) -> list[te.Tensor]:
        present = _gates(lambda n, k: data[n, time, k], batch, source, weights, bias.value, operands.target)
        past = from_hidden(lambda n, k: hidden[n, k], slice((2 + op.reset_after) * units))
        gates = te.compute((batch, 2 * units), lambda n, row: floats.sigmoid(present(n, row) + past(n, row)), "gates")
        reset = te.compute(state.shape, lambda n, unit: gates[n, units + unit] * hidden[n, unit], "reset")
        from_reset = from_hidden(lambda n, k: reset[n, k], slice(2 * units, None))

        def element(n: Expr, unit: Expr) -> Expr:
            recalled = gates[n, units + unit] * past(n, 2 * units + unit) if op.reset_after else from_reset(n, unit)
            candidate = floats.tanh(present(n, 2 * units + unit) + recalled)
            return candidate + gates[n, unit] * (hidden[n, unit] - candidate)

        return [te.compute(state.shape, element, "hidden")]

    histories, last = te.scan(data.shape[1], [operands.view(5)], step, 1, op.reverse)
    return [*histories, *last]


def svdf(op: ops.Svdf, operands: Operands) -> list[te.Tensor]:
    (source, feature, time, _, memory), result = operands.formats, operands.result
    data, decay, bias = operands.view(0), operands.view(2, name="decay"), operands.view(3, name="bias")
    batch, (filters, length), units = data.shape[0], decay.shape, bias.size
    state, rank = operands.view(4, batch, filters, length, name="state"), filters // units
    features = _products(
        lambda n, k: data[n, k], batch, operands.node.inputs[0], operands.node.inputs[1], False, operands.target
    )
    r, t = te.reduce_axis(rank, "r"), te.reduce_axis(length, "t")

    def rescale(total: Expr, left: Format, right: Format, to: Format) -> Expr:
        if total.dtype == FLOAT32:
            return total
        return fixed.rescale(total, left.scale * right.scale / to.scale)

    def newest(n: Expr, f: Expr, _: Expr) -> Expr:
        value = rescale(features(n, f), source, feature, memory)
        if value.dtype == FLOAT32:
            return value
        # TFLM adds the zero point after saturating, so this may wrap.
        return (fixed.saturate(value, 8 * state.dtype.itemsize) + memory.zero_point).astype(state.dtype)

    older = te.compute((batch, filters, length - 1), lambda n, f, age: state[n, f, age + 1])
    following = te.concatenate([older, te.compute((batch, filters, 1), newest)], 2)

    def element(n: Expr, unit: Expr) -> Expr:
        total = te.sum(memory.centre(following[n, unit * rank + r, t]) * decay[unit * rank + r, t], [r, t])
        return result.store(rescale(total + bias[unit], memory, time, result), op.clamp)

    return [tiled(te.compute((batch, units), element, "output"), size=2), following]
