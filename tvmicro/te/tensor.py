"""Tensors, and the stages that define them."""

import inspect
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tvmicro.machine.ir import Function
from tvmicro.te.arithmetic import FLOAT32, INT32, LIMITS, Array, DType, Interval, element_type, within
from tvmicro.te.errors import DefinitionError
from tvmicro.te.expr import Axis, Expr, Value, as_expr, const, make, walk
from tvmicro.te.schedule import Transform

Shape = int | Sequence[int]


@dataclass(frozen=True, eq=False)
class Stage:
    """For all values of `axes`: tensor[indices] = body."""

    axes: tuple[Axis, ...]
    indices: tuple[Expr, ...]
    body: Expr
    schedule: tuple[Transform, ...] = ()

    @property
    def is_empty(self) -> bool:
        return any(axis.extent == 0 for axis in self.axes)

    @cached_property
    def inputs(self) -> list["Tensor"]:
        return list(dict.fromkeys(node.detail for node in walk([self.body]) if node.op == "load"))


@dataclass(frozen=True, eq=False)
class Routine:
    """Computes a whole tensor: function(&elements..., result, numbers...). Only kernels use one."""

    function: Function
    elements: tuple[Expr, ...]
    numbers: tuple[int, ...]


@dataclass(eq=False)
class Scan:
    """Each state starts as its `initial`, and after each step becomes its `following`. A history records the steps.

    Without states, the steps are independent of each other.
    """

    step: Axis
    time: Expr  # the step's place in the histories
    axis: int
    initial: Sequence["Tensor"]
    states: Sequence["Tensor"] = ()
    following: Sequence["Tensor"] = ()
    finals: Sequence["Tensor"] = ()
    histories: Sequence["Tensor"] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """A placeholder, unless one of the last four fields defines it. Later stages overwrite earlier ones."""

    name: str
    shape: tuple[int, ...]
    dtype: DType
    stages: tuple[Stage, ...] = ()
    data: Array | None = None
    scan: Scan | None = None
    routine: Routine | None = None

    __iter__ = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_placeholder(self) -> bool:
        return not self.stages and self.data is None and not self.scan and not self.routine

    @cached_property
    def range(self) -> Interval | None:
        if self.dtype == FLOAT32 or self.scan or not self.size:
            return LIMITS.get(self.dtype)
        if self.data is not None:
            return int(self.data.min()), int(self.data.max())
        lows, highs = zip(*([stage.body.range for stage in self.stages] or [LIMITS[self.dtype]]), strict=True)
        return min(lows), max(highs)

    def __getitem__(self, key: "Value | Sequence[Value]") -> Expr:
        keys = key if isinstance(key, tuple | list) else (key,)
        if len(keys) != self.ndim:
            raise DefinitionError(f"{self.name} has the shape {self.shape}. Give {self.ndim} indices, not {len(keys)}.")
        return make("load", self.dtype, tuple(map(self._index, keys)), self)

    def _index(self, key: Any) -> Expr:
        index = as_expr(key)
        if index.dtype == FLOAT32:
            raise DefinitionError(f"{self.name} is indexed with the float {index}. Divide with //, or use .astype().")
        return index.astype(INT32) if within(index.range, LIMITS[INT32]) else index

    def scheduled(self, *schedule: Transform) -> "Tensor":
        """The same values under another schedule. Tensors that were defined from this one still read this one."""
        if len(self.stages) != 1:
            raise DefinitionError(f"{self.name} has no loops to schedule. Schedule a result of te.compute().")
        return replace(self, stages=(replace(self.stages[0], schedule=schedule),))

    def __repr__(self) -> str:
        lines = [f"{self.name}[{', '.join(map(repr, stage.indices))}] = {stage.body}" for stage in self.stages]
        return "\n    ".join([f"{self.name}: {self.dtype}{list(self.shape)}", *lines])


def as_shape(shape: Shape) -> tuple[int, ...]:
    try:
        lengths = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    except TypeError:
        lengths = (-1,)
    if min(lengths, default=0) < 0 or math.prod(max(length, 1) for length in lengths) >= 2**31:
        raise DefinitionError(f"{shape!r} is not a shape. Give whole numbers from 0 up, with a product below 2**31.")
    return lengths


def placeholder(shape: Shape, dtype: DTypeLike = "float32", name: str = "input") -> Tensor:
    """An array that the caller passes in."""
    return Tensor(name, as_shape(shape), element_type(dtype))


def constant(values: ArrayLike, dtype: DTypeLike | None = None, name: str = "table") -> Tensor:
    """An array that is built into the firmware."""
    data = np.array(values, dtype)
    if dtype is None and data.dtype == np.float64:
        data = data.astype(FLOAT32)
    return Tensor(name, data.shape, element_type(data.dtype), data=data)


def _axes(shape: Sequence[int], names: Sequence[str] = ()) -> tuple[Axis, ...]:
    return tuple(Axis(names[n] if n < len(names) else f"i{n}", extent) for n, extent in enumerate(shape))


def compute(
    shape: Shape, body: Callable[..., Value], name: str = "result", schedule: Sequence[Transform] = ()
) -> Tensor:
    """The tensor whose element at each index is `body(*index)`. The function's parameters name the axes."""
    signature = inspect.signature(body)
    axes = _axes(as_shape(shape), [p.name for p in signature.parameters.values() if p.kind != p.VAR_POSITIONAL])
    try:
        signature.bind(*axes)
    except TypeError:
        raise DefinitionError(f"{name} has the shape {shape}, so its function must take {len(axes)} indices.") from None
    value = as_expr(body(*axes))
    return Tensor(name, as_shape(shape), value.dtype, (Stage(axes, axes, value, tuple(schedule)),))


def placed(part: Tensor, offsets: Sequence[Value]) -> tuple[Stage, ...]:
    """Stages that write `part` into a larger tensor. A computed part is computed right there."""
    return tuple(
        replace(stage, indices=tuple(index + offset for index, offset in zip(stage.indices, offsets, strict=True)))
        for stage in part.stages or [copy_stage(part)]
    )


def concatenate(parts: Sequence[Tensor], axis: int = 0, name: str = "joined") -> Tensor:
    if not parts or not all(-part.ndim <= axis < part.ndim for part in parts):
        raise DefinitionError(f"cannot join {len(parts)} tensors along axis {axis}. Each must have that axis.")
    axis %= parts[0].ndim
    if len({(part.dtype, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) != 1:
        found = ", ".join(f"{part.dtype}{list(part.shape)}" for part in parts)
        raise DefinitionError(f"cannot join {found}. Only the lengths along axis {axis} may differ.")
    stages: list[Stage] = []
    offsets = [0] * parts[0].ndim
    for part in parts:
        stages += placed(part, offsets)
        offsets[axis] += part.shape[axis]
    shape = (*parts[0].shape[:axis], offsets[axis], *parts[0].shape[axis + 1 :])
    return Tensor(name, shape, parts[0].dtype, tuple(stages))


def pad(data: Tensor, before: Sequence[int], after: Sequence[int], value: float = 0, name: str = "padded") -> Tensor:
    if not len(as_shape(before)) == len(as_shape(after)) == data.ndim:
        raise DefinitionError(f"{data.name} has {data.ndim} axes. Give that many lengths before, and after.")
    shape = tuple(map(sum, zip(before, data.shape, after, strict=True)))
    axes = _axes(shape)
    return Tensor(name, shape, data.dtype, (Stage(axes, axes, const(value, data.dtype)), *placed(data, before)))


def scan(
    steps: int, initial: Sequence[Tensor], update: Callable[..., Sequence[Tensor]], axis: int = 0, reverse: bool = False
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """A recurrence: `update(time, *states)` gives the next states. Returns their histories, and their last values.

    A history has the time as its `axis`. With `reverse`, time runs backwards.
    """
    if not all(0 <= axis <= tensor.ndim for tensor in initial):
        raise DefinitionError(f"a scan cannot put time on axis {axis}. Give an axis from 0 to the states' rank.")
    step = Axis("step", as_shape(steps)[0])
    loop = Scan(step, steps - 1 - step if reverse else step, axis, initial)
    loop.states = [placeholder(tensor.shape, tensor.dtype, "state") for tensor in initial]
    loop.following = list(update(loop.time, *loop.states))
    if [(t.shape, t.dtype) for t in loop.following] != [(t.shape, t.dtype) for t in initial]:
        raise DefinitionError("a scan's update must return one tensor for each state, of its shape and type.")
    if not all(tensor.stages for tensor in loop.following):
        raise DefinitionError("a scan's update must compute each state anew. Wrap an unchanged one in te.compute().")
    loop.finals = [Tensor("last", tensor.shape, tensor.dtype, scan=loop) for tensor in initial]
    loop.histories = [Tensor("history", (*t.shape[:axis], steps, *t.shape[axis:]), t.dtype, scan=loop) for t in initial]
    return loop.histories, loop.finals


def each(count: int, row: Callable[[Expr], Tensor]) -> Tensor:
    """`row(index)` for each index along a new first axis. The rows' inner stages share their memory."""
    step = Axis("step", count)
    computed = row(step)
    loop = Scan(step, step, 0, (), following=[computed])
    loop.histories = [Tensor("rows", (count, *computed.shape), computed.dtype, scan=loop)]
    return loop.histories[0]


def with_routine(shape: tuple[int, ...], dtype: DTypeLike, routine: Routine, name: str) -> Tensor:
    return Tensor(name, shape, element_type(dtype), routine=routine)


def flat_index(shape: Sequence[int], indices: Sequence[Expr]) -> Expr:
    flat = as_expr(0)
    for length, index in zip(shape, indices, strict=True):
        flat = flat * length + index.astype(INT32)
    return flat


def flattened(computed: Tensor) -> Tensor:
    stages = (replace(stage, indices=(flat_index(computed.shape, stage.indices),)) for stage in computed.stages)
    return replace(computed, shape=(computed.size,), stages=tuple(stages))


def copy_stage(source: Tensor, loop: Scan | None = None) -> Stage:
    """With `loop`, the copy goes to the present place in a history."""
    axes = _axes(source.shape)
    return Stage(axes, (*axes[: loop.axis], loop.time, *axes[loop.axis :]) if loop else axes, source[axes])


def dependencies(tensor: Tensor) -> list[Tensor]:
    if tensor.scan:
        return [*tensor.scan.initial, *tensor.scan.following]
    if tensor.routine:
        return [element.detail for element in tensor.routine.elements]
    return [source for stage in tensor.stages for source in stage.inputs]


def ancestry(tensors: Iterable[Tensor]) -> list[Tensor]:
    """The tensors and all that they are computed from, each after its inputs."""
    found: dict[Tensor, None] = {}

    def visit(tensor: Tensor) -> None:
        if tensor not in found:
            for source in dependencies(tensor):
                visit(source)
            found[tensor] = None

    for tensor in tensors:
        visit(tensor)
    return list(found)
