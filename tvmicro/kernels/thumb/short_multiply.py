"""Requantisation on a Cortex-M0+, which has no 64-bit product: clamp first, then climb a fitted staircase."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

import numpy as np

from tvmicro.kernels.thumb.emitter import WORD, Cursor, Thumb
from tvmicro.kernels.thumb.epilogue import Epilogue
from tvmicro.kernels.thumb.layer import Layer
from tvmicro.kernels.thumb.staircase import FRACTION_BITS, Staircase, staircase_of

_RECTIFIED_SHARE = 0.4  # of the outputs of a ReLU, for the estimate
_HELD = ("start", "span", "offset")  # stay in registers while there are some to spare, the most used first


class ShortMultiply(Epilogue):
    @classmethod
    def of(cls, layer: Layer, offset: int) -> Self | None:
        """`offset` is what the core has added to every sum."""
        staircase = staircase_of(layer)
        return staircase and cls(layer, staircase, offset)

    def __init__(self, layer: Layer, staircase: Staircase, offset: int) -> None:
        self._low, self._staircase = layer.scaling.low, staircase
        constants = {"start": staircase.start - layer.bias + offset, "span": staircase.span, "offset": staircase.offset}
        constants |= {f"digit{place}": digit for place, digit in enumerate(staircase.digits)}
        if staircase.turn is not None:
            constants |= {"turn": staircase.turn, "correction": staircase.negative_offset - staircase.offset}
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
        staircase = self._staircase
        below, within, positive, done = (asm.label() for _ in range(4))
        rectified = _RECTIFIED_SHARE if staircase.turn is None else 0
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
                for place in range(1, len(staircase.digits)):
                    asm(f"lsrs {total}, {total}, #{staircase.digit_bits}")
                    asm(f"muls {fetch(f'digit{place}', term)}, {value}, {term}", f"adds {total}, {total}, {term}")
                if staircase.turn is not None:
                    asm(f"cmp {value}, {fetch('turn', term)}", f"bhs {positive}f")
                    asm(f"adds {total}, {total}, {fetch('correction', term)}", f"{positive}:")
                asm(f"adds {total}, {total}, {fetch('offset', term)}", f"lsrs {value}, {total}, #{FRACTION_BITS}")
                asm(f"b {done}f", taken=1)
            with asm.repeated(rectified):
                asm(f"{below}:", f"movs {value}, #{self._low % 256}", f"{done}:")
