"""Tensors, nodes and graphs. Tensors and nodes compare by identity."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tvmicro.errors import printable
from tvmicro.graph.layout import Layout

if TYPE_CHECKING:
    from tvmicro.graph.ops.base import Op

Array = NDArray[Any]


@dataclass(frozen=True)
class Quantization:
    """real = scale × (stored - zero point), for the whole tensor or for each index along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None

    @property
    def scale(self) -> float:
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        return self.zero_points[0]


@dataclass(frozen=True)
class Origin:
    """What a tensor made by a pass holds: the elements of `tensor`, in order, keeping `channels` of its last axis.

    In a loop that a pass rolled up, it holds another of `trips` in each trip. In one that a pass made of a recurrent
    operator, it holds another of the `steps` along axis 1.
    """

    tensor: "Tensor"
    channels: tuple[int, ...] | None = None
    trips: tuple["Tensor", ...] = ()
    steps: range | None = None
    corner: tuple[int, ...] | None = None  # of an image, only so many rows and columns


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    quantization: Quantization | None = None
    data: Array | None = field(default=None, repr=False)
    layout: Layout = field(default=Layout(), repr=False)
    origin: Origin | None = field(default=None, repr=False)

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def value(self) -> Array:
        assert self.data is not None, f"{self.name} is not a constant"
        return self.data

    @property
    def scale(self) -> float:
        return self.quantization.scale if self.quantization else 1.0

    @property
    def zero_point(self) -> int:
        return self.quantization.zero_point if self.quantization else 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def strides(self) -> tuple[int, int, int]:
        """Of an NHWC tensor: the bytes from pixel to pixel, from channel to channel, and in a row."""
        return self.layout.strides(self.shape[2], self.shape[3], self.dtype.itemsize)

    @property
    def nbytes(self) -> int:
        if self.layout.is_plain:
            return self.size * self.dtype.itemsize
        return self.shape[0] * self.shape[1] * self.strides[2]


def constant(name: str, data: Array, quantization: Quantization | None = None) -> Tensor:
    return Tensor(name, data.shape, data.dtype, quantization, data)


@dataclass(frozen=True, order=True)
class Layer:
    """An operator of the model file, as its author knows it."""

    index: int
    operator: str
    name: str

    def __str__(self) -> str:
        return f"layer {self.index} ({printable(self.operator)}, {self.name!r})"


@dataclass(frozen=True, eq=False)
class Node:
    op: "Op"
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    layers: tuple[Layer, ...] = ()

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def results(self) -> tuple[Tensor, ...]:
        """The outputs without the next states."""
        return self.outputs[: len(self.outputs) - self.op.state_count]

    @cached_property
    def activations(self) -> tuple[Tensor, ...]:
        """The inputs that are known only at run time."""
        return tuple(tensor for tensor in self.inputs if not tensor.is_constant)

    def arguments(self, values: Mapping[Tensor, Array]) -> list[Array]:
        """An array for each input, given those of the activations."""
        return [tensor.value if tensor.is_constant else values[tensor] for tensor in self.inputs]


@dataclass(frozen=True)
class State:
    """Each run reads `current`, which holds `initial` at first and afterwards the last run's `following`."""

    current: Tensor
    following: Tensor
    initial: Array = field(compare=False, repr=False)


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes stand in an order in which they can run. Every tensor is written once."""

    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    states: tuple[State, ...] = ()

    @cached_property
    def producers(self) -> Mapping[Tensor, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs}

    @cached_property
    def consumers(self) -> Mapping[Tensor, list[Node]]:
        readers: dict[Tensor, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for tensor in dict.fromkeys(node.inputs):
                readers[tensor].append(node)
        return readers

    @cached_property
    def results(self) -> frozenset[Tensor]:
        """The tensors that are read after the last node."""
        return frozenset((*self.outputs, *(state.following for state in self.states)))

    def sole_consumer(self, tensor: Tensor) -> Node | None:
        """The one node that sees `tensor`, if nothing else does."""
        readers = self.consumers[tensor]
        return readers[0] if len(readers) == 1 and tensor not in self.results else None
