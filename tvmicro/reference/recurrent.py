"""Operators that take a state and return the next."""

import math

import numpy as np

from tvmicro.graph import Array, Node, Tensor, ops
from tvmicro.reference.activations import sigmoid
from tvmicro.reference.quantized import centred, rescale, saturate, scales, store, wrap
from tvmicro.reference.transcendental import sigmoid16, tanh16
from tvmicro.reference.weighted import rescale_sums


def _steps(data: Array, reverse: bool) -> range:
    return range(data.shape[1])[:: -1 if reverse else 1]


def lstm(
    op: ops.Lstm, node: Node, data: Array, weights: Array, recurrent: Array, bias: Array, hidden: Array, cell: Array
) -> tuple[Array, Array, Array]:
    step = _float_lstm_step if data.dtype.kind == "f" else _integer_lstm_step
    sequence = np.empty(node.output.shape, node.output.dtype)
    weights, recurrent = (
        centred(w, t).astype(np.float64) for w, t in ((weights, node.inputs[1]), (recurrent, node.inputs[2]))
    )
    from_inputs = centred(data, node.inputs[0]) @ weights.T
    for time in _steps(data, op.reverse):
        hidden, cell = step(op, node, from_inputs[:, time], centred(hidden, node.inputs[4]) @ recurrent.T, bias, cell)
        sequence[:, time] = hidden
    return sequence, hidden, cell


def _float_lstm_step(
    op: ops.Lstm, node: Node, from_input: Array, from_hidden: Array, bias: Array, cell: Array
) -> tuple[Array, Array]:
    admit, keep, candidate, emit = np.split(from_input + from_hidden + bias, 4, axis=1)
    cell = sigmoid(keep) * cell + sigmoid(admit) * np.tanh(candidate)
    if op.cell_clip:
        cell = np.clip(cell, -op.cell_clip, op.cell_clip)
    return sigmoid(emit) * np.tanh(cell), cell


def _integer_lstm_step(
    op: ops.Lstm, node: Node, from_input: Array, from_hidden: Array, bias: Array, cell: Array
) -> tuple[Array, Array]:
    """Gates are Q12 before their activations and Q15 after."""
    source, weights, recurrent, _, hidden_state, cell_state = node.inputs

    def to_gate(sums: Array, bias: Array, data: Tensor, matrix: Tensor) -> Array:
        return saturate(rescale_sums(sums, bias, data.scale * scales(matrix) * 4096), 16)

    gates = to_gate(from_input, bias, source, weights) + to_gate(from_hidden, bias * 0, hidden_state, recurrent)
    admit, keep, candidate, emit = np.split(3 * saturate(gates, 16), 4, axis=1)
    kept = saturate(rescale(sigmoid16(keep) * cell, 2**-15), 16)
    admitted = saturate(rescale(sigmoid16(admit) * tanh16(candidate), 2**-30 / cell_state.scale), 16)
    cell = saturate(kept + admitted, 16)
    if op.cell_clip:
        bound = int(min(op.cell_clip / cell_state.scale, 32767))
        cell = np.clip(cell, -bound, bound)
    shift = 12 + round(math.log2(cell_state.scale))
    squashed = tanh16(3 * cell << shift if shift >= 0 else (3 * cell + (1 << -shift - 1)) >> -shift)
    return store(rescale(squashed * sigmoid16(emit), 2**-30 / hidden_state.scale), hidden_state), cell


def gru(
    op: ops.Gru,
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

    for time in _steps(data, op.reverse):
        (update, reset, candidate), past = np.split(from_inputs[:, time], 3, axis=1), from_hidden(hidden)
        update, reset = sigmoid(update + past[0]), sigmoid(reset + past[1])
        candidate = np.tanh(candidate + (reset * past[2] if op.reset_after else from_hidden(reset * hidden)[2]))
        sequence[:, time] = hidden = (1 - update) * candidate + update * hidden
    return sequence, hidden


def svdf(
    op: ops.Svdf, node: Node, data: Array, feature_weights: Array, time_weights: Array, bias: Array, state: Array
) -> tuple[Array, Array]:
    source, feature, time, _, memory = node.inputs
    is_float = data.dtype.kind == "f"

    features = centred(data, source) @ centred(feature_weights, feature).T
    if not is_float:
        # TFLM saturates first and adds the zero point after, which may wrap.
        features = saturate(rescale(features, source.scale * feature.scale / memory.scale), 8 * state.itemsize)
        features = features + memory.zero_point
    history = state.reshape(len(data), *time_weights.shape)
    history = np.concatenate([history[..., 1:], features[..., None].astype(state.dtype)], axis=2)
    sums = (centred(history, memory) * time_weights).reshape(len(data), len(bias), -1).sum(2) + bias
    if not is_float:
        sums = rescale(wrap(sums), memory.scale * time.scale / node.output.scale)
    return store(sums, node.output, op.clamp), history
