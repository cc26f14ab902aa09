"""Arithmetic that the families share."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.base import SYMBOL, Built
from tvmicro.kernels.int8_c.idioms import Idioms, header
from tvmicro.machine.expr import INDEX, Expr, External, Term, call, constant, expr, maximum, minimum
from tvmicro.machine.operands import Unit
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target

LANES = 4


class Portable(Source):
    """A kernel in C, whose arithmetic is in the idioms of its core."""

    def __init__(self, target: Target, parameters: Sequence[str | Expr]) -> None:
        super().__init__(SYMBOL, parameters)
        self._idioms = Idioms(target)

    def multiply(self, a: Term, b: Term, reach: float = 2**31) -> Expr:
        """a × b / 2^31, rounded half up. With a `reach` for a, b must not be negative."""
        if function := self._idioms.high_product(reach):
            return call(function, INDEX, a, b)
        return ((expr(a).cast("int64_t") * b + 2**30) >> 31).cast(INDEX)

    def rescale(self, value: Expr, multiplier: Term, shift: Term, shifts: Array | int) -> None:
        """Makes a variable value × multiplier × 2^(shift - 31), rounded twice. `shifts` are all that `shift` may be."""

        def up() -> None:
            self.set(value, self.multiply((value.cast("uint32_t") << shift).cast(INDEX), multiplier))

        def down() -> None:
            self.set(value, self.multiply(value, multiplier))
            self.set(value, (value - (value < 0)) >> (-1 - shift))
            self.set(value, (value >> 1) + (value & 1))

        if (share := float(np.mean(np.less(shifts, 0)))) in (0, 1):
            (down if share else up)()
            return
        with self.when(expr(shift) < 0, share):
            down()
        with self.otherwise():
            up()

    def clamp(self, value: Expr, low: int, high: int) -> None:
        if function := self._idioms.saturation(low, high):
            self.set(value, call(function, INDEX, value))
        else:
            self.set(value, maximum(value, low))
            self.set(value, minimum(value, high))

    def built(self, *constants: Array, has_lanes: bool = False) -> Built:
        lanes = [header("lanes")] if has_lanes else []
        return Built(self.finish(), constants, helpers=(*lanes, *self._idioms.helpers))


def lanes_at(address: Expr) -> Expr:
    """A word of values, at an address that is a multiple of four."""
    qualifier = "const " if address.type.startswith("const") else ""
    return address.cast(f"{qualifier}void *").cast(f"{qualifier}lanes_t *")[0]


def in_every_lane(value: int, bits: int = 8) -> Expr:
    return constant(value % 2**bits * (0x01010101 if bits == 8 else 0x00010001), "uint32_t")


def larger_lanes(a: Expr, b: Expr, bits: int, target: Target) -> Expr:
    return call(
        External("lanes_max" if bits == 8 else "halves_max", ((Unit.ALU, 2 if target.has(Feature.DSP) else 10),)),
        "uint32_t",
        a,
        b,
    )


def packed(values: list[Expr]) -> Expr:
    bits = 32 // len(values)
    lanes = (value.cast(f"uint{bits}_t").cast("uint32_t") << bits * lane for lane, value in enumerate(values))
    return reduce(or_, lanes)


class LaneSums:
    """Sums of four int8 values at once, each raised by 128, in the 16-bit halves of two words."""

    CAPACITY = 257

    def __init__(self, code: Source) -> None:
        self._code, self._words = code, [code.let(name, 0, "uint32_t") for name in ("even", "odd")]

    def add(self, address: Expr) -> None:
        raised = self._code.let("raised", lanes_at(address) ^ in_every_lane(128), "uint32_t")
        for lane, word in enumerate(self._words):
            self._code.set(word, word + ((raised >> 8 * lane) & constant(0x00FF00FF, "uint32_t")))

    def __getitem__(self, lane: int) -> Expr:
        word = self._words[lane % 2]
        return (word >> 16 if lane > 1 else word & 0xFFFF).cast("int32_t")
