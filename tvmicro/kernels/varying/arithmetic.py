"""Sums, differences and products of two tensors of one shape, of which one may be a constant."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.graph.expressions.scaling import quantize_multiplier
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.fixed_point import Addition
from tvmicro.kernels.int8_c.common import rescale
from tvmicro.kernels.varying.common import Frame, steps_of
from tvmicro.machine.expr import INDEX, Expr, Term, expr
from tvmicro.targets import Target


class _Subtraction(Addition):
    """Its second multiplier is negative."""

    def scaled(self, operand: int, values: Array) -> Array:
        first, (multiplier, shift) = self.scalings
        positive = replace(Addition(**vars(self)), scalings=(first, (-multiplier, shift)))
        return positive.scaled(operand, values) * (-1 if operand else 1)


def _addition(step: Node) -> Addition:
    addition = Addition.of(step)
    first, (multiplier, shift) = addition.scalings
    if step.op.name == "add":
        return addition
    return replace(_Subtraction(**vars(addition)), scalings=(first, (-multiplier, shift)))


def _begin(steps: Sequence[Node], constants: dict[str, Array]) -> tuple[Frame, list[Expr]]:
    """With a pointer to each operand."""
    first, names = steps[0], iter(("first", "second"))
    fixed = [np.broadcast_to(t.value, first.output.shape).ravel() for t in first.inputs if t.is_constant]
    frame = Frame(steps, constants | ({"fixed": fixed[0]} if fixed else {}))
    return frame, [frame.tables["fixed" if tensor.is_constant else next(names)] for tensor in first.inputs]


@lru_cache(256)
def _sum_tables(steps: tuple[Node, ...]) -> tuple[Array, Array]:
    """Each step's short form. One that has none has a negative shift, and the index of its row in the second table."""
    short, full = [], list[tuple[int, ...]]()
    for addition in map(_addition, steps):
        if form := addition.affine():
            short.append((form.first, form.second, form.offset, form.shift))
            continue
        short.append((len(full), 0, 0, -1))
        (first, first_shift), (second, second_shift) = addition.scalings
        scalings = first, first_shift, abs(second), second_shift, addition.multiplier, addition.shift
        full.append((*addition.zero_points, addition.zero_point, *scalings))
    return np.array(short, np.int32), np.array(full, np.int32)


def _sum(steps: tuple[Node, ...]) -> Built:
    short, full = _sum_tables(steps)
    frame, operands = _begin(steps, {"forms": short} | ({"rest": full} if len(full) else {}))
    code, (first, second, offset, shift) = frame.code, frame.row("forms", "p q offset shift")

    def at_once(index: Term, a: Expr, b: Expr) -> None:
        code.set(a, (a * first + offset + b * second) >> shift)
        frame.store(index, a)

    def in_full(index: Term, a: Expr, b: Expr) -> None:
        for value, own, column in zip((a, b), row, (3, 5), strict=False):
            code.set(value, (value - own) * 2**Addition.LEFT_SHIFT)
            rescale(code, value, row[column], row[column + 1], full[:, column + 1])
        code.set(a, a + b if steps[0].op.name == "add" else a - b)
        rescale(code, a, row[7], row[8], full[:, 8])
        frame.store(index, a, row[2])

    with code.when(shift >= 0 if len(full) else None, 1 - len(full) / len(short)):
        frame.elements(operands, at_once, 2)
    if len(full):
        with code.otherwise():
            row = frame.row("rest", "zero_a zero_b zero gain_a shift_a gain_b shift_b gain down", first)
            frame.elements(operands, in_full, 1)
    return frame.finish()


def _product(steps: tuple[Node, ...]) -> Built:
    gains = np.array([quantize_multiplier(math.prod(t.scale for t in s.inputs) / s.output.scale) for s in steps])
    zeros, shifts = [[tensor.zero_point for tensor in (*step.inputs, step.output)] for step in steps], gains[:, 1]
    small = np.column_stack([zeros, shifts]).astype(np.int8)
    frame, operands = _begin(steps, {"gains": gains[:, :1].astype(np.int32), "zeros": small})
    code, (gain,) = frame.code, frame.row("gains", "gain")
    first, second, zero, shift = frame.row("zeros", "zero_a zero_b zero shift")

    def in_full(index: Term, a: Expr, b: Expr) -> None:
        code.set(a, (a - first) * (b - second))
        rescale(code, a, gain, shift, shifts)
        frame.store(index, a, zero)

    def rounding_down(index: Term, a: Expr, b: Expr) -> None:
        """The first rounding is that of a product's high word, and the second takes the zero point along."""
        code.set(a, (a * 2 - first) * (b - second))
        code.set(a, ((a.cast("int64_t") * gain + 2**31) >> 32).cast(INDEX))
        code.set(a, (a + (a >> 31) + zero) >> shift)
        frame.store(index, a)

    if is_usual := shifts.max() < 0 and shifts.min() > -23:
        code.set(first, first * 2)
        code.set(shift, 0 - shift)
        code.set(zero, (zero * 2 + 1) * (expr(1) << (shift - 1)))
    frame.elements(operands, rounding_down if is_usual else in_full, 2)
    return frame.finish()


@dataclass(frozen=True)
class VaryingArithmetic(Kernel):
    family = "arithmetic_varying"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        for step in steps_of(node)[:1]:
            is_known = isinstance(step.op, ops.Binary) and step.op.kind in ("add", "sub", "mul")
            if is_known and {tensor.size for tensor in step.activations} == {step.output.size}:
                yield cls()

    def in_place(self, node: Node) -> bool:
        return True

    def build(self, node: Node, target: Target) -> Built:
        steps = steps_of(node)
        return (_product if steps[0].op.name == "mul" else _sum)(steps)
