"""A node with its kernel, and the calls that run it."""

from dataclasses import dataclass
from typing import NamedTuple

from tvmicro.graph import Node, Tensor, ops
from tvmicro.kernels import Cost, Kernel, RowKernel


class Call(NamedTuple):
    """Rows count through all images of a batch. A kernel on whole tensors has the one row."""

    step: int
    first: int
    rows: int


@dataclass(frozen=True, eq=False)
class Step:
    """Without a kernel, the node is a view: its output already lies where its inputs do."""

    node: Node
    kernel: Kernel | None = None
    cost: Cost = Cost(cycles=0, flash=0, stack=0)  # noqa: RUF009 (it is frozen)

    @property
    def by_rows(self) -> bool:
        return isinstance(self.kernel, RowKernel)

    @property
    def images(self) -> int:
        return self.node.output.shape[0] if self.by_rows else 1

    @property
    def height(self) -> int:
        return self.node.output.shape[1] if self.by_rows else 1

    def window(self, operand: int) -> ops.Window:
        """Through which an output row sees the activation with this index."""
        return getattr(self.node.op, "window", ops.Window()) if operand == 0 else ops.Window()

    def rows_read(self, operand: int, first: int, rows: int) -> range:
        """The span of an activation's rows that a call by rows needs."""
        window, height = self.window(operand), self.node.activations[operand].shape[1]
        image, row = divmod(first, self.height)
        top = row * window.stride[0] - window.before[0]
        bottom = top + (rows - 1) * window.stride[0] + window.extent(0)
        return range(image * height + min(max(top, 0), height), image * height + max(min(bottom, height), 0))


def row_count(tensor: Tensor) -> int:
    return tensor.shape[0] * tensor.shape[1]
