"""ONNX files, by onnxruntime."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tvmicro.errors import UsageError
from tvmicro.extras import extra
from tvmicro.graph import Array, Graph
from tvmicro.quantization.base import Calibration, Quantizer, Recipe

with extra("quantize", "quantising an ONNX model"):
    import onnxruntime
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quant_pre_process, quantize_static
    from onnxruntime.quantization.registry import QDQRegistry, QLinearOpsRegistry

_LEAST_OPSET = 13  # with a scale for each channel
_INT4_OPSET = 21
_ERRORS_ONLY = 3
_TYPES = {"int8": QuantType.QInt8, "int16": QuantType.QInt16}
# Beyond the library's own choice, those for which tvmicro has integer kernels, and less those for which it has none.
_MORE = {"Sub", "Tanh", "HardSwish", "ReduceMean", "ReduceSum", "ReduceMax", "GlobalMaxPool", "PRelu"}
_FEWER = {"InstanceNormalization", "LayerNormalization"}
# The outputs' ranges that the integer kernels dictate. In int16, all go from -1 to 1.
_FIXED = {"Softmax": (1 / 256, -128), "Sigmoid": (1 / 256, -128), "Tanh": (1 / 128, 0)}


class _Reader(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, names: list[str], calibration: Calibration) -> None:
        self._feeds = (dict(zip(names, sample, strict=True)) for sample in calibration.samples())

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def _modernised(file: onnx.ModelProto, least_opset: int) -> onnx.ModelProto:
    """Old exporters list the weights among the inputs, and such a weight counts as one that may change."""
    weights = {tensor.name for tensor in file.graph.initializer}
    inputs = [value for value in file.graph.input if value.name not in weights]
    opset = max(entry.version for entry in file.opset_import if entry.domain in ("", "ai.onnx"))
    file = file if opset >= least_opset else onnx.version_converter.convert_version(file, least_opset)
    file.ir_version = max(file.ir_version, onnx.helper.find_min_ir_version_for(file.opset_import, ignore_unknown=True))
    del file.graph.input[:]
    file.graph.input.extend(inputs)
    return file


def _flatten_biases(graph: onnx.GraphProto) -> None:
    """The library fails on one of (1, N), which its own preparation makes."""
    biases = {name for node in graph.node if node.op_type == "Gemm" for name in node.input[2:]}
    for tensor in graph.initializer:
        if tensor.name in biases and len(tensor.dims) == 2 and tensor.dims[0] == 1:
            del tensor.dims[0]
    del graph.value_info[:]


def _rename(graph: onnx.GraphProto, old: str, new: str) -> None:
    for names in (names for node in graph.node for names in (node.input, node.output)):
        names[:] = [new if name == old else name for name in names]


def _with_integer_ends(file: onnx.ModelProto) -> onnx.ModelProto:
    """Drops the first quantising and the last dequantising. The scales stay with their other halves."""
    graph, types = file.graph, {tensor.name: tensor.data_type for tensor in file.graph.initializer}
    outputs = [value.name for value in graph.output]
    for value in graph.input:
        readers = [node for node in graph.node if value.name in node.input]
        if [node.op_type for node in readers] == ["QuantizeLinear"] and value.name not in outputs:
            graph.node.remove(node := readers[0])
            _rename(graph, node.output[0], value.name)
            value.type.tensor_type.elem_type = types[node.input[2]]
    for value in graph.output:
        users = [node for node in graph.node if value.name in (*node.input, *node.output)]
        stored = users[0].input[0] if [node.op_type for node in users] == ["DequantizeLinear"] else None
        if stored and any(stored in node.output for node in graph.node) and stored not in outputs:
            graph.node.remove(node := users[0])
            _rename(graph, stored, value.name)
            value.type.tensor_type.elem_type = types[node.input[2]]
    del graph.value_info[:]
    return file


class OnnxQuantizer(Quantizer):
    library = "onnxruntime"

    def __init__(self, path: Path, model: Graph, calibration: Calibration, folder: Path) -> None:
        onnxruntime.set_default_logger_severity(_ERRORS_ONLY)
        self._calibration, self._float, self._result = calibration, folder / "float.onnx", folder / "result.onnx"
        file = onnx.load_model(path, "protobuf")
        if any("Quantize" in node.op_type or "QLinear" in node.op_type for node in file.graph.node):
            raise UsageError(f"{path} is quantised already. Give the float model.")
        onnx.save(_modernised(file, _LEAST_OPSET), self._result)
        quant_pre_process(self._result, self._float, skip_symbolic_shape=True)  # which folds batch normalisations
        file, taken = onnx.load(self._float), {""}
        for node in file.graph.node:
            while node.name in taken:
                node.name += node.output[0] or node.op_type
            taken.add(node.name)
        _flatten_biases(file.graph)
        self._graph, self.prepared = file.graph, file.SerializeToString()

    def _activation_overrides(self, recipe: Recipe) -> dict[str, list[dict[str, Any]]]:
        """A tensor has its writer's type, and is converted for the readers that have another."""
        overrides, graph = {}, self._graph
        readers = defaultdict[str, list[str]](list)
        for node in graph.node:
            for name in node.input:
                readers[name].append(node.name)
        writers = [(value.name, value.name, "") for value in graph.input]
        writers += [(name, node.name, node.op_type) for node in graph.node for name in node.output]
        for name, writer, operator in writers:
            kinds = {reader: recipe.activations(reader) for reader in readers[name]}
            wanted = [kind for kind in (recipe.activations(writer), *kinds.values()) if kind != "float32"]
            own = wanted[0] if wanted else "int16"
            override: dict[str, Any] = {"quant_type": _TYPES[own], "symmetric": own == "int16"}
            if operator in _FIXED:
                scale, zero_point = _FIXED[operator] if own == "int8" else (2**-15, 0)
                override = {"quant_type": _TYPES[own], "scale": np.array(scale, np.float32)}
                override["zero_point"] = np.array(zero_point, own)
            if others := {reader for reader, kind in kinds.items() if kind not in (own, "float32")}:
                other = kinds[min(others)]
                override["convert"] = {"quant_type": _TYPES[other], "symmetric": other == "int16", "recv_nodes": others}
            if own != recipe.usual or operator in _FIXED or others:
                overrides[name] = [override]
        return overrides

    def _weight_overrides(self, recipe: Recipe) -> dict[str, list[dict[str, Any]]]:
        overrides, weights = {}, {tensor.name: tensor for tensor in self._graph.initializer}
        for node in self._graph.node:
            if recipe[node.name] == "int4" and node.op_type in ("Conv", "Gemm", "MatMul") and node.input[1] in weights:
                is_turned = node.op_type == "Conv" or any(a.name == "transB" and a.i for a in node.attribute)
                axis = 0 if is_turned else len(weights[node.input[1]].dims) - 1
                overrides[node.input[1]] = [{"quant_type": QuantType.QInt4, "symmetric": True, "axis": axis}]
            if node.op_type == "ConvTranspose" and any(a.name == "group" and a.i > 1 for a in node.attribute):
                overrides[node.input[1]] = [{"symmetric": True}]  # one scale: no axis counts its output channels
        return overrides

    def write(self, recipe: Recipe) -> bytes:
        opset = _INT4_OPSET if "int4" in recipe.exceptions.values() else _LEAST_OPSET
        onnx.save(_modernised(onnx.load_from_string(self.prepared), opset), self._float)
        quantize_static(
            self._float,
            self._result,
            _Reader([value.name for value in self._graph.input], self._calibration),
            op_types_to_quantize=sorted({*QDQRegistry, *QLinearOpsRegistry, *_MORE} - _FEWER),
            per_channel=True,
            activation_type=_TYPES[recipe.usual],
            nodes_to_exclude=[name for name, precision in recipe.exceptions.items() if precision == "float32"],
            extra_options={
                "ActivationSymmetric": recipe.usual == "int16",
                "ForceQuantizeNoInputCheck": True,
                "QDQKeepRemovableActivations": True,  # it would drop a Relu even before a symmetric range
                "TensorQuantOverrides": self._activation_overrides(recipe) | self._weight_overrides(recipe),
            },
        )
        return _with_integer_ends(onnx.load(self._result)).SerializeToString()

    def why_float(self, recipe: Recipe, name: str) -> str:
        return f"tvmicro has no {recipe.activations(name)} kernel for it as {self.library} leaves it"
