"""Proves a memory plan by running it on names instead of values. It trusts nothing of the planner's reasoning."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tvmicro.codegen.control import End, Mark, Repeat, When
from tvmicro.codegen.memory import MemoryPlan
from tvmicro.codegen.steps import Step, StepCall
from tvmicro.errors import Error
from tvmicro.graph import Graph, Node, Tensor, ops


class PlanError(Error):
    def __init__(self, problem: str) -> None:
        super().__init__(f"the memory plan is unsound: {problem}. This is a bug in tvmicro; please report it.")


class _Run(NamedTuple):
    """Bytes with consecutive names."""

    name: int
    length: int


def _cut(runs: Sequence[_Run], start: int, length: int) -> list[_Run]:
    part = []
    for run in runs:
        if (size := min(start + length, run.length) - max(start, 0)) > 0:
            part.append(_Run(run.name + max(start, 0), size))
        start -= run.length
    return part


def _view_start(node: Node) -> int | None:
    """Where the view starts among its inputs' bytes, laid end to end. None if it is not one run of them."""
    whole, part = node.inputs[0], node.output
    if isinstance(node.op, ops.Concat):
        return 0 if math.prod(part.shape[: node.op.axis]) == 1 else None
    if not isinstance(node.op, ops.Slice) or not part.size:
        return 0
    axes = list(zip(node.op.starts, node.op.steps, part.shape, strict=True))
    ends = [[start, start + step * (length - 1)] for start, step, length in axes]
    first, last = np.ravel_multi_index(ends, whole.shape).tolist() if axes else (0, 0)
    is_run = all(start <= end for start, end in ends) and last - first + 1 == part.size
    return first * whole.dtype.itemsize if is_run else None


class _Arena:
    """Each byte holds the name of the value that was last written to it. The work does not grow with their number."""

    def __init__(self, memory: MemoryPlan) -> None:
        self._memory = memory
        self._starts = [0]
        self._shifts: list[int | None] = [None]  # from each start on, a byte's name less its offset; None is garbage
        self._names: dict[Tensor, list[_Run]] = {}
        self._count = 0

    def name(self, tensor: Tensor) -> None:
        self._names[tensor] = [_Run(self._count, tensor.nbytes)]
        self._count += tensor.nbytes

    def name_view(self, node: Node) -> None:
        if (start := _view_start(node)) is None:
            raise PlanError(f"{node.output.name!r} is no view of its inputs")
        runs = [run for tensor in node.inputs for run in self._names[tensor]]
        self._names[node.output] = _cut(runs, start, node.output.nbytes)

    def _pieces(self, tensor: Tensor, rows: Iterable[int] | None) -> Iterator[tuple[int, _Run]]:
        """Where the rows, or the whole dense tensor, lie and what they should hold."""
        offsets = self._memory.rows[tensor]
        length = tensor.nbytes if rows is None else tensor.nbytes // len(offsets)
        for row in [0] if rows is None else rows:
            at = offsets[row]
            if at < 0 or at + length > self._memory.size or at % math.gcd(length, 4):
                raise PlanError(f"{tensor.name!r} is misaligned or outside the arena")
            for run in _cut(self._names[tensor], row * length, length):
                yield at, run
                at += run.length

    def fill(self, at: int, length: int, shift: int | None = None) -> None:
        covered = slice(bisect_left(self._starts, at), bisect_right(self._starts, at + length))
        self._shifts[covered] = shift, self._shifts[covered.stop - 1]
        self._starts[covered] = at, at + length

    def write(self, tensor: Tensor, rows: Iterable[int] | None = None) -> None:
        for at, run in self._pieces(tensor, rows):
            self.fill(at, run.length, run.name - at)

    def expect(self, tensor: Tensor, rows: Iterable[int] | None = None) -> None:
        for at, run in self._pieces(tensor, rows):
            held = self._shifts[bisect_right(self._starts, at) - 1 : bisect_left(self._starts, at + run.length)]
            if set(held) != {run.name - at}:
                raise PlanError(f"{tensor.name!r} is overwritten while it is needed, or read before it is written")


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
    reads += [(step.held.copy, None)] if step.held else []
    for read in reads:
        arena.expect(*read)
    for tensor in node.outputs:
        arena.write(tensor, written)
    if step.cost.scratch:
        scratch = memory.scratch[call.step]
        if scratch + step.cost.scratch > memory.size:
            raise PlanError("a scratch buffer is outside the arena")
        arena.fill(scratch, step.cost.scratch)
    for tensor in node.outputs:
        arena.expect(tensor, written)
    updated = {old for new, old in node.op.updates(node).items() if memory.offset(new) == memory.offset(old)}
    for tensor, rows in (read for read in reads if read[0] not in updated):
        same_place = tensor.nbytes == node.output.nbytes and memory.offset(tensor) == memory.offset(node.output)
        same_place &= not step.by_rows or memory.rows[tensor] == memory.rows[node.output]
        if not (same_place and step.kernel.in_place(node)):
            arena.expect(tensor, rows)


def _replay(arena: _Arena, memory: MemoryPlan, steps: Sequence[Step], calls: Sequence[StepCall]) -> None:
    """Both sides of a branch run, one after the other. A loop runs twice, since later trips are like the second."""
    begun: list[int] = []
    for time, call in enumerate(calls):
        node = steps[call.step].node
        if steps[call.step].kernel:
            _run(arena, memory, steps[call.step], call)
        elif isinstance(node.op, Repeat | When):
            begun.append(time)
            for tensor in node.inputs:
                arena.expect(tensor)
        elif isinstance(node.op, End):
            start = begun.pop()
            if isinstance((repeat := steps[calls[start].step].node).op, Repeat):
                for current, following in zip(repeat.inputs, node.inputs, strict=False):
                    arena.expect(following)
                    if memory.offset(following) != memory.offset(current):
                        raise PlanError(f"the next trip would not find {current.name!r}")
                    arena.write(current)
                for again in calls[start + 1 : time]:
                    if steps[again.step].kernel:
                        _run(arena, memory, steps[again.step], again)


def verify(graph: Graph, steps: Sequence[Step], calls: Sequence[StepCall], memory: MemoryPlan) -> None:
    arena = _Arena(memory)
    given = (*graph.inputs, *(state.current for state in graph.states))
    for tensor in given:
        arena.name(tensor)
        arena.write(tensor)
    for tensor in given:
        arena.expect(tensor)
    for step in steps:
        if step.kernel:
            for tensor in step.node.outputs:
                arena.name(tensor)
        elif not isinstance(step.node.op, Mark):
            arena.name_view(step.node)
    _replay(arena, memory, steps, calls)
    for tensor in graph.results:
        arena.expect(tensor)
    for state in graph.states:
        if memory.offset(state.following) != memory.offset(state.current):
            raise PlanError(f"the next run would not find {state.current.name!r}")
