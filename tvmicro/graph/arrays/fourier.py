"""KISS FFT's fixed-point transforms, as TFLM's Signal library has them. Each stage divides by its radix.

A complex array has its real and imaginary parts along the first axis.
"""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import DTypeLike

from tvmicro.graph.ir import Array


class FixedFourier:
    def __init__(self, dtype: DTypeLike, length: int, inverse: bool) -> None:
        self._dtype, self._half, self._sign = np.dtype(dtype), length // 2, 1 if inverse else -1
        self._bits = 8 * self._dtype.itemsize - 1
        self._circle = self._points(2 * math.pi * k / self._half for k in range(self._half))
        self._turns = self._points(math.pi * ((k + 1) / self._half + 0.5) for k in range(self._half // 2))[:, None]

    def forward(self, rows: Array) -> Array:
        """(rows, length) to (rows, bins, 2)."""
        packed = self._transform(np.stack([rows[:, ::2], rows[:, 1::2]]).astype(np.int64))
        spectrum = np.zeros((2, len(rows), self._half + 1), np.int64)
        even, odd = self._divide(packed[..., 0], 2)
        spectrum[0, :, 0], spectrum[0, :, -1] = even + odd, even - odd
        self._unfold(spectrum, packed, halvings=1)
        return np.moveaxis(spectrum, 0, -1)

    def inverse(self, bins: Array) -> Array:
        spectrum = np.moveaxis(bins, -1, 0).astype(np.int64)
        packed, first, last = np.zeros_like(spectrum[..., 1:]), spectrum[0, :, 0], spectrum[0, :, -1]
        packed[..., 0] = self._divide(self._wrap(np.stack([first + last, first - last])), 2)
        self._unfold(packed, spectrum, halvings=0)
        return np.moveaxis(self._transform(self._wrap(packed)), 0, -1)

    def _unfold(self, result: Array, source: Array, halvings: int) -> None:
        """Between the spectrum of a real signal and that of its samples taken in pairs."""
        low = np.arange(1, self._half // 2 + 1)
        conjugate = np.array([1, -1])[:, None, None]
        near, far = (
            self._divide(z, 2) for z in (source[..., low], self._wrap(source[..., self._half - low] * conjugate))
        )
        turned = self._product(near - far, self._turns)
        for places, values in ((low, near + far + turned), (self._half - low, (near + far - turned) * conjugate)):
            result[..., places] = (self._wrap(values) if self._bits == 31 else values) >> halvings

    def _transform(self, z: Array) -> Array:
        if (count := z.shape[-1]) == 1:
            return z
        radix = next(radix for radix in (4, 2, 3, 5) if count % radix == 0)
        parts = self._divide(self._transform(z.reshape(*z.shape[:-1], -1, radix).swapaxes(-1, -2)), radix)
        steps = np.arange(count // radix) * (self._half // count)
        circle = self._circle.reshape(2, *[1] * (z.ndim - 2), -1)
        terms = [parts[..., 0, :], *(self._product(parts[..., q, :], circle[..., q * steps]) for q in range(1, radix))]
        return self._wrap(np.concatenate(self._combine(*terms), -1))

    def _combine(self, first: Array, *rest: Array) -> list[Array]:
        def times_i(z: Array) -> Array:
            return np.stack([-z[1], z[0]])

        if len(rest) == 1:
            return [first + rest[0], first - rest[0]]
        outer, across = rest[0] + rest[-1], rest[0] - rest[-1]
        if len(rest) == 3:
            even, odd, side = first + rest[1], first - rest[1], self._sign * times_i(across)
            return [even + outer, odd + side, even - outer, odd - side]
        if len(rest) == 2:
            middle, side = first - (outer >> 1), times_i(self._round(across * self._circle[1, self._half // 3]))
            return [first + outer, middle + side, middle - side]
        inner, within = rest[1] + rest[2], rest[1] - rest[2]
        (cos1, sin1), (cos2, sin2) = (self._circle[:, k * self._half // 5] for k in (1, 2))
        near = first + self._round(outer * cos1) + self._round(inner * cos2)
        far = first + self._round(outer * cos2) + self._round(inner * cos1)
        near_side = times_i(self._round(across * sin1) + self._round(within * sin2))
        far_side = times_i(self._round(across * sin2) - self._round(within * sin1))
        return [first + outer + inner, near + near_side, far + far_side, far - far_side, near - near_side]

    def _points(self, angles: Iterable[float]) -> Array:
        exact = [(math.cos(self._sign * angle), math.sin(self._sign * angle)) for angle in angles]
        return np.asarray(np.floor(0.5 + (2**self._bits - 1) * np.array(exact).T), np.int64)

    def _wrap(self, values: Array) -> Array:
        return values.astype(self._dtype).astype(np.int64)

    def _round(self, products: Array) -> Array:
        return self._wrap((products + (1 << self._bits - 1)) >> self._bits)

    def _divide(self, values: Array, divisor: int) -> Array:
        return self._round(values * ((2**self._bits - 1) // divisor))

    def _product(self, a: Array, b: Array) -> Array:
        return self._round(np.stack([a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]]))
