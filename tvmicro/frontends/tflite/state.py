"""Resource variables, and the recurrent layers that keep variable tensors."""

from dataclasses import replace

import numpy as np
from tflite import ActivationFunctionType

from tvmicro.errors import UnsupportedError
from tvmicro.frontends.assembler import Refusal
from tvmicro.frontends.tflite.call import OperatorCall, converts
from tvmicro.frontends.tflite.layers import bias_for, weights_for
from tvmicro.frontends.tflite.reader import convert_operators
from tvmicro.frontends.tflite.scope import Scope
from tvmicro.graph import Quantization, Tensor, constant, ops
from tvmicro.graph.make import make_node
from tvmicro.graph.shapes import require

_STATE = "kept from run to run"
_LSTM_EXTRAS = {"peepholes": range(9, 12), "a projection": range(16, 18), "layer normalisation": range(20, 24)}


@converts("VAR_HANDLE", remark=_STATE)
def _handle(call: OperatorCall) -> Tensor:
    output = call.output
    call.scope.handles[call.operator.outputs[0]] = (call.options["Container"] or "", call.options["SharedName"])
    return call.graph.broadcast(constant(output.name, np.zeros((), np.int32)), output.shape)


def _key(call: OperatorCall) -> object:
    require(call.has(0) and call.operator.inputs[0] in call.scope.handles, "its first input is not a variable")
    return call.scope.handles[call.operator.inputs[0]]


@converts("READ_VARIABLE", remark=_STATE)
def _read(call: OperatorCall) -> Tensor:
    return call.scope.variables.read(_key(call), call.output)


@converts("ASSIGN_VARIABLE", remark=_STATE)
def _assign(call: OperatorCall) -> list[Tensor]:
    call.scope.variables.latest[_key(call)] = call.input(1)
    return []


@converts("CALL_ONCE", remark="gives variables their first values")
def _call_once(call: OperatorCall) -> list[Tensor]:
    scope, index = call.scope, call.options["InitSubgraphIndex"]
    require(scope.subgraph is scope.subgraphs[0] and 0 < index < len(scope.subgraphs), f"it calls subgraph {index}")
    call.graph.charge(4096 * len(scope.subgraphs[index].operators))
    initialiser = Scope(scope.subgraphs, index, call.graph)
    convert_operators(initialiser)
    values = initialiser.variables.latest
    if not all(value.is_constant for value in values.values()) or values.keys() & scope.variables.latest.keys():
        raise Refusal("it does more than give variables constant first values", "Initialise them with constants.")
    scope.variables.initial |= values
    return []


def _state(call: OperatorCall, position: int, shape: tuple[int, int]) -> Tensor:
    state = call.input(position)
    require(
        call.scope.subgraph.tensors[call.operator.inputs[position]].is_variable, f"{state.name!r} is not a variable"
    )
    return call.graph.reshape(state, shape)


def _keep(call: OperatorCall, position: int, following: Tensor) -> None:
    shaped = call.graph.reshape(following, call.input(position).shape)
    call.scope.variables.latest[call.scope.variable_key(call.operator.inputs[position])] = shaped


def _stack_gates(call: OperatorCall, gates: list[Tensor]) -> Tensor:
    """One tensor, with each gate's scale on each of its rows."""
    if not all(gate.is_constant for gate in gates):
        raise Refusal("its weights are computed at run time", "Export them as constants.")
    if any(gate.quantization and gate.quantization.axis is not None for gate in gates):
        raise Refusal("its weights have a scale for each channel", "Quantise them per tensor.")
    require(
        len({(gate.shape, gate.dtype, gate.quantization is None) for gate in gates}) == 1, "its gates differ in form"
    )
    stacked = call.graph.concat(gates, 0)
    if not stacked.quantization:
        return stacked
    call.graph.charge(32 * stacked.shape[0])
    rows = [gate for gate in gates for _ in range(gate.shape[0])]
    return replace(
        stacked, quantization=Quantization(tuple(g.scale for g in rows), tuple(g.zero_point for g in rows), 0)
    )


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM", "lstm", "tanh; no peepholes, projection, coupled gates or normalisation")
def _lstm(call: OperatorCall) -> Tensor:
    extras = [name for name, positions in _LSTM_EXTRAS.items() if any(map(call.has, positions))]
    if not call.has(1):
        extras.append("coupled input and forget gates")
    if call.options["DiagonalRecurrentTensors"]:
        extras.append("diagonal recurrent weights")
    if call.options["FusedActivationFunction"] != ActivationFunctionType.TANH:
        extras.append("an activation other than tanh")
    if extras:
        raise UnsupportedError(
            f"an LSTM with {extra} is not supported. Export it with unroll=True." for extra in extras
        )
    graph, data = call.graph, call.input(0)
    require(len(data.shape) == 3, f"its input has the shape {data.shape}, not three axes")
    order = (1, 0, 2) if call.options["TimeMajor"] else (0, 1, 2)
    data = graph.transpose(data, order)
    weights, recurrent = (_stack_gates(call, [weights_for(call, i + gate, data) for gate in range(4)]) for i in (1, 5))
    shape = (data.shape[0], weights.shape[0] // 4)
    bias = _stack_gates(call, [bias_for(call, 12 + gate, data, shape[1]) for gate in range(4)])
    inputs = [data, weights, recurrent, bias, _state(call, 18, shape), _state(call, 19, shape)]
    sequence, hidden, cell = graph.emit_all(ops.Lstm(max(call.options["CellClip"], 0)), *inputs)
    _keep(call, 18, hidden)
    _keep(call, 19, cell)
    return graph.transpose(sequence, order)


@converts("SVDF", "svdf", "in integers the fused activation is only the output's range, as in TFLM")
def _svdf(call: OperatorCall) -> Tensor:
    data, output = call.input(0), call.output
    feature, time, rank = weights_for(call, 1, data), weights_for(call, 2, data), call.options["Rank"]
    is_sound = len(data.shape) == len(time.shape) == 2 and rank > 0 and time.shape[0] % rank == 0
    require(is_sound, f"its rank, {rank}, does not suit data of {data.shape} and time weights of {time.shape}")
    bias = bias_for(call, 3, data, time.shape[0] // rank)
    inputs = [data, feature, time, bias, _state(call, 4, (data.shape[0], time.size))]
    op = ops.Svdf(ops.Clamp() if data.quantization else call.activation)
    result, following = call.graph.append(
        make_node(op, inputs, call.graph.layer, None, output.dtype, output.quantization)
    )
    _keep(call, 4, following)
    return result
