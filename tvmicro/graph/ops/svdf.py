"""A filter over features and then over time, of low rank."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tvmicro import te
from tvmicro.graph.arrays.quantized import centred, rescale, saturate, store, wrap
from tvmicro.graph.attributes import NO_CLAMP, Clamp
from tvmicro.graph.expressions import fixed
from tvmicro.graph.expressions.operands import Format, Operands, tiled
from tvmicro.graph.expressions.sums import row_products
from tvmicro.graph.ir import Array, Node, Tensor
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
            features = saturate(rescale(features, source.scale * feature.scale / memory.scale), 8 * state.itemsize)
        rest = Node(TimeFilter(self.clamp), node.inputs[1:], node.outputs)
        return TimeFilter(self.clamp).reference(rest, features, time_weights, bias, state)

    def kernel(self, operands: Operands) -> tuple[te.Tensor, ...]:
        (source, feature, time, _, memory), result = operands.formats, operands.result
        data, decay, bias = operands.view(0), operands.view(2, name="decay"), operands.view(3, name="bias")
        batch, (filters, length), units = data.shape[0], decay.shape, bias.size
        state, rank = operands.view(4, batch, filters, length, name="state"), filters // units
        features = row_products(
            lambda n, k: data[n, k], batch, operands.node.inputs[0], operands.node.inputs[1], False, operands.projector
        )
        r, t = te.reduce_axis(rank, "r"), te.reduce_axis(length, "t")

        def rescale(total: Expr, left: Format, right: Format, to: Format) -> Expr:
            if total.dtype == FLOAT32:
                return total
            return fixed.rescale(total, left.scale * right.scale / to.scale)

        def newest(n: Expr, f: Expr, _: Expr) -> Expr:
            value = rescale(features(n, f), source, feature, memory)
            if value.dtype == FLOAT32:
                return value
            # TFLM adds the zero point after saturating, so this may wrap.
            return (fixed.saturate(value, 8 * state.dtype.itemsize) + memory.zero_point).astype(state.dtype)

        older = te.compute((batch, filters, length - 1), lambda n, f, age: state[n, f, age + 1])
        following = te.concatenate([older, te.compute((batch, filters, 1), newest)], 2)

        def element(n: Expr, unit: Expr) -> Expr:
            total = te.sum(memory.centre(following[n, unit * rank + r, t]) * decay[unit * rank + r, t], [r, t])
            return result.store(rescale(total + bias[unit], memory, time, result), self.clamp)

        return tiled(te.compute((batch, units), element, "output"), size=2), following


@dataclass(frozen=True)
class TimeFilter(Op):
    """`Svdf` after its product. In place of the data and the feature weights it takes the features,
    (batch, filters), which have the state's scale and no zero point.
    """

    clamp: Clamp = NO_CLAMP

    input_count = 4
    parameters = range(1, 3)
    state_count = 1

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        return Svdf().shapes([inputs[0], inputs[0][1:] * 2, *inputs[1:]], wanted)

    def updates(self, node: Node) -> Mapping[Tensor, Tensor]:
        return {node.outputs[1]: node.inputs[3]}

    def reference(
        self, node: Node, features: Array, time_weights: Array, bias: Array, state: Array
    ) -> tuple[Array, Array]:
        _, time, _, memory = node.inputs
        history = state.reshape(len(features), *time_weights.shape)
        # TFLM saturates first and adds the zero point after, which may wrap.
        newest = (features + np.int64(memory.zero_point)).astype(state.dtype)
        history = np.concatenate([history[..., 1:], newest[..., None]], axis=2)
        sums = (centred(history, memory) * time_weights).reshape(len(features), len(bias), -1).sum(2) + bias
        if state.dtype.kind != "f":
            sums = rescale(wrap(sums), memory.scale * time.scale / node.output.scale)
        return store(sums, node.output, self.clamp), history
