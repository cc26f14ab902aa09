"""Random graphs compute the same after the pass."""

import numpy as np
import pytest

from tvmicro import reference
from tvmicro.frontends.assembler import Assembler
from tvmicro.frontends.onnx.transposes import push_transposes
from tvmicro.graph import Tensor, constant, ops
from tvmicro.graph.verify import verify


def random_shape(random, size):
    lengths = []
    for _ in range(random.integers(0, 4)):
        lengths.append(int(random.choice([n for n in range(1, min(size, 6) + 1) if size % n == 0])))
        size //= lengths[-1]
    return tuple(random.permutation([*lengths, size]).tolist())


def random_step(random, assembler, x, earlier):
    def numbers(*shape):
        return constant("numbers", random.normal(size=shape).astype(np.float32))

    def widths():
        return tuple(random.integers(0, 2, rank).tolist())

    rank = len(x.shape)
    axis = int(random.integers(rank))
    twin = next(tensor for tensor in earlier if tensor.shape == x.shape)
    match random.integers(14):
        case 0 | 1 | 2 | 3:
            return assembler.emit(ops.Transpose(tuple(random.permutation(rank).tolist())), [x])
        case 4 | 5:
            return assembler.reshape(x, random_shape(random, x.size))
        case 6:
            return assembler.emit(ops.Unary("tanh") if axis else ops.Softmax(), [x])
        case 7:
            other = numbers(*(random.choice([1, length]) for length in x.shape[axis:]))
            return assembler.emit(ops.Binary("sub"), [other, x])
        case 8:
            other = assembler.emit(ops.Reduce("mean", (axis,)), [twin])
            return assembler.emit(ops.Binary("mul"), [x, other if random.random() < 0.5 else twin])
        case 9:
            return assembler.concat([twin, x], axis)
        case 10:
            return assembler.emit(ops.Pad(widths(), widths(), 2.0), [x])
        case 11:
            return assembler.slice(x, {a: range(n)[:: random.choice([1, -1, 2])] for a, n in enumerate(x.shape)})
        case 12 if rank > 1:
            return assembler.emit(ops.Reduce("max", (axis,)), [x], x.shape[:axis] + x.shape[axis + 1 :])
        case 12:
            return assembler.emit(ops.Gather(axis), [x, constant("indices", np.int32([0, -1, 0]))])
    rows = assembler.reshape(x, (int(np.prod(x.shape[:axis])), -1))
    return assembler.emit(ops.Dense(), [rows, numbers(4, rows.shape[1]), numbers(4)])


@pytest.mark.parametrize("seed", range(10))
def test_results_stay_the_same(seed):
    random = np.random.default_rng(seed)
    for _ in range(40):
        assembler = Assembler()
        tensors = [Tensor("x", random_shape(random, 24), np.dtype(np.float32))]
        for _ in range(10):
            tensors.append(random_step(random, assembler, tensors[-1], tensors))
        graph = assembler.finish("random", tensors[:1], [tensors[-1], tensors[random.integers(10)]])
        pushed = push_transposes(graph)
        verify(pushed)
        assert (pushed.inputs, pushed.outputs) == (graph.inputs, graph.outputs)
        x = random.normal(size=tensors[0].shape).astype(np.float32)
        for found, expected in zip(*(reference.Interpreter(g).run(x) for g in (pushed, graph)), strict=True):
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * max(np.abs(expected).max(), 1))
