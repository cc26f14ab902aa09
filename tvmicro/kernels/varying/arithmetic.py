"""Sums, differences and products of two tensors of one shape, of which one may be a constant."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from types import ModuleType
from typing import ClassVar, Self

import numpy as np

from tvmicro.graph import Array, Node
from tvmicro.graph.expressions.scaling import quantize_multiplier
from tvmicro.kernels.base import Built
from tvmicro.kernels.fixed_point import Addition
from tvmicro.kernels.varying import dsp, helium, scalar
from tvmicro.kernels.varying.common import Frame, VaryingKernel, clamps, is_arithmetic, steps_of
from tvmicro.machine.expr import Expr, Term, expr
from tvmicro.machine.ir import Function
from tvmicro.targets import Feature, Target


def _begin(steps: Sequence[Node], target: Target, constants: dict[str, Array]) -> tuple[Frame, list[Expr]]:
    """With a pointer to each operand."""
    first, names = steps[0], iter(("first", "second"))
    fixed = [np.broadcast_to(t.value, first.output.shape).ravel() for t in first.inputs if t.is_constant]
    frame = Frame(steps, target, constants | ({"fixed": fixed[0]} if fixed else {}))
    return frame, [frame.tables["fixed" if tensor.is_constant else next(names)] for tensor in first.inputs]


@lru_cache(256)
def _short_sums(steps: tuple[Node, ...]) -> tuple[Array, list[Addition]]:
    """Each step's short form, and the sums that have none. Their forms have a negative shift, and their index."""
    forms, rest = list[tuple[int, ...]](), list[Addition]()
    for addition in map(Addition.of, steps):
        forms.append(addition.affine() or (len(rest), 0, 0, -1))
        rest += [addition] * (forms[-1][-1] < 0)
    return np.array(forms, np.int32), rest


def _full_form(sum_: Addition) -> tuple[int, ...]:
    return *sum_.zero_points, sum_.zero_point, *sum_.scalings[0], *sum_.scalings[1], sum_.multiplier, sum_.shift


def _sum(
    steps: tuple[Node, ...],
    target: Target,
    routine: Function | None = None,
    for_rest: tuple[Function, Array] | None = None,
) -> Built:
    """In C, but for a routine of the short form, and one with its table for the rest."""
    short, rest = _short_sums(steps)
    full = for_rest[1] if for_rest else np.array([*map(_full_form, rest)], np.int32)
    frame, operands = _begin(steps, target, {"forms": short} | ({"rest": full} if rest else {}))
    code, own_form = frame.code, frame.start("forms")

    def at_once(index: Term, a: Expr, b: Expr) -> None:
        p, q, offset, shift = form
        code.set(a, (a * p + offset + b * q) >> shift)
        frame.store(index, a)

    def in_full(index: Term, a: Expr, b: Expr) -> None:
        for value, own, column in zip((a, b), row, (3, 5), strict=False):
            code.set(value, (value - own) * 2**Addition.LEFT_SHIFT)
            code.rescale(value, row[column], row[column + 1], full[:, column + 1])
        code.set(a, a + b if steps[0].op.name == "add" else a - b)
        code.rescale(a, row[7], row[8], full[:, 8])
        frame.store(index, a, row[2])

    with code.when(own_form[3] >= 0 if rest else None, 1 - len(rest) / len(short)):
        if routine:
            code.call(routine, *operands, frame.tables["output"], own_form)
        else:
            form = frame.row("forms", "p q offset shift")
            frame.elements(operands, at_once, 2)
    if rest:
        with code.otherwise():
            if for_rest:
                code.call(for_rest[0], *operands, frame.tables["output"], frame.start("rest", own_form[0]))
            else:
                row = frame.row("rest", "zero_a zero_b zero gain_a shift_a gain_b shift_b gain down", own_form[0])
                frame.elements(operands, in_full, 1)
    return frame.finish()


def _product_numbers(steps: tuple[Node, ...]) -> tuple[Array, Array]:
    """Each step's three zero points, and its multiplier and shift."""
    gains = [quantize_multiplier(math.prod(t.scale for t in s.inputs) / s.output.scale) for s in steps]
    return np.array([[tensor.zero_point for tensor in (*s.inputs, s.output)] for s in steps]), np.array(gains)


def _product(steps: tuple[Node, ...], target: Target) -> Built:
    zeros, gains = _product_numbers(steps)
    shifts = gains[:, 1]
    small = np.column_stack([zeros, shifts]).astype(np.int8)
    frame, operands = _begin(steps, target, {"gains": gains[:, :1].astype(np.int32), "zeros": small})
    code, (gain,) = frame.code, frame.row("gains", "gain")
    first, second, zero, shift = frame.row("zeros", "zero_a zero_b zero shift")

    def in_full(index: Term, a: Expr, b: Expr) -> None:
        code.set(a, (a - first) * (b - second))
        code.rescale(a, gain, shift, shifts)
        frame.store(index, a, zero)

    def rounding_down(index: Term, a: Expr, b: Expr) -> None:
        """The second rounding takes the zero point along."""
        code.set(a, code.multiply((a - first) * (b - second), gain, 255 * 255))
        code.set(a, (a + (a >> 31) + zero) >> shift)
        frame.store(index, a)

    if is_usual := shifts.max() < 0 and shifts.min() > -23:
        code.set(shift, 0 - shift)
        code.set(zero, (zero * 2 + 1) * (expr(1) << (shift - 1)))
    frame.elements(operands, rounding_down if is_usual else in_full, 2)
    return frame.finish()


@dataclass(frozen=True)
class VaryingArithmetic(VaryingKernel):
    family = "arithmetic_varying"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if is_arithmetic(node):
            yield cls()

    def in_place(self, node: Node) -> bool:
        return True

    def build(self, node: Node, target: Target) -> Built:
        steps = steps_of(node)
        return (_product if steps[0].op.name == "mul" else _sum)(steps, target)


@dataclass(frozen=True)
class ThumbVaryingSum(VaryingArithmetic):
    family, needs = "sum_varying_thumb", Feature.THUMB

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if is_arithmetic(node) and (steps := steps_of(node))[0].op.name != "mul" and not clamps(steps):
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        return _sum(steps_of(node), target, scalar.sum_routine(target, node.output.size))


class Rv32VaryingSum(ThumbVaryingSum):
    family, needs = "sum_varying_rv32", Feature.RISCV


class HeliumVaryingSum(ThumbVaryingSum):
    family, needs = "sum_varying_helium", Feature.HELIUM

    def build(self, node: Node, target: Target) -> Built:
        (_, rest), size = _short_sums(steps := steps_of(node)), node.output.size
        return _sum(
            steps, target, helium.sum_routine(target, size), helium.full_sum(target, size, rest) if rest else None
        )


@dataclass(frozen=True)
class ThumbVaryingProduct(VaryingArithmetic):
    family, needs = "product_varying_thumb", Feature.THUMB
    _routines: ClassVar[ModuleType] = scalar

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        steps = steps_of(node)
        is_product = is_arithmetic(node) and steps[0].op.name == "mul" and not clamps(steps)
        if is_product and np.isin(-_product_numbers(steps)[1][:, 1], cls._routines.RIGHT_SHIFTS).all():
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        zeros, gains = _product_numbers(steps := steps_of(node))
        frame, operands = _begin(steps, target, {"forms": self._routines.product_form(zeros, *gains.T)})
        routine = self._routines.product_routine(target, node.output.size)
        frame.code.call(routine, *operands, frame.tables["output"], frame.start("forms"))
        return frame.finish()


class Rv32VaryingProduct(ThumbVaryingProduct):
    family, needs = "product_varying_rv32", Feature.RISCV


class DspVaryingProduct(ThumbVaryingProduct):
    family, needs = "product_varying_dsp", Feature.DSP
    _routines: ClassVar[ModuleType] = dsp


class HeliumVaryingProduct(DspVaryingProduct):
    family, needs = "product_varying_helium", Feature.HELIUM
    _routines: ClassVar[ModuleType] = helium
