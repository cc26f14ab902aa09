"""Changes of type."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import ClassVar, Literal

import numpy as np

from tvmicro import te
from tvmicro.graph.arrays.quantized import centred, rescale, round_away, store, wrap
from tvmicro.graph.expressions import fixed, floats
from tvmicro.graph.expressions.operands import Operands, tabulated
from tvmicro.graph.ir import Array, Node, Tensor
from tvmicro.graph.ops.base import Op, Ratio
from tvmicro.graph.shapes import Shape
from tvmicro.graph.types import QUANTIZED, TYPES
from tvmicro.te import Expr
from tvmicro.te.arithmetic import FLOAT32


@dataclass(frozen=True)
class Convert(Op):
    """The same real values in the output's type and quantisation.

    With `ties` "even" they are rounded in float32, as ONNX has it, and otherwise as in TFLM.
    """

    ties: Literal["away", "even"] = "away"

    types: ClassVar = {
        "convert": [pair for pair in product(("float32", *QUANTIZED.values()), repeat=2) if pair != ("float32", "q32")]
    }
    takes_int16_zero_point = True
    is_elementwise = True

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        return list(inputs)

    def ratios(self, node: Node) -> Iterator[Ratio]:
        yield Ratio(node.inputs[0].scale / node.output.scale, 0, 2**30)

    def reference(self, node: Node, data: Array) -> Array:
        source, output = node.inputs[0], node.output
        if output.dtype.kind == "f":
            scales, zero_points = _parameters(source, np.float64 if data.itemsize > 2 else np.float32)
            return np.asarray((data - zero_points) * scales)
        if source.dtype.kind == "f" or self.ties == "even":
            real = centred(data, source).astype(np.float32) * np.float32(source.scale)
            scales, zero_points = _parameters(output, np.float32)
            steps = (np.rint if self.ties == "even" else round_away)(real / scales)
            return _to_integers(steps.astype(np.float64) + zero_points, output)
        return store(rescale(wrap(centred(data, source)), source.scale / output.scale), output)

    def kernel(self, operands: Operands) -> te.Tensor:
        source, result = operands.formats[0], operands.result

        def real(x: Expr) -> Expr:
            exact = fixed.wide(x) - source.zero_point if x.dtype == np.int32 and source.zero_point else source.centre(x)
            return x if x.dtype == FLOAT32 else exact * float(source.scale)

        def element(x: Expr) -> Expr:
            if result.dtype == FLOAT32:
                return real(x)
            if self.ties == "even":
                steps = real(x) / float(result.scale)
                return result.store(
                    te.round(steps).astype("int32") if result.dtype == np.int32 else floats.nearest(steps)
                )
            if source.dtype == FLOAT32:
                return result.store(
                    fixed.round_to_steps(x / float(result.scale), "int16" if result.dtype.itemsize == 1 else "int32")
                )
            return result.store(fixed.rescale(source.centre(x), source.scale / result.scale))

        return tabulated(operands, element)


@dataclass(frozen=True)
class Cast(Op):
    """The stored values in the output's type. Integers wrap; floats truncate and saturate; bool is "not zero"."""

    types: ClassVar = {"cast": list(product(TYPES, repeat=2))}
    takes_int16_zero_point = True

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        return list(inputs)

    def reference(self, node: Node, data: Array) -> Array:
        if data.dtype.kind == "f" and node.output.dtype.kind in "iu":
            return _to_integers(data.astype(np.float64), node.output)
        return data.astype(node.output.dtype)

    def kernel(self, operands: Operands) -> te.Tensor:
        return operands.elementwise(lambda x: x.astype(operands.result.dtype))


# The reference's arithmetic


def _parameters(tensor: Tensor, dtype: type[np.floating]) -> tuple[Array, Array]:
    """The scales and zero points, shaped to broadcast."""
    if not tensor.quantization:
        return np.ones((), dtype), np.zeros((), dtype)
    shape = [-1 if axis == tensor.quantization.axis else 1 for axis in range(len(tensor.shape))]
    scales, zero_points = (np.array(v, dtype) for v in (tensor.quantization.scales, tensor.quantization.zero_points))
    return scales.reshape(shape), zero_points.reshape(shape)


def _to_integers(values: Array, tensor: Tensor) -> Array:
    limits = np.iinfo(tensor.dtype)
    too_large = values >= float(limits.max)  # which float64 may round upward
    inside = np.maximum(np.nan_to_num(np.where(too_large, 0, values), nan=tensor.zero_point), limits.min)
    return np.where(too_large, limits.max, inside.astype(tensor.dtype))
