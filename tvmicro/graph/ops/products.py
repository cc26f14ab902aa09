"""Matrix products, and what all layers with weights and a bias share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tvmicro import te
from tvmicro.graph.arrays.sums import factors, finish_sums
from tvmicro.graph.attributes import NO_CLAMP, Clamp
from tvmicro.graph.expressions.operands import Operands, tiled
from tvmicro.graph.expressions.sums import Accumulator
from tvmicro.graph.ir import Array, Node, Tensor
from tvmicro.graph.ops.base import Op, Ratio, largest_scale, most_gain
from tvmicro.graph.shapes import Shape, broadcast
from tvmicro.graph.types import NUMBERS, Signature, alike
from tvmicro.te import Expr

WEIGHTED: list[Signature] = [
    ("float32",) * 4,
    ("q8", "q8", "int32", "q8"),
    ("q16", "q8", "int64", "q16"),
    ("q16", "q8", "int32", "q16"),
]


@dataclass(frozen=True)
class Weighted(Op):
    """Inputs: data, weights, a bias. An int64 bias asks for TFLM's 64-bit accumulator and requantisation."""

    input_count = 3
    parameters = range(1, 3)
    channel_axis: ClassVar[int] = 0

    def own_result(self, node: Node) -> Tensor:
        """What the sums are requantised to, before any layer that was fused in."""
        return node.output

    def ratios(self, node: Node) -> Iterator[Ratio]:
        yield _gain(node, self.own_result(node))

    def macs(self, node: Node) -> int:
        return node.output.size * node.inputs[1].size // node.output.shape[-1]

    def accumulator(self, operands: Operands) -> Accumulator:
        data, weights, bias = operands.node.inputs
        return Accumulator(data, weights, bias.value, operands.result.scale, self.channel_axis)


@dataclass(frozen=True)
class Dense(Weighted):
    """Inputs: data of (batch, depth), weights of (units, depth), a bias."""

    clamp: Clamp = NO_CLAMP

    types: ClassVar = {"dense": WEIGHTED}

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        data, weights, bias = inputs
        return [(data[0], weights[0])] if len(data) == 2 and weights[1:] == data[1:] and bias == weights[:1] else []

    def reference(self, node: Node, data: Array, weights: Array, bias: Array) -> Array:
        data, weights = factors(node, data, weights)
        return finish_sums(node, data @ weights.T, bias, node.output, self.clamp)

    def kernel(self, operands: Operands) -> te.Tensor:
        data, weights, accumulator = operands.view(0), operands.view(1, name="weights"), self.accumulator(operands)
        k = te.reduce_axis(data.shape[1])

        def element(row: Expr, unit: Expr) -> Expr:
            total = te.sum(accumulator.product(data[row, k], weights[unit, k]), k)
            return operands.result.store(accumulator.finish(total, unit), self.clamp)

        return tiled(te.compute(operands.node.output.shape, element, "output"))


@dataclass(frozen=True)
class MatMul(Op):
    """(..., rows, depth) × (..., depth, columns). The leading axes broadcast."""

    types = alike("matmul", 3, *NUMBERS)
    input_count = 2

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        left, right = inputs
        batch = broadcast(left[:-2], right[:-2])
        if batch is None or min(len(left), len(right)) < 2 or left[-1] != right[-2]:
            return []
        return [(*batch, left[-2], right[-1])]

    def ratios(self, node: Node) -> Iterator[Ratio]:
        yield _gain(node, node.output)

    def macs(self, node: Node) -> int:
        return node.output.size * node.inputs[0].shape[-1]

    def reference(self, node: Node, left: Array, right: Array) -> Array:
        left, right = factors(node, left, right)
        no_bias = np.zeros((), np.int64 if node.output.dtype == np.int16 else np.int32)
        return finish_sums(node, left @ right, no_bias, node.output, Clamp())

    def kernel(self, operands: Operands) -> te.Tensor:
        shape = operands.node.output.shape
        left, right = (
            operands.view(n, *(1,) * (len(shape) - len(tensor.shape)), *tensor.shape, name=name)
            for n, (tensor, name) in enumerate(zip(operands.node.inputs, ("left", "right"), strict=True))
        )
        no_bias = np.zeros(1, np.int64 if operands.result.dtype == np.int16 else np.int32)
        accumulator = Accumulator(
            operands.node.inputs[0], operands.node.inputs[1], no_bias, operands.result.scale, None
        )
        k = te.reduce_axis(left.shape[-1])

        def element(*index: Expr) -> Expr:
            a, b = (
                [i * int(length > 1) for i, length in zip(index[:-2], t.shape, strict=False)] for t in (left, right)
            )
            total = te.sum(accumulator.product(left[*a, index[-2], k], right[*b, k, index[-1]]), k)
            return operands.result.store(accumulator.finish(total, index[-1]), NO_CLAMP)

        # An FPU has twice the registers that integers have.
        rows = next(n for n in (4, 3, 2, 1) if shape[-2] % n == 0) if operands.result.dtype.kind == "f" else 1
        return tiled(te.compute(shape, element, "output"), rows=rows)


def _gain(node: Node, result: Tensor) -> Ratio:
    return Ratio(node.inputs[0].scale / result.scale * largest_scale(node.inputs[1]), 0, most_gain(node))
