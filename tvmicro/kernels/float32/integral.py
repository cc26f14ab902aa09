"""The matrix product in integers, for Arm cores without an FPU.

A pixel's inputs are scaled by one power of two, and each channel's weights by another, to 27 bits and a sign. The error
of such a sum has a bound. Where that is not far below the results, the sum is made again in floats.

A weight is a word that its own low byte shifts right, so it keeps a float's precision for that.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.float32.common import FLOAT, Floats, real
from tvmicro.kernels.float32.product import Product, Shape, Tile
from tvmicro.machine.assembly import Assembly
from tvmicro.machine.expr import Expr, Term, all_of, condition, maximum, minimum, select
from tvmicro.machine.ir import Function
from tvmicro.machine.isa.arm import HIGH, LOW, LOW_FIRST
from tvmicro.machine.isa.fpu import bits_of
from tvmicro.machine.operands import Address, Mode, Register, Shift, in_order, listed
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target

LARGEST = 2.0**60
"""Of weights and biases."""

MOST_TERMS = 4096

_BITS, _SPLIT = 27, 13  # of a factor, and of its low part where a product has only 32 bits
_CHUNK = 8  # terms whose high parts' products fit a word
_HEADER = 2  # words before a channel's weights: its bias and its exponent
_SURE = 14  # bits by which a result, or another of its pixel, must exceed the bound on its error
_DOUBTFUL = 0.002  # the share of the sums that are made again
_FRACTION, _BIAS, _INFINITE = 23, 127, 255
_LEAST_EXPONENT = 40  # of the inputs' scale, so that subnormal numbers need no thought


def _as(type: str, value: Expr) -> Expr:
    return Expr("reinterpret", type, (value,))


def _size(value: Expr) -> Expr:
    return _as("int32_t", value) & 0x7FFFFFFF


@dataclass(frozen=True)
class IntegralProduct(Product):
    word = np.int32

    @classmethod
    def tiles(cls, shape: Shape, pixels: int, target: Target) -> Iterator[Tile]:
        if shape.groups == 1 and shape.runs * shape.depth <= MOST_TERMS:
            yield Tile(1, 1, 1, _CHUNK)

    @property
    def _terms(self) -> int:
        return self.shape.runs * self.shape.depth

    @property
    def _is_narrow(self) -> bool:
        return not self.target.has(Feature.THUMB2)

    @property
    def _dropped(self) -> int:
        """The low bits of a sum, without which it fits a word."""
        return min(max(2 * _BITS - 31 + (self._terms - 1).bit_length(), 2 * _SPLIT), 32)

    @property
    def _error(self) -> float:
        """At most, in units of a sum. Each factor loses a unit of its own."""
        of_factors = self._terms * 2.0 ** (_BITS + 1 - self._dropped)
        if not self._is_narrow:
            return of_factors + 1
        # The low parts' product is left out, and each chunk is shifted twice.
        return of_factors * 9 / 8 + math.ceil(self._terms / _CHUNK) * (1 + 2.0 ** (2 * _SPLIT - self._dropped))

    @property
    def scratch(self) -> int:
        return FLOAT * (self._terms + 1)

    @property
    def weight_bytes(self) -> int:
        return FLOAT * self.shape.outputs * (_HEADER + self._terms)

    def pack(self, weights: Array, bias: Array | None = None) -> Array:
        assert bias is not None
        matrix = weights.reshape(len(bias), -1).astype(float)
        most = np.maximum(np.abs(matrix).max(1), np.abs(matrix).sum(1) * 2.0 ** (2 * _BITS - 31 - self._dropped))
        exponents = np.frexp(np.maximum(most * (1 + 2**-10), 1 / LARGEST))[1][:, None] - _BITS
        # As far as fills the word, while the power of two that undoes it stays a normal float.
        shifts = np.minimum(exponents + 31 - np.frexp(matrix * (1 + 2**-20))[1], exponents + 31 + _BIAS - 1)
        shifts = np.where(matrix, shifts, 0)
        words = np.rint((np.ldexp(matrix, shifts - exponents) - shifts) / 256) * 256 + shifts
        return np.hstack([bias.view(np.int32)[:, None], exponents, np.where(matrix, words, 0)]).astype(np.int32).ravel()

    def call(self, code: Source, sources: Expr, targets: Expr, weights: Expr, tiles: Term, usual: int = 1) -> None:
        """It stands in the driver itself, where a slice can stop within the slow sum."""
        assert isinstance(code, Floats)
        inputs = code.let("inputs", (targets + 1).cast("int32_t *"))
        largest, exponent = self._scale_inputs(code, sources, inputs)
        peak, passes, results = code.let("peak", 0), code.let("passes", 1), code.let("results", targets[0])
        # A doubtful result waits as NaN for a second pass, by when the pixel's peak is known.
        with (
            code.each("is_second", passes, trips=1) as is_second,
            code.each("n", self.shape.outputs) as n,
            code.when(condition("||", is_second.equals(0), _size(results[n]) > _INFINITE << _FRACTION), 1),
        ):
            own = code.let("own", weights + n * (_HEADER + self._terms))
            value, is_sure = self._sum_in_integers(code, own, inputs, exponent, peak)
            with code.when(all_of(is_sure.equals(0), largest.differs(0)), _DOUBTFUL):
                code.set(passes, 2)
                code.set(value, real(math.nan))
                with code.when(is_second.differs(0)):
                    self._sum_in_floats(code, sources, value, own)
            code.clamp(value, self.shape.clamp)
            code.set(peak, select(is_sure.differs(0), maximum(code.let("size", _size(value)), peak), peak))
            code.set(results[n], value)

    def _sum_in_integers(self, code: Floats, own: Expr, inputs: Expr, exponent: Expr, peak: Expr) -> tuple[Expr, Expr]:
        """Gives it with its bias, and whether it is sure."""
        total, value, is_sure = inputs + self._terms, code.let("value", _as("float", own[0])), code.let("is_sure", 0)
        scale = code.let("scale", exponent + own[1] + (self._dropped - _BIAS - _BITS + 1))
        with code.when(all_of(exponent < _INFINITE, scale > -_BIAS, scale < _BIAS - 31), 1):
            code.call(self.function(), inputs, own + _HEADER, total)
            with code.when(total[0].differs(0), 1):
                unscaled = _as("int32_t", total[0].cast("float"))
                code.set(value, value + _as("float", unscaled + scale * 2**_FRACTION))
            size = maximum(code.let("size", _size(value)), peak)
            code.set(is_sure, size >= scale * 2**_FRACTION + bits_of(self._error * 2**_SURE))
        return value, is_sure

    def _each_input(self, code: Floats, sources: Expr, name: str) -> Iterator[tuple[Expr, Expr]]:
        """With its number. A slice cannot stop behind a variable that hides another, so each use has a `name`."""
        with code.each("run", self.shape.runs) as run:
            source = code.let(name, sources[run])
            with code.each("k", self.shape.depth) as k:
                bits = _as("int32_t", source[k])
                yield run * self.shape.depth + k, select(source.differs(0), bits, 0) if self.shape.skips else bits

    def _scale_inputs(self, code: Floats, sources: Expr, inputs: Expr) -> tuple[Expr, Expr]:
        """Gives the bits of the largest, and the biased exponent that they share."""
        largest = code.let("largest", 0)
        for place, bits in self._each_input(code, sources, "source"):
            code.set(inputs[place], word := code.let("word", bits))
            code.set(largest, maximum(code.let("size", word & 0x7FFFFFFF), largest))
        exponent = code.let("exponent", maximum(largest >> _FRACTION, _LEAST_EXPONENT))
        with code.each("i", self._terms) as i:
            word = code.let("word", inputs[i])
            shift = code.let("shift", exponent - (word >> _FRACTION & 255))
            size = code.let("size", (word & 2**_FRACTION - 1 | 2**_FRACTION) << _BITS - 24 >> minimum(shift, 31))
            number = code.let("number", select(word < 0, 0 - size, size))
            if self._is_narrow:  # as its high and its low part, each in a halfword with a sign
                high = code.let("high", number + 2 ** (_SPLIT - 1) >> _SPLIT)
                number = high * 2**16 + (number - high * 2**_SPLIT & 0xFFFF)
            code.set(inputs[i], number)
        return largest, exponent

    def _sum_in_floats(self, code: Floats, sources: Expr, value: Expr, own: Expr) -> None:
        code.set(value, _as("float", own[0]))
        for place, bits in self._each_input(code, sources, "again"):
            word = code.let("word", own[place + _HEADER])
            power = _as("float", (own[1] + (31 + _BIAS) - (word & 255)) * 2**_FRACTION)
            code.set(value, value + word.cast("float") * real(2**-31) * power * _as("float", bits))

    def _build(self, tiles: int) -> Function:
        parameters = "const int32_t *inputs", "const int32_t *weights", "int32_t *total"
        code = Assembly(
            self.target, "KERNEL_dot", parameters, f"A sum of {self._terms} products, without its low bits."
        )
        slot = code.spill(code.arguments[2])
        code.flush()
        code.release(code.arguments[2])
        total = (self._narrow_sum if self._is_narrow else self._wide_sum)(code)
        code.flush()
        code.store(total, code.fetch(slot))
        return code.finish()

    def _chunks(self, code: Assembly, end: Register) -> Iterator[int]:
        """Yields their lengths, once within a loop and once for the rest."""
        (whole, rest), inputs = divmod(self._terms, _CHUNK), code.arguments[0]
        code.do("mov", end, code.add(inputs, FLOAT * _CHUNK * whole))
        code.flush()
        if whole:
            with code.until(inputs, end, whole):
                yield _CHUNK
        if rest:
            yield rest

    def _wide_sum(self, code: Assembly) -> Register:
        low, high, end = (code.take(LOW_FIRST) for _ in range(3))
        code.move(low, 0)
        code.move(high, 0)
        for length in self._chunks(code, end):
            for x, w in _factors(code, length, 4):
                code.do("asr", w, w, w)
                code.do("smlal", low, high, x, w)
        if self._dropped < 32:
            code.do("lsl", high, high, 32 - self._dropped)
            code.do("orr", high, high, low, Shift("lsr", self._dropped))
        return high

    def _narrow_sum(self, code: Assembly) -> Register:
        """Three products for a term. The sum of two wraps, but what it has beyond the high parts' sum is exact."""
        highs, wrapped, total, end = (code.take(HIGH) for _ in range(4))
        code.do("mov", total, code.constant(0))
        for length in self._chunks(code, end):
            with code.borrow(2, LOW) as (a, b):
                for index, (x, w) in enumerate(_factors(code, length, 2)):
                    code.do("asrs", w, w)
                    code.do("asrs", a, w, _SPLIT)
                    code.do("sxth", b, x)
                    code.do("asrs", x, x, 16)
                    for product, factor, into, is_first in ((w, x, wrapped, 1), (b, a, wrapped, 0), (a, x, highs, 1)):
                        code.do("muls", product, factor, product)
                        code.do("mov" if is_first and not index else "add", into, product)
                code.do("mov", a, highs)
                code.do("lsls", b, a, _SPLIT)
                code.do("mov", x, wrapped)
                code.do("subs", b, x, b)
                code.do("asrs", b, b, _SPLIT)
                code.do("adds", a, a, b)
                if self._dropped > 2 * _SPLIT:
                    code.do("asrs", a, a, self._dropped - 2 * _SPLIT)
                code.do("add", total, a)
                code.flush()
        code.do("mov", result := code.take(LOW), total)
        return result


def _factors(code: Assembly, count: int, together: int) -> Iterator[tuple[Register, Register]]:
    """Each input and its weight, in registers that may be overwritten."""
    bank = code.isa.for_loads
    with code.borrow(together, bank) as inputs, code.borrow(together, bank) as weights:
        for first in range(0, count, together):
            for pointer, registers in zip(code.arguments, (inputs, weights), strict=False):
                if len(own := in_order(registers)[: count - first]) > 1:
                    code.do("ldm", Address(pointer, 0, Mode.MOVE_PAST), listed(*own))
                else:
                    code.read(pointer, into=own[0])
            yield from list(zip(in_order(inputs), in_order(weights), strict=True))[: count - first]
