"""Requantisation on a Cortex-M0+, which has no 64-bit product: clamp first, then climb a fitted staircase."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple, Self

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.assembly import WORD
from tvmicro.kernels.fixed_point import Requantization
from tvmicro.kernels.requantize import Staircase
from tvmicro.kernels.thumb.emitter import Cursor, Thumb
from tvmicro.kernels.thumb.epilogue import Epilogue
from tvmicro.kernels.thumb.layer import Layer

_FRACTION_BITS = 24
_MAX_DIGITS = 4
_MAX_SLOPE_BITS = 60
_RECTIFIED_SHARE = 0.4  # of the outputs of a ReLU, for the estimate
_HELD = ("start", "span", "offset")  # stay in registers while there are some to spare, the most used first


class _Fit(NamedTuple):
    """The slope is multiplied digit by digit, lowest first, and `digit_bits` are shifted out between them."""

    constants: dict[str, Array]  # with an entry for every channel, or one for all
    digits: int
    digit_bits: int


def _digits(slopes: Array, count: int, bits: int) -> list[Array]:
    return [*((slopes >> (bits * place)) % 2**bits for place in range(count - 1)), slopes >> (bits * (count - 1))]


def _multiply(values: Array, slopes: Array, count: int, bits: int) -> Array:
    total = np.zeros_like(values)
    for digit in _digits(slopes, count, bits):
        total = (total >> bits) + values * digit
    return total


def _fit(scaling: Requantization, least: Array, most: Array) -> _Fit | None:
    stairs = Staircase.of(scaling, least, most)
    bits = min(32 - int(stairs.span.max()).bit_length(), 16)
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
            return _Fit(constants, count, bits)
    return None


@lru_cache(maxsize=256)
def _fit_layer(layer: Layer) -> _Fit | None:
    scaling, least, most = layer.scaling, layer.bias + layer.least, layer.bias + layer.most
    if not (np.ptp(scaling.multipliers) or np.ptp(scaling.shifts)) and most.max() - least.min() < 2**30:
        shared = replace(scaling, multipliers=scaling.multipliers[:1], shifts=scaling.shifts[:1])
        if fit := _fit(shared, least.min(keepdims=True), most.max(keepdims=True)):
            return fit
    return _fit(scaling, least, most)


class ShortMultiply(Epilogue):
    @classmethod
    def of(cls, layer: Layer, offset: int) -> Self | None:
        fit = _fit_layer(layer)
        return cls(layer, fit, offset) if fit else None

    def __init__(self, layer: Layer, fit: _Fit, offset: int) -> None:
        self._low, self._fit = layer.scaling.low, fit
        constants = fit.constants | {"start": fit.constants["start"] - layer.bias + offset}
        self._columns = [name for name, values in constants.items() if len(values) == layer.channels]
        self._shared = [name for name in constants if name not in self._columns]
        self.rows = np.stack([constants[name] for name in self._columns], axis=1).astype(np.uint32)
        self.header = np.array([constants[name][0] for name in self._shared], np.int64).astype(np.uint32)
        self._slots: dict[str, str] = {}

    def begin(self, asm: Thumb, table: Cursor) -> None:
        self._slots = {name: asm.slot() for name in self._shared}
        with asm.temporaries(asm.spare) as carriers:
            for slot, word in zip(self._slots.values(), table.words(len(self._slots), carriers), strict=True):
                asm(f"str {word}, {slot}")

    @contextmanager
    def channel(self, asm: Thumb, table: Cursor, outputs: int, spare: int = 0) -> Iterator[Callable[[str], None]]:
        size = WORD * len(self._columns)
        table.reach(size)
        places = self._slots | {name: table.address(WORD * index) for index, name in enumerate(self._columns)}
        with asm.temporaries(min(spare, len(_HELD)) if outputs > 1 else 0) as registers:
            held = dict(zip(_HELD, registers, strict=False))
            asm(*(f"ldr {register}, {places[name]}" for name, register in held.items()))

            def fetch(name: str, register: str) -> str:
                if name not in held:
                    asm(f"ldr {register}, {places[name]}")
                return held.get(name, register)

            yield lambda value: self._finish(asm, value, fetch)
        table.advance(size)

    def _finish(self, asm: Thumb, value: str, fetch: Callable[[str, str], str]) -> None:
        two_sided = "turn" in self._fit.constants
        below, within, positive, done = (asm.label() for _ in range(4))
        rectified = 0 if two_sided else _RECTIFIED_SHARE
        with asm.temporaries(2) as (total, term):
            asm(f"subs {value}, {value}, {fetch('start', term)}")
            asm(f"bmi {below}f", taken=rectified)
            with asm.repeated(1 - rectified):
                span = fetch("span", term)
                asm(f"cmp {value}, {span}")
                asm(f"bls {within}f", taken=1)
                with asm.repeated(0):
                    asm(f"movs {value}, {span}")
                asm(f"{within}:")
                asm(f"muls {fetch('digit0', total)}, {value}, {total}")
                for place in range(1, self._fit.digits):
                    asm(f"lsrs {total}, {total}, #{self._fit.digit_bits}")
                    asm(f"muls {fetch(f'digit{place}', term)}, {value}, {term}", f"adds {total}, {total}, {term}")
                if two_sided:
                    asm(f"cmp {value}, {fetch('turn', term)}", f"bhs {positive}f")
                    asm(f"adds {total}, {total}, {fetch('correction', term)}", f"{positive}:")
                asm(f"adds {total}, {total}, {fetch('offset', term)}", f"lsrs {value}, {total}, #{_FRACTION_BITS}")
                asm(f"b {done}f", taken=1)
            with asm.repeated(rectified):
                asm(f"{below}:", f"movs {value}, #{self._low % 256}", f"{done}:")
