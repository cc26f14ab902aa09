"""Random nodes of the signal and detection operators."""

import numpy as np

from tvmicro.graph import Layer, Tensor, constant, ops
from tvmicro.graph.make import make_node


def _one_of(rng, *options):
    return options[rng.integers(len(options))]


def _node(op, *inputs):
    return make_node(op, inputs, Layer(0, op.name, op.name))


def _tensor(dtype, *shape):
    return Tensor("t", tuple(map(int, shape)), np.dtype(dtype))


def transform(rng, dtype, inverse=None):
    dtype = np.dtype(_one_of(rng, "int16", "int32") if dtype == np.int8 else dtype)
    length, rows = (
        _one_of(rng, 4, 6, 16, 20, 60, 96, 128, 256, 400, 512, 28 if dtype.kind == "f" else 8),
        _one_of(rng, 1, 2),
    )
    if rng.random() < 0.25 if inverse is None else inverse:
        return _node(ops.Irfft(length), _tensor(dtype, rows, length // 2 + 1, 2))
    size, frames, step, start = (
        _one_of(rng, length, int(rng.integers(1, length)), max(length // 16 * 8, 1)),
        *(rng.integers(1, 4, 3) * [1, *[_one_of(rng, 1, 2)] * 2]).tolist(),
    )
    inputs, result = [_tensor(dtype, rows, start + frames * step + size)], "complex"
    if dtype.kind == "f":
        result = _one_of(rng, "complex", "magnitude", "power")
        inputs += _one_of(rng, [], [constant("window", rng.random(size, np.float32))])
    return _node(ops.Rfft(length, size, frames, step, start, result), *inputs)


def bank(rng, dtype):
    channels, depth = _one_of(rng, 1, 5, 12), _one_of(rng, 3, 20, 65)
    offsets = np.arange(depth) - rng.integers(depth, size=(channels, 1))
    inside = (offsets >= 0) & (offsets < rng.integers(depth // 2 + 1, size=(channels, 1)))
    if dtype != np.float32:
        weights = inside * rng.integers(_one_of(rng, 0, -40000), 40000, inside.shape, np.int32)
        return _node(ops.FilterBank(), _tensor("uint32", depth), constant("weights", weights))
    weights = constant("weights", np.float32(inside * rng.normal(size=inside.shape))[:, None, None])
    bias = constant("bias", np.float32(rng.normal(size=channels) * _one_of(rng, 0, 1)))
    op = ops.Conv(clamp=_one_of(rng, ops.Clamp(), ops.Clamp(0), ops.Clamp(-1, 1)))
    return _node(op, _tensor(dtype, 1, _one_of(rng, 1, 3), _one_of(rng, 1, 2), depth), weights, bias)


def suppression(rng, dtype, queued=None):
    batch, classes, length, count, per_row = rng.integers(1, [3, 4, 30, 20, 9]).tolist()
    limits = _one_of(rng, 0.05, 0.3), _one_of(rng, -np.inf, 0.25)
    if rng.random() < 0.5 if queued is None else queued:
        op = ops.SuppressQueued(count, *limits, _one_of(rng, 0, 2.0) if limits[1] > 0 else 0)
        return _node(op, _tensor("float32", length, 4), _tensor("float32", length))
    op = ops.Suppress(count, per_row, *limits, rng.random() < 0.5)
    boxes = _one_of(
        rng, _tensor("float32", batch, length, 4), constant("boxes", rng.random((batch, length, 4), np.float32))
    )
    return _node(op, boxes, _tensor("float32", batch, classes, length))


def of_kind(rng, key, dtype):
    """For any of these operators. `dtype` is that of the first input."""
    count, step = rng.integers(1, [40, 4]).tolist()
    data, word = _tensor(dtype, count), _tensor("uint32", count)
    match key:
        case "rfft" | "irfft":
            return transform(rng, dtype, key == "irfft")
        case "filterbank":
            return bank(rng, dtype)
        case "suppress" | "suppressqueued":
            return suppression(rng, dtype, key != "suppress")
        case "taper":
            return _node(ops.Taper(step * 4), _tensor(dtype, 2, count), data)
        case "autoscale":
            return _node(ops.AutoScale(), data)
        case "energy":
            return _node(ops.Energy(step - 1, count + 2), _tensor(dtype, count + 3, 2))
        case "overlapadd":
            return _node(ops.OverlapAdd(step), _tensor(dtype, 2, 3, count + 3), _tensor(dtype, 2, count + 3))
        case "stack":
            return _node(ops.Stack(1, 1, step), data, *[_tensor(dtype, 3, count)] * 2, _tensor("int32"))
        case "wholeroot":
            return _node(ops.WholeRoot(), data, _tensor("int32"))
        case "subtractnoise":
            return _node(ops.SubtractNoise(((409, 15975), (983, 15401)), 819, 14, 10, step > 1), word, word)
        case "pcan":
            return _node(ops.Pcan(6), word, word, _tensor("int16", 125))
        case "scaledlog":
            return _node(ops.ScaledLog(64, step), word)
    return None
