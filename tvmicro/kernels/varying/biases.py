"""A dense layer's biases, for each step and each unit, without a table of them all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tvmicro.graph import Array, Node
from tvmicro.kernels.varying.common import Frame, narrowest
from tvmicro.machine.expr import INDEX, Expr


class Factors(NamedTuple):
    """The upper word of a step's times a unit's is their bias, before it is rounded."""

    by_step: Array
    by_unit: Array


def factored(biases: Array, bits: int) -> Factors | None:
    """Of a row for each step, with `bits` after the point. A converter divides one real row by each step's scale.

    In logarithms, each bias bounds the sum of two unknowns from both sides. Bellman and Ford's method solves that.
    """
    sizes, reach = np.abs(biases), 0.5 - 2.0 ** -(bits + 1)
    with np.errstate(divide="ignore"):
        least, most = np.log(np.maximum(sizes - reach, 0)), np.log(sizes + reach)
    steps = most[:, sizes.sum(0).argmax()]
    for _ in biases:
        units = (least - steps[:, None]).max(0)
        steps = np.minimum(steps, (most - units).min(1))
    by_step = np.rint(np.exp(steps - steps.max()) * (2**31 - 1)).astype(np.int64)
    by_unit = np.rint(np.exp(units + steps.max()) * np.sign(biases.sum(0)) * 2 ** (bits + 1)).astype(np.int32)
    is_exact = np.array_equal((np.multiply.outer(by_step, by_unit) + 2 ** (31 + bits)) >> 32 + bits, biases)
    return Factors(by_step.astype(np.int32), by_unit) if is_exact else None


class Biases:
    def __init__(self, steps: Sequence[Node]) -> None:
        weights, listed = steps[0].inputs[1], np.array([step.inputs[2].value for step in steps], np.int64)
        self.reach = np.abs(weights.value.astype(np.int64) - weights.zero_point).sum(1) * 255  # of each unit's products
        sizes = np.abs(listed) + 1
        self.headroom = 31 - int((np.maximum(self.reach, sizes) + sizes).max()).bit_length()  # of every sum, in bits
        self.listed = listed[:1] if (listed == listed[0]).all() else listed
        self.factors = factored(listed, self.headroom) if len(self.listed) > 1 and self.headroom > 0 else None
        self.tables = {"biases": narrowest(self.listed, np.int16)} if listed.any() else {}
        if self.factors:
            self.tables = {"bias_factors": self.factors.by_step[:, None], "biases": self.factors.by_unit}

    def begin(self, frame: Frame) -> list[Expr]:
        """The step's row, if there are biases, and its factor, if that has one."""
        if self.factors:
            return [frame.tables["biases"], *frame.row("bias_factors", "factor")]
        if len(self.listed) > 1:
            return [frame.code.let("bias", frame.start("biases"))]
        return [frame.tables[name] for name in self.tables]

    def added(self, total: Expr, unit: Expr, begun: Sequence[Expr]) -> Expr:
        if not self.factors:
            return total + begun[0][unit] if begun else total
        unrounded = (begun[0][unit].cast("int64_t") * begun[1] >> 32).cast(INDEX)
        return total + ((unrounded + (1 << self.headroom - 1)) >> self.headroom)

    def raised(self, frame: Frame, total: Expr, unit: Expr, begun: Sequence[Expr]) -> Expr:
        """As `added`, and shifted left by the headroom. Factors are not rounded for this."""
        if self.factors:
            return total * (1 << self.headroom) + frame.rough_high_word(begun[0][unit], begun[1])
        return self.added(total, unit, begun) * (1 << self.headroom)
