"""Convolutions, matrix products, pooling and resizing."""

import math
from dataclasses import replace

import numpy as np
from tflite import Padding, TensorType

from tvmicro.frontends.assembler import Refusal
from tvmicro.frontends.tflite.call import OperatorCall, converts
from tvmicro.graph import Tensor, constant, limits, ops
from tvmicro.graph.shapes import check_window, pad_same, require

_HYBRID = "int8 weights with float32 data are dequantised"


def weights_for(call: OperatorCall, position: int, data: Tensor) -> Tensor:
    """A hybrid layer's weights are dequantised, which is closer to the trained model than quantising its data."""
    weights = call.input(position)
    if data.dtype != np.float32 or not weights.quantization:
        return weights
    if _is_uint8(call, position) and weights.is_constant:  # early converters called a hybrid layer's int8 so
        quantization = replace(weights.quantization, zero_points=(0,) * len(weights.quantization.scales))
        weights = constant(weights.name, weights.value ^ np.int8(-128), quantization)
    return call.graph.emit(ops.Convert(), [weights], dtype=np.float32, name=weights.name)


def _is_uint8(call: OperatorCall, position: int) -> bool:
    return call.scope.subgraph.tensors[call.operator.inputs[position]].type == "uint8"


def bias_for(call: OperatorCall, position: int, data: Tensor, channels: int) -> Tensor:
    """Zeros if there is none. Its scale is dropped, since kernels take it to be the data's times the weights'."""
    is_wide = data.dtype == np.int16 and call.options["QuantizedBiasType"] != TensorType.INT32
    dtype = np.dtype(np.float32 if data.dtype == np.float32 else np.int64 if is_wide else np.int32)
    if not call.has(position):
        call.graph.charge(channels * dtype.itemsize)
        return constant(f"{call.graph.layer.name}/bias", np.zeros(channels, dtype))
    bias = call.graph.reshape(call.graph.relabel(call.input(position), None), [-1])
    return call.graph.emit(ops.Cast(), [bias], dtype=dtype) if bias.dtype == np.int16 else bias


def _window(call: OperatorCall, size: tuple[int, ...], lengths: tuple[int, ...]) -> ops.Window:
    """Over an input of this height and width."""
    options = call.options
    stride = options["StrideH"], options["StrideW"]
    dilation = options.get("DilationHFactor", 1), options.get("DilationWFactor", 1)
    require(options["Padding"] in (Padding.SAME, Padding.VALID), "its padding is neither SAME nor VALID")
    window = ops.Window((size[0], size[1]), stride, dilation)
    return pad_same(window, lengths) if options["Padding"] == Padding.SAME else window


def _filter(call: OperatorCall, data: Tensor) -> Tensor:
    declared, weights = call.image(1), weights_for(call, 1, data)
    if weights.quantization and any(weights.quantization.zero_points) and not _is_uint8(call, 1):
        raise Refusal(f"its int8 weights, {weights.name!r}, have a zero point", "Quantise them symmetrically.")
    require(declared.size, "its weights are empty")
    return weights


@converts("CONV_2D", "conv", f"groups; {_HYBRID}")
def _conv(call: OperatorCall) -> Tensor:
    data = call.image(0)
    weights = _filter(call, data)
    window, groups = _window(call, weights.shape[1:3], data.shape[1:3]), data.shape[3] // weights.shape[3]
    bias = bias_for(call, 2, data, weights.shape[0])
    if groups > 1 and weights.shape[3] == 1 and weights.is_constant:
        quantization = weights.quantization
        if quantization and quantization.axis == 0:
            quantization = replace(quantization, axis=3)
        weights = call.graph.relabel(call.graph.transpose(weights, (3, 1, 2, 0)), quantization)
        return call.emit(ops.Depthwise(window, call.activation), [data, weights, bias])
    return call.emit(ops.Conv(window, call.activation, groups), [data, weights, bias])


@converts("CONV_3D", "conv", "runs as a 2-D convolution, of a copy of the input for each tap in depth")
def _conv3d(call: OperatorCall) -> Tensor:
    graph, data, options = call.graph, call.input(0), call.options
    weights = weights_for(call, 1, data)
    fits = len(data.shape) == len(weights.shape) == 5 and data.shape[4] == weights.shape[3] and weights.size
    require(fits, f"its data and weights have the shapes {data.shape} and {weights.shape}")
    taps, height, width, _, channels = weights.shape
    deep = ops.Window((taps, 1), (options["StrideD"], 1), (options["DilationDFactor"], 1))
    check_window(deep)
    deep = pad_same(deep, (data.shape[1], 1)) if options["Padding"] == Padding.SAME else deep
    count = deep.output_length(0, data.shape[1])
    require(count > 0, f"its window is deeper than its input, {data.shape}")
    if deep.before[0] or deep.after[0]:
        data = graph.emit(ops.Pad((0, deep.before[0], 0, 0, 0), (0, deep.after[0], 0, 0, 0), data.zero_point), [data])
    planes = (range(tap * deep.dilation[0], data.shape[1], deep.stride[0])[:count] for tap in range(taps))
    stacked = graph.concat([graph.slice(data, {1: kept}) for kept in planes], 4)
    images = graph.reshape(stacked, (-1, *stacked.shape[2:]))
    filters = graph.reshape(graph.transpose(weights, (4, 1, 2, 0, 3)), (channels, height, width, -1))
    if weights.quantization and weights.quantization.axis == 4:
        filters = graph.relabel(filters, replace(weights.quantization, axis=0))
    op = ops.Conv(_window(call, (height, width), images.shape[1:3]), call.activation)
    result = call.emit(op, [images, filters, bias_for(call, 2, data, channels)])
    return graph.reshape(result, (data.shape[0], count, *result.shape[1:]))


@converts("DENSIFY", remark="sparse weights are stored dense")
def _densify(call: OperatorCall) -> Tensor:
    return call.constant(0)


@converts("DEPTHWISE_CONV_2D", "depthwise", _HYBRID)
def _depthwise(call: OperatorCall) -> Tensor:
    data = call.image(0)
    weights = _filter(call, data)
    op = ops.Depthwise(_window(call, weights.shape[1:3], data.shape[1:3]), call.activation)
    return call.emit(op, [data, weights, bias_for(call, 2, data, weights.shape[3])])


@converts("TRANSPOSE_CONV", "transposed_conv", _HYBRID)
def _transposed_conv(call: OperatorCall) -> Tensor:
    data = call.image(2)
    weights, (_, height, width, channels) = _filter(call, data), call.integers(0, 4)
    op = ops.TransposedConv(_window(call, weights.shape[1:3], (height, width)), call.activation)
    bias = bias_for(call, 3, data, weights.shape[0])
    return call.emit(op, [data, weights, bias], (data.shape[0], height, width, channels))


@converts("FULLY_CONNECTED", "dense", f"not shuffled weights; {_HYBRID}")
def _dense(call: OperatorCall) -> Tensor:
    if call.options["WeightsFormat"]:
        raise Refusal("its weights are shuffled for one CPU", "Convert the model again with the default format.")
    graph, data = call.graph, call.input(0)
    weights = weights_for(call, 1, data)
    require(len(weights.shape) == 2 and weights.size, f"its weights have the shape {weights.shape}")
    units, depth = weights.shape
    rows, bias = graph.reshape(data, (-1, depth)), bias_for(call, 2, data, units)
    has_bias = not bias.is_constant or bias.value.any()
    if (weights.is_constant and bias.is_constant) or (data.quantization and (has_bias or data.dtype != np.int8)):
        result = call.emit(ops.Dense(call.activation), [rows, weights, bias])
    else:
        result = call.emit(ops.MatMul(), [rows, graph.transpose(weights, (1, 0))])
        result = call.emit(ops.Binary("add", call.activation), [result, bias]) if has_bias else call.activated(result)
    return graph.reshape(result, (*data.shape[:-1], units)) if call.options["KeepNumDims"] else result


@converts("BATCH_MATMUL", "matmul", "runs as a dense layer where the right side is a constant matrix")
def _matmul(call: OperatorCall) -> Tensor:
    graph, left = call.graph, call.input(0)
    right = weights_for(call, 1, left)
    require(min(len(left.shape), len(right.shape)) >= 2, "an input has fewer than two axes")

    def flipped(tensor: Tensor, flips: bool) -> Tensor:
        *batch, rows, columns = range(len(tensor.shape))
        return graph.transpose(tensor, (*batch, columns, rows)) if flips else tensor

    if right.quantization and right.quantization.axis is not None:
        raise Refusal(f"{right.name!r} has a scale for each channel", "Quantise it per tensor, or use a dense layer.")
    left = flipped(left, call.options["AdjX"])
    is_matrix = right.is_constant and math.prod(right.shape[:-2]) == 1 and len(right.shape) <= len(left.shape)
    if not is_matrix or right.dtype == np.int16:
        return call.emit(ops.MatMul(), [left, flipped(right, call.options["AdjY"])])
    weights = flipped(graph.reshape(right, right.shape[-2:]), not call.options["AdjY"])
    inputs = [graph.reshape(left, (-1, left.shape[-1])), weights, bias_for(call, 2, left, weights.shape[0])]
    return graph.reshape(call.emit(ops.Dense(), inputs), (*left.shape[:-1], weights.shape[0]))


def _pool_window(call: OperatorCall) -> ops.Window:
    return _window(call, (call.options["FilterHeight"], call.options["FilterWidth"]), call.image(0).shape[1:3])


@converts("MAX_POOL_2D", "max_pool")
@converts("AVERAGE_POOL_2D", "average_pool")
def _pool(call: OperatorCall) -> Tensor:
    op = ops.Pool(
        "max_pool" if call.operator.name == "MAX_POOL_2D" else "average_pool", _pool_window(call), call.activation
    )
    return call.emit(op, [call.as_output(call.input(0))])


@converts("L2_POOL_2D", remark="float32 only")
def _l2_pool(call: OperatorCall) -> Tensor:
    graph, data = call.graph, call.input(0)
    if data.dtype != np.float32:
        raise Refusal("it runs only in float32", "Keep this layer in float32, or use another pooling.")
    mean = graph.emit(ops.Pool("average_pool", _pool_window(call)), [graph.emit(ops.Binary("mul"), [data, data])])
    return call.activated(graph.emit(ops.Unary("sqrt"), [mean]))


def _resized_shape(call: OperatorCall) -> tuple[int, ...]:
    data = call.image(0)
    shape = (data.shape[0], *call.integers(1, 2), data.shape[3])
    require(min(shape + data.shape) > 0, f"it resizes {data.shape} to {shape}")
    limits.check_tensor(call.output.name, shape, data.dtype)
    return shape


@converts("RESIZE_BILINEAR", "resize")
def _resize_bilinear(call: OperatorCall) -> Tensor:
    aligns, centres = call.options["AlignCorners"], call.options["HalfPixelCenters"]
    require(not (aligns and centres), "it asks for both aligned corners and half-pixel centres")
    op = ops.Resize("align_corners" if aligns else "half_pixel" if centres else "asymmetric")
    return call.emit(op, [call.as_output(call.input(0))], _resized_shape(call))


@converts("RESIZE_NEAREST_NEIGHBOR", "gather")
def _resize_nearest(call: OperatorCall) -> Tensor:
    data, shape, aligns = call.input(0), _resized_shape(call), bool(call.options["AlignCorners"])
    for axis in (2, 1):  # rows last, as they are copied whole
        length, count = data.shape[axis], shape[axis]
        call.graph.charge(32 * count)
        ends = aligns and count > 1
        step = np.float32(length - ends) / np.float32(count - ends)
        positions = (np.arange(count, dtype=np.float32) + 0.5 * call.options["HalfPixelCenters"]) * step
        indices = np.minimum(positions.astype(np.float64) + 0.5 * aligns, length - 1).astype(np.int32)
        if count != length or np.any(indices != np.arange(count)):
            data = call.graph.emit(ops.Gather(axis), [data, constant(f"{call.output.name}/sources", indices)])
    return data
