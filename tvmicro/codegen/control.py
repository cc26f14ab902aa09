"""How loops and branches stand in a plan: their bodies lie among the other steps, between marks that have no kernel.

The steps still run in their order, so one lifetime for each tensor serves. A carried tensor is updated where it lies,
and the mark that ends a loop reads all that the next trip needs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tvmicro.graph import Array, Layer, Node, Tensor, ops
from tvmicro.graph.shapes import Shape

_GUESSED_TRIPS = 16


@dataclass(frozen=True)
class Mark(ops.Op):
    """Its one output is empty."""

    input_count = None

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        return [(0,)]

    def reference(self, node: Node, *inputs: Array) -> Array:
        return np.zeros(0)

    def on(self, inputs: Sequence[Tensor], layers: tuple[Layer, ...]) -> Node:
        return Node(self, tuple(inputs), (Tensor(self.name, (0,), np.dtype(np.uint8)),), layers)


@dataclass(frozen=True)
class Repeat(Mark):
    """Begins a loop, as `ops.Loop`. Inputs: the carried tensors."""

    trips: int | None

    @property
    def expected_trips(self) -> int:
        return self.trips or _GUESSED_TRIPS


@dataclass(frozen=True)
class When(Mark):
    """Begins the first side of a branch. Input: the condition."""


@dataclass(frozen=True)
class Otherwise(Mark):
    """Ends the first side, and begins the second."""


@dataclass(frozen=True)
class End(Mark):
    """A loop's inputs: the next value of each carried tensor, and then what its body reads from outside."""


@dataclass(frozen=True)
class Construct:
    """A loop or a branch, with the positions of its first mark and of what lies in its one or two bodies."""

    mark: int
    bodies: tuple[list["Part"], ...]


Part = int | Construct


def outline(nodes: Sequence[Node]) -> list[Part]:
    """The positions of the nodes as a tree. The last of each body is the mark that ends it."""
    remaining = enumerate(nodes)

    def body() -> Iterator[Part]:
        for position, node in remaining:
            if isinstance(node.op, Repeat | When):
                yield Construct(position, tuple([*body()] for _ in range(1 if isinstance(node.op, Repeat) else 2)))
                continue
            yield position
            if isinstance(node.op, Otherwise | End):
                return

    return [*body()]


def expected_runs(nodes: Sequence[Node]) -> list[int]:
    """How often each runs. Both sides of a branch count."""
    runs, depths = [], [1]
    for node in nodes:
        runs.append(depths[-1])
        if isinstance(node.op, Repeat | When):
            depths.append(depths[-1] * (node.op.expected_trips if isinstance(node.op, Repeat) else 1))
        elif isinstance(node.op, End):
            depths.pop()
    return runs
