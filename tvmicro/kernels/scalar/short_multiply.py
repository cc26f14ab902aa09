"""Requantisation with no 64-bit sum: clamp first, then climb a fitted staircase."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from typing import ClassVar, NamedTuple, Self, cast

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.fixed_point import Requantization
from tvmicro.kernels.layer import QuantizedLayer
from tvmicro.kernels.requantize import Staircase
from tvmicro.kernels.scalar.epilogue import Finish, Requantizer
from tvmicro.kernels.scalar.idioms import Scalar
from tvmicro.machine.assembly import WORD
from tvmicro.machine.operands import Address, Holder, Register

_FRACTION_BITS = 24
_MAX_DIGITS = 4
_MAX_SLOPE_BITS = 60
_RECTIFIED_SHARE = 0.45  # of the outputs of a ReLU, for the estimate


class _Fit(NamedTuple):
    """The slope is multiplied digit by digit, lowest first, and `digit_bits` are shifted out between them."""

    constants: dict[str, Array]  # the most used first, with an entry for every channel, or one for all
    digit_bits: int


def _digits(slopes: Array, count: int, bits: int) -> list[Array]:
    return [*((slopes >> (bits * place)) % 2**bits for place in range(count - 1)), slopes >> (bits * (count - 1))]


def _multiply(values: Array, slopes: Array, count: int, bits: int) -> Array:
    total = np.zeros_like(values)
    for digit in _digits(slopes, count, bits):
        total = (total >> bits) + values * digit
    return total


def _fit(scaling: Requantization, least: Array, most: Array, digit_bits: int | None) -> _Fit | None:
    stairs = Staircase.of(scaling, least, most)
    bits = digit_bits or min(32 - int(stairs.span.max()).bit_length(), 16)
    for count in range(2, _MAX_DIGITS + 1):
        slopes = np.ldexp(scaling.multipliers.astype(float), scaling.shifts - 31 + _FRACTION_BITS + bits * (count - 1))
        if slopes.max() >= 2**_MAX_SLOPE_BITS:
            break
        if line := stairs.fit(
            slopes.round().astype(np.int64), _FRACTION_BITS, partial(_multiply, count=count, bits=bits)
        ):
            constants = {"start": stairs.start, "span": stairs.span, "offset": line.offset}
            constants |= {f"digit{place}": digit for place, digit in enumerate(_digits(line.slope, count, bits))}
            if stairs.turn.any():
                constants |= {"turn": stairs.turn, "correction": line.negative_offset - line.offset}
            return _Fit(constants, bits)
    return None


@lru_cache(maxsize=256)
def _fit_layer(layer: QuantizedLayer, digit_bits: int | None) -> _Fit | None:
    scaling, (least, most) = layer.scaling, layer.accumulators
    if not (np.ptp(scaling.multipliers) or np.ptp(scaling.shifts)) and most.max() - least.min() < 2**30:
        shared = replace(scaling, multipliers=scaling.multipliers[:1], shifts=scaling.shifts[:1])
        if fit := _fit(shared, least.min(keepdims=True), most.max(keepdims=True), digit_bits):
            return fit
    return _fit(scaling, least, most, digit_bits)


class ShortMultiply(Requantizer):
    """Digits are as long as keeps their products within a word."""

    digit_bits: ClassVar[int | None] = None

    @classmethod
    def of(cls, layer: QuantizedLayer, offset: Array | int) -> Self | None:
        fit = _fit_layer(layer, cls.digit_bits)
        return cls(layer, fit, offset) if fit else None

    def __init__(self, layer: QuantizedLayer, fit: _Fit, offset: Array | int) -> None:
        self._low, self._fit = layer.scaling.low, fit
        constants = fit.constants | {"start": fit.constants["start"] - layer.folded_bias() + offset}
        self._columns = [name for name, values in constants.items() if len(values) == layer.channels]
        self._shared = [name for name in constants if name not in self._columns]
        self.rows = np.stack([constants[name] for name in self._columns], axis=1)
        self.header = np.array([constants[name][0] for name in self._shared], np.int64)
        self._slots: dict[str, Address] = {}

    def begin(self, code: Scalar, table: Register) -> None:
        self._slots = {name: code.spill(code.read(table)) for name in self._shared}

    @contextmanager
    def channel(self, code: Scalar, table: Register, offset: int, room: int | None = None) -> Iterator[Finish]:
        places: dict[str, Address | Register] = {**self._slots}
        places |= {name: Address(table, offset + WORD * at) for at, name in enumerate(self._columns)}
        with code.temporaries(1) as (total,):
            count = 0 if room is None else max(min(code.free() - room, len(places)), 0)
            with code.temporaries(count) as registers:
                for name, register in zip(self._fit.constants, registers, strict=False):
                    code.fetch(cast(Address, places[name]), register)
                    places[name] = register

                def finish(value: Register) -> Holder:
                    code.once(_climb, value, total, tuple(places.items()), self._fit.digit_bits, self._low)
                    return total

                yield finish


class WordDigits(ShortMultiply):
    """For a core that gives the upper word of a product."""

    digit_bits = 32


def _climb(
    code: Scalar,
    value: Register,
    total: Register,
    constants: tuple[tuple[str, Address | Register], ...],
    digit_bits: int,
    low: int,
) -> None:
    places = dict(constants)

    def fetch(name: str, into: Register | None = None) -> Holder:
        place = places[name]
        return place if isinstance(place, Register) else code.fetch(place, into)

    code.move(total, low % 256)
    with code.when(code.subtract(value, fetch("start")), 1 if "turn" in places else 1 - _RECTIFIED_SHARE):
        span = fetch("span")
        with code.when(code.compare(value, ">", span), 0, [span]):
            code.copy(value, span)
        code.upper_product(total, fetch("digit0", total), value, digit_bits)
        for place in range(1, sum(name.startswith("digit") for name in places)):
            if place > 1:
                code.extract(total, digit_bits, 32 - digit_bits, total)
            code.multiply_add(total, fetch(f"digit{place}"), value)
        if "turn" in places:
            with code.when(code.compare(value, "<", fetch("turn")), 0.5):
                code.add_shifted(total, fetch("correction"))
        code.add_shifted(total, fetch("offset"))
        code.extract(total, _FRACTION_BITS, 32 - _FRACTION_BITS, total)
