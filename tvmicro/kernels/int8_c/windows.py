"""The loops over a window's taps, which leave out the padding."""

from collections.abc import Iterator
from contextlib import AbstractContextManager

import numpy as np

from tvmicro.graph import Node
from tvmicro.kernels.base import PADDING_ROW
from tvmicro.kernels.nodes import window_of
from tvmicro.machine.expr import Expr, expr
from tvmicro.machine.source import Source


class Taps:
    def __init__(self, code: Source, node: Node) -> None:
        self._code, self._node, self._window = code, node, window_of(node)
        self.size, self.stride, self.dilation = self._window.size, self._window.stride, self._window.dilation
        self.pads_rows, self.pads_columns = (bool(self._window.before[a] or self._window.after[a]) for a in (0, 1))

    def left(self, x: Expr) -> Expr:
        return x * self.stride[1] - self._window.before[1]

    def is_inside(self, column: Expr) -> Expr:
        return column.cast("uint32_t") < self._node.inputs[0].shape[2]

    def unless_padding(self, offset: Expr) -> AbstractContextManager[None]:
        return self._code.when(offset.differs(PADDING_ROW), self._share(0)) if self.pads_rows else self._code.when(None)

    def steps(self, name: str, axis: int, unroll: bool) -> Iterator[Expr]:
        """Yields inside a loop, or once for each copy of an unrolled body."""
        if unroll:
            yield from map(expr, range(self.size[axis]))
        else:
            with self._code.each(name, self.size[axis]) as step:
                yield step

    def columns(self, left: Expr, unroll: bool) -> Iterator[tuple[Expr, Expr]]:
        """Each tap of a row with its column, where the data has that."""
        share = self._share(1) if self.pads_columns else 1
        for kx in self.steps("kx", 1, unroll):
            column = left + kx * self.dilation[1]
            with self._code.when(self.is_inside(column) if self.pads_columns else None, share):
                yield kx, column

    def _share(self, axis: int) -> float:
        """Of the taps along an axis that are not padding."""
        starts = np.arange(self._node.output.shape[1 + axis]) * self.stride[axis] - self._window.before[axis]
        places = starts[:, None] + np.arange(self.size[axis]) * self.dilation[axis]
        return float(np.mean((places >= 0) & (places < self._node.inputs[0].shape[1 + axis])))
