"""Operators whose result is known without running the model."""

import math
from collections.abc import Sequence

import numpy as np

from tvmicro.frontends.onnx.assembler import OnnxAssembler
from tvmicro.frontends.onnx.operators.registry import converts, integers, known
from tvmicro.graph import Array, Tensor
from tvmicro.graph.shapes import require


@converts("Constant")
def constant(
    g: OnnxAssembler,
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Tensor:
    forms = [(value, None), (value_float, "float32"), (value_floats, "float32")]
    forms += [(value_int, "int64"), (value_ints, "int64")]
    given = [np.asarray(data, dtype) for data, dtype in forms if data is not None]
    require(len(given) == 1, "it needs exactly one value")
    return g.constant(given[0])


@converts("ConstantOfShape")
def constant_of_shape(g: OnnxAssembler, shape: Tensor, *, value: Array | None = None) -> Tensor:
    filler = np.zeros((), np.float32) if value is None else value.reshape(())
    return g.broadcast(g.constant(filler), integers(shape, "shape"))


@converts("Shape")
def shape(g: OnnxAssembler, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return g.constant(x.shape[start:end], np.int64)


@converts("Size")
def size(g: OnnxAssembler, x: Tensor) -> Tensor:
    return g.constant(x.size, np.int64)


@converts("Range", remark="constant bounds")
def range_(g: OnnxAssembler, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    first, last, step = (known(bound, "bounds").item() for bound in (start, limit, delta))
    count = max(math.ceil((last - first) / step), 0)
    g.reserve(count)
    return g.constant((first + step * np.arange(count)).astype(start.dtype))
