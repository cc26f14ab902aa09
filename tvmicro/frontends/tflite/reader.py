"""Walks a subgraph's operators, and keeps the value of each of its tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tvmicro.errors import UsageError
from tvmicro.frontends.assembler import Assembler
from tvmicro.frontends.input_shapes import by_name
from tvmicro.frontends.tflite import tensors
from tvmicro.frontends.tflite.call import OPERATORS, OperatorCall
from tvmicro.frontends.tflite.file import FileOperator, Subgraph
from tvmicro.frontends.tflite.unknown import convert_unknown
from tvmicro.graph import Array, Graph, Layer, State, Tensor, limits, ops
from tvmicro.graph.shapes import Shape, require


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


class Reader:
    def __init__(self, subgraphs: Sequence[Subgraph], index: int, assembler: Assembler) -> None:
        self.subgraphs = subgraphs
        self.subgraph = subgraphs[index]
        self.assembler = assembler
        self.variables = Variables()
        self.handles: dict[int, object] = {}  # the key of the variable that a resource tensor stands for
        self.batched: dict[Tensor, OperatorCall] = {}  # the SPACE_TO_BATCH_ND that gave a tensor
        self._values: dict[int, Tensor] = {}
        self._results: dict[int, Tensor] = {}
        self._trusts_shapes = True

    def read(self, name: str, input_shapes: Mapping[str, Shape]) -> Graph:
        inputs = self._inputs(input_shapes)
        self.convert_operators()
        outputs: list[Tensor] = []
        states: list[State] = []
        with self.assembler.converting(self.assembler.layer):
            outputs = [self._results.get(index) or self._result(index) for index in self.subgraph.outputs]
            states = self.variables.states(self.assembler)
        return self.assembler.finish(name, inputs, outputs, states)

    def convert_operators(self) -> None:
        results = set(self.subgraph.outputs)
        for position, operator in enumerate(self.subgraph.operators):
            name = self.subgraph.tensors[operator.outputs[0]].name if operator.outputs else ""
            with self.assembler.converting(Layer(position, operator.name, name)):
                self._convert(operator)
                self._results |= {index: self._result(index) for index in operator.outputs if index in results}

    def declared(self, index: int) -> Tensor:
        return tensors.declare(self.subgraph.tensors[index])

    def knows_shape(self, index: int) -> bool:
        """Whether the file's shape holds. An empty one may be a scalar's or unknown."""
        entry = self.subgraph.tensors[index]
        return self._trusts_shapes and bool(entry.shape) and not entry.is_dynamic

    def value(self, index: int) -> Tensor:
        entry = self.subgraph.tensors[index]
        if entry.is_variable:
            return self.variables.read(index, tensors.signed(self.declared(index)))
        if index not in self._values:
            if entry.content.size or 0 in entry.shape:
                self._values[index] = tensors.read_constant(entry, self.assembler)
            else:
                # After a refusal the file's word stands in, so that the layers behind it are judged too.
                require(self.assembler.problems, f"{entry.name!r} is read before anything writes it")
                self._values[index] = self.declared(index)
        if tensors.is_legacy(tensor := self._values[index]):
            self._values[index] = tensors.convert(self.assembler, tensor, tensors.signed(tensor))
        return self._values[index]

    def _inputs(self, given: Mapping[str, Shape]) -> list[Tensor]:
        shapes = by_name(given, [self.subgraph.tensors[index].name for index in self.subgraph.inputs])
        inputs = []
        for index in self.subgraph.inputs:
            with self.assembler.converting(Layer(0, "input", self.subgraph.tensors[index].name)):
                tensor = self.declared(index)
                shape = shapes.get(tensor.name, tensor.shape)
                if len(shape) != len(tensor.shape) or (tensor.name in shapes and min(shape, default=1) < 1):
                    raise UsageError(
                        f"{shape} cannot replace the shape {tensor.shape} of the input {tensor.name!r}. "
                        f"Give {len(tensor.shape)} lengths of at least 1."
                    )
                limits.check_tensor(tensor.name, shape, tensor.dtype)
                self._trusts_shapes &= shape == tensor.shape
                inputs.append(self._values.setdefault(index, replace(tensor, shape=shape)))
        return inputs

    def _convert(self, operator: FileOperator) -> None:
        call = OperatorCall(self, operator)
        support = None if operator.is_custom else OPERATORS.get(operator.name)
        converted = support.convert(call) if support else convert_unknown(call)
        results = [converted] if isinstance(converted, Tensor) else converted
        require(len(results) == len(operator.outputs), f"it has {len(operator.outputs)} outputs, not {len(results)}")
        for index, result, declared in zip(operator.outputs, results, call.outputs, strict=True):
            require(result.dtype == declared.dtype, f"it gives {result.dtype}, and the file says {declared.dtype}")
            if self.knows_shape(index):
                require(result.size == declared.size, f"it gives {result.shape}, and the file says {declared.shape}")
                result = self.assembler.reshape(result, declared.shape, declared.name)
            self._values[index] = self.assembler.relabel(result, declared.quantization)

    def _result(self, index: int) -> Tensor:
        """An output of the model, with the file's name and type."""
        declared = self.declared(index)
        tensor = tensors.convert(self.assembler, self.value(index), declared)
        if tensor.name == declared.name:
            return tensor
        return self.assembler.emit(ops.Reshape(), [tensor], tensor.shape, name=declared.name)
