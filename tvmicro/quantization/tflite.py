"""TFLite files, by ai-edge-quantizer."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from tvmicro.errors import UsageError
from tvmicro.extras import extra
from tvmicro.graph import Array, Graph
from tvmicro.quantization.base import Calibration, Precision, Quantizer, Recipe

with extra("quantize", "quantising a TFLite model"):
    import ai_edge_quantizer
    from ai_edge_litert import interpreter as litert
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.tools import flatbuffer_utils
    from ai_edge_quantizer.qtyping import TFLOperationName as Operators
    from ai_edge_quantizer.quantizer import AlgorithmName

_BITS = {"int8": 8, "int16": 16}
_CHANNEL_AXES = {
    schema.BuiltinOperator.CONV_2D: 0,
    schema.BuiltinOperator.DEPTHWISE_CONV_2D: 3,
    schema.BuiltinOperator.FULLY_CONNECTED: 0,
}
_MOST_BIAS = 2**30  # in steps, which leaves as many for the sum


def _scopes(names: Iterable[str]) -> str:
    """The library knows an operator by its outputs' names, each with a semicolon after it."""
    return f"^({'|'.join(map(re.escape, names))});"


def _parsed(content: bytes) -> Any:
    """An operator's number has two fields. Old files have only the first, and the library uses only the other."""
    file = flatbuffer_utils.convert_bytearray_to_object(bytearray(content))
    for code in file.operatorCodes:
        code.builtinCode = max(code.builtinCode, code.deprecatedBuiltinCode)
        code.deprecatedBuiltinCode = min(code.builtinCode, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    file.signatureDefs = file.signatureDefs or []
    return file


def _name_uniquely(file: Any) -> None:
    """Without semicolons, so that no name is the start of another's scope. The model's ends keep theirs if they can."""
    main, taken = file.subgraphs[0], {b""}
    ends = [main.tensors[index] for index in dict.fromkeys([*main.inputs, *main.outputs])]
    inner = [tensor for subgraph in file.subgraphs for tensor in subgraph.tensors if tensor not in ends]
    for number, tensor in enumerate([*ends, *inner]):
        name = tensor.name or b""
        tensor.name = name if tensor in ends else name.partition(b";")[0]
        while tensor.name in taken:
            tensor.name += b"_%d" % number
        taken.add(tensor.name)


class TfliteQuantizer(Quantizer):
    library = "ai-edge-quantizer"

    def __init__(self, path: Path, model: Graph, calibration: Calibration, folder: Path) -> None:
        file = _parsed(path.read_bytes())
        tensors = [tensor for subgraph in file.subgraphs for tensor in subgraph.tensors]
        if any(tensor.type in (schema.TensorType.INT8, schema.TensorType.FLOAT16) for tensor in tensors):
            raise UsageError(f"{path} has quantised or float16 weights. Convert it again without any optimizations.")
        _name_uniquely(file)
        main = file.subgraphs[0]
        self._inputs, self._outputs = ([main.tensors[n].name.decode() for n in x] for x in (main.inputs, main.outputs))
        self._inner = [tensor.name.decode() for subgraph in file.subgraphs[1:] for tensor in subgraph.tensors]
        self._activations = {int(n) for operator in main.operators for n in operator.outputs} | set(
            map(int, main.inputs)
        )
        self.prepared = bytes(flatbuffer_utils.convert_object_to_bytearray(file))
        self._ranges = self._calibrate(model, calibration)

    def _calibrate(self, model: Graph, calibration: Calibration) -> dict[str, dict[str, Array]]:
        """The least and the largest values. The library's own moving average would forget all but the last class."""
        interpreter = litert.Interpreter(
            model_content=self.prepared,
            experimental_preserve_all_tensors=True,
            experimental_op_resolver_type=litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        )
        inputs = [details["index"] for details in interpreter.get_input_details()]
        for index, tensor in zip(inputs, model.inputs, strict=True):
            interpreter.resize_tensor_input(index, tensor.shape)
        interpreter.allocate_tensors()
        watched = [d for d in interpreter.get_tensor_details() if d["index"] in self._activations]
        bounds = {d["index"]: (np.float32(0), np.float32(0)) for d in watched if d["dtype"] == np.float32}
        for sample in calibration.samples():
            if calibration.resets:
                interpreter.reset_all_variables()
            for index, values in zip(inputs, sample, strict=True):
                interpreter.set_tensor(index, values)
            interpreter.invoke()
            for index, (low, high) in bounds.items():
                try:
                    values = interpreter.get_tensor(index)
                except ValueError:  # a loop gives no memory to a result that nothing reads
                    continue
                finite = np.abs(values) < np.finfo(np.float32).max  # a mask's infinities are no part of a range
                bounds[index] = values.min(initial=low, where=finite), values.max(initial=high, where=finite)
        return {
            d["name"]: {end: np.full([1] * len(d["shape"]), x) for end, x in zip(("min", "max"), found, strict=True)}
            for d in watched
            if (found := bounds.get(d["index"]))
        }

    def _with_room_for_biases(self, recipe: Recipe) -> bytearray:
        """A bias is counted in steps of the input times the weights, and the library lets it overflow.

        Training leaves channels whose weights are all but zero. One weight of each is raised a trifle, so that it fits.
        """
        file = _parsed(self.prepared)
        main = file.subgraphs[0]
        for operator in main.operators:
            axis = _CHANNEL_AXES.get(file.operatorCodes[operator.opcodeIndex].builtinCode)
            if axis is None or len(operator.inputs) < 3 or min(operator.inputs) < 0:
                continue
            data, weights, bias = (main.tensors[index] for index in operator.inputs)
            contents = [file.buffers[tensor.buffer].data for tensor in (weights, bias)]
            bits = _BITS.get(recipe.activations(main.tensors[operator.outputs[0]].name.decode()))
            bounds = self._ranges.get(data.name.decode())
            if bits and bounds and all(content is not None for content in contents):
                values, biases = (np.frombuffer(bytes(content), np.float32).copy() for content in contents)
                channels = np.moveaxis(values.reshape(weights.shape), axis, 0)
                step = (bounds["max"] - bounds["min"]).item() / 2**bits or np.inf
                least = 127 * np.abs(biases) / (step * _MOST_BIAS)
                for channel in np.flatnonzero(np.abs(channels).reshape(len(least), -1).max(axis=1) < least):
                    channels[channel].flat[0] = least[channel]
                file.buffers[weights.buffer].data = values.view(np.uint8)
        return bytearray(flatbuffer_utils.convert_object_to_bytearray(file))

    def write(self, recipe: Recipe) -> bytes:
        quantizer = ai_edge_quantizer.Quantizer(self._with_room_for_biases(recipe))

        def add(scope: str, operator: Any, precision: Precision) -> None:
            if precision == "float32":
                quantizer.update_quantization_recipe(scope, operator, algorithm_key=AlgorithmName.NO_QUANTIZE)
            elif precision == "int4":
                quantizer.add_static_config(scope, operator, _BITS[recipe.usual], 4)
            else:
                quantizer.add_static_config(scope, operator, _BITS[precision], 8)

        add(".*", Operators.ALL_SUPPORTED, recipe.usual)
        for name, precision in recipe.exceptions.items():
            add(_scopes([name]), Operators.ALL_SUPPORTED, precision)
        for scope, operator, names in (("^", Operators.INPUT, self._inputs), ("$", Operators.OUTPUT, self._outputs)):
            add(scope, operator, "int8" if {recipe.activations(name) for name in names} == {"int8"} else "int16")
        if self._inner:  # nothing shows the ranges inside a loop
            add(_scopes(self._inner), Operators.ALL_SUPPORTED, "float32")
        ranges = {name: dict(bounds) for name, bounds in self._ranges.items()}  # which the library changes
        result = quantizer.quantize(ranges, enable_progress_bar=False, enable_progress_report=False)
        return bytes(flatbuffer_utils.convert_object_to_bytearray(_parsed(result.quantized_model)))

    def why_float(self, recipe: Recipe, name: str) -> str:
        if name in self._inner:
            return "it is inside a loop or a branch; unroll that to quantise it"
        return f"{self.library} has no {recipe.activations(name)} form of it"
