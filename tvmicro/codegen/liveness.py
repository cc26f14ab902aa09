"""When each piece of memory is in use.

The unit is a cell: a run of bytes that no tensor, and no row of one that is used by rows, divides.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from tvmicro.codegen.aliasing import Aliasing, Block
from tvmicro.codegen.control import Mark
from tvmicro.codegen.steps import Step, StepCall, row_count
from tvmicro.graph import Array, Graph, Tensor

_Use = tuple[int, int, int]  # a time, and the start and the end of a span of cells
_MOST_PIECES = 8192  # packing takes time with their square


@dataclass(frozen=True)
class CellRun:
    """The cells of one block. Those of a loose block are rows, each of which may lie anywhere."""

    block: Block
    cells: slice
    starts: Array
    loose: bool


class Liveness:
    def __init__(self, graph: Graph, steps: Sequence[Step]) -> None:
        self.graph, self.steps = graph, steps
        self.by_rows = {tensor for step in steps if step.by_rows for tensor in step.operands}
        self.grain = 1 + sum(map(row_count, self.by_rows)) // _MOST_PIECES
        """How many rows are scheduled and placed as one."""
        dense = {tensor for step in steps if not step.by_rows for tensor in step.operands}
        dense |= {*graph.inputs, *graph.results, *(state.current for state in graph.states)}

        self.runs: list[CellRun] = []
        self._row_cells: dict[Tensor, list[int]] = {}
        sizes: list[int] = []
        for block in dict.fromkeys(Aliasing.in_place(graph, steps).blocks.values()):
            edges = {tensor: offset + self._row_edges(tensor) for tensor, offset in block.members.items()}
            cuts = np.array(sorted({cut for at in edges.values() for cut in at.tolist()}))
            self._row_cells |= {tensor: (len(sizes) + cuts.searchsorted(at)).tolist() for tensor, at in edges.items()}
            cells = slice(len(sizes), len(sizes) + len(cuts) - 1)
            self.runs.append(CellRun(block, cells, cuts[:-1], dense.isdisjoint(block.members)))
            sizes += np.diff(cuts).tolist()
        self.sizes = np.array(sizes, np.int64)

        calls = [
            (i, StepCall(i, n * step.height, step.height)) for i, step in enumerate(steps) for n in range(step.images)
        ]
        self._first_step, self._last_step = self._spans(calls, len(steps))
        self.held = self._live(self._first_step + 1, self._last_step, self.sizes, len(steps) + 1)
        """The bytes that are live just before each step, and after the last."""

    def _row_edges(self, tensor: Tensor) -> Array:
        if tensor in self.by_rows:
            return np.arange(row_count(tensor) + 1) * tensor.strides[2]
        return np.array([0, tensor.nbytes])

    def _whole(self, tensor: Tensor, time: int) -> _Use:
        return time, self._row_cells[tensor][0], self._row_cells[tensor][-1]

    def _uses(self, timed_calls: Iterable[tuple[int, StepCall]]) -> Iterator[_Use]:
        for time, (index, first, rows) in timed_calls:
            step = self.steps[index]
            if step.by_rows:
                edges = self._row_cells[step.operands[-1]]
                yield time, edges[first], edges[first + rows]
                for operand, tensor in enumerate(step.node.activations):
                    edges, read = self._row_cells[tensor], step.rows_read(operand, first, rows)
                    yield time, edges[read.start], edges[read.stop]
            elif step.kernel or isinstance(step.node.op, Mark):
                yield from (self._whole(tensor, time) for tensor in step.operands)

    def _spans(self, timed_calls: Iterable[tuple[int, StepCall]], end: int) -> tuple[Array, Array]:
        """When each cell is first and last in use. Inputs are from -1 on, and results until `end`."""
        uses = [*(self._whole(tensor, -1) for tensor in self.graph.inputs), *self._uses(timed_calls)]
        uses += [self._whole(tensor, end) for tensor in self.graph.results]
        uses += [(time, r.cells.start, r.cells.stop) for r in self.runs if r.block.pinned for time in (-1, end)]
        return self._first_and_last(uses, slice(0, len(self.sizes)))

    @staticmethod
    def _first_and_last(uses: Sequence[_Use], within: slice) -> tuple[Array, Array]:
        """Both are -1 for a cell that is never used."""
        times, starts, stops = np.fromiter(chain.from_iterable(uses), np.int64).reshape(-1, 3).T
        counts = (stops - starts).clip(min=0)
        cells = np.arange(counts.sum()) + np.repeat(starts - within.start - (counts.cumsum() - counts), counts)
        times, last = np.repeat(times, counts), np.full(within.stop - within.start, -1)
        np.maximum.at(last, cells, times)
        first = last.copy()
        np.minimum.at(first, cells, times)
        return first, last

    @staticmethod
    def _live(first: Array, last: Array, sizes: Array, length: int) -> Array:
        changes = np.zeros(length + 1, np.int64)
        np.add.at(changes, first, sizes)
        np.add.at(changes, last + 1, -sizes)
        return changes.cumsum()[:length]

    def lifetimes(self, calls: Sequence[StepCall]) -> tuple[Array, Array]:
        """For the whole model's calls, the first and last during which each cell is in use."""
        return self._spans(enumerate(calls), len(calls))

    def _operands(self, group: range) -> list[Tensor]:
        return [tensor for index in group for tensor in self.steps[index].operands]

    def _turnover(self, group: range) -> tuple[slice, Array, Array]:
        """The cells among which some neighbouring steps work, and which of them are born, and die, in those steps."""
        edges = [self._row_cells[tensor] for tensor in self._operands(group)]
        within = slice(min(row[0] for row in edges), max(row[-1] for row in edges))
        first, last = self._first_step[within], self._last_step[within]
        return within, (first >= group.start) & (first < group.stop), (last >= group.start) & (last < group.stop)

    def pattern(self, group: range) -> Hashable:
        """Equal for groups that differ only in their place in the model, as its repeated blocks do."""
        (within, born, dying), operands = self._turnover(group), self._operands(group)
        return (
            *(self.steps[index].geometry for index in group),
            *((operands.index(t), t.nbytes, self._row_cells[t][0] - within.start) for t in operands),
            *(array.tobytes() for array in (self.sizes[within], born, dying)),
        )

    def growth(self, group: range, calls: Sequence[StepCall]) -> int:
        """The most that the calls of some neighbouring steps add to the bytes that are `held` before them."""
        uses = list(self._uses(enumerate(calls)))
        within, born, dying = self._turnover(group)
        (first, last), sizes = self._first_and_last(uses, within), self.sizes[within]
        changes = np.zeros(len(calls) + 1, np.int64)
        np.add.at(changes, first[born], sizes[born])
        np.add.at(changes, last[dying] + 1, -sizes[dying])
        return int(changes.cumsum().max())
