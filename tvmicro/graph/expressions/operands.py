"""A node's tensors as te sees them."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol, Self

import numpy as np

from tvmicro import te
from tvmicro.graph.attributes import NO_CLAMP, Clamp
from tvmicro.graph.expressions.scaling import stored_range
from tvmicro.graph.ir import Array, Node, Tensor
from tvmicro.te.arithmetic import FLOAT32, DType
from tvmicro.te.expr import substitute, walk
from tvmicro.te.interpreter import Interpreter
from tvmicro.te.loops import SHORTEST_BLOCK_COPY
from tvmicro.te.schedule import arrange

_TABLE_FROM = 512  # elements, where a table of 256 starts to be worth its flash
_TABLE_COST = 10  # operations
_UNROLLED_FROM = 256  # elements
_LIGHT = 16  # operations, few enough that a loop's own cost matters


class Format(NamedTuple):
    """How a tensor stores real values."""

    dtype: DType
    scale: float
    zero_point: int

    @classmethod
    def of(cls, tensor: Tensor) -> Self:
        return cls(tensor.dtype, tensor.scale, tensor.zero_point)

    def centre(self, stored: te.Expr) -> te.Expr:
        """Without the zero point, and at least 32 bits wide."""
        return stored if self.dtype == FLOAT32 else widen(stored) - self.zero_point

    def store(self, centred: te.Expr, clamp: Clamp = NO_CLAMP) -> te.Expr:
        if self.dtype == FLOAT32:
            return te.clip(centred, float(clamp.low), float(clamp.high))
        low, high = stored_range(clamp, self.dtype, self.scale, self.zero_point)
        if not (moved := centred + self.zero_point).wraps or not self.zero_point:
            return te.clip(moved, low, high).astype(self.dtype)
        inside = te.clip(centred, max(low - self.zero_point, -(2**31)), min(high - self.zero_point, 2**31 - 1))
        return (inside + self.zero_point).astype(self.dtype)


def widen(value: te.Expr) -> te.Expr:
    return value.astype("int32") if value.dtype.itemsize < 4 else value


def dense_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


class Access(NamedTuple):
    """A walk through one input, with a stride for each axis of the output."""

    input: int
    strides: Sequence[int]
    offset: int = 0


class Projector(Protocol):
    """What a core has for multiplying a constant matrix by a vector."""

    def suits(self, weights: Tensor) -> bool: ...

    def project(self, centred: te.Tensor, weights: Tensor, is_wide: bool) -> Callable[[te.Expr], te.Expr]:
        """Each row's sum of products with the elements of an int16 tensor. With `is_wide`, no sum wraps."""


class Operands:
    """Hands out each input once, in whatever shape suits the definition."""

    def __init__(self, node: Node, projector: Projector) -> None:
        self.node, self.projector = node, projector
        self.formats = [Format.of(tensor) for tensor in node.inputs]
        self.result = Format.of(node.output)
        self.draft: te.Tensor | None = None
        """A stage that may lie in the output: it has its form, and each output reads only its own element of it."""
        self._views: dict[int, te.Tensor] = {}

    def view(self, index: int, *shape: int, name: str = "input") -> te.Tensor:
        """-1 stands for the length that is left."""
        tensor = self.node.inputs[index]
        known = math.prod(length for length in shape if length != -1)
        lengths = [tensor.size // known if length == -1 else length for length in shape] if shape else tensor.shape
        if tensor.is_constant:
            data = tensor.value.reshape(lengths)
            return te.Tensor(name, data.shape, data.dtype, data=data)
        assert index not in self._views
        self._views[index] = te.placeholder(lengths, tensor.dtype, name)
        return self._views[index]

    def activations(self) -> list[te.Tensor]:
        inputs = self.node.inputs
        return [self._views.get(n) or self.view(n) for n, tensor in enumerate(inputs) if not tensor.is_constant]

    def gather(
        self, accesses: Sequence[Access], function: Callable[..., te.Expr], may_overlap: bool = False
    ) -> te.Tensor:
        """The output as `function` of one element from each access. Axes that all of them walk as one are merged."""
        lengths: list[int] = []
        columns: list[list[int]] = []
        for axis, length in enumerate(self.node.output.shape):
            column = [access.strides[axis] for access in accesses]
            if columns and columns[-1] == [stride * length for stride in column]:
                lengths[-1], columns[-1] = lengths[-1] * length, column
            elif length != 1:
                lengths.append(length)
                columns.append(column)
        flat = [self.view(access.input, -1) for access in accesses]

        def element(position: int, axes: Sequence[te.Axis]) -> te.Expr:
            if (data := flat[position].data) is not None and data.size == 1:
                return te.const(data.item(), data.dtype)
            steps = (axis * column[position] for axis, column in zip(axes, columns, strict=True))
            return flat[position][sum(steps, accesses[position].offset)]

        result = te.compute(lengths, lambda *axes: function(*(element(n, axes) for n in range(len(flat)))), "output")
        body, factor = result.stages[0].body, math.gcd(4, *lengths[-1:])
        if body.op == "load" and body.detail in flat and columns[-1:] == [[1]] and not may_overlap:
            if result.size < _UNROLLED_FROM or lengths[-1] * result.dtype.itemsize >= SHORTEST_BLOCK_COPY:
                return result
            factor = lengths[-1]
        if result.size < _UNROLLED_FROM or len(walk([body])) > _LIGHT:
            return result.scheduled(te.Unroll(""))  # any schedule keeps the loops from becoming a memcpy
        last = f"i{len(lengths) - 1}"
        return result.scheduled(te.Split(last, factor), te.Unroll(f"{last}.inner"))

    def elementwise(self, function: Callable[..., te.Expr], may_overlap: bool = True) -> te.Tensor:
        """Over all the inputs, broadcast to the output's shape."""
        rank, accesses = len(self.node.output.shape), []
        for index, tensor in enumerate(self.node.inputs):
            shape = (1,) * (rank - len(tensor.shape)) + tensor.shape
            strides = [0 if length == 1 else stride for stride, length in zip(dense_strides(shape), shape, strict=True)]
            accesses.append(Access(index, strides))
        return self.gather(accesses, function, may_overlap)


def tabulated(operands: Operands, function: Callable[..., te.Expr]) -> te.Tensor:
    """What depends on a single byte of a large tensor is looked up."""

    def element(*values: te.Expr) -> te.Expr:
        result, variables = function(*values), [value for value in values if value.op != "const"]
        is_of_one_byte = len(variables) == 1 and variables[0].dtype in (np.int8, np.uint8)
        is_worth = operands.node.output.size >= _TABLE_FROM and result.dtype.itemsize == 1
        if not (is_of_one_byte and is_worth) or len(walk([result])) - len(walk(variables)) < _TABLE_COST:
            return result
        (byte,) = variables
        table = table_of(lambda value: substitute(result, {byte: value.astype(byte.dtype)}), 0, 255)
        return te.constant(table)[byte.astype("uint8")]

    return operands.elementwise(element)


def table_of(function: Callable[[te.Expr], te.Expr], low: int, high: int) -> Array:
    """The function's values at the int32 arguments from `low` to `high`, worked out now."""
    return Interpreter().tensor(te.compute(high + 1 - low, lambda i: function(i + low)))


def apply_now(function: Callable[[te.Expr], te.Expr], values: Array) -> Array:
    """For a long function of int32, whose expression is then built only once."""
    argument, result = _applied(function, len(values))
    return Interpreter({argument: values}).tensor(result)


@lru_cache(16)
def _applied(function: Callable[[te.Expr], te.Expr], count: int) -> tuple[te.Tensor, te.Tensor]:
    argument = te.placeholder(count, "int32")
    return argument, te.compute(count, lambda i: function(argument[i]))


def compact(values: Array, name: str) -> Callable[..., te.Expr]:
    """Reads integers from a table of the narrowest type, or from no table if all are equal."""
    low, high = int(values.min()), int(values.max())
    if low == high:
        return lambda *index: te.const(low, "int32" if -(2**31) <= low < 2**31 else "int64")
    dtype = next(
        t for t in (np.int8, np.int16, np.int32, np.int64) if np.iinfo(t).min <= low <= high <= np.iinfo(t).max
    )
    table = te.constant(values, dtype, name)
    return lambda *index: widen(table[index])


def tiled(tensor: te.Tensor, axis: int = -1, size: int = 4, rows: int = 1) -> te.Tensor:
    """Keeps the totals of several outputs along `axis` in registers, so that they share their reads and their loop.

    With `rows`, it does so for as many along the axis before it.
    """
    (stage,) = tensor.stages
    nest = arrange(stage.axes, stage.body, (), {})
    if not (nest.reducing and stage.axes):  # as when a window covers only padding
        return tensor
    name, extent = stage.axes[axis].name, stage.axes[axis].extent
    factor = min(range(min(size, extent), 0, -1), key=lambda lanes: -(-extent // lanes) * (lanes + 1.5))
    splits = {stage.axes[axis - 1].name: rows, name: factor} if rows > 1 else {name: factor}
    order = [f"{loop.name}.outer" if loop.name in splits else loop.name for loop in nest.loops]
    inner = [f"{own}.inner" for own in splits]
    steps = (te.Split(*split) for split in splits.items())
    return tensor.scheduled(*steps, te.Reorder(" ".join(order + inner)), te.Unroll(" ".join(inner)))
