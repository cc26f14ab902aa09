"""The types and quantisation that each operator has a kernel for."""

import math
from collections.abc import Iterator
from itertools import product
from typing import get_args, get_type_hints

import numpy as np

from tvmicro.graph import custom, ops
from tvmicro.graph.ir import Node, Tensor

# A signature lists the inputs' types and then the first output's. "q8" is int8 with a scale, and so on.
Signature = tuple[str, ...]

_QUANTIZED = {"int8": "q8", "uint8": "qu8", "int16": "q16", "int32": "q32"}
_PLAIN = ("float32", "bool", "int8", "uint8", "int16", "int32", "int64")
TYPES = (*_PLAIN, *_QUANTIZED.values())
_INDICES = ("int32", "int64")
_NUMBERS = ("float32", "q8", "q16")
MOVING = (ops.Reshape, ops.Transpose, ops.Slice, ops.Broadcast, ops.Gather, ops.Concat, ops.Pad, ops.Select)


def _each(names: str, count: int, *types: str) -> dict[str, list[Signature]]:
    """For operators whose `count` tensors have one type."""
    return {name: [(type_,) * count for type_ in types] for name in names.split()}


_WEIGHTED: list[Signature] = [
    ("float32",) * 4,
    ("q8", "q8", "int32", "q8"),
    ("q16", "q8", "int64", "q16"),
    ("q16", "q8", "int32", "q16"),
]

SIGNATURES: dict[str, list[Signature]] = {
    **dict.fromkeys(("conv", "depthwise", "dense", "transposed_conv"), _WEIGHTED),
    **_each("matmul", 3, *_NUMBERS),
    "lstm": [
        ("float32",) * 7,
        ("q8", "q8", "q8", "int32", "q8", "q16", "q8"),
        ("q16", "q8", "q8", "int64", "q16", "q16", "q16"),
    ],
    "gru": [("float32",) * 7],
    "svdf": [("float32",) * 6, *[("q8", "q8", state, "int32", state, "q8") for state in ("q8", "q16")]],
    **_each("max_pool average_pool mean", 2, *_NUMBERS),
    **_each("resize normalize log_softmax", 2, "float32", "q8"),
    "softmax": [("float32", "float32"), ("q8", "q8"), ("q8", "q16"), ("q16", "q16")],
    **_each(" ".join(get_args(get_type_hints(ops.Unary)["kind"])), 2, "float32", "q8"),
    **_each("leaky_relu sigmoid tanh", 2, *_NUMBERS),
    **_each("abs clamp sum", 2, *_NUMBERS, *_INDICES),
    **_each("neg", 2, "float32", "q8", *_INDICES),
    **_each("not", 2, "bool"),
    **_each("add sub mul maximum minimum", 3, *_NUMBERS, *_INDICES),
    **_each("div", 3, "float32", "q8", *_INDICES),
    **_each("floor_div floor_mod", 3, "float32", *_INDICES),
    **_each("squared_difference", 3, *_NUMBERS),
    "prelu": [("float32",) * 3, ("q8",) * 3, ("q16", "q8", "q16")],
    **_each("pow", 3, "float32"),
    **_each("and or", 3, "bool"),
    **{name: [(t, t, "bool") for t in (*_PLAIN, "q8")] for name in ("equal", "not_equal", "less", "less_equal")},
    **_each("prod", 2, "float32", *_INDICES),
    **_each("max min", 2, *_NUMBERS, *_INDICES, "bool"),
    **{name: list(product((*_NUMBERS, *_INDICES), _INDICES)) for name in ("argmax", "argmin")},
    "convert": [pair for pair in product(("float32", *_QUANTIZED.values()), repeat=2) if pair != ("float32", "q32")],
    "cast": list(product(TYPES, repeat=2)),
    **_each("reshape transpose slice broadcast concat pad", 2, *TYPES),
    "gather": [(type_, index, type_) for type_ in TYPES for index in ("int16", *_INDICES)],
    "select": [("bool", type_, type_, type_) for type_ in TYPES],
}

# The inputs that must be constants, and the axis of the weights that may have a scale for each index.
_PARAMETERS: dict[type[ops.Op], tuple[range, int | None]] = {
    ops.Conv: (range(1, 3), 0),
    ops.Depthwise: (range(1, 3), 3),
    ops.Dense: (range(1, 3), 0),
    ops.TransposedConv: (range(1, 3), 0),
    ops.Lstm: (range(1, 4), 0),
    ops.Gru: (range(1, 5), None),
    ops.Svdf: (range(1, 4), None),
}


def type_name(tensor: Tensor) -> str:
    return _QUANTIZED.get(tensor.dtype.name, tensor.dtype.name) if tensor.quantization else tensor.dtype.name


def _spell(type_: str) -> str:
    """A signature's type as a user knows it."""
    return {short: f"quantised {name}" for name, short in _QUANTIZED.items()}.get(type_, type_)


def _key(op: ops.Op) -> str:
    return "log_softmax" if isinstance(op, ops.Softmax) and op.log else op.name


def _signature(node: Node) -> Signature:
    types = [type_name(tensor) for tensor in node.inputs]
    if type(node.op) in _PARAMETERS:  # a bias's scale follows from the others
        types = ["int32" if type_ == "q32" else type_ for type_ in types]
    if isinstance(node.op, ops.Conv) and node.op.residual and types[3] == types[0]:
        types.pop()
    if isinstance(node.op, ops.Concat):
        types = list(dict.fromkeys(types))
    if isinstance(node.op, ops.Reshape) and node.inputs[0].dtype == node.output.dtype:
        types = [type_name(node.output)]
    return (*types, type_name(node.output))


def problems(node: Node) -> list[str]:
    """Why no kernel can run a node whose shapes are sound. Each reason ends with what to do."""
    if isinstance(node.op, ops.Custom):
        return [] if custom.find(node.op.name) else ["it is not registered. Call tvmicro.register_operator() first."]
    key, signature = _key(node.op), _signature(node)
    if key not in SIGNATURES:
        return [f"there is no operator {key!r}. See tvmicro.graph.ops for those that there are."]
    if signature not in SIGNATURES[key]:
        inputs = ", ".join(map(_spell, signature[:-1]))
        known = dict.fromkeys(_spell(option[0]) for option in SIGNATURES[key])
        return [
            f"there is no {key} from ({inputs}) to {_spell(signature[-1])}. "
            f"Convert the model so that this layer computes in {' or '.join(known)}."
        ]
    found = [
        f"its weights or bias, {node.inputs[index].name!r}, are computed at run time. Export them as constants."
        for index in _PARAMETERS.get(type(node.op), ((), None))[0]
        if not node.inputs[index].is_constant
    ]
    quantization = list(_tensor_problems(node)) or list(_scale_problems(node))
    return found + [f"{problem}. Quantise the model again, or keep this layer in float32." for problem in quantization]


def _tensor_problems(node: Node) -> Iterator[str]:
    parameters, axis = _PARAMETERS.get(type(node.op), (range(0), None))
    rescales = not isinstance(node.op, (*MOVING, ops.Convert, ops.Cast, ops.Softmax))
    for index, tensor in enumerate(node.inputs + node.outputs):
        if not (quantization := tensor.quantization) or (index in parameters and tensor.dtype.itemsize > 2):
            continue
        if len(quantization.scales) > 1 and (index not in parameters or quantization.axis != axis):
            yield f"{tensor.name!r} has a scale for each index of axis {quantization.axis}"
        elif len(set(quantization.zero_points)) > 1:
            yield f"{tensor.name!r} has a zero point for each channel"
        elif index not in parameters and not 2**-100 < tensor.scale < 2**100:
            yield f"{tensor.name!r} has the scale {tensor.scale:g}"
        elif tensor.zero_point and rescales and (node.inputs[0] if index in parameters else tensor).dtype == np.int16:
            yield f"{tensor.name!r} has the zero point {tensor.zero_point}, and 16-bit arithmetic needs 0"


def _scale_problems(node: Node) -> Iterator[str]:
    op, source, output = node.op, node.inputs[0], node.output
    for tensor in _sharing_quantization(node):
        if tensor.quantization != output.quantization:
            yield f"{tensor.name!r} and {output.name!r} differ in scale or zero point"
    if not (source.quantization and output.quantization):
        return
    if (needed := fixed_output(op, source, output.dtype)) and (
        output.zero_point != needed[1] or not math.isclose(output.scale, needed[0], rel_tol=1e-3)
    ):
        yield (
            f"its output needs the scale 1/{1 / needed[0]:g} and zero point {needed[1]}, "
            f"not {output.scale:g} and {output.zero_point}"
        )
    for ratio, low, high in _ratios(node):
        if not low <= ratio < high:
            yield f"its scales give the multiplier {ratio:g}, and integer arithmetic holds only {low:g} to {high:g}"
    if isinstance(op, ops.Lstm) and abs(math.remainder(math.log2(node.inputs[5].scale), 1)) > 1e-3:
        yield f"its cell state has the scale {node.inputs[5].scale:g}, which is not a power of two"
    if isinstance(op, ops.Svdf) and any(weights.zero_point for weights in node.inputs[1:3]):
        yield "its weights have a zero point"


def _sharing_quantization(node: Node) -> tuple[Tensor, ...]:
    """The inputs whose stored values reach the output without rescaling."""
    match node.op:
        case ops.Concat() | ops.Binary("maximum" | "minimum"):
            return node.inputs
        case ops.Select():
            return node.inputs[1:]
        case ops.Lstm():
            return node.inputs[4:5]
        case ops.Reshape():
            return ()
    is_sharing = isinstance(node.op, (*MOVING, ops.Pool, ops.Resize)) or node.op.name in ("max", "min")
    return node.inputs[:1] if is_sharing else ()


def fixed_output(op: ops.Op, source: Tensor, dtype: np.dtype[np.generic]) -> tuple[float, int] | None:
    """The scale and zero point that an operator's arithmetic dictates, if it does."""
    match _key(op), dtype.name:
        case "softmax", "int8":
            return 1 / 256, -128
        case "softmax", "int16":
            return (1 / 32768, 0) if source.dtype == np.int16 else (1 / 65536, -32768)
        case "log_softmax", _:
            return 1 / 16, 127
        case "normalize", _:
            return 1 / 128, 0
        case "sigmoid" | "tanh", "int16":
            return 1 / 32768, 0
    return None


def _ratios(node: Node) -> Iterator[tuple[float, float, float]]:
    """Each real multiplier of a quantised node, with the range in which its shifts are defined."""
    op, source, output = node.op, node.inputs[0], node.output
    is_wide, ratio = source.dtype == np.int16, source.scale / output.scale
    most = 2.0**14 if is_wide else 2.0**30

    def largest(weights: Tensor) -> float:
        return max(weights.quantization.scales) if weights.quantization else 1.0

    match op:
        case ops.Conv(residual=ops.Residual(scale=own)):
            yield source.scale * largest(node.inputs[1]) / own, 0, most
            yield max(own, node.inputs[3].scale) / output.scale, 0, 2**14 if is_wide else 2**19
        case ops.Conv() | ops.Depthwise() | ops.Dense() | ops.TransposedConv() | ops.MatMul():
            yield ratio * largest(node.inputs[1]), 0, most
        case ops.Lstm():
            yield source.scale * largest(node.inputs[1]) * 4096, 0, most
            yield output.scale * largest(node.inputs[2]) * 4096, 0, most
            yield 2**-30 / output.scale, 0, 1
            yield node.inputs[5].scale, 2**-30, 1
        case ops.Svdf():
            yield source.scale * node.inputs[1].scale / node.inputs[4].scale, 0, most
            yield node.inputs[4].scale * node.inputs[2].scale / output.scale, 0, most
        case ops.Binary("add" | "sub"):
            yield max(source.scale, node.inputs[1].scale) / output.scale, 0, 2**14 if is_wide else 2**19
        case ops.Binary("squared_difference"):
            yield max(source.scale, node.inputs[1].scale) ** 2 / output.scale, 0, 2**28
        case ops.Binary("div"):
            yield ratio / node.inputs[1].scale, 0, 2**22
        case ops.Binary("mul" | "prelu"):
            yield ratio * node.inputs[1].scale, 0, 2**30
            yield (ratio if op.kind == "prelu" else 0), 0, 2**30
        case ops.Softmax():
            yield source.scale * op.beta, (0 if is_wide else 2**-25), (4 if is_wide else math.inf)
        case ops.Unary("sigmoid" | "tanh"):
            yield source.scale, 2**-40, 2**17
        case ops.Unary("hard_swish"):
            yield ratio, 2**-20, 127.99
            yield source.scale, 2**-20, 2**7
        case ops.Unary("rsqrt"):
            yield 1 / (math.sqrt(source.scale) * output.scale), 2**-11, 2**30
        case ops.Unary("leaky_relu"):
            yield ratio * max(1, abs(op.alpha)), 0, 2**30
        case ops.Unary("abs" | "clamp") | ops.Reduce("mean" | "sum") | ops.Convert():
            yield ratio, 0, 2**30
