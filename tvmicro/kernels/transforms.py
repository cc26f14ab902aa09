"""Winograd's algorithms along one axis, at the points 0, ±1, ±2 and ∞, scaled so that everything is an integer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from tvmicro.graph import Array
from tvmicro.machine.assembly import Assembly
from tvmicro.machine.expr import Expr, variable
from tvmicro.machine.operands import Holder, Shift


@dataclass(frozen=True, eq=False)
class Program:
    """Sums, differences and shifts of its operands."""

    operands: Sequence[Expr]
    results: Sequence[Expr]


class Transform(NamedTuple):
    """results(inputs(data) × filters(taps)) = scale × the convolution. With one point, there is nothing to transform.

    Along one axis, inputs grow at most 10-fold and weights 31-fold, or 7-fold with three taps. So both fit an int16,
    and with three taps along two axes too.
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

    @property
    def inputs(self) -> Program:
        return _inputs(self.points)

    @property
    def filters(self) -> Program:
        return _filters(self.taps, self.points)

    @property
    def results(self) -> Program:
        return _results(self.points, self.outputs)


def _operands(count: int) -> list[Expr]:
    return [variable(f"v{at}") for at in range(count)]


@cache
def _inputs(points: int) -> Program:
    d = _operands(points)
    if points == 4:
        return Program(d, [d[0] - d[2], *_plus_minus(d[2], d[1]), d[3] - d[1]])
    even, odd = d[4] - d[2], d[3] - d[1]
    near = _plus_minus(d[4] - (d[2] << 2), d[3] - (d[1] << 2))
    return Program(d, [even + (d[0] - d[2] << 2), *near, *_plus_minus(even, odd << 1), d[5] - d[3] - (odd << 2)])


@cache
def _filters(taps: int, points: int) -> Program:
    g = _operands(taps)
    far = _plus_minus(_at(g[::2], 2), _at(g[1::2], 2) << 1) if points == 6 else []
    return Program(g, [g[0], *_plus_minus(_at(g[::2], 0), _at(g[1::2], 0)), *far, g[-1]])


@cache
def _results(points: int, outputs: int) -> Program:
    m = _operands(points)
    if points == 1:
        return Program(m, m)
    if points == 4:  # each has the second product once
        first, *middle, last = (_plus_minus(m[1], m[2]) * 2)[:outputs]
        return Program(m, [first + (m[0] << 1), *middle, last + (m[3] << 1)])
    # The usual rows, on the products times 6, -4, -4, 1, 1 and 24.
    near, far = _plus_minus(m[1] << 2, m[2] << 2), _plus_minus(m[3], m[4])
    *middle, last = ((far[n % 2] << n) - near[n % 2] for n in range(1, outputs))
    first = (m[0] + (m[0] << 1) << 1) - near[0] + far[0]  # in this order, six registers will do
    return Program(m, [first, *middle, last + (m[5] + (m[5] << 1) << 3)])


def _plus_minus(first: Expr, second: Expr) -> list[Expr]:
    return [first + second, first - second]


def _at(coefficients: Sequence[Expr], bits: int) -> Expr:
    """A polynomial, at 2^bits."""
    first, *rest = coefficients
    return first + (_at(rest, bits) << bits) if rest else first


class Spelling(NamedTuple):
    """The instructions of a program."""

    add: str
    subtract: str
    shift: Callable[[Assembly, Holder, int], Holder]
    reverse_subtract: str = ""  # with one, the last operand of each can be shifted on its way in

    def run(self, code: Assembly, program: Program, operands: Sequence[Holder]) -> Iterator[Holder]:
        """Each result is computed when it is asked for, and what it shares with earlier ones only once."""
        known = dict(zip(map(id, program.operands), operands, strict=True))

        def is_folded(node: Expr) -> bool:
            return bool(self.reverse_subtract) and node.op == "<<" and id(node) not in known

        def compute(node: Expr) -> Holder:
            (first, last), name = node.operands, self.add if node.op == "+" else self.subtract
            if node.op == "<<":
                return self.shift(code, value(first), last.number or 0)
            if is_folded(first) and not is_folded(last):
                first, last, name = last, first, self.add if node.op == "+" else self.reverse_subtract
            if is_folded(last):
                return code(name, value(first), value(last.operands[0]), Shift("lsl", last.operands[1].number or 0))
            return code(name, value(first), value(last))

        def value(node: Expr) -> Holder:
            if id(node) not in known:
                known[id(node)] = compute(node)
            return known[id(node)]

        return map(value, program.results)


THUMB2 = Spelling("add", "sub", lambda code, value, bits: code("lsl", value, bits), "rsb")
