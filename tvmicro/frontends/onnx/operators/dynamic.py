"""Dynamic quantisation. Its scales are known only at run time, so the products are computed in float."""

import math
from typing import Any

import numpy as np

from tvmicro.frontends.onnx.assembler import FLOAT32, OnnxAssembler
from tvmicro.frontends.onnx.operators import linear, windows
from tvmicro.frontends.onnx.operators.registry import converts
from tvmicro.graph import Tensor, ops

_REMARK = "computed in float32"


@converts("DynamicQuantizeLinear")
def dynamic_quantize(g: OnnxAssembler, x: Tensor) -> list[Tensor]:
    def stored(values: Tensor) -> Tensor:
        return g.cast(g.clamp(values, 0, 255), np.dtype(np.uint8))

    least, most = (g.reshape(g.reduce(kind, x, range(len(x.shape))), ()) for kind in ("min", "max"))
    least, most = g.clamp(least, -math.inf, 0), g.clamp(most, 0, math.inf)
    is_flat = g.apply(ops.Compare("equal"), least, most)
    scale = g.apply(ops.Select(), is_flat, g.scalar(1, x), g.div(g.sub(most, least), 255))
    zero_point = g.apply(ops.Unary("round"), g.div(g.apply(ops.Unary("neg"), least), scale))
    return [stored(g.add(g.apply(ops.Unary("round"), g.div(x, scale)), zero_point)), scale, stored(zero_point)]


def _centred(g: OnnxAssembler, x: Tensor, zero_point: Tensor | None, trailing_axes: int) -> Tensor:
    """A list of zero points runs along the axis that has `trailing_axes` after it."""
    if not zero_point:
        return g.cast(x, FLOAT32)
    if len(zero_point.shape) == 1:
        zero_point = g.reshape(zero_point, (-1,) + (1,) * trailing_axes)
    return g.sub(g.cast(x, FLOAT32), g.cast(zero_point, FLOAT32))


@converts("MatMulInteger", remark=_REMARK)
def matmul_integer(
    g: OnnxAssembler, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    left = _centred(g, a, a_zero, min(len(a.shape) - 1, 1))
    return g.cast(linear.matmul(g, left, _centred(g, b, b_zero, 0)), np.dtype(np.int32))


@converts("ConvInteger", remark=f"{windows.REMARK}; {_REMARK}")
def conv_integer(
    g: OnnxAssembler, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **window: Any
) -> Tensor:
    operands = [_centred(g, x, x_zero, 0), _centred(g, w, w_zero, len(w.shape) - 1)]
    return g.cast(g.call(windows.conv, operands, window), np.dtype(np.int32))
