"""What to tell the user about an operator that has no converter, and how to look on for more."""

import contextlib
from collections.abc import Mapping

import onnx

from tvmicro.errors import ModelError
from tvmicro.frontends.assembler import Refusal, unknown_operator
from tvmicro.frontends.onnx.inputs import declared_shape
from tvmicro.frontends.onnx.tensors import element_type
from tvmicro.graph import Tensor, limits

_ADVICE = {
    "com.microsoft.DynamicQuantizeLSTM com.microsoft.DynamicQuantizeMatMul com.microsoft.MatMulIntegerToFloat": (
        "It comes from dynamic quantisation. Use onnxruntime.quantization.quantize_static instead."
    ),
    "Compress NonZero Unique": "Cut it from the model, and do this step in your firmware.",
    "com.microsoft.FusedConv com.microsoft.FusedGemm com.microsoft.FusedMatMul com.microsoft.nchwc.Conv": (
        "onnxruntime's optimiser wrote it. Give the model as it was before."
    ),
}


def refusal(operator: str) -> Refusal:
    return unknown_operator(next((advice for names, advice in _ADVICE.items() if operator in names.split()), None))


def guess_outputs(node: onnx.NodeProto, scope: Mapping[str, Tensor | None], opset: int) -> list[Tensor | None]:
    """Stand-ins for a refused node's outputs, where ONNX can tell their shapes, so that later nodes are checked too."""
    inputs = {name: scope.get(name) for name in node.input if name}
    tensors = {name: tensor for name, tensor in inputs.items() if tensor}
    if len(tensors) < len(inputs) or all(tensor.is_constant for tensor in tensors.values()):
        return []
    try:
        types = {name: _type_of(tensor) for name, tensor in tensors.items()}
        small = {name: onnx.numpy_helper.from_array(t.value) for name, t in tensors.items() if _is_setting(t)}
        schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, small)
    except Exception:  # each of onnx's C++ errors is a class of its own
        return []
    return [
        _fixed_tensor(onnx.helper.make_value_info(name, found[name])) if name in found else None for name in node.output
    ]


def _fixed_tensor(info: onnx.ValueInfoProto) -> Tensor | None:
    """The tensor that is declared, if its type is supported and its shape is fixed."""
    shape = declared_shape(info)
    if shape is not None and all(isinstance(length, int) for length in shape):
        with contextlib.suppress(ModelError):
            tensor = Tensor(str(info.name), tuple(map(int, shape)), element_type(info.type.tensor_type.elem_type))
            limits.check_tensor(tensor.name, tensor.shape, tensor.dtype)
            return tensor
    return None


def _type_of(tensor: Tensor) -> onnx.TypeProto:
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype), tensor.shape)


def _is_setting(tensor: Tensor) -> bool:
    return tensor.is_constant and tensor.size <= 2 * limits.RANK
