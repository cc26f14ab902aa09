"""What the converters compute with: an assembler with arithmetic, and with ONNX's view of quantised tensors."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, Literal, TypeVar

import numpy as np

from tvmicro.errors import UnsupportedError
from tvmicro.frontends.assembler import Assembler
from tvmicro.graph import Array, Node, Quantization, Tensor, limits, ops
from tvmicro.graph.shapes import axis_of, require

FLOAT32 = np.dtype(np.float32)
T = TypeVar("T")


@cache
def _attributes_taken(convert: Callable[..., object]) -> set[str] | None:
    """None for a converter that hands them on."""
    parameters = inspect.signature(convert).parameters.values()
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
        return None
    return {parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY}


def check_attributes(convert: Callable[..., object], names: Iterable[str]) -> None:
    """Refuses those that the converter's signature does not name."""
    taken = _attributes_taken(convert)
    if taken is not None and (unknown := [name for name in names if name not in taken]):
        advice = "Export the layer without it."
        raise UnsupportedError(f"the attribute {name!r} is not implemented. {advice}" for name in unknown)


class OnnxAssembler(Assembler):
    def __init__(self, opset: int) -> None:
        super().__init__()
        self.opset = opset
        self.output_count = 1  # of the node being converted
        self.constant_scales: dict[str, Array] = {}  # by the name of each dequantised constant
        self.counts: list[Tensor] = []  # further outputs of the model: how many rows each padded result has
        self._transposed: dict[tuple[Tensor, tuple[int, ...]], Tensor] = {}  # so that shared weights stay shared

    def call(self, convert: Callable[..., T], inputs: Sequence[Tensor | None], attributes: Mapping[str, Any]) -> T:
        check_attributes(convert, attributes)
        return convert(self, *inputs, **attributes)

    @contextmanager
    def apart(self) -> Iterator[list[Node]]:
        outer = dict(self._transposed), list(self.counts)
        try:
            with super().apart() as nodes:
                yield nodes
        finally:
            self._transposed, self.counts = outer

    def reserve(self, count: int) -> None:
        """Comes before working out `count` positions, a number that the file dictates."""
        limits.check_tensor(self.layer.name, (count,), np.int64)
        self.charge(16 * count)

    def scalar(self, value: float, like: Tensor) -> Tensor:
        return self.constant(value, like.dtype)

    def apply(
        self, op: ops.Op, *inputs: Tensor, shape: Sequence[int] | None = None, dtype: np.dtype[Any] | None = None
    ) -> Tensor:
        """ONNX computes on the stored values of a quantised tensor, so only moving them keeps their scale."""
        if not isinstance(op, ops.Movement) or isinstance(op, ops.Select):
            inputs = tuple(self.relabel(tensor, None) for tensor in inputs)
        return self.emit(op, inputs, shape, dtype=dtype)

    def add(self, a: Tensor, b: Tensor | float) -> Tensor:
        return self.apply(ops.Binary("add"), a, self._operand(b, a))

    def sub(self, a: Tensor, b: Tensor | float) -> Tensor:
        return self.apply(ops.Binary("sub"), a, self._operand(b, a))

    def mul(self, a: Tensor, b: Tensor | float) -> Tensor:
        return self.apply(ops.Binary("mul"), a, self._operand(b, a))

    def div(self, a: Tensor, b: Tensor | float) -> Tensor:
        return self.apply(ops.Binary("div"), a, self._operand(b, a))

    def _operand(self, value: Tensor | float, like: Tensor) -> Tensor:
        return value if isinstance(value, Tensor) else self.scalar(value, like)

    def clamp(self, x: Tensor, low: float, high: float) -> Tensor:
        return self.apply(ops.Unary("clamp", clamp=ops.Clamp(low, high)), x)

    def reduce(self, kind: Literal["mean", "sum", "prod", "max", "min"], x: Tensor, axes: Sequence[int]) -> Tensor:
        """Keeps the reduced axes."""
        return x if all(x.shape[axis] == 1 for axis in axes) else self.apply(ops.Reduce(kind, tuple(sorted(axes))), x)

    def dense(self, x: Tensor, weights: Tensor) -> Tensor:
        """Along the last axis, with weights of (units, depth)."""
        bias = self.broadcast(self.scalar(0, weights), weights.shape[:1])
        rows = self.apply(ops.Dense(), self.reshape(x, (-1, x.shape[-1])), weights, bias)
        return self.reshape(rows, (*x.shape[:-1], weights.shape[0]))

    def cast(self, x: Tensor, dtype: np.dtype[Any]) -> Tensor:
        return x if x.dtype == dtype else self.emit(ops.Cast(), [x], dtype=dtype)

    def convert(self, x: Tensor, dtype: np.dtype[Any], quantization: Quantization | None = None) -> Tensor:
        return self.emit(ops.Convert(), [x], dtype=dtype, quantization=quantization)

    def relabel(self, x: Tensor, quantization: Quantization | None) -> Tensor:
        """As a cast, because the passes that follow take a reshape to keep the real values."""
        if x.quantization == quantization:
            return x
        return self.emit(ops.Cast(), [x], dtype=x.dtype, quantization=quantization)

    def on_stored_values(self, x: Tensor, select: Callable[[Tensor], Tensor]) -> Tensor:
        """For a function that only picks among its inputs, and has no kernel for plain 8-bit or 16-bit integers."""
        if x.quantization:
            return self.convert(select(self.convert(x, FLOAT32)), x.dtype, x.quantization)
        is_narrow = x.dtype.kind in "iu" and x.dtype.itemsize < 4
        return self.cast(select(self.cast(x, FLOAT32)), x.dtype) if is_narrow else select(x)

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        key = (x, tuple(order))
        if key not in self._transposed:
            self._transposed[key] = super().transpose(x, order)
        return self._transposed[key]

    def move_axis(self, x: Tensor, source: int, destination: int) -> Tensor:
        order = list(range(len(x.shape)))
        order.insert(axis_of(destination, len(x.shape)), order.pop(axis_of(source, len(x.shape))))
        return self.transpose(x, order)

    def take(self, x: Tensor, indices: Array, axis: int) -> Tensor:
        """Evenly spaced indices make a slice, which may cost no copy."""
        shape, flat = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), indices.ravel()
        if not flat.size:
            return self.reshape(self.slice(x, {axis: range(0)}), shape)
        first, step = int(flat[0]), int(flat[1] - flat[0]) if flat.size > 1 else 1
        if step and (np.diff(flat) == step).all():
            return self.reshape(self.slice(x, {axis: range(first, first + step * flat.size, step)}), shape)
        return self.reshape(self.apply(ops.Gather(axis), x, self.constant(flat.astype(np.int32))), shape)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        require(len({part.dtype for part in parts}) == 1, "it joins tensors of different types")
        if len({part.quantization for part in parts if part.size}) > 1:
            parts = [self.relabel(part, None) for part in parts]
        return super().concat(parts, axis)
