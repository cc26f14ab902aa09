"""Winograd's transforms along one axis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvmicro.kernels.float32.common import real
from tvmicro.machine.expr import Expr
from tvmicro.machine.source import Source

Formulas = Callable[[Source, Sequence[Expr]], Sequence[Expr]]
"""They may give common terms a variable."""

_TWO, _FOUR, _EIGHT = map(real, (2, 4, 8))


@dataclass(frozen=True, eq=False)
class Transform:
    weights: tuple[tuple[int, ...], ...]  # a row for each point, still to be divided
    divisors: tuple[int, ...]
    inputs: Formulas
    outputs: Formulas

    @property
    def points(self) -> int:
        return len(self.divisors)

    def filters(self, taps: Sequence[Expr]) -> list[Expr]:
        """`weights` as formulas. The middle tap comes last, since pairs of points differ only in its sign."""
        points = []
        for row in self.weights:
            (_, total), *terms = (
                (row[n], taps[n] if abs(row[n]) == 1 else real(abs(row[n])) * taps[n]) for n in (0, 2, 1) if row[n]
            )
            for factor, term in terms:
                total = total + term if factor > 0 else total - term
            points.append(total)
        return points


def _six_inputs(code: Source, d: Sequence[Expr]) -> list[Expr]:
    terms = d[4] - d[2], d[3] - d[1], d[4] - _FOUR * d[2], d[3] - _FOUR * d[1]
    a, b, c, e = (code.let("term", term) for term in terms)
    return [a + _FOUR * (d[0] - d[2]), c + e, c - e, a + _TWO * b, a - _TWO * b, d[5] - d[3] - _FOUR * b]


def _four_outputs(code: Source, m: Sequence[Expr]) -> list[Expr]:
    a, b, c, e = (code.let("term", term) for term in (m[1] + m[2], m[3] + m[4], m[1] - m[2], m[3] - m[4]))
    return [a + b + m[0], c + _TWO * e, a + _FOUR * b, c + _EIGHT * e + m[5]]


TRANSFORMS = {  # by (outputs, taps)
    (1, 1): Transform(((1,),), (1,), lambda _, d: d, lambda _, m: m),
    (1, 3): Transform(((1, 0, 0), (0, 1, 0), (0, 0, 1)), (1, 1, 1), lambda _, d: d, lambda _, m: [m[0] + m[1] + m[2]]),
    (2, 3): Transform(
        ((1, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 1)),
        (1, 2, 2, 1),
        lambda _, d: [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]],
        lambda _, m: [m[0] + m[1] + m[2], m[1] - m[2] - m[3]],
    ),
    (4, 3): Transform(
        ((1, 0, 0), (1, 1, 1), (1, -1, 1), (1, 2, 4), (1, -2, 4), (0, 0, 1)),
        (4, -6, -6, 24, 24, 1),
        _six_inputs,
        _four_outputs,
    ),
}
