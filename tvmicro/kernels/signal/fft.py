"""Transforms of real signals: a complex one of half the length on pairs of samples, and a pass that unfolds it.

The first stage reads the frame where it lies, through its window, and writes each butterfly to its place. The others
work in place. They take the radices in KISS FFT's order, on which the rounding of integers depends.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.ctext import c_type
from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.base import SYMBOL, Built, Kernel
from tvmicro.kernels.signal.butterflies import Pair, arithmetic_for
from tvmicro.machine import library
from tvmicro.machine.expr import Expr, variable
from tvmicro.machine.operands import Region
from tvmicro.machine.source import Source
from tvmicro.targets import Target


@dataclass(frozen=True)
class Fft(Kernel):
    family = "fft"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Rfft | ops.Irfft):
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        return _Transform(node).build()


def radices(length: int) -> list[int]:
    """From the first stage to the last."""
    if length == 1:
        return []
    radix = next(radix for radix in (4, *range(2, length + 1)) if length % radix == 0)
    return [*radices(length // radix), radix]


def later_stages(radices: Sequence[int]) -> list[tuple[int, int]]:
    """After the first: the radix, and the length of the transforms that it joins."""
    return [(radix, math.prod(radices[:n])) for n, radix in enumerate(radices) if n]


def places(radices: Sequence[int]) -> Array:
    """Where each butterfly of the first stage writes: its number, with the digits of the other radices reversed."""
    return np.asarray(np.arange(math.prod(radices[1:])).reshape(radices[:0:-1]).T.ravel() * radices[0])


@contextmanager
def each_frame(code: Source, node: Node, signals: Expr, spectra: Expr) -> Iterator[tuple[Expr, Expr]]:
    """Gives a frame's samples, and its results."""
    op = node.op
    assert isinstance(op, ops.Rfft)
    *rows, samples = node.inputs[0].shape
    width = node.output.size // (math.prod(rows) * op.frames)
    with code.each("row", math.prod(rows), rereads=True) as row, code.each("frame", op.frames, rereads=True) as frame:
        signal = code.named("signal", signals + row * samples + frame * op.step + op.start)
        yield signal, code.named("bins", spectra + (row * op.frames + frame) * width)


class _Transform:
    def __init__(self, node: Node) -> None:
        assert isinstance(node.op, ops.Rfft | ops.Irfft)
        self.node, self.op, self.half = node, node.op, node.op.length // 2
        self.radices, dtype = radices(self.half), node.output.dtype
        self.window = node.inputs[1].value if len(node.inputs) > 1 else None
        self.uses_scratch = not (isinstance(self.op, ops.Rfft) and self.op.result == "complex")

        element = c_type(dtype)
        parameters: list[str | Expr] = [f"{element} *out"]
        if not node.inputs[0].is_constant:
            parameters.insert(0, f"const {element} *in")
        self.tables: dict[str, Array] = {
            "places": (2 * places(self.radices)).astype(np.int16 if self.half < 2**14 else np.int32)
        }
        self.numbers = arithmetic_for(dtype, self.half, isinstance(self.op, ops.Irfft))
        self.tables["turns"] = self.numbers.turns()
        if len(self.radices) > 1:
            self.tables["twiddles"] = self.numbers.roots(self._twiddle_powers())
        if self.window is not None:
            self.tables["window"] = self.window
        if node.inputs[0].is_constant:
            self.tables["in"] = node.inputs[0].value
        parameters += [variable(name, f"const {c_type(t.dtype)} *", Region.WEIGHTS) for name, t in self.tables.items()]
        if self.uses_scratch:
            parameters.append("void *scratch")
        self.numbers.code = self.code = Source(SYMBOL, parameters)
        self.arguments = {str(argument.detail): argument for argument in self.code.arguments}

    def build(self) -> Built:
        if isinstance(self.op, ops.Rfft):
            self._forward(self.op)
        else:
            self._inverse()
        scratch = self.op.length * self.node.output.dtype.itemsize if self.uses_scratch else 0
        return Built(self.code.finish(), tuple(table.ravel() for table in self.tables.values()), scratch)

    def _twiddle_powers(self) -> Iterator[int]:
        for radix, span in later_stages(self.radices):
            yield from (u * q * (self.half // (radix * span)) for u in range(span) for q in range(1, radix))

    def _scratch(self) -> Expr:
        return self.code.let("work", self.arguments["scratch"].cast(f"{self.numbers.element} *"))

    def _forward(self, op: ops.Rfft) -> None:
        scratch = self._scratch() if self.uses_scratch else None
        with each_frame(self.code, self.node, self.arguments["in"], self.arguments["out"]) as (signal, bins):
            work = bins if scratch is None else scratch
            self._transform(signal, op.size, work)
            self._unfold(work, bins, op.result)

    def _inverse(self) -> None:
        code, length, work = self.code, self.op.length, self._scratch()
        with code.each("row", self.node.output.size // length, rereads=True) as row:
            self._fold(code.named("bins", self.arguments["in"] + row * (length + 2)), work)
            self._transform(work, length, code.named("signal", self.arguments["out"] + row * length))

    def _transform(self, signal: Expr, size: int, work: Expr) -> None:
        self._first_stage(signal, size, work)
        offset = 0
        for radix, span in later_stages(self.radices):
            self._stage(work, self.arguments["twiddles"] + offset, radix, span)
            offset += 2 * span * (radix - 1)

    def _first_stage(self, signal: Expr, size: int, work: Expr) -> None:
        """A loop for each run of butterflies that have the same samples in the padding."""
        code, radix = self.code, self.radices[0]
        count = self.half // radix
        offsets = [2 * q * count + part for q in range(radix) for part in (0, 1)]
        runs = itertools.groupby(range(count), lambda n: sum(2 * n + offset < size for offset in offsets))
        for inside, run in ((inside, list(run)) for inside, run in runs):
            with code.each("n", run[-1] + 1, start=run[0]) as n:
                values = [self._sample(signal, n * 2 + offset) for offset in offsets[:inside]]
                values += [self.numbers.number(0)] * (len(offsets) - inside)
                terms = [self.numbers.pair("x", *values[at : at + 2]) for at in range(0, len(values), 2)]
                place = code.let("to", work + self.arguments["places"][n])
                for q, result in enumerate(self.numbers.butterfly(terms)):
                    self.numbers.store(place, 2 * q, result)

    def _sample(self, signal: Expr, index: Expr) -> Expr:
        value = self.numbers.share(signal[index], self.radices[0])
        return value if self.window is None else value * self.arguments["window"][index]

    def _stage(self, work: Expr, twiddles: Expr, radix: int, span: int) -> None:
        """Butterflies with the same twiddles follow each other, so that those are read once."""
        code, numbers = self.code, self.numbers
        with code.each("u", span) as u:
            own = code.let("w", twiddles + u * (2 * radix - 2))
            factors = [numbers.load("w", own, 2 * q) for q in range(radix - 1)]
            with code.each("block", self.op.length, 2 * radix * span) as block:
                place = code.let("at", work + u * 2 + block)
                first, *rest = (numbers.load("x", place, 2 * q * span, radix) for q in range(radix))
                terms = [first, *(numbers.product("t", x, w) for x, w in zip(rest, factors, strict=True))]
                for q, result in enumerate(numbers.butterfly(terms)):
                    numbers.store(place, 2 * q * span, result)

    def _mirrored(self, source: Expr, k: Expr) -> tuple[Pair, Pair]:
        """Of bin k + 1 and the conjugate of its mirror image: the sum, and the turned difference."""
        code, numbers = self.code, self.numbers
        near = numbers.load("near", code.let("low", source + k * 2 + 2), 0, 2)
        high = code.let("high", source + (2 * self.half - 2) - k * 2)
        if numbers.dtype.kind == "f":
            far = numbers.load("far", high, 0)
            total, gap = Pair(near.re + far.re, near.im - far.im), Pair(near.re - far.re, near.im + far.im)
        else:
            conjugate = numbers.wrapped(numbers.number(0) - high[1])
            total, gap = numbers.sum_and_difference(
                near, numbers.pair("far", numbers.share(high[0], 2), numbers.share(conjugate, 2))
            )
        turn = numbers.load("turn", code.let("w", self.arguments["turns"] + k * 2), 0)
        turned = numbers.product("t", numbers.pair("across", *gap), turn)
        return numbers.pair("both", *total), Pair(*map(numbers.wrapped, turned))

    def _unfold(self, work: Expr, bins: Expr, result: str) -> None:
        code, numbers = self.code, self.numbers

        def put(index: Expr | int, re: Expr, im: Expr) -> None:
            if result == "complex":
                numbers.store(bins + index * 2, 0, Pair(re, im))
                return
            re, im = numbers.pair("y" if isinstance(index, Expr) else "real", re, im)
            power = re * re + im * im
            code.set(bins[index], power if result == "power" else library.math("sqrt", power))

        even, odd = numbers.load("ends", work, 0, 2)
        put(0, even + odd, numbers.number(0))
        put(self.half, even - odd, numbers.number(0))
        with code.each("k", self.half // 2) as k:
            total, turned = self._mirrored(work, k)
            put(k + 1, numbers.half(total.re + turned.re), numbers.half(total.im + turned.im))
            put((self.half - 1) - k, numbers.half(total.re - turned.re), numbers.half(turned.im - total.im))

    def _fold(self, bins: Expr, work: Expr) -> None:
        code, numbers = self.code, self.numbers

        def put(index: Expr | int, *parts: Expr) -> None:
            scaled = (part * numbers.number(0.5 / self.half) if numbers.dtype.kind == "f" else part for part in parts)
            numbers.store(work + index * 2, 0, Pair(*scaled))

        first, last = numbers.pair("ends", bins[0], bins[2 * self.half])
        put(0, *(numbers.share(numbers.wrapped(value), 2) for value in (first + last, first - last)))
        with code.each("k", self.half // 2) as k:
            total, turned = self._mirrored(bins, k)
            put(k + 1, total.re + turned.re, total.im + turned.im)
            put((self.half - 1) - k, total.re - turned.re, turned.im - total.im)
