"""A random node for any operator and any of its signatures."""

import math
from dataclasses import replace

import numpy as np

from tests.kernels import signal_cases
from tests.kernels.cases import CLAMPS, pick, window
from tvmicro.errors import ModelError
from tvmicro.graph import Layer, Quantization, Tensor, constant, ops, signatures
from tvmicro.graph.make import make_node
from tvmicro.graph.verify import check_node

_STORAGE = {"q8": "int8", "qu8": "uint8", "q16": "int16", "q32": "int32"}


def tensor(rng, kind, shape, scale=None):
    dtype, shape = np.dtype(_STORAGE.get(kind, kind)), tuple(map(int, shape))
    if kind not in _STORAGE:
        return Tensor("t", shape, dtype)
    scale = scale or pick(rng, [2.0 ** -rng.integers(3, 7), rng.uniform(0.01, 0.2)]) / (
        1 if dtype.itemsize == 1 else 256
    )
    zero_point = (
        pick(rng, [-128, 0, int(rng.integers(-128, 128))]) + 128 * (kind == "qu8") if dtype.itemsize == 1 else 0
    )
    return Tensor("t", shape, dtype, Quantization((float(np.float32(scale)),), (zero_point,)))


def values(rng, tensor):
    if tensor.dtype.kind == "f":
        drawn = rng.normal(size=tensor.shape) * pick(rng, [1, 1, 3])
        return np.asarray(pick(rng, [drawn, drawn, np.round(drawn * 2) / 2]), np.float32)
    if tensor.dtype == bool:
        return np.asarray(rng.random(tensor.shape) < 0.5)
    limits = np.iinfo(tensor.dtype)
    anywhere = rng.integers(limits.min, limits.max, tensor.shape, tensor.dtype, endpoint=True)
    ends = rng.choice(np.array([limits.min, limits.max, 0, -1 if limits.min else 1], tensor.dtype), tensor.shape)
    small = np.maximum(rng.integers(-9, 10, tensor.shape), limits.min).astype(tensor.dtype)
    return np.asarray(
        np.choose(
            rng.choice(3, tensor.shape, p=pick(rng, [[0.9, 0.05, 0.05], [0.1, 0.1, 0.8]])), [anywhere, ends, small]
        )
    )


def _fixed(rng, tensor):
    return replace(tensor, data=values(rng, tensor))


def _shape(rng, least_rank=0):
    shape = [pick(rng, [1, 2, 3, 4, 5, 7]) for _ in range(rng.integers(least_rank, 5))]
    return (*shape[:-1], 132) if shape and math.prod(shape) < 60 and rng.random() < 0.3 else tuple(shape)


def _narrowed(rng, shape):
    return tuple(pick(rng, [1, n, n]) for n in shape[rng.integers(len(shape) + 1) :]) if rng.random() < 0.6 else shape


def _weights(rng, kind, shape, axis=0, per_channel=True):
    depth = math.prod(shape) // shape[axis]
    if kind == "float32":
        return constant("w", (rng.normal(size=shape) / depth**0.5).astype(np.float32))
    count = pick(rng, [1, shape[axis]]) if per_channel else 1
    scales = tuple((2 ** rng.uniform(-9, -6, count) / depth**0.5).astype(np.float32).tolist())
    zero_points = (pick(rng, [0, 0, 5]) if count == 1 and per_channel else 0,) * count
    data = rng.integers(-127, 128, shape).astype(_STORAGE[kind])
    return constant("w", data, Quantization(scales, zero_points, axis if count > 1 else None))


def _bias(rng, kind, count):
    return constant(
        "b", (rng.normal(size=count) * (1 if kind == "float32" else pick(rng, [0, 2000, 2000]))).astype(kind)
    )


def _weighted(rng, key, types):
    over, groups, clamp = window(rng), pick(rng, [1, 1, 2, 3]), pick(rng, CLAMPS)
    depth, units = pick(rng, [1, 3, 8, 140]), pick(rng, [1, 2, 5, 8]) * groups
    data = tensor(rng, types[0], (pick(rng, [1, 2]), *rng.integers(1, 9, 2), depth * groups))
    op, weights, shape = ops.Conv(over, clamp, groups), _weights(rng, types[1], (units, *over.size, depth)), None
    if key == "dense":
        data = tensor(rng, types[0], (pick(rng, [1, 3]), pick(rng, [1, 7, 1500])))
        op, weights = ops.Dense(clamp), _weights(rng, types[1], (units, data.shape[1]))
    elif key == "depthwise":
        units = data.shape[3] * pick(rng, [1, 1, 3])
        op, weights = ops.Depthwise(over, clamp), _weights(rng, types[1], (1, *over.size, units), 3)
    elif key == "transposed_conv":
        sides = [(data.shape[a + 1] - 1) * over.stride[a] + over.extent(a) - over.before[a] for a in (0, 1)]
        op, shape = ops.TransposedConv(over, clamp, groups), (data.shape[0], *sides, units)
    return op, [data, weights, _bias(rng, types[2], units)], shape


def _recurrent(rng, key, types):
    batch, steps, depth, units = (pick(rng, sizes) for sizes in ([1, 1, 2], [1, 2, 9], [1, 5, 21], [1, 5, 18]))
    reverse, gates = rng.random() < 0.5, {"lstm": 4, "gru": 3}.get(key, pick(rng, [1, 2])) * units
    if key == "svdf":
        weights = [_weights(rng, t, (gates, n), per_channel=False) for t, n in ((types[1], depth), (types[2], steps))]
        data, state = tensor(rng, types[0], (batch, depth)), tensor(rng, types[4], (batch, gates * steps))
        return ops.Svdf(pick(rng, CLAMPS)), [data, *weights, _bias(rng, types[3], units), state], None
    inputs = [
        tensor(rng, types[0], (batch, steps, depth)),
        *(_weights(rng, types[1], (gates, n)) for n in (depth, units)),
    ]
    inputs.append(_bias(rng, types[3], gates))
    if key == "gru":
        state = tensor(rng, "float32", (batch, units))
        return ops.Gru(rng.random() < 0.5, reverse), [*inputs, _bias(rng, "float32", gates), state], None
    hidden = tensor(rng, types[4], (batch, units), 2**-15 if types[4] == "q16" else 0.007)
    cell = tensor(rng, types[5], (batch, units), 2.0 ** -rng.integers(9, 16))
    return ops.Lstm(pick(rng, [0, 0.7, 10]), reverse), [*inputs, hidden, cell], None


def _moving(rng, key, types):
    data = tensor(rng, types[-1], _shape(rng, 1))
    rank, shape = len(data.shape), data.shape
    axis = int(rng.integers(rank))
    match key:
        case "reshape":
            return ops.Reshape(), [pick(rng, [data, _fixed(rng, data)])], shape[::-1]
        case "transpose":
            return ops.Transpose(tuple(rng.permutation(rank).tolist())), [data], None
        case "slice":
            runs = [range(n)[pick(rng, [0, int(rng.integers(n))]) :: pick(rng, [1, 1, 2, -1, -3])] for n in shape]
            return ops.Slice(tuple(r.start for r in runs), tuple(r.step for r in runs)), [data], tuple(map(len, runs))
        case "broadcast":
            return ops.Broadcast(), [replace(data, shape=_narrowed(rng, shape))], shape
        case "concat":
            other = replace(data, shape=(*shape[:axis], 3, *shape[axis + 1 :]))
            return ops.Concat(axis), [data, pick(rng, [other, _fixed(rng, other)]), data], None
        case "pad":
            before, after = (tuple(pick(rng, [0, 0, 1, 3]) for _ in shape) for _ in range(2))
            mode = pick(rng, ["constant", "constant", "reflect", "symmetric", "edge"])
            return ops.Pad(before, after, int(rng.integers(2)), mode), [data], None
        case "gather":
            indices = tensor(rng, types[1], pick(rng, [(), (4,), (2, 3)]))
            return (
                ops.Gather(axis),
                pick(rng, [[data, indices], [data, _fixed(rng, indices)], [_fixed(rng, data), indices]]),
                None,
            )
    condition, other = tensor(rng, "bool", _narrowed(rng, shape)), replace(data, shape=_narrowed(rng, shape))
    return ops.Select(), [condition, data, other], None


def _operation(rng, key, types):
    """The operator, its inputs, and the output's shape where they do not give it."""
    data = tensor(rng, types[0], _shape(rng))
    rows, image = replace(data, shape=_shape(rng, 1)), tensor(rng, types[0], (2, *rng.integers(1, 8, 3)))
    match key:
        case "conv" | "depthwise" | "dense" | "transposed_conv":
            return _weighted(rng, key, types)
        case "lstm" | "gru" | "svdf":
            return _recurrent(rng, key, types)
        case "reshape" | "transpose" | "slice" | "broadcast" | "concat" | "pad" | "gather" | "select":
            return _moving(rng, key, types)
        case "matmul":
            right = tensor(rng, types[1], (*_narrowed(rng, image.shape[:2]), image.shape[3], 5))
            return ops.MatMul(), [image, pick(rng, [right, _fixed(rng, right)])], None
        case "max_pool" | "average_pool":
            return ops.Pool(key, window(rng), pick(rng, CLAMPS)), [image], None
        case "resize":
            op = ops.Resize(pick(rng, ["asymmetric", "align_corners", "half_pixel"]))
            return op, [image], (2, *rng.integers(1, 12, 2), image.shape[3])
        case "softmax" | "log_softmax":
            return ops.Softmax(pick(rng, [1.0, 0.5]) if key == "softmax" else 1.0, key != "softmax"), [rows], None
        case "normalize":
            return ops.Normalize(), [rows], None
        case "convert" | "cast":
            return ops.Convert(pick(rng, ["away", "even"])) if key == "convert" else ops.Cast(), [data], None
        case "mean" | "sum" | "prod" | "max" | "min" | "argmax" | "argmin":
            count = 1 if key.startswith("arg") else rng.integers(1, len(rows.shape) + 1)
            return ops.Reduce(key, tuple(sorted(rng.permutation(len(rows.shape))[:count].tolist()))), [rows], None
    if len(types) == 2:
        return ops.Unary(key, pick(rng, [0.1, 1.0, -0.3]), pick(rng, CLAMPS)), [data], None
    other = tensor(rng, types[1], _narrowed(rng, data.shape))
    other = replace(data, shape=other.shape) if key in ("maximum", "minimum") else other
    op = ops.Compare(key) if "equal" in key or "less" in key else ops.Binary(key)
    op = replace(op, clamp=pick(rng, CLAMPS)) if key in ("add", "sub", "mul") else op
    return op, [data, pick(rng, [other, other, _fixed(rng, other)])][:: pick(rng, [1, -1])], None


def random_node(rng, key, types):
    """Draws until the verifier, which knows the rules for shapes and scales, accepts one."""
    if node := signal_cases.of_kind(rng, key, _STORAGE.get(types[0], types[0])):
        return node
    if key == "topk":
        data = tensor(rng, types[0], _shape(rng, 1))
        return make_node(
            ops.TopK(int(rng.integers(data.shape[-1])) + 1, rng.random() < 0.5), [data], Layer(0, key, key)
        )
    for _ in range(300):
        op, inputs, shape = _operation(rng, key, types)
        result = tensor(rng, types[-1], ())
        options = [
            result.quantization,
            *(t.quantization for t in inputs if not t.is_constant and t.dtype == result.dtype),
        ]
        usual = {"sigmoid": (1 / 256, -128), "tanh": (1 / 128, 0)}.get(key)
        if result.quantization and (
            needed := op.fixed_output(inputs[0], result.dtype) or pick(rng, [usual] * 3 + [None])
        ):
            options = [Quantization(needed[:1], needed[1:])]
        quantization = result.quantization and (pick(rng, options) or result.quantization)
        try:
            node = make_node(op, inputs, Layer(0, key, key), shape, result.dtype, quantization)
            check_node(node)
        except ModelError:
            continue
        if not signatures.problems(node):
            return node
    raise AssertionError(f"found no valid {key} of {types}")
