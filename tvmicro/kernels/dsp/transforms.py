"""Winograd's algorithms along one axis, at the points 0, ±1, ±2 and ∞, scaled so that everything is an integer."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tvmicro.graph import Array
from tvmicro.machine.assembly import Assembly
from tvmicro.machine.operands import Holder, Shift

_SPILLED_BITS = 0x00030003  # what a shift by two moves across the middle of a word

Program = Callable[[Assembly, Sequence[Holder]], list[Holder]]


class Transform(NamedTuple):
    """results(inputs(data) × filters(taps)) = scale × the convolution. With one point, there is nothing to transform.

    `inputs` and `filters` work on pairs of int16, and `results` on int32. Along one axis, inputs grow at most 10-fold
    and weights 31-fold, or 7-fold with three taps. So both fit an int16, and with three taps along two axes too.
    """

    outputs: int
    taps: int

    @property
    def points(self) -> int:
        return self.outputs + self.taps - 1

    @property
    def scale(self) -> int:
        return {1: 1, 4: 2, 6: 24}[self.points]

    @property
    def matrix(self) -> Array:
        """What `filters` computes."""
        finite = np.vander([0, 1, -1, 2, -2][: self.points - 1], self.taps, increasing=True)
        return np.vstack([finite, np.eye(self.taps)[-1]]).astype(np.int64)

    def inputs(self, code: Assembly, d: Sequence[Holder]) -> list[Holder]:
        if self.points == 4:
            return [code("ssub16", d[0], d[2]), *_plus_minus(code, d[2], d[1]), code("ssub16", d[3], d[1])]
        even, odd = code("ssub16", d[4], d[2]), code("ssub16", d[3], d[1])
        first = code("sadd16", even, _times_4(code, code("ssub16", d[0], d[2])))
        last = code("ssub16", code("ssub16", d[5], d[3]), _times_4(code, odd))
        near = code("ssub16", d[4], _times_4(code, d[2])), code("ssub16", d[3], _times_4(code, d[1]))
        return [first, *_plus_minus(code, *near), *_plus_minus(code, even, code("sadd16", odd, odd)), last]

    def filters(self, code: Assembly, g: Sequence[Holder]) -> list[Holder]:
        def polynomial(taps: Sequence[Holder], at_4: bool) -> Holder:
            if len(taps) == 1:
                return taps[0]
            rest = polynomial(taps[1:], at_4)
            return code("sadd16", taps[0], _times_4(code, rest) if at_4 else rest)

        far = []
        if self.points == 6:
            even, odd = polynomial(g[::2], at_4=True), polynomial(g[1::2], at_4=True)
            far = _plus_minus(code, even, code("sadd16", odd, odd))
        near = _plus_minus(code, polynomial(g[::2], at_4=False), polynomial(g[1::2], at_4=False))
        return [g[0], *near, *far, g[-1]]

    def results(self, code: Assembly, m: Sequence[Holder]) -> list[Holder]:
        if self.points == 1:
            return list(m)
        return self._results_of_4(code, m) if self.points == 4 else self._results_of_6(code, m)

    def _results_of_4(self, code: Assembly, m: Sequence[Holder]) -> list[Holder]:
        """Each has the second product once."""
        first, *middle, last = ([code("add", m[1], m[2]), code("sub", m[1], m[2])] * 2)[: self.outputs]
        return [code("add", first, m[0], Shift("lsl", 1)), *middle, code("add", last, m[3], Shift("lsl", 1))]

    def _results_of_6(self, code: Assembly, m: Sequence[Holder]) -> list[Holder]:
        """The usual rows, on the products times 6, -4, -4, 1, 1 and 24."""

        def tripled(value: Holder) -> Holder:
            return code("add", value, value, Shift("lsl", 1))

        scaled = code("lsl", m[1], 2)
        near = code("add", scaled, m[2], Shift("lsl", 2)), code("sub", scaled, m[2], Shift("lsl", 2))
        far, last = (code("add", m[3], m[4]), code("sub", m[3], m[4])), self.outputs - 1
        results = [code("add", code("sub", far[0], near[0]), tripled(m[0]), Shift("lsl", 1))]
        results += [code("rsb", near[n % 2], far[n % 2], Shift("lsl", n)) for n in range(1, last)]
        finite = code("rsb", near[last % 2], far[last % 2], Shift("lsl", last))
        return [*results, code("add", finite, tripled(m[5]), Shift("lsl", 3))]


def _plus_minus(code: Assembly, first: Holder, second: Holder) -> list[Holder]:
    return [code("sadd16", first, second), code("ssub16", first, second)]


def _times_4(code: Assembly, pair: Holder) -> Holder:
    return code("and", code.constant(~_SPILLED_BITS), pair, Shift("lsl", 2))
