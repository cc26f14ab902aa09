"""A dense layer with one set of weights, and each step's zero points, bias and multipliers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from tvmicro import te
from tvmicro.graph import Node, Quantization, constant, ops
from tvmicro.graph.expressions.operands import widen
from tvmicro.graph.expressions.sums import row_products
from tvmicro.kernels.base import SYMBOL, Built, Kernel
from tvmicro.kernels.generic.computation import Computation
from tvmicro.kernels.generic.projection import Projection
from tvmicro.kernels.varying.common import Frame, steps_of
from tvmicro.kernels.varying.gains import Gains
from tvmicro.machine.expr import INDEX
from tvmicro.machine.ir import Linkage
from tvmicro.targets import Target

_PADDED_FROM, _PADDED_TO = 7, 16  # depths for which the projection pays, though it then multiplies zeros too


def _products(step: Node, target: Target) -> Built:
    """Its function takes the data, its zero point and the sums."""
    (source, weights, _), projector = step.inputs, Projection(target)
    (batch, depth), units = source.shape, weights.shape[0]
    padded = constant(
        weights.name, np.pad(weights.value, [(0, 0), (0, max(_PADDED_TO - depth, 0))]), weights.quantization
    )
    data, zero = te.placeholder(source.shape, "int8", "input"), te.placeholder(1, "int8", "zero")
    vectors = te.compute(source.shape, lambda n, k: (widen(data[n, k]) - zero[0]).astype("int16"), "centred")
    if batch == 1 and depth >= _PADDED_FROM and projector.suits(padded):
        total = projector.project(vectors, padded, False)
        sums = te.compute(units, total, "output")
    else:
        centred = replace(source, dtype=np.dtype(np.int16), quantization=Quantization((1,), (0,)))
        product = row_products(lambda n, k: vectors[n, k], batch, centred, weights, False, projector)
        sums = te.compute((batch, units), product, "output")
    built = Computation([data, zero], [sums], target, {}).built
    return replace(built, function=replace(built.function, name=f"{SYMBOL}_products", linkage=Linkage.APART))


@lru_cache(64)
def _built(steps: tuple[Node, ...], target: Target) -> Built:
    (batch, units), products, gains = steps[0].output.shape, _products(steps[0], target), Gains(steps)
    biases = np.array([step.inputs[2].value for step in steps], np.int64)
    biases = biases[:1] if (biases == biases[0]).all() else biases
    constants = {"zeros": np.array([(s.inputs[0].zero_point, s.output.zero_point) for s in steps], np.int8)}
    if biases.any():
        constants["biases"] = biases.astype(np.int16 if np.abs(biases).max() < 2**15 else np.int32)
    weights = {f"weights{number}": np.asarray(values) for number, values in enumerate(products.constants)}
    frame = Frame(steps, constants | gains.tables | weights, has_scratch=True)
    code, step, tables, room = frame.code, frame.step, frame.tables, -(-batch * units // 4) * 16
    sums = code.let("sums", tables["scratch"].cast("int32_t *"))
    given = [tables["first"], tables["zeros"] + step * 2, sums, *(tables[name] for name in weights)]
    code.call(products.function, *given, *([tables["scratch"].cast("uint8_t *") + room] if products.scratch else []))
    zero = code.let("zero", tables["zeros"][step * 2 + 1], INDEX)
    bias = code.let("bias", tables["biases"] + (step * units if len(biases) > 1 else 0)) if biases.any() else None
    begun = gains.begin(frame, zero)
    with code.each("n", batch) as n, code.each("unit", units) as unit:
        total = code.let("total", sums[n * units + unit] + (0 if bias is None else bias[unit]))
        gains.apply(frame, total, unit, zero, begun)
        frame.store(n * units + unit, total)
    return replace(frame.finish(), scratch=room + products.scratch, helpers=products.helpers)


@dataclass(frozen=True)
class VaryingDense(Kernel):
    family = "dense_varying"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        steps = steps_of(node)
        if steps and isinstance(steps[0].op, ops.Dense) and len({step.inputs[1].quantization for step in steps}) == 1:
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        return _built(steps_of(node), target)
