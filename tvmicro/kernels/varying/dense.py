"""A dense layer with one set of weights, and each step's zero points, bias and multipliers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from tvmicro import te
from tvmicro.graph import Array, Node, Quantization, constant, ops
from tvmicro.graph.expressions.operands import widen
from tvmicro.graph.expressions.sums import row_products
from tvmicro.kernels.base import SYMBOL, Built
from tvmicro.kernels.generic.computation import Computation
from tvmicro.kernels.generic.projection import Projection
from tvmicro.kernels.stream import WORD
from tvmicro.kernels.varying import dsp
from tvmicro.kernels.varying.common import Frame, VaryingKernel, biases_of, clamps, steps_of
from tvmicro.kernels.varying.gains import Gains
from tvmicro.machine.expr import INDEX, minimum
from tvmicro.machine.ir import Linkage
from tvmicro.targets import Feature, Target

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


def _zeros(steps: tuple[Node, ...]) -> Array:
    return np.array([(step.inputs[0].zero_point, step.output.zero_point) for step in steps], np.int8)


@lru_cache(64)
def _gains_with_shortcut(steps: tuple[Node, ...]) -> Gains:
    return Gains(steps, wants_shortcut=True)


def _with_dsp(steps: tuple[Node, ...], gains: Gains, target: Target) -> Built:
    """Assembly takes the shortcut for all units, and C goes back to the few that are in doubt."""
    assert gains.shortcut
    (batch, units), depth, biases = steps[0].output.shape, steps[0].inputs[0].shape[1], biases_of(steps)
    constants = {"zeros": _zeros(steps), "biases": biases, "weights": dsp.stacked(steps[0].inputs[1].value)}
    frame = Frame(steps, target, constants | gains.tables, has_scratch=True)
    code, tables, room, words = frame.code, frame.tables, units + -units % dsp.TILE, -(-units // dsp.MARKS)
    sums = code.let("sums", tables["scratch"].cast("int32_t *"))
    marks, (input_zero, zero) = code.let("marks", (sums + room).cast("uint32_t *")), frame.row("zeros", "from zero")
    bias = code.named("bias", frame.start("biases") if len(biases) > 1 else tables["biases"])
    begun, products = gains.begin(frame, zero), dsp.products_routine(target, units, depth)
    requantize = dsp.shortcut_routine(target, units, gains.shortcut, 8 * biases.itemsize)
    with code.each("n", batch) as n:
        code.call(products, tables["first"] + n * depth, input_zero, tables["weights"], sums)
        code.call(requantize, sums, bias, tables["by_unit"], tables["output"] + n * units, *begun, marks)
        with code.each("word", words) as word:
            left, unit = code.let("left", marks[word]), code.let("unit", minimum((word + 1) * dsp.MARKS, units) - 1)
            with code.loop(left.differs(0), min(gains.shortcut.doubt * dsp.MARKS, 1) * dsp.MARKS / 2, (unit, -1)):
                with code.when((left & 1).differs(0), 2 / dsp.MARKS):
                    total = code.let("total", (sums[unit] >> (unit & 1) * 8) + bias[unit])
                    gains.apply_exactly(frame, total, unit, zero)
                    frame.store(n * units + unit, total)
                code.set(left, left >> 1)
    return replace(frame.finish(), scratch=WORD * (room + max(words, (depth + 1) // 2)))


@lru_cache(64)
def _portable(steps: tuple[Node, ...], target: Target) -> Built:
    gains = Gains(steps)
    (batch, units), products, biases = steps[0].output.shape, _products(steps[0], target), biases_of(steps)
    constants = {"zeros": _zeros(steps)} | ({"biases": biases} if biases.any() else {})
    weights = {f"weights{number}": np.asarray(values) for number, values in enumerate(products.constants)}
    frame = Frame(steps, target, constants | gains.tables | weights, has_scratch=True)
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
    built = frame.finish()
    return replace(built, scratch=room + products.scratch, helpers=(*products.helpers, *built.helpers))


@dataclass(frozen=True)
class VaryingDense(VaryingKernel):
    family = "dense_varying"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        steps = steps_of(node)
        if steps and isinstance(steps[0].op, ops.Dense) and len({step.inputs[1].quantization for step in steps}) == 1:
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        return _portable(steps_of(node), target)


@dataclass(frozen=True)
class DspVaryingDense(VaryingDense):
    family = "dense_varying_dsp"
    needs = Feature.DSP

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if any(super().candidates(node, target)) and not clamps(steps := steps_of(node)):
            weights = steps[0].inputs[1]
            if not weights.zero_point and dsp.stacks(weights.value) and _gains_with_shortcut(steps).shortcut:
                yield cls()

    def build(self, node: Node, target: Target) -> Built:
        return _with_dsp(steps := steps_of(node), _gains_with_shortcut(steps), target)
