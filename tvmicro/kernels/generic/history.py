"""An SVDF's filter over time. It moves each value down while it is in a register, so the state may stay in place."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.ctext import c_type
from tvmicro.graph import Node, ops
from tvmicro.graph.expressions.scaling import quantize_multiplier
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.filters import bounds_of, gain_of, is_filter, offsets_of
from tvmicro.kernels.int8_c.common import Portable
from tvmicro.machine.expr import INDEX, Expr, constant, maximum, minimum, variable
from tvmicro.machine.operands import Region
from tvmicro.targets import Feature, Target

_TOGETHER = 4  # loads in a row, which a pipeline overlaps. ARMv6-M has neither that nor the registers.


@dataclass(frozen=True)
class History(Kernel):
    family = "history"

    unroll: int

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if is_filter(node):
            yield from map(cls, (4, 16))

    def build(self, node: Node, target: Target) -> Built:
        _, time, bias, memory = node.inputs
        (batch, units), (filters, length), element = node.output.shape, time.shape, c_type(memory.dtype)
        is_float, rank = memory.dtype.kind == "f", filters // units
        listed = [f"const {element} *features", f"const {element} *state", f"{c_type(node.output.dtype)} *output"]
        tables = [
            variable(name, f"const {c_type(t.dtype)} *", Region.WEIGHTS)
            for name, t in (("decay", time), ("bias", bias))
        ]
        code = Portable(target, [*listed, f"{element} *next", *tables])
        features, state, output, following, decay, biases = code.arguments
        # Sums of 16-bit products wrap around, as TFLM's do.
        loaded, summed = ("float", "float") if is_float else (INDEX, "uint32_t")

        together = 1 if target.has(Feature.THUMB) and not target.has(Feature.THUMB2) else _TOGETHER

        def taps(first: Expr | int, count: int) -> None:
            for start in range(0, count, together):
                places = [first + tap for tap in range(start, min(start + together, count))]
                values = [code.let("value", old[place + 1], loaded) for place in places]
                factors = [code.let("factor", weights[place], loaded) for place in places]
                for place, value, factor in zip(places, values, factors, strict=True):
                    code.set(new[place], value.cast(element))
                    code.set(total, total + (value * factor).cast(summed))

        with code.each("n", batch) as n, code.each("unit", units) as unit:
            total = code.let("total", biases[unit].cast(summed))
            with code.each("r", rank) as r:
                row = n * filters + unit * rank + r
                new, weights = (
                    code.let("new", following + row * length),
                    code.let("weights", decay + (unit * rank + r) * length),
                )
                old, (trips, rest) = state + row * length, divmod(length - 1, self.unroll)
                if trips:
                    with code.each("age", trips * self.unroll, self.unroll) as age:
                        taps(age, self.unroll)
                taps(trips * self.unroll, rest)
                newest = code.let("newest", (features[row] + memory.zero_point).cast(element), loaded)
                code.set(new[length - 1], newest.cast(element))
                code.set(total, total + (newest * weights[length - 1]).cast(summed))
            code.set(output[n * units + unit], _finished(code, node, total))
        return code.built(time.value, offsets_of(node))


def _finished(code: Portable, node: Node, total: Expr) -> Expr:
    op, result = node.op, node.output
    assert isinstance(op, ops.TimeFilter)
    if result.dtype.kind == "f":
        for bound, limit in ((op.clamp.low, maximum), (op.clamp.high, minimum)):
            if np.isfinite(bound):
                code.set(total, limit(total, constant(float(bound), "float")))
        return total
    value, (multiplier, shift) = code.let("sum", total.cast(INDEX)), quantize_multiplier(gain_of(node))
    code.rescale(value, multiplier, shift, shift)
    low, high = bounds_of(node)
    code.clamp(value, low - result.zero_point, high - result.zero_point)
    return (value + result.zero_point).cast("int8_t")
