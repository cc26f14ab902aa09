"""Winograd's F(2, 3) and F(4, 3) along one axis, scaled so that everything is an integer."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tvmicro.machine.assembly import Assembly
from tvmicro.machine.operands import Holder, Shift

_SPILLED_BITS = 0x00030003  # what a shift by two moves across the middle of a word

Program = Callable[[Assembly, Sequence[Holder]], list[Holder]]


class Transform(NamedTuple):
    """outputs(inputs(data) × filters(taps)) = scale × the convolution.

    `inputs` and `filters` work on pairs of int16, and `outputs` on int32. `matrix` is what `filters` computes.
    """

    matrix: tuple[tuple[int, int, int], ...]
    scale: int
    inputs: Program
    filters: Program
    outputs: Program


def _plus_minus(code: Assembly, first: Holder, second: Holder) -> list[Holder]:
    return [code("sadd16", first, second), code("ssub16", first, second)]


def _times_4(code: Assembly, pair: Holder) -> Holder:
    return code("and", code.constant(~_SPILLED_BITS), pair, Shift("lsl", 2))


def _inputs_of_2(code: Assembly, d: Sequence[Holder]) -> list[Holder]:
    return [code("ssub16", d[0], d[2]), *_plus_minus(code, d[2], d[1]), code("ssub16", d[3], d[1])]


def _filters_of_2(code: Assembly, g: Sequence[Holder]) -> list[Holder]:
    return [g[0], *_plus_minus(code, code("sadd16", g[0], g[2]), g[1]), g[2]]


def _outputs_of_2(code: Assembly, m: Sequence[Holder]) -> list[Holder]:
    plus, minus = code("add", m[1], m[2]), code("sub", m[1], m[2])
    return [code("add", plus, m[0], Shift("lsl", 1)), code("add", minus, m[3], Shift("lsl", 1))]


def _inputs_of_4(code: Assembly, d: Sequence[Holder]) -> list[Holder]:
    even, odd = code("ssub16", d[4], d[2]), code("ssub16", d[3], d[1])
    first = code("sadd16", even, _times_4(code, code("ssub16", d[0], d[2])))
    last = code("ssub16", code("ssub16", d[5], d[3]), _times_4(code, odd))
    near = _plus_minus(code, code("ssub16", d[4], _times_4(code, d[2])), code("ssub16", d[3], _times_4(code, d[1])))
    return [first, *near, *_plus_minus(code, even, code("sadd16", odd, odd)), last]


def _filters_of_4(code: Assembly, g: Sequence[Holder]) -> list[Holder]:
    far = _plus_minus(code, code("sadd16", g[0], _times_4(code, g[2])), code("sadd16", g[1], g[1]))
    return [*_filters_of_2(code, g)[:3], *far, g[2]]


def _outputs_of_4(code: Assembly, m: Sequence[Holder]) -> list[Holder]:
    """The usual rows, on the products times 6, -4, -4, 1, 1 and 24."""
    scaled = code("lsl", m[1], 2)
    plus, minus = code("add", scaled, m[2], Shift("lsl", 2)), code("sub", scaled, m[2], Shift("lsl", 2))
    far_plus, far_minus = code("add", m[3], m[4]), code("sub", m[3], m[4])
    return [
        code("add", code("sub", far_plus, plus), code("add", m[0], m[0], Shift("lsl", 1)), Shift("lsl", 1)),
        code("rsb", minus, far_minus, Shift("lsl", 1)),
        code("rsb", plus, far_plus, Shift("lsl", 2)),
        code("rsb", minus, code("add", far_minus, code("add", m[5], m[5], Shift("lsl", 1))), Shift("lsl", 3)),
    ]


_FIRST, _LAST, _NEAR, _FAR = (1, 0, 0), (0, 0, 1), ((1, 1, 1), (1, -1, 1)), ((1, 2, 4), (1, -2, 4))

# By the number of outputs. In two dimensions, inputs grow at most 100-fold and weights 49-fold: both fit an int16.
TRANSFORMS = {
    2: Transform((_FIRST, *_NEAR, _LAST), 2, _inputs_of_2, _filters_of_2, _outputs_of_2),
    4: Transform((_FIRST, *_NEAR, *_FAR, _LAST), 24, _inputs_of_4, _filters_of_4, _outputs_of_4),
}
