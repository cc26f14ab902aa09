"""Fourier transforms of any length and kind along the last axis, from the graph's transform of real signals."""

from typing import NamedTuple

import numpy as np

from tvmicro.frontends.assembler import Assembler
from tvmicro.graph import Tensor, limits, ops
from tvmicro.graph.ops.spectra import has_quick_transform
from tvmicro.graph.shapes import require


class Complex(NamedTuple):
    real: Tensor
    imaginary: Tensor


def split(graph: Assembler, pairs: Tensor) -> Complex:
    last = len(pairs.shape) - 1
    return Complex(*(graph.reshape(graph.slice(pairs, {last: range(n, n + 1)}), pairs.shape[:-1]) for n in (0, 1)))


def join(graph: Assembler, value: Complex) -> Tensor:
    """With a last axis of two."""
    if (whole := _whole(graph, value.real, 0)) and whole is _whole(graph, value.imaginary, 1):
        return graph.reshape(whole, (*value.real.shape, 2))
    return graph.concat([graph.reshape(part, (*part.shape, 1)) for part in value], len(value.real.shape))


def _whole(graph: Assembler, part: Tensor, place: int) -> Tensor | None:
    """The pairs that `split` took a part from."""
    while (node := graph.producers.get(part)) and isinstance(node.op, ops.Reshape):
        part = node.inputs[0]
    if not node or (pairs := node.inputs[0]).shape != (*part.shape[:-1], 2) or part.shape[-1] != 1:
        return None
    rank = len(pairs.shape)
    return pairs if node.op == ops.Slice((*[0] * (rank - 1), place), (1,) * rank) else None


def half_spectrum(graph: Assembler, signal: Tensor, length: int) -> Complex:
    """The first length / 2 + 1 bins. The signal is cut to `length`, or padded with zeros."""
    require(length > 0 and signal.shape and signal.size, f"it transforms {signal.shape} with the length {length}")
    *rows, samples = signal.shape
    size, bins = min(samples, length), length // 2 + 1
    if has_quick_transform(length):
        return split(graph, graph.emit(ops.Rfft(length, size), [signal], (*rows, bins, 2)))
    if has_quick_transform(2 * length):  # twice the length has the same bins, and others between them
        finer = graph.emit(ops.Rfft(2 * length, size), [signal], (*rows, length + 1, 2))
        return split(graph, graph.slice(finer, {len(rows): range(0, length + 1, 2)}))
    limits.check_tensor(f"the matrix of a transform of length {length}", (2 * bins, size), np.float32)
    graph.charge(32 * bins * size)
    angles = np.outer(np.arange(bins), np.arange(size)) * (-2 * np.pi / length)
    matrix = graph.constant(np.stack([np.cos(angles), np.sin(angles)], 1).reshape(-1, size), np.float32)
    flat = graph.reshape(graph.slice(signal, {len(rows): range(size)}), (-1, size))
    pairs = graph.emit(ops.Dense(), [flat, matrix, graph.constant(np.zeros(2 * bins), np.float32)])
    return split(graph, graph.reshape(pairs, (*rows, bins, 2)))


def spectrum(graph: Assembler, signal: Tensor | Complex, length: int, inverse: bool = False) -> Complex:
    """All the bins. Forwards and back gives the signal again."""
    if isinstance(signal, Tensor):
        return _mirrored(graph, half_spectrum(graph, signal, length), length, inverse)
    real, imaginary = (spectrum(graph, part, length, inverse) for part in signal)
    return Complex(
        graph.emit(ops.Binary("sub"), [real.real, imaginary.imaginary]),
        graph.emit(ops.Binary("add"), [real.imaginary, imaginary.real]),
    )


def real_signal(graph: Assembler, half: Complex, length: int) -> Tensor:
    """The inverse of `half_spectrum`."""
    *rows, given = half.real.shape
    pairs, bins = join(graph, half), length // 2 + 1
    if given < bins:
        before = (0,) * len(pairs.shape)
        pairs = graph.emit(ops.Pad(before, (*before[2:], bins - given, 0)), [pairs])
    pairs = graph.slice(pairs, {len(rows): range(bins)})
    if has_quick_transform(length):
        return graph.emit(ops.Irfft(length), [pairs])
    return spectrum(graph, _mirrored(graph, split(graph, pairs), length, False), length, inverse=True).real


def _mirrored(graph: Assembler, half: Complex, length: int, inverse: bool) -> Complex:
    graph.charge(32 * length)
    bins, last = np.arange(length), len(half.real.shape) - 1
    sources = graph.constant(np.minimum(bins, length - bins), np.int32)
    real, imaginary = (graph.emit(ops.Gather(last), [part, sources]) for part in half)
    signs = np.where(2 * bins > length, -1, 1)
    if inverse:
        real, signs = graph.emit(ops.Binary("mul"), [real, graph.constant(1 / length, np.float32)]), -signs / length
    return Complex(real, graph.emit(ops.Binary("mul"), [imaginary, graph.constant(signs, np.float32)]))
