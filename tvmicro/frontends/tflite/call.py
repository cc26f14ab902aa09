"""One operator of the file as its converter sees it, and the table of converters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tvmicro.frontends.assembler import Assembler, Refusal
from tvmicro.frontends.tflite import tensors
from tvmicro.frontends.tflite.file import FileOperator
from tvmicro.frontends.tflite.scope import OpenSlice, Scope
from tvmicro.graph import Tensor, limits, ops
from tvmicro.graph.shapes import require

_ACTIVATIONS = {0: ops.Clamp(), 1: ops.Clamp(0), 2: ops.Clamp(-1, 1), 3: ops.Clamp(0, 6)}


@dataclass(frozen=True)
class OperatorCall:
    scope: Scope
    operator: FileOperator

    @property
    def graph(self) -> Assembler:
        return self.scope.assembler

    @property
    def options(self) -> dict[str, Any]:
        return self.operator.options

    @property
    def inputs(self) -> list[Tensor]:
        require(self.operator.inputs, "it has no inputs")
        return [self.input(position) for position in range(len(self.operator.inputs))]

    @property
    def outputs(self) -> list[Tensor]:
        """What the file says of the results. Their shapes are only a claim."""
        return [tensors.signed(self.scope.declared(index)) for index in self.operator.outputs]

    @property
    def output(self) -> Tensor:
        require(len(self.operator.outputs) == 1, f"it has {len(self.operator.outputs)} outputs, not 1")
        return self.outputs[0]

    @property
    def activation(self) -> ops.Clamp:
        if (code := self.options["FusedActivationFunction"]) not in _ACTIVATIONS:
            name = {4: "TANH", 5: "SIGN_BIT"}.get(code, code)
            raise Refusal(f"the fused activation {name} is not supported", "Make the activation a layer of its own.")
        return _ACTIVATIONS[code]

    def has(self, position: int) -> bool:
        return position < len(self.operator.inputs) and self.operator.inputs[position] != -1

    def input(self, position: int) -> Tensor:
        require(self.has(position), f"input {position} is missing")
        return self.scope.value(self.operator.inputs[position])

    def constant(self, position: int) -> Tensor:
        if not (tensor := self.input(position)).is_constant:
            raise Refusal(
                f"its input {tensor.name!r} is known only at run time", "Export the model with that a constant."
            )
        return tensor

    def integers(self, position: int, count: int | None = None) -> list[int]:
        """A constant input that holds axes, lengths or the like."""
        tensor = self.constant(position)
        require(tensor.dtype.kind == "i", f"{tensor.name!r} is {tensor.dtype}, not an integer")
        require(count in (None, tensor.size), f"{tensor.name!r} has {tensor.size} values, not {count}")
        limits.require_within(tensor.size, limits.NODES, f"the length of {tensor.name!r}")
        return list(tensor.value.ravel().tolist())

    def image(self, position: int) -> Tensor:
        tensor = self.input(position)
        require(len(tensor.shape) == 4, f"{tensor.name!r} has the shape {tensor.shape}, not four axes")
        return tensor

    def emit(self, op: ops.Op, inputs: Sequence[Tensor], shape: Sequence[int] | None = None) -> Tensor:
        """Adds a node that gives the declared output's type and quantisation."""
        output = self.output
        return self.graph.emit(op, inputs, shape, dtype=output.dtype, quantization=output.quantization)

    def activated(self, tensor: Tensor) -> Tensor:
        """With the fused activation as a node of its own."""
        is_plain = self.activation == ops.Clamp()
        return tensor if is_plain else self.emit(ops.Unary("clamp", clamp=self.activation), [tensor])

    def as_output(self, tensor: Tensor) -> Tensor:
        """For operators whose TFLM kernels take stored values as they are, whatever the input's scale."""
        return self.graph.relabel(tensor, self.output.quantization) if tensor.dtype == self.output.dtype else tensor


Converter = Callable[[OperatorCall], Tensor | Sequence[Tensor] | OpenSlice]


@dataclass(frozen=True)
class Support:
    convert: Converter
    becomes: str  # the graph operator whose types it takes; empty if there is no single one
    remark: str


OPERATORS: dict[str, Support] = {}


def converts(names: str, becomes: str = "", remark: str = "") -> Callable[[Converter], Converter]:
    def register(convert: Converter) -> Converter:
        OPERATORS.update(dict.fromkeys(names.split(), Support(convert, becomes, remark)))
        return convert

    return register
