"""The static memory plan: where every tensor, row and scratch buffer lies in the arena."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tvmicro.codegen.aliasing import alignment_of
from tvmicro.codegen.liveness import CellRun, Liveness
from tvmicro.codegen.packing import Shape, pack
from tvmicro.codegen.schedule import CallSchedule, scratch_places
from tvmicro.codegen.steps import row_count
from tvmicro.graph import Array, Tensor

ARENA_ALIGNMENT = 16


@dataclass(frozen=True)
class Region:
    """Bytes in use from one call to another, both included. No tensor means scratch."""

    tensor: Tensor | None
    offset: int
    size: int
    first: int
    last: int


@dataclass(frozen=True)
class MemoryPlan:
    size: int
    rows: Mapping[Tensor, tuple[int, ...]]  # a tensor that no kernel uses by rows has the one offset
    scratch: Mapping[int, int]  # by step
    regions: tuple[Region, ...]

    def offset(self, tensor: Tensor) -> int:
        return self.rows[tensor][0]


def _shapes(run: CellRun, sizes: Array, first: Array, last: Array, grain: int) -> list[Shape]:
    """One shape for a block or, where its rows come and go one by one and are free to scatter, one for each grain."""
    cells = np.column_stack([run.starts, run.starts + sizes[run.cells], first[run.cells], last[run.cells]])
    if not len(cells):
        return []
    alignment = max(alignment_of(tensor.dtype) for tensor in run.block.members)
    changes = np.flatnonzero(np.append(True, (cells[1:, 2:] != cells[:-1, 2:]).any(axis=1)))
    if run.loose and len(changes) > 1:
        (starts, ends, born, dying), cuts = cells.T, np.arange(0, len(cells), grain)
        lengths = np.add.reduceat(ends - starts, cuts)
        # A row that nothing uses, at time -1, lives as long as those beside it.
        dying = np.maximum.reduceat(dying, cuts)
        born = np.minimum(np.minimum.reduceat(np.where(cells[:, 3] < 0, dying.max(), born), cuts), dying)
        pieces = np.column_stack([np.zeros_like(lengths), lengths, born, dying])
        return [Shape(piece[None], alignment, True) for piece in pieces]
    merged = cells[changes]
    merged[:, 1] = np.append(merged[1:, 0], cells[-1, 1])
    return [Shape(merged, alignment)]


def plan_memory(liveness: Liveness, schedule: CallSchedule) -> MemoryPlan:
    first, last = liveness.lifetimes(schedule.calls)
    blocks = [(run, _shapes(run, liveness.sizes, first, last, liveness.grain)) for run in liveness.runs]
    scratches, time = {}, 0
    for group in schedule.groups:
        if group.scratch:
            rectangle = [0, group.scratch, time, time + len(group.calls) - 1]
            scratches[group.steps] = Shape(np.array([rectangle]), ARENA_ALIGNMENT)
        time += len(group.calls)

    offsets, size = pack([*(shape for _, shapes in blocks for shape in shapes), *scratches.values()], schedule.peak)

    rows: dict[Tensor, tuple[int, ...]] = {}
    for run, shapes in blocks:
        starts = [offsets[shape] for shape in shapes] or [0]
        for tensor, offset in run.block.members.items():
            if len(shapes) > 1:
                places = (divmod(row, liveness.grain) for row in range(row_count(tensor)))
                rows[tensor] = tuple(starts[piece] + row * tensor.strides[2] for piece, row in places)
            elif tensor in liveness.by_rows:
                rows[tensor] = tuple(starts[0] + offset + row * tensor.strides[2] for row in range(row_count(tensor)))
            else:
                rows[tensor] = (starts[0] + offset,)
    owned: list[tuple[Tensor | None, Shape]] = [(None, shape) for shape in scratches.values()]
    owned += [(next(iter(run.block.members)), shape) for run, shapes in blocks for shape in shapes]
    return MemoryPlan(
        size=max(-(-size // ARENA_ALIGNMENT), 1) * ARENA_ALIGNMENT,
        rows=rows,
        scratch={
            step: offsets[shape] + place
            for steps, shape in scratches.items()
            for step, place in zip(steps, scratch_places([liveness.steps[at].cost for at in steps]), strict=True)
        },
        regions=tuple(
            Region(tensor, offsets[shape] + start, end - start, born, dies)
            for tensor, shape in owned
            for start, end, born, dies in shape.rectangles.tolist()
        ),
    )
