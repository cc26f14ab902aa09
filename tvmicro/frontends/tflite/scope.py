"""The value of each tensor of a subgraph, as far as its operators have been converted."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tvmicro.frontends.assembler import Assembler, Refusal
from tvmicro.frontends.tflite import tensors
from tvmicro.frontends.tflite.file import FileOperator, Subgraph
from tvmicro.graph import Array, State, Tensor
from tvmicro.graph.shapes import require

Position = int | Tensor


class OpenSlice(NamedTuple):
    """All of an axis before a position that is known only at run time, or all from there on."""

    data: Tensor
    axis: int
    position: Tensor
    is_head: bool


@dataclass
class Variables:
    """What outlives a run. A key is a resource variable's name, or a variable tensor's place in the file."""

    initial: dict[object, Tensor] = field(default_factory=dict)
    current: dict[object, Tensor] = field(default_factory=dict)  # as read at the start of a run
    latest: dict[object, Tensor] = field(default_factory=dict)

    @contextmanager
    def apart(self, given: dict[object, Tensor]) -> Iterator[dict[object, Tensor]]:
        """For a body, in which some have other values. Their last ones, and all that it assigns, go to this table."""
        outer, assigned = self.latest, dict[object, Tensor]()
        self.latest = outer | given
        try:
            yield assigned
        finally:
            inner, self.latest = self.latest, self.current | outer
        assigned |= {key: value for key, value in inner.items() if key in given or value is not self.latest.get(key)}

    def read(self, key: object, declared: Tensor) -> Tensor:
        if key not in self.latest:
            shape = self.initial.get(key, declared).shape
            self.latest[key] = self.current[key] = replace(declared, shape=shape)
        return self.latest[key]

    def states(self, assembler: Assembler) -> list[State]:
        states = []
        for key, current in self.current.items():
            zero = np.array(current.zero_point if current.dtype == np.int8 else 0, current.dtype)
            initial: Array = self.initial[key].value if key in self.initial else np.broadcast_to(zero, current.shape)
            states.append(State(current, assembler.relabel(self.latest[key], current.quantization), initial))
        return states


class Scope:
    def __init__(self, subgraphs: Sequence[Subgraph], index: int, assembler: Assembler) -> None:
        self.subgraphs = subgraphs
        self.subgraph = subgraphs[index]
        self.assembler = assembler
        self.variables = Variables()
        self.handles: dict[int, object] = {}  # the key of the variable that a resource tensor stands for
        self.batched: dict[Tensor, FileOperator] = {}  # the SPACE_TO_BATCH_ND that gave a tensor
        self.values: dict[int, Tensor] = {}
        self.open_slices: dict[int, OpenSlice] = {}  # which have no value of their own
        self.trusts_shapes = True
        self.path: tuple[int, ...] = (index,)  # through the subgraphs that are being converted

    @property
    def first_layer(self) -> int:
        """Layers are numbered through all subgraphs."""
        return sum(len(subgraph.operators) for subgraph in self.subgraphs[: self.path[-1]])

    def within(self, index: int) -> "Scope":
        scope = Scope(self.subgraphs, index, self.assembler)
        scope.variables, scope.trusts_shapes, scope.path = self.variables, self.trusts_shapes, (*self.path, index)
        return scope

    def bind(self, index: int, value: Tensor) -> None:
        """As an input of the subgraph. The runtimes copy stored values, whatever their scale."""
        declared = tensors.signed(self.declared(index))
        require(value.dtype == declared.dtype, f"{declared.name!r} is {declared.dtype}, and is given {value.dtype}")
        self.trusts_shapes &= value.shape == declared.shape
        self.values[index] = self.assembler.relabel(value, declared.quantization or value.quantization)

    def declared(self, index: int) -> Tensor:
        return tensors.declare(self.subgraph.tensors[index])

    def knows_shape(self, index: int) -> bool:
        """Whether the file's shape holds. An empty one may be a scalar's or unknown."""
        entry = self.subgraph.tensors[index]
        return self.trusts_shapes and bool(entry.shape) and not entry.is_dynamic

    def variable_key(self, index: int) -> object:
        return self.path[-1], index

    def value(self, index: int) -> Tensor:
        entry = self.subgraph.tensors[index]
        if index in self.open_slices:
            raise Refusal(f"{entry.name!r} has a length that is known only at run time", "Give it a constant size.")
        if entry.is_variable:
            return self.variables.read(self.variable_key(index), tensors.signed(self.declared(index)))
        if index not in self.values:
            if entry.content.size or entry.sparsity or 0 in entry.shape:
                self.values[index] = tensors.read_constant(entry, self.assembler)
            else:
                # After a refusal the file's word stands in, so that the layers behind it are judged too.
                require(self.assembler.problems, f"{entry.name!r} is read before anything writes it")
                self.values[index] = self.declared(index)
        if tensors.is_legacy(tensor := self.values[index]):
            self.values[index] = tensors.convert(self.assembler, tensor, tensors.signed(tensor))
        return self.values[index]
