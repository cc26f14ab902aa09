"""Activations, arithmetic, changes of type, and reductions."""

from collections.abc import Callable
from functools import reduce
from typing import Any, Literal

import numpy as np

from tvmicro.frontends import composites
from tvmicro.frontends.assembler import Refusal
from tvmicro.frontends.tflite import tensors
from tvmicro.frontends.tflite.call import OperatorCall, converts
from tvmicro.graph import Quantization, Tensor, ops
from tvmicro.graph.shapes import axis_of


def _kinds(names: str, **renamed: str) -> dict[str, Any]:
    return {name: name.lower() for name in names.split()} | renamed


_UNARY = _kinds(
    "ABS CEIL COS EXP FLOOR HARD_SWISH LOG NEG ROUND RSQRT SIGN SIN SQRT TANH", LOGISTIC="sigmoid", LOGICAL_NOT="not"
)
_CLAMPS = {"RELU": ops.Clamp(0), "RELU_N1_TO_1": ops.Clamp(-1, 1), "RELU_0_TO_1": ops.Clamp(0, 1)}
_BINARY = _kinds("ADD DIV FLOOR_DIV FLOOR_MOD MUL POW PRELU SQUARED_DIFFERENCE SUB", LOGICAL_AND="and", LOGICAL_OR="or")
_COMPARE = _kinds("EQUAL NOT_EQUAL LESS LESS_EQUAL", GREATER="less", GREATER_EQUAL="less_equal")
_REDUCE = _kinds("MEAN SUM", REDUCE_PROD="prod", REDUCE_MAX="max", REDUCE_MIN="min", REDUCE_ANY="max", REDUCE_ALL="min")
_SUM_TYPES = "float32, int8, int32 and int64"
_SUM_FINENESS = 1 << 19


def _unary(call: OperatorCall) -> Tensor:
    return call.emit(ops.Unary(_UNARY[call.operator.name]), [call.input(0)])


@converts(" ".join(_CLAMPS), "clamp")
def _clamp(call: OperatorCall) -> Tensor:
    return call.emit(ops.Unary("clamp", clamp=_CLAMPS[call.operator.name]), [call.input(0)])


@converts("RELU6", "clamp", "does not rescale, as in TFLM")
def _relu6(call: OperatorCall) -> Tensor:
    return call.graph.emit(ops.Unary("clamp", clamp=ops.Clamp(0, 6)), [call.input(0)])


@converts("ELU", "elu")
def _elu(call: OperatorCall) -> Tensor:
    return call.emit(ops.Unary("elu", 1.0), [call.input(0)])


@converts("LEAKY_RELU", "leaky_relu")
def _leaky_relu(call: OperatorCall) -> Tensor:
    return call.emit(ops.Unary("leaky_relu", call.options["Alpha"]), [call.input(0)])


@converts("GELU", "gelu", "exact or approximate")
def _gelu(call: OperatorCall) -> Tensor:
    return call.emit(ops.Unary("gelu_tanh" if call.options["Approximate"] else "gelu"), [call.input(0)])


@converts("SQUARE", "mul")
def _square(call: OperatorCall) -> Tensor:
    return call.emit(ops.Binary("mul"), [call.input(0)] * 2)


def _binary(call: OperatorCall) -> Tensor:
    return call.emit(ops.Binary(_BINARY[call.operator.name], call.activation), call.inputs)


@converts("MAXIMUM MINIMUM", "maximum")
def _extreme(call: OperatorCall) -> Tensor:
    op = ops.Binary("maximum" if call.operator.name == "MAXIMUM" else "minimum")
    return call.emit(op, [call.as_output(tensor) for tensor in call.inputs])


def _sum_of(call: OperatorCall, inputs: list[Tensor], add_up: Callable[[list[Tensor]], Tensor]) -> Tensor:
    """In int8 the steps are added in 32 bits. As in TFLM, the total starts from a stored 0, not from a real one."""
    graph, data = call.graph, inputs[0]
    if not data.quantization:
        return add_up(inputs)
    if len({(tensor.dtype, tensor.quantization) for tensor in inputs}) > 1 or data.dtype != np.int8:
        raise Refusal("its quantised inputs must be int8, all with one scale and zero point", "Keep it in float32.")

    def with_number(kind: Literal["sub", "mul"], tensor: Tensor, number: int) -> Tensor:
        return graph.emit(ops.Binary(kind), [tensor, graph.constant(number, np.int32)])

    steps = [with_number("sub", graph.emit(ops.Cast(), [t], dtype=np.int32), data.zero_point) for t in inputs]
    total = with_number("mul", with_number("sub", add_up(steps), data.zero_point), _SUM_FINENESS)
    return call.emit(ops.Convert(), [graph.relabel(total, Quantization((data.scale / _SUM_FINENESS,), (0,)))])


@converts("ADD_N", remark=_SUM_TYPES)
def _add_n(call: OperatorCall) -> Tensor:
    def add(total: Tensor, tensor: Tensor) -> Tensor:
        return call.graph.emit(ops.Binary("add"), [total, tensor])

    return _sum_of(call, call.inputs, lambda terms: reduce(add, terms))


def _compare(call: OperatorCall) -> Tensor:
    name = call.operator.name
    return call.emit(ops.Compare(_COMPARE[name]), call.inputs[:: -1 if name.startswith("GREATER") else 1])


@converts("SELECT SELECT_V2", "select")
def _select(call: OperatorCall) -> Tensor:
    condition, chosen, other = call.input(0), call.as_output(call.input(1)), call.as_output(call.input(2))
    if call.operator.name == "SELECT" and len(condition.shape) == 1:  # it chooses along the first axis
        condition = call.graph.reshape(condition, condition.shape + (1,) * (len(chosen.shape) - 1))
    return call.emit(ops.Select(), [condition, chosen, other])


@converts("QUANTIZE DEQUANTIZE", "convert", "also float16 constants")
def _convert(call: OperatorCall) -> Tensor:
    return tensors.convert(call.graph, call.input(0), call.output)


@converts("CAST", "cast")
def _cast(call: OperatorCall) -> Tensor:
    graph, data, output = call.graph, call.input(0), call.output
    source, declared = call.scope.declared(call.operator.inputs[0]), call.scope.declared(call.operator.outputs[0])
    if tensors.is_legacy(source):
        data = tensors.convert(graph, data, source)
    if data.dtype != declared.dtype:
        data = graph.emit(ops.Cast(), [data], dtype=declared.dtype)
    return tensors.convert(graph, graph.relabel(data, declared.quantization), output)


def _reduce(call: OperatorCall) -> Tensor:
    data, kind = call.input(0), _REDUCE[call.operator.name]
    axes = tuple(sorted({axis_of(axis, len(data.shape)) for axis in call.integers(1)} if data.shape else ()))
    if not axes:
        return tensors.convert(call.graph, data, call.output)
    dropped = [length for axis, length in enumerate(data.shape) if axis not in axes]
    shape = None if call.options["KeepDims"] else dropped
    if kind in ("max", "min"):
        return tensors.convert(call.graph, call.graph.emit(ops.Reduce(kind, axes), [data], shape), call.output)
    return call.emit(ops.Reduce(kind, axes), [data], shape)


@converts("ARG_MAX ARG_MIN", "argmax")
def _arg_extreme(call: OperatorCall) -> Tensor:
    data = call.input(0)
    axis = axis_of(call.integers(1, 1)[0], len(data.shape))
    op = ops.Reduce("argmax" if call.operator.name == "ARG_MAX" else "argmin", (axis,))
    return call.graph.emit(op, [data], data.shape[:axis] + data.shape[axis + 1 :], dtype=call.output.dtype)


@converts("CUMSUM", remark=_SUM_TYPES)
def _cumulative_sum(call: OperatorCall) -> Tensor:
    data, options = call.input(0), call.options
    axis = axis_of(call.integers(1, 1)[0], len(data.shape))
    way = {"exclusive": options["Exclusive"], "reverse": options["Reverse"]}
    return _sum_of(call, [data], lambda terms: composites.cumulative_sum(call.graph, terms[0], axis, **way))


@converts("SOFTMAX", "softmax")
def _softmax(call: OperatorCall) -> Tensor:
    return call.emit(ops.Softmax(call.options["Beta"]), [call.input(0)])


@converts("LOG_SOFTMAX", "log_softmax")
def _log_softmax(call: OperatorCall) -> Tensor:
    return call.emit(ops.Softmax(log=True), [call.input(0)])


@converts("L2_NORMALIZATION", "normalize", "no fused activation")
def _normalize(call: OperatorCall) -> Tensor:
    if call.activation != ops.Clamp():
        raise Refusal("it has a fused activation", "Make the activation a layer of its own.")
    return call.emit(ops.Normalize(), [call.input(0)])


for _table, _converter in ((_UNARY, _unary), (_BINARY, _binary), (_COMPARE, _compare), (_REDUCE, _reduce)):
    for _name, _kind in _table.items():
        converts(_name, _kind)(_converter)
