"""Random nodes for which only cores with vectors have kernels."""

from dataclasses import replace

import numpy as np

from tests.kernels import cases
from tests.kernels.cases import CHANNELS, activation, pick
from tests.kernels.other_cases import shape_of, widened
from tvmicro.graph import Layer, Node, Quantization, Tensor, constant, ops
from tvmicro.graph.make import make_node
from tvmicro.graph.ops.delay import with_length


def requantization(rng, dtype):
    shape = shape_of(rng)
    data, result = (activation(rng, name, shape, np.int8) for name in ("data", "result"))
    pairs = (data, widened(result)), (widened(data), result), (widened(data), widened(result))
    data, result = pick(rng, pairs)
    return Node(ops.Convert(), (data,), (result,))


def wide_softmax(rng, dtype):
    data = widened(activation(rng, "data", shape_of(rng), np.int8, pick(rng, [None, None, 1e-4, 3.0])))
    result = replace(data, name="result", quantization=Quantization((2.0**-15,), (0,)))
    return Node(ops.Softmax(pick(rng, [1.0, 0.5])), (data,), (result,))


def flat_join(rng, dtype):
    data = activation(rng, "data", shape_of(rng), dtype)
    axis = int(rng.integers(len(data.shape)))
    parts = [replace(data, shape=with_length(data.shape, axis, pick(rng, CHANNELS[:12]))) for _ in range(2)]
    return make_node(ops.Concat(axis), [data, *parts][: pick(rng, [2, 3])], Layer(0, "CONCATENATION", "whole"))


def gather(rng, dtype):
    """An index that is not constant is any integer, so nearly always names an end."""
    data, count = activation(rng, "data", (pick(rng, [1, 3]), 7, *shape_of(rng)[-1:]), dtype), pick(rng, [1, 5, 12])
    indices = Tensor("indices", (count,), np.dtype(pick(rng, [np.int16, np.int32])))
    inputs = (
        (data, indices),
        (replace(data, data=cases.values(rng, data, ends=False)), indices),
        *2 * [(data, constant("indices", rng.integers(-9, 9, count).astype(indices.dtype)))],
    )
    return make_node(ops.Gather(pick(rng, [1, 1, 2])), pick(rng, inputs), Layer(0, "GATHER", "chosen"))


MAKERS = [requantization, wide_softmax, flat_join, gather]
