"""The value of each tensor of a subgraph, as far as its operators have been converted."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tvmicro.frontends.assembler import Assembler
from tvmicro.frontends.tflite import tensors
from tvmicro.frontends.tflite.file import FileOperator, Subgraph
from tvmicro.graph import Array, State, Tensor
from tvmicro.graph.shapes import require


@dataclass
class Variables:
    """What outlives a run. A key is a resource variable's name, or a variable tensor's index."""

    initial: dict[object, Tensor] = field(default_factory=dict)
    current: dict[object, Tensor] = field(default_factory=dict)  # as read at the start of a run
    latest: dict[object, Tensor] = field(default_factory=dict)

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
        self.trusts_shapes = True

    def declared(self, index: int) -> Tensor:
        return tensors.declare(self.subgraph.tensors[index])

    def knows_shape(self, index: int) -> bool:
        """Whether the file's shape holds. An empty one may be a scalar's or unknown."""
        entry = self.subgraph.tensors[index]
        return self.trusts_shapes and bool(entry.shape) and not entry.is_dynamic

    def value(self, index: int) -> Tensor:
        entry = self.subgraph.tensors[index]
        if entry.is_variable:
            return self.variables.read(index, tensors.signed(self.declared(index)))
        if index not in self.values:
            if entry.content.size or 0 in entry.shape:
                self.values[index] = tensors.read_constant(entry, self.assembler)
            else:
                # After a refusal the file's word stands in, so that the layers behind it are judged too.
                require(self.assembler.problems, f"{entry.name!r} is read before anything writes it")
                self.values[index] = self.declared(index)
        if tensors.is_legacy(tensor := self.values[index]):
            self.values[index] = tensors.convert(self.assembler, tensor, tensors.signed(tensor))
        return self.values[index]
