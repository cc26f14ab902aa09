"""Makes a node and its output tensors."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tvmicro.graph import limits, ops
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
    """`shape`, `dtype`, `quantization` and `name` are the first output's, where the operator is not to decide them.

    Without `dtype`, the operator gives the type and, unless one is given, the quantisation.
    """
    name = layer.name if name is None else name
    wanted = None if shape is None else tuple(map(int, shape))
    if wanted is not None and inputs:
        limits.check_tensor(name, wanted, dtype or inputs[0].dtype)
    shapes = op.output_shapes(inputs, wanted)
    (own_dtype, own_quantization), *others = op.result_types(inputs)
    first = (own_dtype, quantization or own_quantization) if dtype is None else (np.dtype(dtype), quantization)
    names = [name, *(f"{name}:{number + 1}" for number in range(len(others)))]
    results = [Tensor(name, shape, *type_) for name, shape, type_ in zip(names, shapes, [first, *others], strict=False)]
    for result in results:
        limits.check_tensor(result.name, result.shape, result.dtype)
    states = [Tensor(f"{t.name}/next", t.shape, t.dtype, t.quantization) for t in op.states(inputs)]
    return Node(op, tuple(inputs), (*results, *states), (layer,))
