"""The node tests that the onnx package ships, for the operators that are claimed."""

import functools
import importlib
import pkgutil
import warnings

import numpy as np
import onnx
from onnx.backend.test.case import node as shipped

from tvmicro.frontends.onnx import OPERATORS

# The inputs that may stay inputs. The others are weights or settings, and become initialisers.
_DATA_INPUTS = dict.fromkeys(("ConstantOfShape", "Range"), ()) | {
    "ScatterND": (0, 2),
    "Gemm": (0, 2),
    "NonMaxSuppression": (0, 1),
    **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix"), ()),
    "Loop": (2,),
}
_ALL_DATA = "Add And Concat Div Einsum Equal Gather Greater GreaterOrEqual Less LessOrEqual MatMul Max Mean Min Mod Mul"
_ALL_DATA += " Or Pow PRelu Scan Sub Sum Where Xor"


@functools.cache
def cases():
    """Importing a module of the package generates its cases. Those of other operators would take ten seconds."""
    wanted = {name.lower() for name in OPERATORS} | {"rangeop"}
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(shipped.__path__):
            if module.name.replace("_", "") in wanted:
                importlib.import_module(f"{shipped.__name__}.{module.name}")
    found = {}
    for case in shipped._NodeTestCases:
        if len(nodes := case.model.graph.node) == 1 and "expanded" not in case.name and _has_elements(case):
            found.setdefault(nodes[0].op_type, []).append(case)
    return found


def _has_elements(case):
    """Not those on sequences, nor on an empty input: a declared length of 0 is read as an open one."""
    inputs, outputs = case.data_sets[0]
    if any(isinstance(value, list) for value in (*inputs, *outputs)):
        return False
    return all(_array(value).size for value in inputs[:1])


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def prepared(case):
    """The model as an exporter would write it, its inputs, and its outputs."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    (node,), (values, outputs) = model.graph.node, case.data_sets[0]
    places = range(len(node.input)) if node.op_type in _ALL_DATA.split() else _DATA_INPUTS.get(node.op_type, (0,))
    data = {name for place, name in enumerate(node.input) if place in places}
    if node.op_type in ("CumSum", "Einsum", "ReduceLogSumExp"):  # their cases come in float64
        for info in (*model.graph.input, *model.graph.output):
            if info.type.tensor_type.elem_type == onnx.TensorProto.DOUBLE:
                info.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        values, outputs = ([np.float32(a) if a.dtype == float else a for a in arrays] for arrays in (values, outputs))
    inputs = []
    for info, value in zip(model.graph.input, values, strict=True):
        if info.name in data:
            inputs.append(_array(value))
        else:
            model.graph.initializer.append(onnx.numpy_helper.from_array(_array(value), info.name))
    return model, inputs, [_array(output) for output in outputs]
