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
from tvmicro.kernels.dsp.arithmetic import stacks
from tvmicro.kernels.generic.computation import Computation
from tvmicro.kernels.generic.projection import Projection
from tvmicro.kernels.stream import WORD
from tvmicro.kernels.varying import dsp, helium
from tvmicro.kernels.varying.common import Frame, VaryingKernel, clamps, steps_of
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
def _gains(steps: tuple[Node, ...]) -> Gains:
    return Gains(steps)


def _with_dsp(steps: tuple[Node, ...], target: Target) -> Built:
    """Assembly takes the shortcut for all units, and C goes back to the few that are in doubt."""
    gains, (batch, units), depth = _gains(steps), steps[0].output.shape, steps[0].inputs[0].shape[1]
    assert gains.shortcut
    constants = {"zeros": _zeros(steps), "weights": dsp.stacked(steps[0].inputs[1].value)}
    frame = Frame(steps, target, constants | gains.biases.tables | gains.tables, has_scratch=True)
    code, tables, room, words = frame.code, frame.tables, units + -units % dsp.TILE, -(-units // dsp.MARKS)
    sums = code.let("sums", tables["scratch"].cast("int32_t *"))
    marks, (input_zero, zero) = code.let("marks", (sums + room).cast("uint32_t *")), frame.row("zeros", "from zero")
    bias, begun = gains.biases.begin(frame), gains.begin(frame, zero)
    products, requantize = dsp.products_routine(target, units, depth), dsp.shortcut_routine(target, units, gains)
    shares = [tables["by_unit"]] if "by_unit" in tables else []
    with code.each("n", batch) as n:
        code.call(products, tables["first"] + n * depth, input_zero, tables["weights"], sums)
        code.call(requantize, sums, tables["output"] + n * units, *begun, marks, *bias, *shares)
        with code.each("word", words) as word:
            left, unit = code.let("left", marks[word]), code.let("unit", minimum((word + 1) * dsp.MARKS, units) - 1)
            with code.loop(left.differs(0), min(gains.shortcut.doubt * dsp.MARKS, 1) * dsp.MARKS / 2, (unit, -1)):
                with code.when((left & 1).differs(0), 2 / dsp.MARKS):
                    total = code.let("total", sums[unit] >> (unit & 1) * 8)
                    gains.apply_exactly(frame, total, unit, zero, bias)
                    frame.store(n * units + unit, total)
                code.set(left, left >> 1)
    return replace(frame.finish(), scratch=WORD * (room + max(words, (depth + 1) // 2)))


def _with_helium(steps: tuple[Node, ...], target: Target) -> Built:
    (batch, units), matrix = steps[0].output.shape, steps[0].inputs[1].value
    found = helium.dense_tables(steps, _gains(steps))
    assert found
    rows = {name: np.pad(table, [(0, 0), (0, -units % WORD)]) for name, table in found.by_both.items()}
    frame = Frame(steps, target, {"weights": helium.dense_weights(matrix, found), "forms": found.forms} | rows)
    code, tables, routine = frame.code, frame.tables, helium.dense_routine(target, units, matrix.shape[1], found)
    with code.each("n", batch) as n:
        places = tables["first"] + n * matrix.shape[1], tables["output"] + n * units, tables["weights"]
        code.call(routine, *places, *map(frame.start, ("forms", *rows)))
    return frame.finish()


@lru_cache(64)
def _portable(steps: tuple[Node, ...], target: Target) -> Built:
    gains, (batch, units), products = _gains(steps), steps[0].output.shape, _products(steps[0], target)
    weights = {f"weights{number}": np.asarray(values) for number, values in enumerate(products.constants)}
    constants = {"zeros": _zeros(steps)} | gains.biases.tables | gains.tables | weights
    frame = Frame(steps, target, constants, has_scratch=True)
    code, step, tables, room = frame.code, frame.step, frame.tables, -(-batch * units // 4) * 16
    sums = code.let("sums", tables["scratch"].cast("int32_t *"))
    given = [tables["first"], tables["zeros"] + step * 2, sums, *(tables[name] for name in weights)]
    code.call(products.function, *given, *([tables["scratch"].cast("uint8_t *") + room] if products.scratch else []))
    zero = code.let("zero", tables["zeros"][step * 2 + 1], INDEX)
    bias, begun = gains.biases.begin(frame), gains.begin(frame, zero)
    with code.each("n", batch) as n, code.each("unit", units) as unit:
        total = code.let("total", sums[n * units + unit])
        gains.apply(frame, total, unit, zero, bias, begun)
        frame.store(n * units + unit, total)
    built = frame.finish()
    return replace(built, scratch=room + products.scratch, helpers=(*products.helpers, *built.helpers))


def _shares_weights(steps: tuple[Node, ...]) -> bool:
    is_dense = steps and isinstance(steps[0].op, ops.Dense)
    return bool(is_dense) and len({step.inputs[1].quantization for step in steps}) == 1


def _suits_assembly(steps: tuple[Node, ...]) -> bool:
    return _shares_weights(steps) and not (steps[0].inputs[1].zero_point or clamps(steps))


@dataclass(frozen=True)
class VaryingDense(VaryingKernel):
    family = "dense_varying"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if _shares_weights(steps_of(node)):
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        return _portable(steps_of(node), target)


@dataclass(frozen=True)
class DspVaryingDense(VaryingDense):
    family = "dense_varying_dsp"
    needs = Feature.DSP

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        gains = _suits_assembly(steps := steps_of(node)) and _gains(steps)
        if gains and gains.shortcut and stacks(steps[0].inputs[1].value, gains.biases.reach):
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        return _with_dsp(steps_of(node), target)


@dataclass(frozen=True)
class HeliumVaryingDense(VaryingDense):
    family = "dense_varying_helium"
    needs = Feature.HELIUM

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if _suits_assembly(steps := steps_of(node)) and helium.dense_tables(steps, _gains(steps)):
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        return _with_helium(steps_of(node), target)
