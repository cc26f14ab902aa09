"""Operators that both formats have and the graph lacks, built from those that it has."""

import math
from collections.abc import Sequence

from tvmicro.frontends.assembler import Assembler
from tvmicro.graph import Tensor, ops


def tile(graph: Assembler, data: Tensor, counts: Sequence[int]) -> Tensor:
    for axis, count in zip(range(len(data.shape)), counts, strict=True):
        shape = data.shape
        if count != 1:
            outer, inner = math.prod(shape[:axis]), math.prod(shape[axis:])
            copies = graph.broadcast(graph.reshape(data, (outer, 1, inner)), (outer, count, inner))
            data = graph.reshape(copies, (*shape[:axis], count * shape[axis], *shape[axis + 1 :]))
    return data


def paste(graph: Assembler, data: Tensor, patch: Tensor, box: Sequence[range]) -> Tensor:
    """`data` with `patch` in the box that these ranges span along its first axes."""
    for axis in reversed(range(len(box))):
        slab = dict(enumerate(box[:axis]))
        before = graph.slice(data, slab | {axis: range(box[axis].start)})
        after = graph.slice(data, slab | {axis: range(box[axis].stop, data.shape[axis])})
        patch = graph.concat([before, patch, after], axis)
    return patch


def cumulative_sum(graph: Assembler, data: Tensor, axis: int, *, exclusive: bool, reverse: bool) -> Tensor:
    """Each pass doubles the number of terms in every sum."""
    length, rank = data.shape[axis], len(data.shape)

    def shifted(values: Tensor, distance: int) -> Tensor:
        none, some = (0,) * rank, tuple(distance if other == axis else 0 for other in range(rank))
        kept = graph.slice(values, {axis: range(distance, length) if reverse else range(length - distance)})
        return graph.emit(ops.Pad(none, some) if reverse else ops.Pad(some, none), [kept])

    sums = shifted(data, 1) if exclusive else data
    for power in range((length - 1).bit_length()):
        sums = graph.emit(ops.Binary("add"), [sums, shifted(sums, 1 << power)])
    return sums
