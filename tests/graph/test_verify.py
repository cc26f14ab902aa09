from dataclasses import replace

import numpy as np
import pytest

from tvmicro.errors import ModelError, UnsupportedError
from tvmicro.graph import Graph, Node, Quantization, State, Tensor, constant, ops
from tvmicro.graph.verify import verify


def real(*shape):
    return Tensor("real", shape, np.dtype(np.float32))


def stored(*shape, scale=0.1, zero_point=0, dtype=np.int8):
    return Tensor("stored", shape, np.dtype(dtype), Quantization((scale,), (zero_point,)))


def ones(*shape):
    return constant("ones", np.ones(shape, np.float32))


def alone(op, *tensors):
    node = Node(op, tensors[:-1], tensors[-1:])
    return Graph("graph", tuple(dict.fromkeys(node.activations)), node.outputs, (node,))


IMAGE = real(1, 4, 4, 2)


@pytest.mark.parametrize(
    "graph",
    [
        alone(ops.Conv(), IMAGE, ones(3, 1, 1, 2), ones(3), real(1, 5, 4, 3)),
        alone(ops.Conv(), IMAGE, ones(3, 1, 1, 2), ones(2), real(1, 4, 4, 3)),
        alone(ops.Conv(), IMAGE, ones(3, 2, 1, 2), ones(3), real(1, 4, 4, 3)),
        alone(ops.Conv(groups=2), IMAGE, ones(3, 1, 1, 1), ones(3), real(1, 4, 4, 3)),
        alone(ops.Conv(ops.Window(stride=(0, 1))), IMAGE, ones(3, 1, 1, 2), ones(3), real(1, 4, 4, 3)),
        alone(ops.Depthwise(), IMAGE, ones(1, 1, 1, 3), ones(3), real(1, 4, 4, 3)),
        alone(ops.Pool("average_pool", ops.Window(before=(1, 0))), IMAGE, real(1, 5, 4, 2)),
        alone(ops.MatMul(), real(2, 3), real(4, 2), real(2, 2)),
        alone(ops.Binary("add"), real(2), real(3), real(3)),
        alone(ops.Reduce("sum", (1,)), real(2), real(1)),
        alone(ops.Reshape(), real(4), real(5)),
        alone(ops.Transpose((0, 0)), real(2, 2), real(2, 2)),
        alone(ops.Slice((1,), (2,)), real(4), real(3)),
        alone(ops.Slice((1,), (-1,)), real(4), real(3)),
        alone(ops.Concat(0), real(1, 2), real(1, 3), real(2, 2)),
        alone(ops.Pad((2,), (0,), mode="reflect"), real(2), real(4)),
        alone(ops.Pad((1,), (0,), 300), stored(2), stored(3)),
        alone(ops.Convert(), real(2), stored(2, zero_point=128)),
        alone(ops.Convert(), real(2), stored(2, scale=float("nan"))),
        alone(ops.Unary("tanh"), IMAGE, IMAGE),
        replace(alone(ops.Unary("tanh"), real(2), real(2)), inputs=()),
        replace(alone(ops.Unary("tanh"), real(2), real(2)), outputs=(real(2),)),
        replace(alone(ops.Unary("tanh"), real(2), real(2)), states=(State(IMAGE, IMAGE, np.zeros(3, np.float32)),)),
    ],
    ids=lambda graph: graph.nodes[0].op.name,
)
def test_an_inconsistent_graph_is_an_error(graph):
    with pytest.raises(ModelError) as error:
        verify(graph)
    assert not isinstance(error.value, UnsupportedError)


@pytest.mark.parametrize(
    ("graph", "words"),
    [
        (alone(ops.Dense(), real(1, 2), real(3, 2), ones(3), real(1, 3)), "computed at run time"),
        (alone(ops.Binary("pow"), stored(2), stored(2), stored(2)), "computes in float32"),
        (alone(ops.Concat(0), stored(1), stored(1, scale=0.2), stored(2)), "differ in scale"),
        (alone(ops.Binary("add"), stored(2), stored(2), stored(2, scale=1e-9)), "multiplier"),
        (alone(ops.Unary("abs"), stored(2, dtype=np.int16, zero_point=1), stored(2, dtype=np.int16)), "needs 0"),
        (alone(ops.Unary("tanh"), real(0), real(0)), "is empty"),
        (alone(ops.Reshape(), real(1), real(*[1] * 7)), "7 axes"),
        (alone(ops.Custom("Unknown"), real(1), real(1)), "not registered"),
    ],
)
def test_a_graph_without_a_kernel_is_refused(graph, words):
    with pytest.raises(UnsupportedError, match=words):
        verify(graph)
