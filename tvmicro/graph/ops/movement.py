"""Operators that only move elements."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from tvmicro import te
from tvmicro.graph.expressions.operands import Access, Operands, compact, dense_strides, widen
from tvmicro.graph.ir import Array, Node, Tensor
from tvmicro.graph.ops.base import Op
from tvmicro.graph.shapes import Shape, broadcast, require
from tvmicro.graph.types import INDICES, TYPES, Signature, alike, type_name


@dataclass(frozen=True)
class Movement(Op):
    """It takes any type, and leaves quantisation alone."""

    takes_int16_zero_point = True

    def unscaled_inputs(self, node: Node) -> Sequence[Tensor]:
        return node.inputs[:1]


@dataclass(frozen=True)
class Reshape(Movement):
    """The same bytes in the output's shape."""

    types = alike("reshape", 2, *TYPES)

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        return [wanted] if wanted is not None and math.prod(wanted) == math.prod(inputs[0]) else []

    def signature(self, node: Node) -> Signature:
        return (type_name(node.output),) * 2 if node.inputs[0].dtype == node.output.dtype else super().signature(node)

    def unscaled_inputs(self, node: Node) -> Sequence[Tensor]:
        return ()

    def reference(self, node: Node, data: Array) -> Array:
        return data

    def kernel(self, operands: Operands) -> te.Tensor:
        return _copy(operands, dense_strides(operands.node.output.shape))


@dataclass(frozen=True)
class Transpose(Movement):
    order: tuple[int, ...]

    types = alike("transpose", 2, *TYPES)

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        (data,) = inputs
        return [tuple(data[axis] for axis in self.order)] if sorted(self.order) == list(range(len(data))) else []

    def reference(self, node: Node, data: Array) -> Array:
        return data.transpose(self.order)

    def kernel(self, operands: Operands) -> te.Tensor:
        strides = dense_strides(operands.node.inputs[0].shape)
        return _copy(operands, [strides[axis] for axis in self.order])


@dataclass(frozen=True)
class Slice(Movement):
    """output[i] = input[start + i × step] along every axis. The rank stays."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]

    types = alike("slice", 2, *TYPES)

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        if wanted is None or not len(wanted) == len(self.starts) == len(self.steps) == len(inputs[0]):
            return []
        is_inside = all(
            step and (count == 0 or (0 <= start < length and 0 <= start + (count - 1) * step < length))
            for length, start, step, count in zip(inputs[0], self.starts, self.steps, wanted, strict=True)
        )
        return [wanted] if is_inside else []

    def reference(self, node: Node, data: Array) -> Array:
        from_starts = data[tuple(slice(start, None, step) for start, step in zip(self.starts, self.steps, strict=True))]
        return np.asarray(from_starts[tuple(slice(length) for length in node.output.shape)])

    def kernel(self, operands: Operands) -> te.Tensor:
        axes = list(
            zip(
                dense_strides(operands.node.inputs[0].shape),
                self.starts,
                self.steps,
                operands.node.output.shape,
                strict=True,
            )
        )
        strides = [stride * step if length > 1 else 0 for stride, _, step, length in axes]
        return _copy(operands, strides, sum(stride * start for stride, start, _, _ in axes))


@dataclass(frozen=True)
class Broadcast(Movement):
    """To the output's shape, as NumPy does."""

    types = alike("broadcast", 2, *TYPES)

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        return [wanted] if wanted is not None and broadcast(inputs[0], wanted) == wanted else []

    def reference(self, node: Node, data: Array) -> Array:
        return np.broadcast_to(data, node.output.shape)

    def kernel(self, operands: Operands) -> te.Tensor:
        return operands.elementwise(lambda x: x, may_overlap=False)


@dataclass(frozen=True)
class Gather(Movement):
    """Inputs: data, and integer indices whose shape takes the place of `axis`.

    A negative index counts from the end. One that is still outside reads the nearest end.
    """

    axis: int

    types: ClassVar = {"gather": [(type_, index, type_) for type_ in TYPES for index in ("int16", *INDICES)]}
    input_count = 2

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        data, indices = inputs
        fits = 0 <= self.axis < len(data) and data[self.axis]
        return [data[: self.axis] + indices + data[self.axis + 1 :]] if fits else []

    def reference(self, node: Node, data: Array, indices: Array) -> Array:
        positions = indices.astype(np.int64)
        return np.take(
            data, np.where(positions < 0, positions + data.shape[self.axis], positions), self.axis, mode="clip"
        )

    def kernel(self, operands: Operands) -> te.Tensor:
        source, chosen = operands.node.inputs
        length = source.shape[self.axis]
        data = operands.view(0, math.prod(source.shape[: self.axis]), length, -1)
        if chosen.is_constant:
            given = chosen.value.ravel().astype(np.int64)
            position = compact(np.clip(np.where(given < 0, given + length, given), 0, length - 1), "indices")
        else:
            indices = operands.view(1, -1, name="indices")

            def position(n: te.Axis) -> te.Expr:
                index = widen(indices[n])
                return te.clip(te.select(index < 0, index + length, index), 0, length - 1)

        shape = (data.shape[0], chosen.size, data.shape[2])
        return te.compute(shape, lambda outer, n, inner: data[outer, position(n), inner], "output")


@dataclass(frozen=True)
class Concat(Movement):
    axis: int

    types = alike("concat", 2, *TYPES)
    input_count = None

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        data, axis = inputs[0], self.axis
        if not 0 <= axis < len(data) or len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in inputs}) > 1:
            return []
        return [(*data[:axis], sum(shape[axis] for shape in inputs), *data[axis + 1 :])]

    def signature(self, node: Node) -> Signature:
        return *dict.fromkeys(map(type_name, node.inputs)), type_name(node.output)

    def unscaled_inputs(self, node: Node) -> Sequence[Tensor]:
        return node.inputs

    def reference(self, node: Node, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def kernel(self, operands: Operands) -> te.Tensor:
        rows = math.prod(operands.node.output.shape[: self.axis])
        return te.concatenate([operands.view(n, rows, -1) for n in range(len(operands.formats))], 1, "output")


@dataclass(frozen=True)
class Pad(Movement):
    """`value` is as stored, so zero is the zero point."""

    before: tuple[int, ...]
    after: tuple[int, ...]
    value: float = 0
    mode: Literal["constant", "reflect", "symmetric", "edge"] = "constant"

    types = alike("pad", 2, *TYPES)

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        (data,) = inputs
        if not len(self.before) == len(self.after) == len(data):
            return []
        sides = list(zip(self.before, data, self.after, strict=True))
        room = {"reflect": [n - 1 for n in data], "symmetric": data, "edge": [n and math.inf for n in data]}
        widest = room.get(self.mode, [math.inf] * len(data))
        fits = all(0 <= a <= most and 0 <= b <= most for (a, _, b), most in zip(sides, widest, strict=True))
        return [tuple(map(sum, sides))] if fits else []

    def check(self, node: Node) -> None:
        if (dtype := node.output.dtype).kind in "iu":
            bounds = np.iinfo(dtype)
            require(bounds.min <= self.value <= bounds.max, f"{dtype} cannot hold the padding value {self.value}")

    def reference(self, node: Node, data: Array) -> Array:
        widths = list(zip(self.before, self.after, strict=True))
        if not widths:
            return data
        return (
            np.pad(data, widths, constant_values=self.value)
            if self.mode == "constant"
            else np.pad(data, widths, self.mode)
        )

    def kernel(self, operands: Operands) -> te.Tensor:
        data = operands.view(0)
        if self.mode == "constant":
            return te.pad(data, self.before, self.after, self.value, "output")

        def source(position: te.Axis, before: int, length: int) -> te.Expr:
            if self.mode == "edge" or length in (1, position.extent):
                return te.clip(position - before, 0, length - 1)
            repeats_edge = self.mode == "symmetric"
            period = 2 * (length - 1 + repeats_edge)
            phase = (position + -before % period) % period
            return te.minimum(phase, period - repeats_edge - phase)

        shape = operands.node.output.shape
        return te.compute(shape, lambda *axes: data[tuple(map(source, axes, self.before, data.shape))], "output")


def _copy(operands: Operands, strides: list[int], offset: int = 0) -> te.Tensor:
    return operands.gather([Access(0, strides, offset)], lambda x: x)
