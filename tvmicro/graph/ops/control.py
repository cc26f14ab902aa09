"""Loops and branches. Their bodies are graphs, which see only what they are given."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tvmicro.graph.ir import Array, Graph, Node, Tensor
from tvmicro.graph.ops.base import Op, ResultType
from tvmicro.graph.ops.movement import Movement
from tvmicro.graph.shapes import Shape, require
from tvmicro.graph.types import INDICES

Run = Callable[[Graph, Sequence[Array]], Sequence[Array]]


def form_of(tensor: Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.dtype, tensor.quantization


def _require_alike(first: Sequence[Tensor], second: Sequence[Tensor]) -> None:
    require([*map(form_of, first)] == [*map(form_of, second)], "its tensors differ from those of its body")


def require_flag(tensor: Tensor) -> None:
    require(tensor.size == 1 and tensor.dtype == bool, f"its condition is {tensor.dtype} {tensor.shape}, not one bool")


@dataclass(frozen=True)
class Control(Op):
    """In place of a reference and a kernel it has `follow`, and the compiler puts its bodies among the other steps."""

    bodies: tuple[Graph, ...]

    input_count = None
    is_folded = False

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        return [tensor.shape for tensor in self.bodies[0].outputs]

    def result_types(self, inputs: Sequence[Tensor]) -> list[ResultType]:
        return [(tensor.dtype, tensor.quantization) for tensor in self.bodies[0].outputs]

    @abstractmethod
    def follow(self, run: Run, *inputs: Array) -> Sequence[Array]:
        """The outputs, given a way to run a body."""

    @property
    def runs(self) -> int:
        """Of a body, where that is known, and otherwise 1."""
        return 1

    def macs(self, node: Node) -> int:
        return self.runs * max(sum(inner.op.macs(inner) for inner in body.nodes) for body in self.bodies)


@dataclass(frozen=True)
class Loop(Control):
    """Inputs: the first values of the carried tensors, and then those that no trip changes. Outputs: the last values.

    The one body takes the same inputs, and gives the next values. It runs `trips` times or, with None, for as long as
    the first carried tensor is true.
    """

    trips: int | None

    @property
    def runs(self) -> int:
        return self.trips or 1

    def check(self, node: Node) -> None:
        (body,) = self.bodies
        _require_alike(node.inputs, body.inputs)
        _require_alike(node.inputs[: len(body.outputs)], body.outputs)
        if self.trips is None:
            require_flag(node.inputs[0])

    def follow(self, run: Run, *inputs: Array) -> Sequence[Array]:
        (body,), trip = self.bodies, 0
        carried: Sequence[Array] = inputs[: len(body.outputs)]
        while carried[0].item() if self.trips is None else trip < self.trips:
            carried, trip = run(body, [*carried, *inputs[len(carried) :]]), trip + 1
        return carried


@dataclass(frozen=True)
class Branch(Control):
    """Inputs: a bool, and what both bodies take. Outputs: those of the first body if it is true, else the second's."""

    def check(self, node: Node) -> None:
        require_flag(node.inputs[0])
        for body in self.bodies:
            _require_alike(node.inputs[1:], body.inputs)
            _require_alike(node.outputs, body.outputs)

    def follow(self, run: Run, *inputs: Array) -> Sequence[Array]:
        return run(self.bodies[0 if inputs[0].item() else 1], inputs[1:])


@dataclass(frozen=True)
class Update(Movement):
    """Inputs: data, a part that differs from it only in the length of `axis`, and one index on that axis.

    Gives the data with the part from that index on. A part that would stick out is moved inside.
    """

    axis: int

    input_count = 3

    def folded(self, shape: Shape) -> tuple[int, int, int]:
        """The elements before, along and after the axis. A scalar has one of each."""
        axis = self.axis
        return math.prod(shape[:axis]), math.prod(shape[axis : axis + 1]), math.prod(shape[axis + 1 :])

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        data, part, index = inputs
        around = {(len(shape), shape[: self.axis], shape[self.axis + 1 :]) for shape in (data, part)}
        fits = 0 <= self.axis < max(len(data), 1) and len(around) == 1 and math.prod(part) <= math.prod(data)
        return [data] if fits and math.prod(index) == 1 else []

    def check(self, node: Node) -> None:
        data, part, index = node.inputs
        require(
            form_of(data)[1:] == form_of(part)[1:] == form_of(node.output)[1:], "its tensors differ in type or scale"
        )
        require(index.dtype.name in INDICES, f"its index is {index.dtype}")

    def updates(self, node: Node) -> Mapping[Tensor, Tensor]:
        return {node.output: node.inputs[0]}

    def reference(self, node: Node, data: Array, part: Array, index: Array) -> Array:
        whole, rows = np.array(data).reshape(self.folded(data.shape)), part.reshape(self.folded(part.shape))
        start = min(max(index.item(), 0), whole.shape[1] - rows.shape[1])
        whole[:, start : start + rows.shape[1]] = rows
        return whole
