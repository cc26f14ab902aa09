"""Reductions along some axes."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from tvmicro import te
from tvmicro.graph.arrays.quantized import centred, multiply, split_multiplier, store, wrap
from tvmicro.graph.expressions import fixed
from tvmicro.graph.expressions.operands import Operands, tiled, widen
from tvmicro.graph.expressions.scaling import mean_scaling, quantize_multiplier
from tvmicro.graph.ir import Array, Node, Tensor
from tvmicro.graph.ops.base import Op, Ratio
from tvmicro.graph.shapes import Shape
from tvmicro.graph.types import INDICES, NARROW, NUMBERS, alike
from tvmicro.te import Expr


@dataclass(frozen=True)
class Reduce(Op):
    """The output may keep the reduced axes or drop them. Of equal extremes, "argmax" and "argmin" find the first."""

    kind: Literal["mean", "sum", "prod", "max", "min", "argmax", "argmin"]
    axes: tuple[int, ...]

    types: ClassVar = {
        **alike("mean", 2, *NUMBERS),
        **alike("sum", 2, *NUMBERS, *INDICES),
        **alike("prod", 2, "float32", *INDICES),
        **alike("max min", 2, *NUMBERS, *INDICES, *NARROW, "bool"),
        **{name: list(itertools.product((*NUMBERS, *INDICES, *NARROW), INDICES)) for name in ("argmax", "argmin")},
    }

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        (data,), axes = inputs, self.axes
        if len(set(axes) & set(range(len(data)))) != len(axes) or (self.kind.startswith("arg") and len(axes) != 1):
            return []
        if any(data[axis] == 0 for axis in axes) and self.kind not in ("sum", "prod"):
            return []
        dropped = tuple(length for axis, length in enumerate(data) if axis not in axes)
        kept = tuple(1 if axis in axes else length for axis, length in enumerate(data))
        return [dropped if wanted == dropped else kept]

    def unscaled_inputs(self, node: Node) -> Sequence[Tensor]:
        return node.inputs if self.kind in ("max", "min") else ()

    def ratios(self, node: Node) -> Iterator[Ratio]:
        if self.kind in ("mean", "sum"):
            yield Ratio(node.inputs[0].scale / node.output.scale, 0, 2**30)

    def reference(self, node: Node, data: Array) -> Array:
        source, output = node.inputs[0], node.output
        count = math.prod(data.shape[axis] for axis in self.axes)
        if self.kind in ("argmax", "argmin"):
            return np.asarray(getattr(np, self.kind)(data, self.axes[0]))
        if self.kind in ("max", "min") or not output.quantization:
            return np.asarray(
                getattr(np, self.kind)(data.astype(np.float64) if data.dtype.kind == "f" else data, self.axes)
            )
        mantissa, shift = map(int, split_multiplier(source.scale / output.scale))
        if self.kind == "mean":
            extra = min(count.bit_length() - 1, 31 + shift)
            mantissa, shift = (mantissa << extra) // count, shift - extra
        return store(multiply(wrap(np.asarray(centred(data, source).sum(self.axes))), mantissa, shift), output)

    def kernel(self, operands: Operands) -> te.Tensor:
        source, result = operands.formats[0], operands.result
        axes = [(axis in self.axes, length) for axis, length in enumerate(operands.node.inputs[0].shape) if length > 1]
        runs = [(key, math.prod(n for _, n in run)) for key, run in itertools.groupby(axes, lambda axis: axis[0])]
        if not any(is_reduced for is_reduced, _ in runs):
            runs.append((True, 1))
        data = operands.view(0, *(length for _, length in runs))
        over = [te.reduce_axis(length, f"k{n}") for n, (is_reduced, length) in enumerate(runs) if is_reduced]
        kept = [length for is_reduced, length in runs if not is_reduced]
        count = data.size // math.prod(kept)

        def element(*index: Expr) -> Expr:
            sources = {True: iter(over), False: iter(index)}
            value = data[[next(sources[is_reduced]) for is_reduced, _ in runs]]
            if self.kind in ("max", "min", "argmax", "argmin"):
                best = (te.max if self.kind.endswith("max") else te.min)(value, axis=over)
                if self.kind.startswith("arg"):
                    best = te.minimum(te.min(over[0], axis=over, where=value == best), count - 1)
                return best.astype(result.dtype)
            if not operands.node.output.quantization:
                total = te.prod(value, over) if self.kind == "prod" else te.sum(value, over)
                return total * (1 / count) if self.kind == "mean" else total
            scaling = (
                mean_scaling(operands.node) if self.kind == "mean" else quantize_multiplier(source.scale / result.scale)
            )
            total = te.sum(widen(value), over) - te.const(count, "int32") * source.zero_point
            return result.store(fixed.multiply(total, *scaling))

        output = te.compute(kept, element, "output")
        return output if self.kind.startswith("arg") else tiled(output)
