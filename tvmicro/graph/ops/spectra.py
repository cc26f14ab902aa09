"""Fourier transforms of real signals. A complex value is a last axis of two. Their kernels are the family `fft`.

Integers are transformed as in TFLM's Signal library, which divides by the length both ways.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tvmicro.graph import limits
from tvmicro.graph.arrays.fourier import FixedFourier
from tvmicro.graph.ir import Array, Node
from tvmicro.graph.ops.base import Op
from tvmicro.graph.shapes import Shape, require
from tvmicro.graph.types import Signature, alike, type_name

Spectrum = Literal["complex", "magnitude", "power"]
_TYPES = ("float32", "int16", "int32")


def has_quick_transform(length: int, is_float: bool = True) -> bool:
    """Whether the length is even, and has only small factors."""
    primes = (2, 3, 5, 7, 11, 13) if is_float else (2, 3, 5)
    return length >= 4 and length % 2 == 0 and math.prod(primes) ** 32 % length == 0


@dataclass(frozen=True)
class _Transform(Op):
    length: int

    is_folded = False

    def check(self, node: Node) -> None:
        limits.require_within(self.length, limits.TRANSFORM, "the length of the transform")

    def problems(self, node: Node) -> Iterator[str]:
        if not has_quick_transform(self.length, node.output.dtype.kind == "f"):
            yield f"there is no transform of length {self.length}. Choose an even one made of the factors 2, 3 and 5."


@dataclass(frozen=True)
class Rfft(_Transform):
    """Inputs: signals along the last axis and, in float32 only, a constant window of (size) that multiplies each frame.

    Frame i is the `size` samples from `start` + i × `step`, and then zeros up to `length`. The output is
    (..., frames, length / 2 + 1, 2), or any shape of that size. Only float32 may give magnitudes or their squares,
    which have no last axis.
    """

    size: int
    frames: int = 1
    step: int = 0
    start: int = 0
    result: Spectrum = "complex"

    types = alike("rfft", 2, *_TYPES)

    def takes(self, count: int) -> bool:
        return count in (1, 2)

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        signal, *window = inputs
        is_sound = 0 < self.size <= self.length and min(self.frames - 1, self.step, self.start) >= 0
        if not (signal and is_sound and self.start + (self.frames - 1) * self.step + self.size <= signal[-1]):
            return []
        shape: Shape = (*signal[:-1], self.frames, self.length // 2 + 1, *((2,) if self.result == "complex" else ()))
        if window not in ([], [(self.size,)]):
            return []
        return [wanted if wanted and math.prod(wanted) == math.prod(shape) else shape]

    def check(self, node: Node) -> None:
        super().check(node)
        is_plain = self.result == "complex" and len(node.inputs) == 1
        require(is_plain or node.output.dtype == np.float32, "only float32 has a window or magnitudes")
        require(all(t.is_constant and t.dtype == np.float32 for t in node.inputs[1:]), "a window is a float32 constant")

    def signature(self, node: Node) -> Signature:
        return type_name(node.inputs[0]), type_name(node.output)

    def reference(self, node: Node, signal: Array, window: Array | None = None) -> Array:
        places = self.start + self.step * np.arange(self.frames)[:, None] + np.arange(self.size)
        frames = signal[..., places].reshape(-1, self.size)
        if signal.dtype.kind == "i":
            padded = np.pad(frames, [(0, 0), (0, self.length - self.size)])
            return FixedFourier(signal.dtype, self.length, inverse=False).forward(padded)
        bins = np.fft.rfft(frames.astype(np.float64) * (1 if window is None else window), self.length)
        if self.result == "complex":
            return np.stack([bins.real, bins.imag], -1)
        return np.asarray(np.abs(bins) ** (2 if self.result == "power" else 1))


@dataclass(frozen=True)
class Irfft(_Transform):
    """(..., length / 2 + 1, 2) to (..., length)."""

    types = alike("irfft", 2, *_TYPES)

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        return [(*inputs[0][:-2], self.length)] if inputs[0][-2:] == (self.length // 2 + 1, 2) else []

    def reference(self, node: Node, bins: Array) -> Array:
        if bins.dtype.kind == "i":
            return FixedFourier(bins.dtype, self.length, inverse=True).inverse(bins.reshape(-1, *bins.shape[-2:]))
        return np.fft.irfft(bins[..., 0] + 1j * bins[..., 1].astype(np.float64), self.length)
