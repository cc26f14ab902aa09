"""A node with its kernel, and the calls that run it."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

from tvmicro.graph import Node, Tensor, ops
from tvmicro.graph.attributes import POINT
from tvmicro.kernels import Code, Cost, Kernel, RowKernel
from tvmicro.kernels.base import Built


class StepCall(NamedTuple):
    """Rows count through all images of a batch. A kernel on whole tensors has the one row."""

    step: int
    first: int
    rows: int


@dataclass(frozen=True, eq=False)
class Stopping:
    """A kernel that returns when it has filled a slice. It is called again until its bookmark's first word is 0."""

    built: Built
    bookmark: int  # its offset in the scratch
    parts: float  # expected, for an image

    @cached_property
    def code(self) -> Code:
        return self.built.packed()


@dataclass(frozen=True, kw_only=True)
class SlicedCost(Cost):
    """With cautious estimates of the cycles of one call, which a slice must hold."""

    most_rows: int
    most_for_call: int
    most_for_row: int = 0
    stopping: Stopping | None = None


class Held(NamedTuple):
    """One of a kernel's constants, by its index, which it reads from a copy in the arena."""

    constant: int
    copy: Tensor


@dataclass(frozen=True, eq=False)
class Step:
    """Without a kernel, the node is a mark of a loop or a branch, or a view, whose output lies where its inputs do."""

    node: Node
    kernel: Kernel | None = None
    cost: Cost = Cost(cycles=0, flash=0, stack=0)  # noqa: RUF009 (it is frozen)
    runs: int = 1  # expected, where it lies in a loop
    held: Held | None = None

    @property
    def cycles(self) -> float:
        return self.cost.cycles * self.runs

    def wait(self, cause: str) -> float:
        """Of one run. A measured time keeps the estimated shares of its causes."""
        causes = self.cost.causes
        return float(self.cost.cycles * getattr(causes, cause) / causes.total) if causes and causes.total else 0

    def spared(self, cause: str, share: float = 1) -> Self:
        """Without a share of that wait."""
        if not (share and (causes := self.cost.causes)):
            return self
        left = causes._replace(**{cause: getattr(causes, cause) * (1 - share)})
        return replace(self, cost=replace(self.cost, cycles=self.cost.cycles - share * self.wait(cause), causes=left))

    @cached_property
    def operands(self) -> tuple[Tensor, ...]:
        """Those in the arena."""
        return *self.node.activations, *self.node.outputs

    @cached_property
    def by_rows(self) -> bool:
        return isinstance(self.kernel, RowKernel)

    @cached_property
    def images(self) -> int:
        return self.node.output.shape[0] if self.by_rows else 1

    @cached_property
    def height(self) -> int:
        return self.node.output.shape[1] if self.by_rows else 1

    @cached_property
    def most_rows(self) -> int:
        """In one call."""
        return self.cost.most_rows if isinstance(self.cost, SlicedCost) else self.height

    @property
    def stopping(self) -> Stopping | None:
        return self.cost.stopping if isinstance(self.cost, SlicedCost) else None

    def window(self, operand: int) -> ops.Window:
        """Through which an output row sees the activation with this index."""
        op = self.node.op
        return POINT if operand else op.reach if isinstance(op, ops.Conv) else getattr(op, "window", POINT)

    @cached_property
    def _reaches(self) -> list[tuple[int, int, int, int]]:
        windows = ((self.window(operand), tensor) for operand, tensor in enumerate(self.node.activations))
        return [(w.stride[0], w.before[0], w.extent(0), tensor.shape[1]) for w, tensor in windows]

    @cached_property
    def geometry(self) -> Hashable:
        """All that decides which rows its calls read and write."""
        reaches = self._reaches if self.by_rows else ()
        return bool(self.kernel), len(self.operands), self.images, self.height, self.most_rows, self.cost.band, *reaches

    def rows_read(self, operand: int, first: int, rows: int) -> range:
        """The span of an activation's rows that a call by rows needs."""
        stride, before, extent, height = self._reaches[operand]
        image, row = divmod(first, self.height)
        top = row * stride - before
        bottom = top + (rows - 1) * stride + extent
        if top < 0 or bottom > height:
            top, bottom = min(max(top, 0), height), max(min(bottom, height), 0)
        return range(image * height + top, image * height + bottom)


def row_count(tensor: Tensor) -> int:
    return tensor.shape[0] * tensor.shape[1]
