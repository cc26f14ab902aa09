"""Seeded random nodes, with sizes on both sides of every tile edge, and weights and scales up to the extremes."""

import math
from dataclasses import replace

import numpy as np

from tests.kernels import signal_cases
from tvmicro import reference, register_operator, te
from tvmicro.graph import Layer, Node, Quantization, Tensor, constant, ops
from tvmicro.graph.make import make_node
from tvmicro.graph.ops.delay import with_length

CHANNELS = [1, 2, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 15, 16, 16, 17, 20, 24, 31, 32, 33, 40, 64]
DEPTHS = [*CHANNELS, 65, 127, 128, 130, 256, 300, 640, 1100]
CLAMPS = [ops.Clamp(), ops.Clamp(0), ops.Clamp(0), ops.Clamp(0, 6), ops.Clamp(-1, 1)]
WINDOWS = [(1, 1), (3, 3), (3, 3), (3, 3), (5, 5), (2, 2), (1, 3), (3, 1), (5, 1), (1, 7), (10, 4), (2, 3), (7, 7)]
RANGES = [(-127, 128), (-128, 128), (-8, 8)]  # of weights
POOLS = [(2, 2), (2, 2), (2, 2), (1, 2), (1, 2), (2, 1), (3, 3), (1, 4), (4, 4)]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def activation(rng, name, shape, dtype, scale=None):
    if dtype != np.int8:
        return Tensor(name, shape, np.dtype(dtype))
    # Powers of two make rounding ties common.
    scale = scale or pick(rng, [2.0 ** -rng.integers(2, 7), rng.uniform(0.01, 0.2), rng.uniform(0.01, 0.2)])
    zero_point = pick(rng, [-128, -128, 0, 127, int(rng.integers(-128, 128)), int(rng.integers(-30, 30))])
    return Tensor(name, shape, np.dtype(dtype), Quantization((float(np.float32(scale)),), (zero_point,)))


def values(rng, tensor, ends=True):
    if tensor.dtype.kind == "f":
        return rng.normal(size=tensor.shape).astype(tensor.dtype)
    limits = np.iinfo(tensor.dtype)
    ends = ends and pick(rng, [None, None, None, None, [limits.min, limits.max], [limits.min], [limits.max]])
    drawn = rng.choice(ends, tensor.shape) if ends else rng.integers(limits.min, limits.max + 1, tensor.shape)
    return drawn.astype(tensor.dtype)


def window(rng, size=None, dilate=True):
    size = size or pick(rng, WINDOWS)
    stride = pick(rng, [(1, 1), (1, 1), (1, 1), (1, 1), (2, 2), (2, 2), (2, 1), (1, 2), (3, 3)])
    dilation = pick(rng, [(1, 1)] * 6 + [(2, 2), (1, 3), (2, 1)]) if dilate else (1, 1)
    reach = [(length - 1) * gap for length, gap in zip(size, dilation, strict=True)]
    before, after = pick(
        rng,
        [
            ([0, 0], [0, 0]),
            ([r // 2 for r in reach], [r - r // 2 for r in reach]),
            ([r // 2 for r in reach], [r - r // 2 for r in reach]),
            ([0, 0], [r // 2 for r in reach]),
            # A folded PAD can be wider than the window.
            [[int(rng.integers(r + 1 + dilate)) for r in reach] for _ in range(2)],
        ],
    )
    return ops.Window(size, stride, dilation, tuple(before), tuple(after))


def image(rng, over, channels, dtype):
    """An input that the window fits, and the shape of the result less its channels."""
    sides = [pick(rng, [1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 17][: 11 if channels < 32 else 7]) for _ in range(2)]
    sides = [max(side, over.extent(axis) - over.before[axis] - over.after[axis]) for axis, side in enumerate(sides)]
    batch = pick(rng, [1, 1, 1, 1, 2])
    data = activation(rng, "data", (batch, *sides, channels), dtype)
    return data, (batch, *(over.output_length(axis, side) for axis, side in enumerate(sides)))


def _int8_weights(rng, shape):
    spread = np.clip(np.round(rng.normal(size=shape) * 40), -127, 127)
    kinds = [*(rng.integers(low, high, shape) for low, high in RANGES), rng.choice([-127, 127], shape)]
    return pick(rng, [spread, spread, spread, spread, *kinds, np.full(shape, pick(rng, [-128, 127]))]).astype(np.int8)


def weighted(rng, op, data, shape, weight_shape, axis):
    """A node whose results are mostly inside the output's range."""
    channels, depth = shape[-1], math.prod(weight_shape) // shape[-1]
    result = activation(rng, "result", shape, data.dtype)
    if data.dtype != np.int8:
        weights, bias = (rng.normal(size=size).astype(np.float32) for size in (weight_shape, channels))
        return Node(
            op, (data, constant("weights", weights / np.float32(depth**0.5)), constant("bias", bias)), (result,)
        )
    if op.clamp.low == 0:
        zero_point = -128 if rng.random() < 0.7 else min(result.zero_point, 100)
        result = replace(result, quantization=Quantization((result.scale,), (zero_point,)))
    count = pick(rng, [1, channels, channels])
    # Extremes are drawn by channel. In a whole layer they would make the output the same for any input.
    extreme = rng.random((2, channels)) < pick(rng, [0, 0, 0.2])
    extreme[:, 0] = False
    factors = np.where(extreme[0], pick(rng, [1e-13, 300]), pick(rng, [0.02] * 8 + [0.002]))[:count]
    factors = factors / depth**0.5 * 2 ** rng.uniform(-2, 1, count)
    factors = 2 ** np.round(np.log2(factors)) if rng.random() < 0.25 else factors
    factors = np.minimum(factors, 2**15 / 3 / depth / 2)  # a left shift that overflows is undefined in TFLM
    scales = tuple((factors * result.scale / data.scale).astype(np.float32).tolist())
    zero_point = pick(rng, [0] * 11 + [-9]) if count == 1 else 0
    quantization = Quantization(scales, (zero_point,) * count, axis if count > 1 else None)
    weights = constant("weights", _int8_weights(rng, weight_shape), quantization)
    limits = np.where(factors > 1, 10, np.where(extreme[1], 2**24, np.minimum(30 / factors, 30000))).astype(int)
    totals = (np.moveaxis(weights.value, axis, 0).astype(int) - zero_point).reshape(channels, -1).sum(axis=1)
    centres = np.where(factors > 1, 0, totals * data.zero_point)
    bias = constant("bias", (centres + rng.integers(-limits, limits)).astype(np.int32))
    return Node(op, (data, weights, bias), (result,))


def responds(rng, node):
    """Whether the node's output depends on its input. Otherwise a wrong sum would not show."""
    (first, *_), *others = (
        reference.evaluate(node, [t.value if t.is_constant else values(rng, t, ends=False) for t in node.inputs])
        for _ in range(4)
    )
    return any((first != other[0]).any() for other in others)


def convolution(rng, dtype, over=None):
    over, groups = over or window(rng), pick(rng, [1] * 9 + [2])
    inputs, outputs = (pick(rng, CHANNELS[: None if math.prod(over.size) <= 9 else 14]) for _ in range(2))
    data, shape = image(rng, over, inputs * groups, dtype)
    op = ops.Conv(over, pick(rng, CLAMPS), groups)
    return weighted(rng, op, data, (*shape, outputs * groups), (outputs * groups, *over.size, inputs), 0)


def square_convolution(rng, dtype):
    """As Winograd likes them."""
    over = replace(window(rng, (3, 3)), stride=(1, 1), dilation=(1, 1))
    inputs, outputs = pick(rng, [8, 12, 20, 32]), pick(rng, [2, 4, 6, 12, 16])
    data, shape = image(rng, over, inputs, dtype)
    return weighted(rng, ops.Conv(over, pick(rng, CLAMPS)), data, (*shape, outputs), (outputs, 3, 3, inputs), 0)


def pointwise(rng, dtype):
    return convolution(rng, dtype, ops.Window())


def residual_convolution(rng, dtype):
    conv = pick(rng, [convolution, square_convolution, pointwise])(rng, dtype)
    other, result = (activation(rng, name, conv.output.shape, dtype) for name in ("other", "sum"))
    residual = ops.Residual(conv.output.scale, conv.output.zero_point, pick(rng, CLAMPS))
    return Node(replace(conv.op, residual=residual), (*conv.inputs, other), (result,))


def pooled_convolution(rng, dtype):
    conv, pool = pick(rng, [convolution, square_convolution])(rng, dtype), pick(rng, POOLS)
    op = replace(conv.op, pool=tuple(map(min, pool, conv.output.shape[1:3])))
    (shape,) = op.shapes([tensor.shape for tensor in conv.inputs], None)
    return Node(op, conv.inputs, (replace(conv.output, shape=shape),))


def layer_with_table(rng, dtype):
    node = pick(rng, [convolution, square_convolution, pooled_convolution, pointwise, dense, depthwise])(rng, np.int8)
    table = ops.Table(node.output.scale, node.output.zero_point, rng.bytes(256))
    return Node(replace(node.op, table=table), node.inputs, (activation(rng, "found", node.output.shape, np.int8),))


def dense(rng, dtype):
    batch, depth, units = pick(rng, [1, 1, 1, 3]), pick(rng, DEPTHS), pick(rng, CHANNELS)
    data = activation(rng, "data", (1, batch, 1, depth), dtype)
    return weighted(rng, ops.Conv(clamp=pick(rng, CLAMPS)), data, (1, batch, 1, units), (units, 1, 1, depth), 0)


def depthwise(rng, dtype):
    over, multiplier = window(rng), pick(rng, [1] * 8 + [2, 3])
    data, shape = image(rng, over, pick(rng, CHANNELS), dtype)
    channels = data.shape[3] * multiplier
    op = ops.Depthwise(over, pick(rng, CLAMPS))
    return weighted(rng, op, data, (*shape, channels), (1, *over.size, channels), 3)


def pool(rng, dtype):
    over = window(rng, dilate=False)
    data, shape = image(rng, over, pick(rng, CHANNELS), dtype)
    if rng.random() < 0.3:
        over, shape = ops.Window(data.shape[1:3], data.shape[1:3]), (data.shape[0], 1, 1)
    op = ops.Pool(pick(rng, ["max_pool", "average_pool"]), over, pick(rng, [ops.Clamp(), *CLAMPS]))
    return Node(op, (data,), (replace(data, name="result", shape=(*shape, data.shape[3])),))


def addition(rng, dtype):
    first, _ = image(rng, ops.Window(), pick(rng, CHANNELS), dtype)
    second, result = (activation(rng, name, first.shape, dtype) for name in ("second", "result"))
    return Node(ops.Binary("add", pick(rng, CLAMPS)), (first, second), (result,))


def product(rng, dtype):
    data, _ = image(rng, ops.Window(), pick(rng, CHANNELS), dtype)
    other = activation(rng, "other", pick(rng, [data.shape, (1, 1, 1, data.shape[3]), data.shape[2:], (1,)]), dtype)
    result = activation(rng, "result", data.shape, dtype, data.scale * other.scale * pick(rng, [0.3, 32, 100, 5000]))
    return Node(ops.Binary("mul", pick(rng, CLAMPS)), pick(rng, [(data, other), (other, data)]), (result,))


def function(rng, dtype):
    data, _ = image(rng, ops.Window(), pick(rng, CHANNELS), dtype)
    op = pick(rng, [ops.Unary("hard_swish"), ops.Unary("leaky_relu", 0.2), ops.Unary("clamp", clamp=ops.Clamp(0, 6))])
    return Node(op, (data,), (activation(rng, "result", data.shape, dtype),))


def mean(rng, dtype):
    data, _ = image(rng, ops.Window(), pick(rng, CHANNELS), dtype)
    shape = pick(rng, [(data.shape[0], 1, 1, data.shape[3]), (data.shape[0], data.shape[3])])
    result = pick(rng, [activation(rng, "result", shape, dtype), replace(data, name="result", shape=shape)])
    return Node(ops.Reduce("mean", (1, 2)), (data,), (result,))


def softmax(rng, dtype):
    data = activation(rng, "data", (pick(rng, [1, 1, 3]), pick(rng, CHANNELS)), dtype)
    result = replace(data, name="result", quantization=data.quantization and Quantization((1 / 256,), (-128,)))
    return Node(ops.Softmax(pick(rng, [1.0, 1.0, 0.5])), (data,), (result,))


def delay(rng, dtype):
    axis, phases, length = pick(rng, [0, 1, 1, 2]), pick(rng, [1, 1, 2, 3]), pick(rng, [1, 2, 5, 8])
    data = activation(rng, "data", (pick(rng, [1, 1, 2]), 3, pick(rng, CHANNELS)), dtype)
    new, ring = (
        replace(data, shape=with_length(data.shape, axis, n)) for n in (int(rng.integers(length)) + 1, phases * length)
    )
    spans = tuple((first, int(rng.integers(length - first)) + 1) for first in rng.integers(length, size=2).tolist())
    position = Tensor("position", (1,), np.dtype(np.int32))
    return make_node(ops.Delay(axis, spans, phases), [new, ring, position], Layer(0, "DELAY", "old"))


def update(rng, dtype):
    data = activation(rng, "data", pick(rng, [(), (5,), (3, 4, 2), (1, 6, 8)]), dtype)
    axis = int(rng.integers(max(len(data.shape), 1)))
    shape = data.shape and with_length(data.shape, axis, int(rng.integers(data.shape[axis])) + 1)
    index = pick(rng, [Tensor("index", (), np.dtype(np.int32)), constant("index", np.array(1, np.int32))])
    return make_node(
        ops.Update(axis), [data, replace(data, name="part", shape=shape), index], Layer(0, "UPDATE", "new")
    )


def lookup(rng, dtype):
    data, _ = image(rng, ops.Window(), pick(rng, CHANNELS), np.int8)
    tables = constant("tables", rng.integers(-128, 128, (pick(rng, [1, data.shape[3]]), 256), np.int8))
    return make_node(ops.Lookup(), [data, tables], Layer(0, "LOOKUP", "found"))


def join_or_cut(rng, dtype):
    (data, _), axis = image(rng, ops.Window(), pick(rng, CHANNELS), dtype), pick(rng, [2, 3, 3])
    if rng.random() < 0.5:
        parts = [replace(data, shape=with_length(data.shape, axis, pick(rng, CHANNELS))) for _ in range(3)]
        return make_node(ops.Concat(axis), parts[: pick(rng, [2, 3])], Layer(0, "CONCATENATION", "whole"))
    starts = [0, 0, *(pick(rng, [0, length // 2]) for length in data.shape[2:])]
    shape = [
        data.shape[0],
        pick(rng, [data.shape[1], (data.shape[1] + 1) // 2]),
        *(pick(rng, [n - at, (n + 1) // 2]) for n, at in zip(data.shape[2:], starts[2:], strict=True)),
    ]
    return make_node(ops.Slice(tuple(starts), (1,) * 4), [data], Layer(0, "SLICE", "part"), shape)


def time_filter(rng, dtype):
    batch, units, rank, length = pick(rng, [1, 1, 2]), pick(rng, CHANNELS), pick(rng, [1, 1, 2]), pick(rng, CHANNELS)
    state = activation(rng, "state", (batch, units * rank * length), dtype)
    if dtype == np.int8 and rng.random() < 0.4:
        state = replace(state, dtype=np.dtype(np.int16), quantization=Quantization((0.001,), (0,)))
    unit = state.quantization and Quantization((1 / (length * np.iinfo(state.dtype).max),), (0,))
    time = constant("time", values(rng, replace(state, shape=(units * rank, length)), ends=False), unit)
    bias = constant("bias", rng.integers(-99, 99, units).astype(np.int32 if unit else dtype))
    inputs = replace(state, name="features", shape=(batch, units * rank)), time, bias, state
    result = activation(rng, "result", (batch, units), dtype)
    return Node(ops.TimeFilter(pick(rng, CLAMPS)), inputs, (result, replace(state, name="next")))


def varying(rng, dtype):
    """The index is any int32, so it names the first step or the last."""
    kind, clamp = pick(rng, ["add", "sub", "mul", "sigmoid", "hard_swish", "dense"]), pick(rng, CLAMPS)
    shape, units = (pick(rng, [1, 1, 2]), pick(rng, CHANNELS)), pick(rng, CHANNELS)
    scales = tuple(np.float32(rng.uniform(0.002, 0.02, pick(rng, [1, units]))).tolist())
    weights = constant("weights", _int8_weights(rng, (units, shape[1])), Quantization(scales, (0,) * len(scales), 0))
    fixed, gain = pick(rng, [None, None, rng.integers(-128, 128, shape[1:], np.int8)]), pick(rng, [0.3, 32, 100])

    def step():
        first, second, result = (activation(rng, name, shape, np.int8) for name in ("first", "second", "result"))
        if kind == "dense":
            bias = constant("bias", rng.integers(-40_000, 40_000, units, np.int32))
            result = activation(rng, "result", (shape[0], units), np.int8, first.scale * rng.uniform(4, 12))
            return Node(ops.Dense(clamp), (first, weights, bias), (result,))
        if kind == "sigmoid":
            return Node(ops.Unary(kind), (first,), (replace(result, quantization=Quantization((1 / 256,), (-128,))),))
        if kind == "hard_swish":
            return Node(ops.Unary(kind), (first,), (result,))
        if kind == "mul":
            result = activation(rng, "result", shape, np.int8, first.scale * second.scale * gain)
        second = second if fixed is None else constant("fixed", fixed, second.quantization)
        return Node(ops.Binary(kind, clamp), (first, second), (result,))

    steps = tuple(step() for _ in range(pick(rng, [2, 20] if kind in ("dense", "sigmoid") else [2])))
    return Node(ops.Varying(steps), (*steps[0].activations, Tensor("trip", (), np.dtype(np.int32))), steps[0].outputs)


def custom(rng, dtype):
    def mirrored(node, x):
        return te.compute(x.shape, lambda i: x[x.size - 1 - i])

    register_operator("Mirror", implementation=mirrored, reference=lambda node, x: x[::-1])
    data = activation(rng, "data", (pick(rng, DEPTHS),), dtype)
    return Node(ops.Custom("Mirror"), (data,), (replace(data, name="result"),))


MAKERS = [
    signal_cases.transform,
    signal_cases.bank,
    signal_cases.suppression,
    convolution,
    square_convolution,
    pointwise,
    residual_convolution,
    pooled_convolution,
    layer_with_table,
    dense,
    depthwise,
    pool,
    addition,
    product,
    function,
    mean,
    softmax,
    delay,
    update,
    lookup,
    join_or_cut,
    time_filter,
    varying,
    custom,
]
