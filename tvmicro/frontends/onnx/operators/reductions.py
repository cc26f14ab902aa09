"""Reductions, and the softmax."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tvmicro.frontends import composites
from tvmicro.frontends.onnx.assembler import OnnxAssembler
from tvmicro.frontends.onnx.operators.registry import axes_of, converts, integers, known
from tvmicro.graph import Tensor, ops
from tvmicro.graph.shapes import axis_of

Reduction = Callable[[OnnxAssembler, Tensor, Sequence[int]], Tensor]  # keeps the reduced axes


def _log_sum_exp(g: OnnxAssembler, x: Tensor, axes: Sequence[int]) -> Tensor:
    peak = g.clamp(g.reduce("max", x, axes), float(np.finfo(np.float32).min), float(np.finfo(np.float32).max))
    total = g.reduce("sum", g.apply(ops.Unary("exp"), g.sub(x, peak)), axes)
    return g.add(g.apply(ops.Unary("log"), total), peak)


REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda g, x, axes: g.reduce("sum", g.apply(ops.Unary("abs"), x), axes),
    "ReduceL2": lambda g, x, axes: g.apply(ops.Unary("sqrt"), g.reduce("sum", g.mul(x, x), axes)),
    "ReduceLogSum": lambda g, x, axes: g.apply(ops.Unary("log"), g.reduce("sum", x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": lambda g, x, axes: g.on_stored_values(x, lambda values: g.reduce("max", values, axes)),
    "ReduceMean": lambda g, x, axes: g.reduce("mean", x, axes),
    "ReduceMin": lambda g, x, axes: g.on_stored_values(x, lambda values: g.reduce("min", values, axes)),
    "ReduceProd": lambda g, x, axes: g.reduce("prod", x, axes),
    "ReduceSum": lambda g, x, axes: g.reduce("sum", x, axes),
    "ReduceSumSquare": lambda g, x, axes: g.reduce("sum", g.mul(x, x), axes),
}


def _reducer(reduction: Reduction) -> Callable[..., Tensor]:
    def convert(
        g: OnnxAssembler,
        x: Tensor,
        listed: Tensor | None = None,
        *,
        axes: Sequence[int] | None = None,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        rank = len(x.shape)
        reduced = axes_of(integers(listed or axes, "axes") or range(0 if noop_with_empty_axes else rank), rank)
        return _finish(g, reduction(g, x, reduced), reduced, keepdims)

    return convert


for _name, _reduction in REDUCTIONS.items():
    converts(_name)(_reducer(_reduction))


def _locator(op: Callable[[int], ops.Reduce]) -> Callable[..., Tensor]:
    def convert(g: OnnxAssembler, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        axis = axis_of(axis, len(x.shape))
        length = x.shape[axis]
        if select_last_index:
            x = g.slice(x, {axis: range(length)[::-1]})
        x = g.cast(x, np.dtype(np.int32)) if x.dtype.itemsize < 4 else x
        found = g.apply(op(axis), x, shape=(*x.shape[:axis], 1, *x.shape[axis + 1 :]), dtype=np.dtype(np.int64))
        return _finish(g, g.sub(g.scalar(length - 1, found), found) if select_last_index else found, [axis], keepdims)

    return convert


converts("ArgMax")(_locator(lambda axis: ops.Reduce("argmax", (axis,))))
converts("ArgMin")(_locator(lambda axis: ops.Reduce("argmin", (axis,))))


def _finish(g: OnnxAssembler, x: Tensor, axes: Sequence[int], keepdims: int) -> Tensor:
    return x if keepdims else g.reshape(x, [length for axis, length in enumerate(x.shape) if axis not in axes])


@converts("CumSum")
def cumulative_sum(g: OnnxAssembler, x: Tensor, along: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    axis = axis_of(known(along, "axis").item(), len(x.shape))
    return composites.cumulative_sum(g, g.relabel(x, None), axis, exclusive=bool(exclusive), reverse=bool(reverse))


@converts("GlobalAveragePool")
def global_average_pool(g: OnnxAssembler, x: Tensor) -> Tensor:
    return g.reduce("mean", x, range(2, len(x.shape)))


@converts("GlobalMaxPool")
def global_max_pool(g: OnnxAssembler, x: Tensor) -> Tensor:
    return g.reduce("max", x, range(2, len(x.shape)))


@converts("Softmax")
def softmax(g: OnnxAssembler, x: Tensor, *, axis: int | None = None) -> Tensor:
    return along_axis(g, ops.Softmax(), x, axis, g.opset)


@converts("LogSoftmax")
def log_softmax(g: OnnxAssembler, x: Tensor, *, axis: int | None = None) -> Tensor:
    return along_axis(g, ops.Softmax(log=True), x, axis, g.opset)


def along_axis(g: OnnxAssembler, op: ops.Softmax, x: Tensor, axis: int | None, opset: int) -> Tensor:
    rank = len(x.shape)
    if opset < 13:  # then it ran over all the axes from `axis` on
        axis = axis_of(1 if axis is None else axis, rank)
        return g.reshape(g.apply(op, g.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))), x.shape)
    axis = axis_of(-1 if axis is None else axis, rank)
    return g.move_axis(g.apply(op, g.move_axis(x, axis, -1)), -1, axis)
