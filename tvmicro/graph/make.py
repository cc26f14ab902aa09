"""Makes a node and its output tensors."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tvmicro.graph import limits, ops, shapes
from tvmicro.graph.ir import Layer, Node, Quantization, Tensor


def make_node(
    op: ops.Op,
    inputs: Sequence[Tensor],
    layer: Layer,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    quantization: Quantization | None = None,
    name: str | None = None,
) -> Node:
    """`shape` is `shapes.infer`'s `wanted`, and the name is the layer's unless one is given.

    Without `dtype`, the data input gives the type and, unless one is given, the quantisation.
    """
    name = layer.name if name is None else name
    wanted = None if shape is None else tuple(map(int, shape))
    if wanted is not None and inputs:
        limits.check_tensor(name, wanted, dtype or inputs[0].dtype)
    first = shapes.infer(op, inputs, wanted)[0]
    if dtype is None and isinstance(op, ops.Compare):
        dtype = np.bool
    if dtype is None:
        data = inputs[{ops.Select: 1, ops.Lstm: 4}.get(type(op), 0)]
        dtype, quantization = data.dtype, quantization or data.quantization
    limits.check_tensor(name, first, dtype)
    states = [Tensor(f"{t.name}/next", t.shape, t.dtype, t.quantization) for t in shapes.carried_states(op, inputs)]
    return Node(op, tuple(inputs), (Tensor(name, first, np.dtype(dtype), quantization), *states), (layer,))
