"""RNN, GRU and LSTM."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tvmicro.frontends.assembler import Refusal
from tvmicro.frontends.onnx.assembler import OnnxAssembler
from tvmicro.frontends.onnx.operators.registry import converts, known, one_of
from tvmicro.graph import Tensor, limits, ops
from tvmicro.graph.shapes import require


@dataclass(frozen=True)
class _Direction:
    """One direction's share of a node's inputs, with the batch first."""

    data: Tensor
    weights: Tensor
    recurrent_weights: Tensor
    bias: Tensor
    recurrent_bias: Tensor
    states: Sequence[Tensor]
    reverse: bool


# Gives the hidden state of every step, as (batch, time, units), and then each state after the last step.
Sweep = Callable[[_Direction], Sequence[Tensor]]


@converts("LSTM", remark="default activations; no peepholes, clip or sequences of different lengths")
def lstm(
    g: OnnxAssembler,
    x: Tensor,
    weights: Tensor,
    recurrent_weights: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activations: Sequence[str] = (),
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
) -> list[Tensor]:
    _only_activations(activations, ["Sigmoid", "Tanh", "Tanh"])
    one_of("input_forget", input_forget, 0)
    if peepholes and (not peepholes.is_constant or peepholes.value.any()):
        raise Refusal("peepholes are not implemented")

    def reordered(gates: Tensor) -> Tensor:  # from input, output, forget, cell
        return g.take(gates, np.arange(gates.shape[0]).reshape(4, -1)[[0, 2, 3, 1]].ravel(), 0)

    def sweep(way: _Direction) -> Sequence[Tensor]:
        parameters = map(reordered, (way.weights, way.recurrent_weights, g.add(way.bias, way.recurrent_bias)))
        return g.emit_all(ops.Lstm(reverse=way.reverse), way.data, *parameters, *way.states)

    parameters = (weights, recurrent_weights, biases)
    return _run(g, sweep, x, parameters, lengths, [hidden, cell], direction, hidden_size, layout)


@converts("GRU", remark="default activations; no clip or sequences of different lengths")
def gru(
    g: OnnxAssembler,
    x: Tensor,
    weights: Tensor,
    recurrent_weights: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    activations: Sequence[str] = (),
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Tensor]:
    _only_activations(activations, ["Sigmoid", "Tanh"])

    def sweep(way: _Direction) -> Sequence[Tensor]:
        op = ops.Gru(bool(linear_before_reset), way.reverse)
        return g.emit_all(op, way.data, way.weights, way.recurrent_weights, way.bias, way.recurrent_bias, *way.states)

    return _run(g, sweep, x, (weights, recurrent_weights, biases), lengths, [hidden], direction, hidden_size, layout)


@converts("RNN", remark="Tanh or Relu; unrolled; no clip or sequences of different lengths")
def rnn(
    g: OnnxAssembler,
    x: Tensor,
    weights: Tensor,
    recurrent_weights: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    activations: Sequence[str] = (),
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Tensor]:
    rectified = list(activations[:1]) == ["Relu"]
    _only_activations(activations, ["Relu" if rectified else "Tanh"])
    activation = ops.Unary("clamp", clamp=ops.Clamp(low=0)) if rectified else ops.Unary("tanh")

    def sweep(way: _Direction) -> Sequence[Tensor]:
        projected = g.add(g.dense(way.data, way.weights), g.add(way.bias, way.recurrent_bias))
        batch, time, units = projected.shape
        limits.require_within(4 * time, limits.NODES, "the number of operators, once unrolled,")
        state, order = g.reshape(way.states[0], (batch, 1, units)), -1 if way.reverse else 1
        steps = []
        for step in range(time)[::order]:
            total = g.add(g.slice(projected, {1: range(step, step + 1)}), g.dense(state, way.recurrent_weights))
            state = g.apply(activation, total)
            steps.append(state)
        return g.concat(steps[::order], 1), g.reshape(state, (batch, units))

    return _run(g, sweep, x, (weights, recurrent_weights, biases), lengths, [hidden], direction, hidden_size, layout)


def _only_activations(activations: Sequence[str], implemented: list[str]) -> None:
    if [name.capitalize() for name in activations] not in ([], implemented, implemented * 2):
        raise Refusal(f"the activations {list(activations)} are not implemented", f"Use {implemented}.")


def _run(
    g: OnnxAssembler,
    sweep: Sweep,
    x: Tensor,
    parameters: tuple[Tensor, Tensor, Tensor | None],
    lengths: Tensor | None,
    initial: Sequence[Tensor | None],
    direction: str,
    hidden_size: int | None,
    layout: int,
) -> list[Tensor]:
    one_of("direction", direction, "forward", "reverse", "bidirectional")
    one_of("layout", layout, 0, 1)
    weights, recurrent_weights, biases = parameters
    count, gates, units = recurrent_weights.shape
    require(hidden_size in (None, units), "hidden_size is not that of its weights")
    require(count == 1 + (direction == "bidirectional"), "its weights are for another number of directions")
    data = x if layout else g.move_axis(x, 0, 1)
    batch, time, _ = data.shape
    if lengths and (known(lengths, "sequence lengths") != time).any():
        raise Refusal("sequences shorter than the input are not implemented", "Export the model without packing them.")
    zero = g.scalar(0, x)
    biases = g.reshape(biases, (count, 2, gates)) if biases else g.broadcast(zero, (count, 2, gates))

    def share(tensor: Tensor, index: int, axis: int = 0) -> Tensor:
        return g.take(tensor, np.array(index), axis)

    sweeps = []
    for index in range(count):
        states = [share(state, index, layout) if state else g.broadcast(zero, (batch, units)) for state in initial]
        bias, recurrent_bias = (share(share(biases, index), half) for half in (0, 1))
        reverse = direction == "reverse" or index == 1
        own = share(weights, index), share(recurrent_weights, index)
        sweeps.append(sweep(_Direction(data, *own, bias, recurrent_bias, states, reverse)))
    steps, *finals = (g.concat(ways, len(ways[0].shape) - 1) for ways in zip(*sweeps, strict=True))
    steps = g.reshape(steps, (batch, time, count, units))
    finals = [g.reshape(final, (batch, count, units)) for final in finals]
    if layout:
        return [steps, *finals]
    return [g.move_axis(steps, 0, 2), *(g.move_axis(final, 0, 1) for final in finals)]
