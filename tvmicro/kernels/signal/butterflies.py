"""Complex arithmetic in C, in floats or as KISS FFT does it in fixed point, and the small transforms made of it."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tvmicro.ctext import c_type
from tvmicro.graph import Array
from tvmicro.machine.expr import Expr, constant
from tvmicro.machine.source import Source


class Pair(NamedTuple):
    re: Expr
    im: Expr


class Arithmetic:
    """In floats. Its values are named as they are made, in `code`."""

    code: Source

    def __init__(self, dtype: np.dtype[Any], length: int, inverse: bool) -> None:
        self.dtype, self.element = dtype, c_type(dtype)
        self.length, self.sign = length, 1 if inverse else -1
        self.held = self.element

    def points(self, angles: Iterable[float]) -> Array:
        """Cosines and sines, turning the transform's way."""
        exact = [(math.cos(self.sign * angle), math.sin(self.sign * angle)) for angle in angles]
        return self._stored(np.array(exact).reshape(-1, 2))

    def roots(self, powers: Iterable[int]) -> Array:
        return self.points(2 * math.pi * power / self.length for power in powers)

    def turns(self) -> Array:
        """For unfolding each bin from 1 to the middle."""
        return self.points(math.pi * ((k + 1) / self.length + 0.5) for k in range(self.length // 2))

    def _stored(self, exact: Array) -> Array:
        return exact.astype(self.dtype)

    def number(self, value: float) -> Expr:
        return constant(value, self.held)

    def pair(self, name: str, re: Expr, im: Expr) -> Pair:
        return Pair(self.code.let(f"{name}_re", re, self.held), self.code.let(f"{name}_im", im, self.held))

    def share(self, value: Expr, parts: int) -> Expr:
        """What a butterfly of so many points takes of each."""
        return value

    def rounded(self, products: Expr) -> Expr:
        return products

    def half(self, value: Expr) -> Expr:
        return value * self.number(0.5)

    def wrapped(self, value: Expr) -> Expr:
        return value.cast(self.element).cast(self.held)

    def load(self, name: str, place: Expr, offset: int, parts: int = 1) -> Pair:
        re, im = (place[offset + n] if parts == 1 else self.share(place[offset + n], parts) for n in (0, 1))
        return self.pair(name, re, im)

    def store(self, place: Expr, offset: int, value: Pair) -> None:
        for n, part in enumerate(value):
            self.code.set(place[offset + n], part.cast(self.element))

    def product(self, name: str, a: Pair, b: Pair) -> Pair:
        return self.pair(name, self.rounded(a.re * b.re - a.im * b.im), self.rounded(a.re * b.im + a.im * b.re))

    def sum_and_difference(self, a: Pair, b: Pair) -> tuple[Pair, Pair]:
        return self.pair("sum", a.re + b.re, a.im + b.im), self.pair("gap", a.re - b.re, a.im - b.im)

    def butterfly(self, terms: Sequence[Pair]) -> list[Pair]:
        """The transform of two, four, or an odd number of points."""
        if len(terms) == 2:
            return list(_either_side(*terms))
        if len(terms) != 4:
            return self._odd_butterfly(terms)
        (even, odd), (outer, across) = self.sum_and_difference(*terms[::2]), self.sum_and_difference(*terms[1::2])
        (first, third), (second, fourth) = _either_side(even, outer), _either_way(odd, across)[:: self.sign]
        return [first, second, third, fourth]

    def _odd_butterfly(self, terms: Sequence[Pair]) -> list[Pair]:
        """Points that mirror each other share a cosine, and so do the results."""
        radix, first = len(terms), terms[0]
        mirrored = [self.sum_and_difference(terms[n], terms[-n]) for n in range(1, radix // 2 + 1)]
        roots = self.roots(range(0, self.length, self.length // radix))
        results = [first] * radix
        for total, _ in mirrored:
            results[0] = _either_side(results[0], total)[0]
        for k in range(1, radix // 2 + 1):
            middle, side = first, None
            for n, (total, gap) in enumerate(mirrored, 1):
                turn = n * k % radix
                cosine, sine = map(self.number, roots[min(turn, radix - turn)])
                if radix == 3:
                    middle = _either_side(middle, Pair(*map(self.half, total)))[1]
                else:
                    middle = _either_side(middle, Pair(*(self.rounded(part * cosine) for part in total)))[0]
                term = Pair(*(self.rounded(part * sine) for part in gap))
                side = term if side is None else _either_side(side, term)[2 * turn > radix]
            assert side
            results[k], results[-k] = _either_way(self.pair("middle", *middle), self.pair("side", *side))
        return results


class FixedArithmetic(Arithmetic):
    """Values are held in twice their bits."""

    def __init__(self, dtype: np.dtype[Any], length: int, inverse: bool) -> None:
        super().__init__(dtype, length, inverse)
        self._bits, self.held = 8 * dtype.itemsize - 1, f"int{16 * dtype.itemsize}_t"

    def _stored(self, exact: Array) -> Array:
        return np.asarray(np.floor(0.5 + ((1 << self._bits) - 1) * exact), self.dtype)

    def share(self, value: Expr, parts: int) -> Expr:
        return self.rounded(value * self.number(((1 << self._bits) - 1) // parts))

    def rounded(self, products: Expr) -> Expr:
        return (products + (1 << self._bits - 1)) >> self._bits

    def half(self, value: Expr) -> Expr:
        return (self.wrapped(value) if self._bits == 31 else value) >> 1


def arithmetic_for(dtype: np.dtype[Any], length: int, inverse: bool = False) -> Arithmetic:
    return (Arithmetic if dtype.kind == "f" else FixedArithmetic)(dtype, length, inverse)


def _either_side(a: Pair, b: Pair) -> tuple[Pair, Pair]:
    """a ± b."""
    return Pair(a.re + b.re, a.im + b.im), Pair(a.re - b.re, a.im - b.im)


def _either_way(a: Pair, b: Pair) -> tuple[Pair, Pair]:
    """a ± i b."""
    return Pair(a.re - b.im, a.im + b.re), Pair(a.re + b.im, a.im - b.re)
