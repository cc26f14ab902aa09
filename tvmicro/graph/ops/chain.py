"""Elementwise operators in one pass over the data."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tvmicro import te
from tvmicro.graph.expressions.operands import Operands
from tvmicro.graph.ir import Array, Node, Tensor
from tvmicro.graph.ops.base import Op, ResultType
from tvmicro.graph.shapes import Shape


class Link(NamedTuple):
    """Its sources are numbered through the chain's inputs, and then through the results of the links before it."""

    op: Op
    sources: tuple[int, ...]
    result: ResultType


class _Element(Operands):
    """Takes from an elementwise kernel the function that it applies."""

    function: Callable[..., te.Expr]

    def elementwise(self, function: Callable[..., te.Expr], may_overlap: bool = True) -> te.Tensor:
        self.function = function
        return te.placeholder(1, self.result.dtype)


@dataclass(frozen=True)
class Chain(Op):
    """Each link's result has the output's shape, and its own type and rounding. The last is the output."""

    links: tuple[Link, ...]

    input_count = None
    is_elementwise = True

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        return [np.broadcast_shapes(*inputs)]

    def result_types(self, inputs: Sequence[Tensor]) -> list[ResultType]:
        return [self.links[-1].result]

    def _nodes(self, node: Node) -> Iterator[tuple[Node, tuple[int, ...]]]:
        """Each link as the node for one element, which makes no table of what only the chain knows to be a byte."""
        tensors = list(node.inputs)
        for op, sources, result in self.links:
            tensors.append(Tensor(node.output.name, (), *result))
            yield Node(op, tuple(tensors[source] for source in sources), (tensors[-1],)), sources

    def reference(self, node: Node, *inputs: Array) -> Array:
        values = list(inputs)
        for link, sources in self._nodes(node):
            result = link.op.reference(link, *(values[source] for source in sources))
            values.append(np.asarray(result).astype(link.output.dtype))
        return values[-1]

    def kernel(self, operands: Operands) -> te.Tensor:
        def element(*inputs: te.Expr) -> te.Expr:
            values = list(inputs)
            for link, sources in self._nodes(operands.node):
                link.op.kernel(own := _Element(link, operands.projector))
                values.append(own.function(*(values[source] for source in sources)))
            return values[-1]

        return operands.elementwise(element)
