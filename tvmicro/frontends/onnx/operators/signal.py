"""Fourier transforms, windows and mel banks."""

import numpy as np

from tvmicro.frontends import spectra
from tvmicro.frontends.onnx.assembler import OnnxAssembler
from tvmicro.frontends.onnx.operators.registry import converts, integers, known
from tvmicro.frontends.onnx.tensors import element_type
from tvmicro.frontends.spectra import Complex
from tvmicro.graph import Tensor, ops
from tvmicro.graph.shapes import axis_of, require

_LENGTHS = "lengths with a prime factor over 13 run as dense layers"
_ON_LOADING = "computed when the model is loaded"


def _values(g: OnnxAssembler, x: Tensor) -> Tensor | Complex:
    require(x.shape[-1] in (1, 2), f"its last axis has the length {x.shape[-1]}, not 1 or 2")
    return g.reshape(x, x.shape[:-1]) if x.shape[-1] == 1 else spectra.split(g, x)


def _transform(g: OnnxAssembler, signal: Tensor | Complex, length: int, onesided: int, inverse: int = 0) -> Tensor:
    if onesided and isinstance(signal, Tensor) and not inverse:
        return spectra.join(g, spectra.half_spectrum(g, signal, length))
    pairs = spectra.join(g, spectra.spectrum(g, signal, length, bool(inverse)))
    return g.slice(pairs, {len(pairs.shape) - 2: range(length // 2 + 1)}) if onesided else pairs


@converts("DFT", remark=_LENGTHS)
def dft(
    g: OnnxAssembler,
    x: Tensor,
    dft_length: Tensor | None = None,
    axis_input: Tensor | None = None,
    *,
    axis: int | None = None,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    (given,) = integers(axis_input, "axis") or [(-2 if g.opset >= 20 else 1) if axis is None else axis]
    along = axis_of(given, len(x.shape))
    require(along < len(x.shape) - 1, "it transforms along the axis of the real and imaginary parts")
    signal, count = _values(g, g.move_axis(x, along, -2)), x.shape[along]
    if inverse and onesided and isinstance(signal, Complex):
        (length,) = integers(dft_length, "length") or [2 * count - 2]
        samples = spectra.real_signal(g, signal, length)
        return g.move_axis(g.reshape(samples, (*samples.shape, 1)), -2, along)
    (length,) = integers(dft_length, "length") or [count]
    return g.move_axis(_transform(g, signal, length, onesided, inverse), -2, along)


@converts("STFT", remark=_LENGTHS)
def stft(
    g: OnnxAssembler,
    x: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    (step,), (length,) = (
        integers(frame_step, "step"),
        integers(frame_length, "length") or (window.shape if window else ()),
    )
    require(step > 0 and 0 < length <= x.shape[1], f"it cuts {x.shape[1]} samples into {length} every {step}")
    starts = range(0, x.shape[1] - length + 1, step)
    g.reserve(len(starts) * length)

    def framed(samples: Tensor) -> Tensor:
        frames = g.apply(ops.Gather(1), samples, g.constant(np.add.outer(starts, range(length)).astype(np.int32)))
        return g.mul(frames, window) if window else frames

    signal = x if len(x.shape) == 2 else _values(g, x)  # PyTorch leaves the last axis out
    return _transform(
        g, framed(signal) if isinstance(signal, Tensor) else Complex(*map(framed, signal)), length, onesided
    )


def _window(g: OnnxAssembler, size: Tensor, *weights: float, output_datatype: int = 1, periodic: int = 1) -> Tensor:
    """A sum of cosines."""
    (count,) = integers(size, "size")
    g.reserve(count)
    angles = 2 * np.pi * np.arange(count) / max(count if periodic else count - 1, 1)
    values = np.dot(weights, np.cos(np.outer(range(len(weights)), angles)))
    return g.constant(values.astype(element_type(output_datatype)))


@converts("HannWindow", remark=_ON_LOADING)
def hann(g: OnnxAssembler, size: Tensor, **form: int) -> Tensor:
    return _window(g, size, 0.5, -0.5, **form)


@converts("BlackmanWindow", remark=_ON_LOADING)
def blackman(g: OnnxAssembler, size: Tensor, **form: int) -> Tensor:
    return _window(g, size, 0.42, -0.5, 0.08, **form)


@converts("HammingWindow", remark=_ON_LOADING)
def hamming(g: OnnxAssembler, size: Tensor, *, alpha: float = 0.54, beta: float = 0.46, **form: int) -> Tensor:
    return _window(g, size, *((alpha, -beta) if g.opset >= 29 else (25 / 46, -21 / 46)), **form)


@converts("MelWeightMatrix", remark=_ON_LOADING)
def mel_weights(
    g: OnnxAssembler,
    channels: Tensor,
    length: Tensor,
    rate: Tensor,
    low: Tensor,
    high: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    """ONNX's triangles have their corners on whole bins, and stop one step short of the upper edge."""
    count, size, hertz = (integers(tensor, "sizes")[0] for tensor in (channels, length, rate))
    g.reserve(max(count, 1) * (size // 2 + 1))
    first, last = (2595 * np.log10(1 + known(edge, "edges").item() / 700) for edge in (low, high))
    mels = first + np.arange(count + 2) * ((last - first) / (count + 2))
    corners = (size + 1) * (700 * (10 ** (mels / 2595) - 1)) // hertz
    require(corners.min() >= 0 and corners.max() <= size // 2 + 1, "its edges lie outside the spectrum")
    bins, left, peak, right = np.arange(size // 2 + 1)[:, None], corners[:-2], corners[1:-1], corners[2:]
    rising, falling = (bins - left) / np.maximum(peak - left, 1), (right - bins) / np.maximum(right - peak, 1)
    weights = np.where(bins == peak, 1, np.maximum(np.where(bins < peak, rising, falling), 0))
    return g.constant(weights.astype(element_type(output_datatype)))
