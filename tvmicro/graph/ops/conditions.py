"""Comparing, and choosing by the result."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from tvmicro import te
from tvmicro.graph.arrays.quantized import centred, rescale
from tvmicro.graph.expressions import fixed
from tvmicro.graph.expressions.operands import Operands
from tvmicro.graph.ir import Array, Node, Tensor
from tvmicro.graph.ops.base import Op, ResultType
from tvmicro.graph.ops.movement import Movement
from tvmicro.graph.shapes import Shape, broadcast
from tvmicro.graph.types import PLAIN, TYPES
from tvmicro.te import Expr

_COMPARISONS = {"equal": operator.eq, "not_equal": operator.ne, "less": operator.lt, "less_equal": operator.le}


@dataclass(frozen=True)
class Compare(Op):
    """Broadcasts as NumPy does, and gives bool. For "greater", swap the inputs."""

    kind: Literal["equal", "not_equal", "less", "less_equal"]

    types: ClassVar = {name: [(type_, type_, "bool") for type_ in (*PLAIN, "q8", "q16")] for name in _COMPARISONS}
    input_count = 2
    is_elementwise = True

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        return [] if (shape := broadcast(*inputs)) is None else [shape]

    def result_types(self, inputs: Sequence[Tensor]) -> list[ResultType]:
        return [(np.dtype(np.bool), None)]

    def reference(self, node: Node, left: Array, right: Array) -> Array:
        def comparable(values: Array, tensor: Tensor) -> Array:
            if tensor.quantization and tensor.dtype == np.int16:
                return np.asarray(values * np.float64(tensor.scale))
            return rescale(centred(values, tensor) << 8, tensor.scale) if tensor.quantization else values

        return np.asarray(getattr(np, self.kind)(comparable(left, node.inputs[0]), comparable(right, node.inputs[1])))

    def kernel(self, operands: Operands) -> te.Tensor:
        def element(*values: Expr) -> Expr:
            if (source := operands.node.inputs[0]).quantization and source.dtype == np.int16:
                values = _on_one_scale(values, [own.scale for own in operands.formats])
            elif source.quantization:
                pairs = zip(values, operands.formats, strict=True)
                values = tuple(fixed.rescale(own.centre(value) << 8, own.scale) for value, own in pairs)
            return te.cast(_COMPARISONS[self.kind](*values), "bool")

        return operands.elementwise(element)


def _on_one_scale(values: Sequence[Expr], scales: Sequence[float]) -> tuple[Expr, ...]:
    """int16 values as whole numbers that compare as the real ones do. A float32 scale has 24 bits."""
    if scales[0] == scales[1]:
        return tuple(values)
    unit = 2.0 ** (math.frexp(max(scales))[1] - 46)
    return tuple(fixed.wide(value) * math.ceil(scale / unit) for value, scale in zip(values, scales, strict=True))


@dataclass(frozen=True)
class Select(Movement):
    """Inputs: a bool condition, the values where it holds, the values elsewhere. All three broadcast."""

    types: ClassVar = {"select": [("bool", type_, type_, type_) for type_ in TYPES]}
    input_count = 3
    is_elementwise = True

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        return [] if (shape := broadcast(*inputs)) is None else [shape]

    def result_types(self, inputs: Sequence[Tensor]) -> list[ResultType]:
        return [(inputs[1].dtype, inputs[1].quantization)]

    def unscaled_inputs(self, node: Node) -> Sequence[Tensor]:
        return node.inputs[1:]

    def reference(self, node: Node, condition: Array, chosen: Array, other: Array) -> Array:
        return np.where(condition, chosen, other)

    def kernel(self, operands: Operands) -> te.Tensor:
        return operands.elementwise(te.select)
