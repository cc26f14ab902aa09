"""Computes tensors with NumPy, whatever their schedules."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from tvmicro.te import arithmetic
from tvmicro.te.arithmetic import Array
from tvmicro.te.expr import Axis, Expr, walk
from tvmicro.te.tensor import Scan, Tensor


def grid(axes: Sequence[Axis]) -> dict[Expr, Array]:
    """All values of the axes, shaped to broadcast against each other."""
    ranges = [np.arange(axis.start, axis.start + axis.extent, dtype=np.int32) for axis in axes]
    return dict(zip(axes, np.meshgrid(*ranges, indexing="ij", sparse=True), strict=True))


class Interpreter:
    def __init__(self, tensors: Mapping[Tensor, Array] = {}, steps: Mapping[Expr, Array] = {}) -> None:
        self._tensors, self._steps = dict(tensors), steps

    def tensor(self, tensor: Tensor) -> Array:
        if tensor.data is not None:
            return tensor.data
        if tensor.scan and tensor not in self._tensors:
            self._scan(tensor.scan)
        if tensor not in self._tensors:
            result = np.zeros(tensor.shape, tensor.dtype)
            for stage in tensor.stages:
                if not stage.is_empty:
                    known = {**self._steps, **grid(stage.axes)}
                    result[tuple(self.value(index, known) for index in stage.indices)] = self.value(stage.body, known)
            self._tensors[tensor] = result
        return self._tensors[tensor]

    def _scan(self, scan: Scan) -> None:
        states = [self.tensor(tensor) for tensor in scan.initial]
        histories = [np.zeros(tensor.shape, tensor.dtype) for tensor in scan.histories]
        for step in range(scan.step.extent):
            tensors = self._tensors | dict(zip(scan.states, states, strict=False))
            inner = Interpreter(tensors, {**self._steps, scan.step: np.array(step, np.int32)})
            states = [inner.tensor(tensor) for tensor in scan.following]
            time = self.value(scan.time, {scan.step: np.array(step, np.int32)})
            for history, state in zip(histories, states, strict=True):
                np.moveaxis(history, scan.axis, 0)[time] = state
        self._tensors.update(zip([*scan.histories, *scan.finals], [*histories, *states], strict=False))

    def value(self, root: Expr, known: dict[Expr, Array]) -> Array:
        """`known` holds the values of the axes, and gains those of the nodes."""
        for node in walk([root], lambda node: () if node in known or node.op == "reduce" else node.args):
            if node not in known:
                known[node] = self._reduce(node, known) if node.op == "reduce" else self._operate(node, known)
        return known[root]

    def _operate(self, node: Expr, known: dict[Expr, Array]) -> Array:
        operands = [known[arg] for arg in node.args]
        if node.op == "const":
            return np.array(node.detail, node.dtype)
        if node.op != "load":
            return arithmetic.apply(node.op, node.dtype, operands)
        # Both sides of a selection are computed, so an index may be out of range where its value is dropped.
        array = self.tensor(node.detail)
        indices = tuple(np.clip(index, 0, length - 1) for index, length in zip(operands, array.shape, strict=True))
        return np.asarray(array[indices]) if array.size else np.zeros((), node.dtype)

    def _reduce(self, node: Expr, known: dict[Expr, Array]) -> Array:
        op, axes = node.detail
        for part in walk(node.args):
            if part.axes <= node.axes:
                self.value(part, known)
        total = np.array(node.detail.identity(node.dtype).detail, node.dtype)
        for point in itertools.product(*(range(axis.start, axis.start + axis.extent) for axis in axes)):
            inner = known | {axis: np.array(index, np.int32) for axis, index in zip(axes, point, strict=True)}
            term, where = (self.value(arg, inner) for arg in node.args)
            total = np.where(where, arithmetic.apply(op, node.dtype, [total, term]), total)
        return total
