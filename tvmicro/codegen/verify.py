"""Proves a memory plan by running it on names instead of values. It trusts nothing of the planner's reasoning."""

from collections.abc import Iterable, Sequence

import numpy as np

from tvmicro.codegen.memory import MemoryPlan
from tvmicro.codegen.steps import Step, StepCall
from tvmicro.errors import Error
from tvmicro.graph import Array, Graph, Node, Tensor, ops

_GARBAGE = -1


class PlanError(Error):
    def __init__(self, problem: str) -> None:
        super().__init__(f"the memory plan is unsound: {problem}. This is a bug in tvmicro; please report it.")


class _Arena:
    """Each byte holds the name of the value that was last written to it."""

    def __init__(self, memory: MemoryPlan) -> None:
        self._memory = memory
        self.bytes = np.full(memory.size, _GARBAGE)
        self._names: dict[Tensor, Array] = {}
        self._count = 0

    def name(self, tensor: Tensor) -> None:
        self._names[tensor] = np.arange(self._count, self._count + tensor.nbytes)
        self._count += tensor.nbytes

    def name_view(self, node: Node) -> None:
        parts = [self._names[tensor].reshape(*tensor.shape, tensor.dtype.itemsize) for tensor in node.inputs]
        view = np.concatenate(parts, node.op.axis) if isinstance(node.op, ops.Concat) else parts[0]
        if isinstance(node.op, ops.Slice):
            axes = zip(node.op.starts, node.op.steps, node.output.shape, strict=True)
            view = view[np.ix_(*(start + step * np.arange(length) for start, step, length in axes))]
        self._names[node.output] = view.ravel()

    def pieces(self, tensor: Tensor, rows: Iterable[int] | None = None) -> list[tuple[slice, Array]]:
        """Where the rows, or the whole dense tensor, lie and what they should hold."""
        offsets, names = self._memory.rows[tensor], self._names[tensor]
        if rows is None:
            starts, length = [(offsets[0], 0)], len(names)
        else:
            length = len(names) // len(offsets)
            starts = [(offsets[row], row * length) for row in rows]
        if any(at < 0 or at + length > len(self.bytes) or at % np.gcd(length, 4) for at, _ in starts):
            raise PlanError(f"{tensor.name!r} is misaligned or outside the arena")
        return [(slice(at, at + length), names[start : start + length]) for at, start in starts]

    def write(self, tensor: Tensor, rows: Iterable[int] | None = None) -> None:
        for place, names in self.pieces(tensor, rows):
            self.bytes[place] = names

    def expect(self, tensor: Tensor, rows: Iterable[int] | None = None) -> None:
        if not all(np.array_equal(self.bytes[place], names) for place, names in self.pieces(tensor, rows)):
            raise PlanError(f"{tensor.name!r} is overwritten while it is still needed, or read before it is written")


def _rows_tapped(step: Step, operand: int, call: StepCall) -> list[int]:
    window, height = step.window(operand), step.node.activations[operand].shape[1]
    image, first = divmod(call.first, step.height)
    tops = (row * window.stride[0] - window.before[0] for row in range(first, first + call.rows))
    taps = {top + tap * window.dilation[0] for top in tops for tap in range(window.size[0])}
    return [image * height + row for row in taps if 0 <= row < height]


def _run(arena: _Arena, memory: MemoryPlan, step: Step, call: StepCall) -> None:
    assert step.kernel
    node = step.node
    written = range(call.first, call.first + call.rows) if step.by_rows else None
    reads = [(t, _rows_tapped(step, i, call) if step.by_rows else None) for i, t in enumerate(node.activations)]
    for read in reads:
        arena.expect(*read)
    for tensor in node.outputs:
        arena.write(tensor, written)
    if step.cost.scratch:
        scratch = memory.scratch[call.step]
        if scratch + step.cost.scratch > memory.size:
            raise PlanError("a scratch buffer is outside the arena")
        arena.bytes[scratch : scratch + step.cost.scratch] = _GARBAGE
    for tensor in node.outputs:
        arena.expect(tensor, written)
    for tensor, rows in reads:
        same_place = tensor.nbytes == node.output.nbytes and memory.offset(tensor) == memory.offset(node.output)
        same_place &= not step.by_rows or memory.rows[tensor] == memory.rows[node.output]
        if not (same_place and step.kernel.in_place(node)):
            arena.expect(tensor, rows)


def verify(graph: Graph, steps: Sequence[Step], calls: Sequence[StepCall], memory: MemoryPlan) -> None:
    arena = _Arena(memory)
    given = (*graph.inputs, *(state.current for state in graph.states))
    for tensor in given:
        arena.name(tensor)
        arena.write(tensor)
    for tensor in given:
        arena.expect(tensor)
    for step in steps:
        if step.kernel is None:
            arena.name_view(step.node)
        else:
            for tensor in step.node.outputs:
                arena.name(tensor)
    for call in calls:
        if steps[call.step].kernel:
            _run(arena, memory, steps[call.step], call)
    for tensor in graph.results:
        arena.expect(tensor)
    for state in graph.states:
        if memory.offset(state.following) != memory.offset(state.current):
            raise PlanError(f"the next run would not find {state.current.name!r}")
