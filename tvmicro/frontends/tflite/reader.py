"""Walks a subgraph's operators, and hands each to its converter."""

from collections.abc import Mapping
from dataclasses import replace

from tvmicro.errors import UsageError
from tvmicro.frontends.input_shapes import by_name
from tvmicro.frontends.tflite import tensors
from tvmicro.frontends.tflite.call import OPERATORS, OperatorCall
from tvmicro.frontends.tflite.complex import for_complex
from tvmicro.frontends.tflite.file import FileOperator
from tvmicro.frontends.tflite.scope import OpenSlice, Scope
from tvmicro.frontends.tflite.unknown import convert_unknown
from tvmicro.graph import Graph, Layer, State, Tensor, custom, limits, ops
from tvmicro.graph.shapes import Shape, require


def read(scope: Scope, name: str, input_shapes: Mapping[str, Shape]) -> Graph:
    inputs = _inputs(scope, input_shapes)
    results = convert_operators(scope)
    outputs: list[Tensor] = []
    states: list[State] = []
    with scope.assembler.converting(scope.assembler.layer):
        outputs = [results.get(index) or _result(scope, index) for index in scope.subgraph.outputs]
        states = scope.variables.states(scope.assembler)
    return scope.assembler.finish(name, inputs, outputs, states)


def convert_operators(scope: Scope) -> dict[int, Tensor]:
    """Returns the subgraph's outputs that they write, by their index in the file."""
    wanted = set(scope.subgraph.outputs)
    results: dict[int, Tensor] = {}
    for position, operator in enumerate(scope.subgraph.operators, scope.first_layer):
        name = scope.subgraph.tensors[operator.outputs[0]].name if operator.outputs else ""
        with scope.assembler.converting(Layer(position, operator.name, name)):
            _convert(scope, operator)
            results |= {index: _result(scope, index) for index in operator.outputs if index in wanted}
    return results


def _inputs(scope: Scope, given: Mapping[str, Shape]) -> list[Tensor]:
    shapes = by_name(given, [scope.subgraph.tensors[index].name for index in scope.subgraph.inputs])
    inputs = []
    for index in scope.subgraph.inputs:
        with scope.assembler.converting(Layer(0, "input", scope.subgraph.tensors[index].name)):
            tensor = scope.declared(index)
            shape = shapes.get(tensor.name, tensor.shape)
            if len(shape) != len(tensor.shape) or (tensor.name in shapes and min(shape, default=1) < 1):
                raise UsageError(
                    f"{shape} cannot replace the shape {tensor.shape} of the input {tensor.name!r}. "
                    f"Give {len(tensor.shape)} lengths of at least 1."
                )
            limits.check_tensor(tensor.name, shape, tensor.dtype)
            scope.trusts_shapes &= shape == tensor.shape
            inputs.append(scope.values.setdefault(index, replace(tensor, shape=shape)))
    return inputs


def _convert(scope: Scope, operator: FileOperator) -> None:
    call = OperatorCall(scope, operator)
    # A custom operator is never a builtin, whose names are in capitals.
    is_foreign = (operator.is_custom and operator.name.isupper()) or custom.replacement(operator.name)
    support = None if is_foreign else OPERATORS.get(operator.name)
    converted = for_complex(call, support.convert)(call) if support else convert_unknown(call)
    if isinstance(converted, OpenSlice):
        scope.open_slices |= dict.fromkeys(operator.outputs, converted)
        return
    results = [converted] if isinstance(converted, Tensor) else converted
    require(len(results) == len(operator.outputs), f"it has {len(operator.outputs)} outputs, not {len(results)}")
    for index, result, declared in zip(operator.outputs, results, call.outputs, strict=True):
        require(result.dtype == declared.dtype, f"it gives {result.dtype}, and the file says {declared.dtype}")
        if scope.knows_shape(index):
            require(result.size == declared.size, f"it gives {result.shape}, and the file says {declared.shape}")
            result = scope.assembler.reshape(result, declared.shape, declared.name)
        scope.values[index] = scope.assembler.relabel(result, declared.quantization)


def _result(scope: Scope, index: int) -> Tensor:
    """An output of the model, with the file's name and type."""
    declared = scope.declared(index)
    tensor = tensors.convert(scope.assembler, scope.value(index), declared)
    if tensor.name == declared.name:
        return tensor
    return scope.assembler.emit(ops.Reshape(), [tensor], tensor.shape, name=declared.name)
