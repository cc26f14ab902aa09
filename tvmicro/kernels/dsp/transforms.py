"""Winograd's F(2, 3) and F(4, 3) along one axis, scaled so that everything is an integer."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tvmicro.kernels.dsp.lowering import Value
from tvmicro.kernels.dsp.schedule import Schedule

_SPILLED_BITS = 0x00030003  # what a shift by two moves across the middle of a word


class Transform(NamedTuple):
    """outputs(inputs(data) × (filters @ taps)) = scale × the convolution.

    `inputs` works on pairs of int16 and `outputs` on int32. The second product counts once in every output.
    """

    filters: tuple[tuple[int, int, int], ...]
    scale: int
    inputs: Callable[[Schedule, Sequence[Value]], list[Value]]
    outputs: Callable[[Schedule, Sequence[Value]], list[Value]]


def _inputs_of_2(code: Schedule, d: Sequence[Value]) -> list[Value]:
    return [
        code("ssub16", d[0], d[2]),
        code("sadd16", d[1], d[2]),
        code("ssub16", d[2], d[1]),
        code("ssub16", d[3], d[1]),
    ]


def _outputs_of_2(code: Schedule, m: Sequence[Value]) -> list[Value]:
    plus, minus = code("add", m[1], m[2]), code("sub", m[1], m[2])
    return [code("add", plus, m[0]), code("add", minus, m[3])]


def _inputs_of_4(code: Schedule, d: Sequence[Value]) -> list[Value]:
    def times_4(pair: Value) -> Value:
        return code("and", code.constant(~_SPILLED_BITS), pair, "lsl #2")

    even, odd = code("ssub16", d[4], d[2]), code("ssub16", d[3], d[1])
    first = code("sadd16", even, times_4(code("ssub16", d[0], d[2])))
    last = code("ssub16", code("ssub16", d[5], d[3]), times_4(odd))
    far_even, far_odd = code("ssub16", d[4], times_4(d[2])), code("ssub16", d[3], times_4(d[1]))
    pairs = (far_even, far_odd), (even, code("sadd16", odd, odd))
    return [first, *(code(mnemonic, *pair) for pair in pairs for mnemonic in ("sadd16", "ssub16")), last]


def _outputs_of_4(code: Schedule, m: Sequence[Value]) -> list[Value]:
    plus, minus, far_plus, far_minus = (
        code(mnemonic, *pair) for pair in (m[1:3], m[3:5]) for mnemonic in ("add", "sub")
    )
    return [
        code("add", code("add", plus, far_plus), m[0]),
        code("add", minus, far_minus, "lsl #1"),
        code("add", plus, far_plus, "lsl #2"),
        code("add", minus, code("add", far_minus, m[5]), "lsl #3"),
    ]


# By the number of outputs. In two dimensions, inputs grow at most 100-fold and weights 144-fold: both fit an int16.
TRANSFORMS = {
    2: Transform(((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)), 2, _inputs_of_2, _outputs_of_2),
    4: Transform(
        ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 3)), 24, _inputs_of_4, _outputs_of_4
    ),
}
