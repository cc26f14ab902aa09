"""Which tensors share bytes by design: views, results computed in place, and state."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from tvmicro.codegen.steps import Step
from tvmicro.graph import Graph, Node, Tensor, ops

ALIGNMENT = 4


def alignment_of(dtype: np.dtype[Any]) -> int:
    return max(ALIGNMENT, dtype.itemsize)


@dataclass(eq=False)
class Block:
    """Tensors at fixed offsets from each other. Nothing overwrites a pinned block while the model runs."""

    size: int
    pinned: bool
    members: dict[Tensor, int] = field(default_factory=dict)


def pinned_tensors(graph: Graph) -> set[Tensor]:
    """State, and the inputs of a model that has several: its user may be copying outputs back into them."""
    return {*(state.current for state in graph.states), *(graph.inputs if len(graph.inputs) > 1 else ())}


def _slice_offset(node: Node) -> int | None:
    """Where a slice starts, if it is one run of its input's bytes."""
    assert isinstance(node.op, ops.Slice)
    whole, part = node.inputs[0], node.output
    axis = next((axis for axis, length in enumerate(part.shape) if length != 1), len(part.shape))
    if part.shape[axis + 1 :] != whole.shape[axis + 1 :] or any(step != 1 for step in node.op.steps[axis:]):
        return None
    starts = enumerate(node.op.starts)
    return whole.dtype.itemsize * sum(start * math.prod(whole.shape[axis + 1 :]) for axis, start in starts)


class Aliasing:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.blocks: dict[Tensor, Block] = {}
        pinned = pinned_tensors(graph)
        for tensor in (*graph.inputs, *(state.current for state in graph.states), *graph.producers):
            self.blocks[tensor] = Block(tensor.nbytes, tensor in pinned, {tensor: 0})
        for state in graph.states:
            self._move(state.following, state.current, 0)
        self.views = {node.output for node in graph.nodes if self._try_view(node)}

    @classmethod
    def in_place(cls, graph: Graph, steps: Sequence[Step]) -> Self:
        """The views, and also every result that may overwrite its input."""
        aliasing = cls(graph)
        made = {tensor: index for index, step in enumerate(steps) for tensor in step.node.outputs}
        last_read = {tensor: index for index, step in enumerate(steps) for tensor in step.node.inputs}
        last_read |= dict.fromkeys(graph.results, len(steps))
        for index, step in enumerate(steps):
            if not (step.kernel and step.kernel.in_place(step.node)):
                continue
            for tensor in step.node.activations:
                # Steps by rows may be interleaved, so that their order says nothing about who reads a row last.
                unshared = graph.sole_consumer(tensor) if step.by_rows else last_read[tensor] == index
                others_end = made.get(tensor, -1) if step.by_rows else index - 1
                others = (last_read.get(other, -1) for other in aliasing.blocks[tensor].members if other is not tensor)
                if unshared and max(others, default=-1) <= others_end and aliasing._try_overwrite(tensor, step.node):
                    break
        return aliasing

    def _move(self, tensor: Tensor, anchor: Tensor, offset: int) -> None:
        """Put the block that `tensor` fills at an offset from `anchor`."""
        source, target = self.blocks[tensor], self.blocks[anchor]
        start = target.members[anchor] + offset
        for member, member_offset in source.members.items():
            target.members[member] = start + member_offset
            self.blocks[member] = target

    def _is_movable(self, tensor: Tensor) -> bool:
        block = self.blocks[tensor]
        return block.size == tensor.nbytes and not block.pinned

    def _try_overwrite(self, tensor: Tensor, node: Node) -> bool:
        result = node.output
        alike = (tensor.size, tensor.nbytes, tensor.layout) == (result.size, result.nbytes, result.layout)
        if possible := alike and self._is_movable(tensor) and not self.blocks[result].pinned:
            self._move(tensor, result, 0)
        return possible

    def _try_view(self, node: Node) -> bool:
        if isinstance(node.op, ops.Update):  # the passes have seen to it that nothing needs the old value
            self._move(node.output, node.inputs[0], 0)
        if any(tensor.is_constant for tensor in node.inputs) or self.blocks[node.output].pinned:
            return False
        if isinstance(node.op, ops.Concat):
            return self._try_concat(node, node.op.axis)
        if not isinstance(node.op, ops.Reshape | ops.Slice):
            return False
        offset = _slice_offset(node) if isinstance(node.op, ops.Slice) else 0
        # What outlives the run must not change when state is stored or the next input is written.
        is_stored = any(self.blocks[reader.output].pinned for reader in self._graph.consumers[node.output])
        escapes = self.blocks[node.inputs[0]].pinned and (node.output in self._graph.results or is_stored)
        if offset is None or offset % ALIGNMENT or escapes:
            return False
        self._move(node.output, node.inputs[0], offset)
        return True

    def _try_concat(self, node: Node, axis: int) -> bool:
        parts, whole = node.inputs, node.output
        if (
            math.prod(whole.shape[:axis]) != 1
            or any(part.quantization != whole.quantization or not self._is_movable(part) for part in parts)
            or any(part.nbytes % ALIGNMENT for part in parts[:-1])
            or len({self.blocks[part] for part in parts}) < len(parts)
        ):
            return False
        offset = 0
        for part in parts:
            self._move(part, whole, offset)
            offset += part.nbytes
        return True
