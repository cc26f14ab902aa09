"""QuantizeLinear and DequantizeLinear, and the QLinear operators as float ones between the two.

`integers.py` then brings both forms to integer nodes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tvmicro.frontends.assembler import Refusal
from tvmicro.frontends.onnx.assembler import FLOAT32, OnnxAssembler
from tvmicro.frontends.onnx.operators import elementwise, linear, reductions, shapes, windows
from tvmicro.frontends.onnx.operators.registry import converts, known, one_of
from tvmicro.frontends.onnx.tensors import element_type
from tvmicro.graph import Array, Quantization, Tensor, ops
from tvmicro.graph.shapes import axis_of, require

Optional = Tensor | None
_STORED = ("int8", "uint8", "int16")
_REMARK = "int8, uint8 and int16, with one scale for an activation"


@converts("QuantizeLinear", remark=_REMARK)
def quantize(
    g: OnnxAssembler,
    x: Tensor,
    scale: Tensor,
    zero_point: Optional = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    """Saturation is a choice only for 8-bit floats, which are refused."""
    one_of("precision", precision, 0, 1)
    dtype = zero_point.dtype if zero_point else element_type(output_dtype) if output_dtype else np.dtype(np.uint8)
    _check_storage(dtype, _STORED)
    if x.is_constant:
        scales, zeros = _spread(g, x, scale, zero_point, axis, block_size)
        stored = np.clip(np.rint(x.value / scales) + zeros, np.iinfo(dtype).min, np.iinfo(dtype).max)
        return g.constant(stored.astype(dtype), name=x.name)
    return g.convert(g.cast(x, FLOAT32), dtype, _whole(scale, zero_point))


@converts("DequantizeLinear", remark=f"{_REMARK}; constants also in 4 bits, by channel or by block")
def dequantize(
    g: OnnxAssembler,
    x: Tensor,
    scale: Tensor,
    zero_point: Optional = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    one_of("output_dtype", output_dtype, 0, 1)
    if x.is_constant:
        scales, zeros = _spread(g, x, scale, zero_point, axis, block_size)
        g.constant_scales[x.name] = scale.value.ravel()
        exact = x.value.astype(np.float64 if x.dtype.itemsize > 2 else np.float32)
        return g.constant(((exact - zeros) * scales).astype(np.float32, copy=False), name=x.name)
    _check_storage(x.dtype, (*_STORED, "int32"))
    return g.convert(g.relabel(x, _whole(scale, zero_point)), FLOAT32)


def _check_storage(dtype: np.dtype[Any], implemented: Sequence[str]) -> None:
    if dtype.name not in implemented:
        raise Refusal(f"quantisation to {dtype} is not implemented", "Quantise to int8.")


def _whole(scale: Tensor, zero_point: Optional) -> Quantization:
    scales, zeros = np.unique(known(scale, "scale")), np.unique(known(zero_point, "zero point") if zero_point else 0)
    if scales.size > 1 or zeros.size > 1:
        raise Refusal("an activation has more than one scale", "Quantise activations per tensor.")
    require(0 < scales.item() < np.inf, f"its scale is {scales.item()}")
    return Quantization((float(scales.item()),), (int(zeros.item()),))


def _spread(
    g: OnnxAssembler, x: Tensor, scale: Tensor, zero_point: Optional, axis: int, block_size: int
) -> tuple[Array, Array]:
    """The scales and zero points, ready to broadcast over the constant `x`."""
    g.charge(max(x.nbytes, x.size * FLOAT32.itemsize))

    def spread(values: Array) -> Array:
        if values.size == 1:
            return values.reshape(())
        along = axis_of(axis, len(x.shape))
        if block_size:
            values = values.take(np.arange(x.shape[along]) // block_size, along)
        else:
            values = values.reshape((-1,) + (1,) * (len(x.shape) - along - 1))
        return np.broadcast_to(values, x.shape)

    zeros = known(zero_point, "zero point").astype(np.float32) if zero_point else np.zeros((), np.float32)
    return spread(known(scale, "scale").astype(np.float32)), spread(zeros)


def _quantize_like(g: OnnxAssembler, real: Tensor, scale: Tensor, zero_point: Optional, like: Tensor) -> Tensor:
    return quantize(g, real, scale, zero_point or g.scalar(0, like))


@converts("QLinearConv", remark=windows.REMARK)
def qlinear_conv(
    g: OnnxAssembler,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Optional = None,
    **window: Any,
) -> Tensor:
    data, weights = dequantize(g, x, x_scale, x_zero), dequantize(g, w, w_scale, w_zero, axis=0)
    bias = bias and dequantize(g, bias, g.mul(x_scale, w_scale), axis=0)
    return quantize(g, g.call(windows.conv, [data, weights, bias], window), y_scale, y_zero)


@converts("QLinearMatMul")
def qlinear_matmul(
    g: OnnxAssembler,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    left, right = dequantize(g, a, a_scale, a_zero, axis=-2), dequantize(g, b, b_scale, b_zero, axis=-1)
    return quantize(g, linear.matmul(g, left, right), y_scale, y_zero)


@converts("com.microsoft.QGemm")
def qgemm(
    g: OnnxAssembler,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Optional = None,
    y_scale: Optional = None,
    y_zero: Optional = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    left, right = dequantize(g, a, a_scale, a_zero), dequantize(g, b, b_scale, b_zero, axis=0 if transB else 1)
    bias = c and g.mul(g.cast(c, FLOAT32), g.mul(a_scale, b_scale))
    real = linear.gemm(g, left, right, bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return _quantize_like(g, real, y_scale, y_zero, a) if y_scale else real


def _binary(op: ops.Binary) -> Callable[..., Tensor]:
    def convert(
        g: OnnxAssembler,
        a: Tensor,
        a_scale: Tensor,
        a_zero: Optional,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Optional,
        y_scale: Tensor,
        y_zero: Optional = None,
    ) -> Tensor:
        real = g.apply(op, dequantize(g, a, a_scale, a_zero), dequantize(g, b, b_scale, b_zero))
        return _quantize_like(g, real, y_scale, y_zero, a)

    return convert


def _unary(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def convert(
        g: OnnxAssembler,
        x: Tensor,
        x_scale: Tensor,
        x_zero: Optional,
        y_scale: Tensor,
        y_zero: Optional = None,
        **given: Any,
    ) -> Tensor:
        return _quantize_like(g, g.call(function, [dequantize(g, x, x_scale, x_zero)], given), y_scale, y_zero, x)

    return convert


def _in_either_layout(pool: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def convert(g: OnnxAssembler, x: Tensor, *, channels_last: int = 0, **window: Any) -> Tensor:
        axis = -1 if channels_last else 1
        return g.move_axis(g.call(pool, [g.move_axis(x, axis, 1)], window), 1, axis)

    return convert


def _softmax(g: OnnxAssembler, x: Tensor, *, opset: int, axis: int = -1) -> Tensor:
    return reductions.along_axis(g, ops.Softmax(), x, axis, opset)


converts("com.microsoft.QuantizeLinear", remark=_REMARK)(quantize)
converts("com.microsoft.DequantizeLinear", remark=_REMARK)(dequantize)
converts("com.microsoft.QLinearAdd")(_binary(ops.Binary("add")))
converts("com.microsoft.QLinearMul")(_binary(ops.Binary("mul")))
converts("com.microsoft.QLinearAveragePool", remark=windows.REMARK)(_unary(_in_either_layout(windows.average_pool)))
converts("com.microsoft.QLinearGlobalAveragePool")(_unary(_in_either_layout(reductions.global_average_pool)))
converts("com.microsoft.QLinearLeakyRelu")(_unary(elementwise.leaky_relu))
converts("com.microsoft.QLinearSigmoid")(_unary(lambda g, x: g.apply(ops.Unary("sigmoid"), x)))
converts("com.microsoft.QLinearSoftmax")(_unary(_softmax))


@converts("com.microsoft.QLinearConcat")
def qlinear_concat(g: OnnxAssembler, y_scale: Tensor, y_zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    parts = [dequantize(g, *triples[first : first + 3]) for first in range(0, len(triples), 3)]
    return quantize(g, shapes.concat(g, *parts, axis=axis), y_scale, y_zero)
