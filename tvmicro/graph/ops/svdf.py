"""A filter over features and then over time, of low rank."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tvmicro import te
from tvmicro.graph.arrays.quantized import centred, rescale, saturate, store, wrap
from tvmicro.graph.attributes import NO_CLAMP, Clamp
from tvmicro.graph.expressions import fixed
from tvmicro.graph.expressions.operands import Format, Operands, tiled
from tvmicro.graph.expressions.sums import Reader, row_products
from tvmicro.graph.ir import Array, Node
from tvmicro.graph.ops.base import Op, Ratio, most_gain
from tvmicro.graph.ops.recurrent import Recurrent
from tvmicro.graph.shapes import Shape
from tvmicro.te import Expr
from tvmicro.te.arithmetic import FLOAT32


@dataclass(frozen=True)
class Svdf(Recurrent):
    """Inputs: data of (batch, depth), feature weights of (filters, depth), time weights of (filters, memory), a bias of
    (units), and the state, (batch, filters × memory). Outputs: (batch, units), and the next state.

    Each filter's memory moves down by one and takes the new feature last. A unit sums filters / units filters in a row.
    """

    clamp: Clamp = NO_CLAMP

    types: ClassVar = {
        "svdf": [("float32",) * 6, *[("q8", "q8", state, "int32", state, "q8") for state in ("q8", "q16")]]
    }
    input_count = 5
    parameters = range(1, 4)
    state_count = 1

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        if [len(shape) for shape in inputs] != [2, 2, 2, 1, 2]:
            return []
        (batch, depth), features, (filters, memory), (units,), state = inputs
        fits = features == (filters, depth) and units and filters % units == 0
        return [(batch, units)] if fits and state == (batch, filters * memory) else []

    def ratios(self, node: Node) -> Iterator[Ratio]:
        source, feature, time, _, memory = node.inputs
        yield Ratio(source.scale * feature.scale / memory.scale, 0, most_gain(node))
        yield Ratio(memory.scale * time.scale / node.output.scale, 0, most_gain(node))

    def scale_problems(self, node: Node) -> Iterator[str]:
        if any(weights.zero_point for weights in node.inputs[1:3]):
            yield "its weights have a zero point"

    def reference(
        self, node: Node, data: Array, feature_weights: Array, time_weights: Array, bias: Array, state: Array
    ) -> tuple[Array, Array]:
        source, feature, _, _, memory = node.inputs
        features = centred(data, source) @ centred(feature_weights, feature).T
        if data.dtype.kind != "f":
            # TFLM saturates first and adds the zero point after, which may wrap.
            features = saturate(rescale(features, source.scale * feature.scale / memory.scale), 8 * state.itemsize)
            features = features + memory.zero_point
        rest = Node(TimeFilter(self.clamp), node.inputs[1:], node.outputs)
        return TimeFilter(self.clamp).reference(rest, features.astype(state.dtype), time_weights, bias, state)

    def kernel(self, operands: Operands) -> tuple[te.Tensor, ...]:
        (source, feature, _, _, memory), data = operands.formats, operands.view(0)
        features = row_products(
            lambda n, k: data[n, k], data.shape[0], *operands.node.inputs[:2], False, operands.projector
        )

        def newest(n: Expr, f: Expr) -> Expr:
            value = _rescaled(features(n, f), source, feature, memory)
            if value.dtype == FLOAT32:
                return value
            # TFLM adds the zero point after saturating, so this may wrap.
            return (fixed.saturate(value, 8 * memory.dtype.itemsize) + memory.zero_point).astype(memory.dtype)

        return _filter(operands, newest, self.clamp)


@dataclass(frozen=True)
class TimeFilter(Op):
    """`Svdf` after its product. In place of the data and the feature weights it takes features, (batch, filters)."""

    clamp: Clamp = NO_CLAMP

    input_count = 4
    parameters = range(1, 3)
    state_count = 1

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        return Svdf().shapes([inputs[0], inputs[0][1:] * 2, *inputs[1:]], wanted)

    def reference(
        self, node: Node, features: Array, time_weights: Array, bias: Array, state: Array
    ) -> tuple[Array, Array]:
        _, time, _, memory = node.inputs
        history = state.reshape(len(features), *time_weights.shape)
        history = np.concatenate([history[..., 1:], features[..., None]], axis=2)
        sums = (centred(history, memory) * time_weights).reshape(len(features), len(bias), -1).sum(2) + bias
        if state.dtype.kind != "f":
            sums = rescale(wrap(sums), memory.scale * time.scale / node.output.scale)
        return store(sums, node.output, self.clamp), history

    def kernel(self, operands: Operands) -> tuple[te.Tensor, ...]:
        features = operands.view(0, name="features")
        return _filter(operands, lambda n, f: features[n, f], self.clamp)


def _rescaled(total: Expr, left: Format, right: Format, to: Format) -> Expr:
    return total if total.dtype == FLOAT32 else fixed.rescale(total, left.scale * right.scale / to.scale)


def _filter(operands: Operands, newest: Reader, clamp: Clamp) -> tuple[te.Tensor, ...]:
    """The last three inputs are the time weights, the bias and the state."""
    first, (time, _, memory), result = len(operands.formats) - 3, operands.formats[-3:], operands.result
    decay, bias = operands.view(first, name="decay"), operands.view(first + 1, name="bias")
    (batch, units), (filters, length) = operands.node.output.shape, decay.shape
    state, rank = operands.view(first + 2, batch, filters, length, name="state"), filters // units
    r, t = te.reduce_axis(rank, "r"), te.reduce_axis(length, "t")
    older = te.compute((batch, filters, length - 1), lambda n, f, age: state[n, f, age + 1])
    following = te.concatenate([older, te.compute((batch, filters, 1), lambda n, f, _: newest(n, f))], 2)

    def element(n: Expr, unit: Expr) -> Expr:
        total = te.sum(memory.centre(following[n, unit * rank + r, t]) * decay[unit * rank + r, t], [r, t])
        return result.store(_rescaled(total + bias[unit], memory, time, result), clamp)

    return tiled(te.compute((batch, units), element, "output"), size=2), following
