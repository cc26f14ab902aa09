"""Random nodes beyond images of int8: 16-bit activations, broadcasts, and the layers of attention."""

from dataclasses import replace

import numpy as np

from tests.kernels import cases
from tests.kernels.cases import CHANNELS, CLAMPS, activation, pick
from tvmicro.graph import Layer, Node, Quantization, Tensor, constant, ops
from tvmicro.graph.make import make_node

KINDS = ["add", "sub", "mul", "maximum", "minimum", "squared_difference"]


def widened(tensor):
    return replace(tensor, dtype=np.dtype(np.int16), quantization=Quantization((tensor.scale / 256,), (0,)))


def wide_layer(rng, dtype):
    """With an int16 result, from int16 data or from int8."""
    node = pick(rng, [cases.convolution, cases.pointwise, cases.dense, cases.depthwise])(rng, np.int8)
    data, weights, bias = node.inputs
    if not isinstance(node.op, ops.Conv) or rng.random() < 0.8:
        is_long = rng.random() < 0.6
        scales = np.minimum(weights.quantization.scales, 0.5 * node.output.scale / data.scale)
        weights = replace(weights, quantization=replace(weights.quantization, scales=tuple(scales.tolist())))
        values = rng.integers(-(2**18), 2**18, bias.shape)
        data, bias = widened(data), constant("bias", values.astype(np.int64 if is_long else np.int32))
    else:
        scales = np.minimum(weights.quantization.scales, 0.002 * node.output.scale / data.scale)
        weights = replace(weights, quantization=replace(weights.quantization, scales=tuple(scales.tolist())))
    return Node(node.op, (data, weights, bias), (widened(node.output),))


def wide_images(rng, dtype):
    node = pick(rng, [cases.pool, cases.addition])(rng, np.int8)
    return Node(node.op, tuple(map(widened, node.inputs)), (widened(node.output),))


def shape_of(rng):
    return (*(pick(rng, [1, 2, 3, 5]) for _ in range(rng.integers(3))), pick(rng, [*CHANNELS, 100, 130]))


def broadcast(rng, dtype):
    kind, shape = pick(rng, KINDS), shape_of(rng)
    shapes = [tuple(pick(rng, [length, length, 1]) for length in shape)[rng.integers(2) :] for _ in range(2)]
    if rng.random() < 0.3:  # many rows share one
        batch, rows, length = pick(rng, [(1, 33, shape[-1]), (2, 13, shape[-1]), (2, 8, shape[-1]), (1, 9, 600)])
        shapes = [(batch, rows, length), (batch, 1, length)][:: pick(rng, [1, -1])]
    first, second = (activation(rng, name, own, np.int8) for name, own in zip("ab", shapes, strict=True))
    scale = {"mul": 64 * first.scale * second.scale, "squared_difference": 200 * max(first.scale, second.scale) ** 2}
    result = activation(rng, "result", np.broadcast_shapes(*shapes), np.int8, scale.get(kind))
    tensors = [first, second, result]
    if kind in ("maximum", "minimum"):
        tensors = [replace(tensor, quantization=result.quantization) for tensor in tensors]
    if rng.random() < 0.3:
        tensors = list(map(widened, tensors))
    if rng.random() < 0.3:
        at = rng.integers(2)
        tensors[at] = replace(tensors[at], data=np.asarray(cases.values(rng, tensors[at], ends=False)))
    clamp = pick(rng, CLAMPS) if kind in KINDS[:3] else ops.Clamp()
    return Node(ops.Binary(kind, clamp), tuple(tensors[:2]), (tensors[2],))


def flat_function(rng, dtype):
    node, shape = cases.function(rng, dtype), shape_of(rng)
    return Node(node.op, (replace(node.inputs[0], shape=shape),), (replace(node.output, shape=shape),))


def matrices(rng, dtype):
    rows, depth, columns = (pick(rng, CHANNELS) for _ in range(3))
    batches = pick(rng, [((), ()), ((3,), (3,)), ((2, 1), (3,)), ((), (2,)), ((2, 3), (2, 1))])
    left = activation(rng, "left", (*batches[0], rows, depth), np.int8)
    right = activation(rng, "right", (*batches[1], depth, columns), np.int8)
    scale = left.scale * right.scale * depth * pick(rng, [30, 200])
    result = activation(rng, "result", (*np.broadcast_shapes(*batches), rows, columns), np.int8, scale)
    if rng.random() < 0.3:
        left, right, result = map(widened, (left, right, result))
    return Node(ops.MatMul(), (left, right), (result,))


def row_mean(rng, dtype):
    data = activation(rng, "data", shape_of(rng), np.int8)
    result = activation(rng, "result", (*data.shape[:-1], 1), np.int8, data.scale * pick(rng, [0.2, 1]))
    return Node(ops.Reduce("mean", (len(data.shape) - 1,)), (data,), (result,))


def long_mean(rng, dtype):
    """Of more elements than halves can sum."""
    data = activation(rng, "data", (pick(rng, [1, 2]), pick(rng, [256, 257, 600]), pick(rng, [4, 16])), np.int8)
    result = activation(rng, "result", (data.shape[0], 1, data.shape[2]), np.int8, data.scale * pick(rng, [0.2, 1]))
    return Node(ops.Reduce("mean", (1,)), (data,), (result,))


def movement(rng, dtype):
    data = activation(rng, "data", (pick(rng, [1, 2, 3]), 5, pick(rng, [2, 3]), pick(rng, [2, 4, 6, 8])), np.int8)
    data, op, others = pick(rng, [data, widened(data)]), ops.Transpose((*rng.permutation(3).tolist(), 3)), []
    if rng.random() < 0.6:
        op, others = ops.Gather(int(rng.integers(3))), [activation(rng, "at", (7,), pick(rng, [np.int16, np.int32]))]
        data = pick(rng, [data, replace(data, data=cases.values(rng, data, ends=False))])
    (shape,) = op.shapes([tensor.shape for tensor in (data, *others)], None)
    return Node(op, (data, *others), (replace(data, shape=shape, data=None),))


def attention(rng, dtype):
    node, shape = cases.softmax(rng, np.int8), (pick(rng, [1, 5, 16]), pick(rng, [*CHANNELS, 130, 511, 512]))
    return Node(node.op, (replace(node.inputs[0], shape=shape),), (replace(node.output, shape=shape),))


def four_bit_layer(rng, dtype):
    node = pick(rng, [cases.convolution, cases.dense])(rng, np.int8)
    data, weights, bias = node.inputs
    coarse = replace(weights.quantization, scales=tuple(16 * scale for scale in weights.quantization.scales))
    coarse = replace(coarse, zero_points=tuple(zero_point >> 4 for zero_point in coarse.zero_points))
    weights, bias = replace(weights, data=weights.value >> 4, quantization=coarse), replace(bias, data=bias.value >> 4)
    return replace(node, inputs=(data, weights, bias))


def lstm_cell(rng, dtype):
    def wide(name, shape, scale):
        return Tensor(name, shape, np.dtype(np.int16), Quantization((scale,), (0,)))

    batch, units = pick(rng, [1, 1, 2]), pick(rng, [*CHANNELS, 130])
    sums = [wide(name, (batch, 4 * units), 2.0**-12) for name in ("present", "past")]
    cell = wide("cell", (batch, units), 2.0 ** -rng.integers(9, 16))
    hidden = pick(rng, [activation(rng, "hidden", cell.shape, np.int8, 0.007), wide("hidden", cell.shape, 3e-5)])
    return Node(ops.LstmCell(pick(rng, [0.0, 0.5, 10.0])), (*sums, cell), (hidden, replace(cell, name="next")))


def conversion(rng, dtype):
    stored = activation(rng, "stored", shape_of(rng), np.int8)
    pair = pick(rng, [stored, stored, widened(stored)]), activation(rng, "real", stored.shape, np.float32)
    data, result = pick(rng, [pair, pair[::-1]])
    return Node(ops.Convert(pick(rng, ["away", "even"])), (data,), (result,))


def float_layers(rng, rows, length):
    """One of each kind whose loops are long."""

    def real(*shape):
        return activation(rng, "data", shape, np.float32)

    data, sums, clamp = real(rows, length), real(rows, 4 * length), pick(rng, CLAMPS)
    fixed = constant("fixed", cases.values(rng, real(length)))
    given = [
        *((ops.Unary(kind), data) for kind in ("sigmoid", "tanh", "hard_swish", "abs", "neg")),
        *((ops.Binary(kind), data, real(rows, 1)) for kind in ("maximum", "squared_difference")),
        (ops.Binary("sub", clamp), real(1), data),
        (ops.Binary("mul", clamp), data, fixed),
        *((ops.Reduce(kind, (1,)), data) for kind in ("mean", "max", "min")),
        (ops.Reduce("sum", (0,)), real(5, length)),
        (ops.Softmax(), data),
        (ops.MatMul(), real(2, rows, 5), real(5, length)),
    ]
    cell = Node(ops.LstmCell(pick(rng, [0.0, 0.5])), (sums, replace(sums), data), (replace(data), replace(data)))
    return [cell, *(make_node(op, inputs, Layer(0, op.name, "result")) for op, *inputs in given)]


def float_layer(rng, dtype):
    return pick(rng, float_layers(rng, pick(rng, [1, 2, 5]), pick(rng, CHANNELS)))


def constant_copy(rng, dtype):
    result = Tensor("copy", (pick(rng, cases.DEPTHS),), np.dtype(dtype))
    return Node(ops.Broadcast(), (constant("values", cases.values(rng, result, ends=False)),), (result,))


MAKERS = [
    constant_copy,
    float_layer,
    attention,
    conversion,
    lstm_cell,
    four_bit_layer,
    matrices,
    row_mean,
    long_mean,
    movement,
    wide_layer,
    wide_images,
    broadcast,
    flat_function,
]
