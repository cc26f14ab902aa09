"""Writes small .tflite files, and runs them in the oracles."""

from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


@dataclass(frozen=True)
class Value:
    """A tensor of the file."""

    index: int
    shape: tuple
    dtype: np.dtype
    scale: object
    zero_point: object


class Writer:
    """Options take the schema's names: `op("ADD", [a, b], c, "Add", fusedActivationFunction=1)`."""

    def __init__(self):
        self.model = schema.ModelT()
        self.model.version = 3
        self.model.buffers, self.model.operatorCodes, self.model.subgraphs = [schema.BufferT()], [], []
        self.inputs = []
        self.begin_subgraph()

    def begin_subgraph(self):
        self.subgraph = subgraph = schema.SubGraphT()
        subgraph.tensors, subgraph.operators, subgraph.inputs, subgraph.outputs = [], [], [], []
        self.model.subgraphs.append(subgraph)

    def tensor(self, shape, dtype="float32", scale=None, zero_point=0, axis=0, **fields):
        """`fields` are set on the schema's tensor: `name`, `type`, `isVariable`, `shapeSignature`."""
        entry, index = schema.TensorT(), len(self.subgraph.tensors)
        entry.name, entry.shape = f"t{index}", [int(length) for length in shape]
        entry.type = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        if scale is not None:
            entry.quantization = schema.QuantizationParametersT()
            entry.quantization.scale = np.atleast_1d(np.float32(scale))
            entry.quantization.zeroPoint = np.full(np.size(scale), zero_point, np.int64)
            entry.quantization.quantizedDimension = axis
        vars(entry).update(fields)
        self.subgraph.tensors.append(entry)
        return Value(index, tuple(entry.shape), np.dtype(dtype), scale, zero_point)

    def like(self, value, shape=None, **fields):
        return self.tensor(
            value.shape if shape is None else shape, value.dtype, value.scale, value.zero_point, **fields
        )

    def input(self, *arguments, **fields):
        self.inputs.append(self.tensor(*arguments, **fields))
        self.subgraph.inputs.append(self.inputs[-1].index)
        return self.inputs[-1]

    def constant(self, data, scale=None, zero_point=0, axis=0, **fields):
        """Python integers become int32."""
        data = data if isinstance(data, np.ndarray | np.generic) else np.int32(data)
        self.model.buffers.append(schema.BufferT())
        self.model.buffers[-1].data = np.frombuffer(data.tobytes(), np.uint8)
        shape = fields.pop("shape", data.shape)
        return self.tensor(shape, data.dtype, scale, zero_point, axis, buffer=len(self.model.buffers) - 1, **fields)

    def op(self, name, inputs, outputs, options=None, **fields):
        """An input that is None is left out. A name that the schema lacks is a custom operator."""
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.version = 2 if name == "BROADCAST_TO" else 1  # LiteRT has no first version of it
        code.customCode = name if code.builtinCode == schema.BuiltinOperator.CUSTOM else None
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs = [-1 if value is None else value.index for value in inputs]
        operator.outputs = [value.index for value in _several(outputs)]
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")()
        table = vars(operator.builtinOptions if options else operator)
        assert fields.keys() <= table.keys()
        table.update(fields)
        self.model.operatorCodes.append(code)
        self.subgraph.operators.append(operator)
        return outputs

    def finish(self, outputs):
        self.model.subgraphs[0].outputs = [value.index for value in _several(outputs)]
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def _several(values):
    return [values] if isinstance(values, Value) else values


def run_tflm(content, runs):
    """Each run is a list of input arrays, and gives a list of output arrays. State carries over."""
    from tflite_micro.python.tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(content, arena_size=1 << 22)
    count = schema.Model.GetRootAs(content).Subgraphs(0).OutputsLength()
    results = []
    for inputs in runs:
        for index, array in enumerate(inputs):
            interpreter.set_input(array, index)
        interpreter.invoke()
        results.append([interpreter.get_output(index).copy() for index in range(count)])
    return results


def run_litert(content, runs):
    """As `run_tflm`, with LiteRT's reference kernels."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    for details, array in zip(interpreter.get_input_details(), runs[0], strict=True):
        interpreter.resize_tensor_input(details["index"], array.shape)
    interpreter.allocate_tensors()
    results = []
    for inputs in runs:
        for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        results.append([interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()])
    return results
