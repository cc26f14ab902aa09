"""Picking the best of many. Of equal scores the earlier comes first, unless it says otherwise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tvmicro import te
from tvmicro.graph.expressions.operands import Operands
from tvmicro.graph.ir import Array, Node, Tensor
from tvmicro.graph.ops.base import Op, ResultType
from tvmicro.graph.shapes import Shape, require
from tvmicro.graph.types import INDICES, NARROW, NUMBERS
from tvmicro.te import Expr

_INDEX: ResultType = np.dtype(np.int32), None


@dataclass(frozen=True)
class TopK(Op):
    """Results: the `count` largest or smallest values along the last axis, in order, and their indices."""

    count: int
    largest: bool = True

    types: ClassVar = {"topk": [(type_, type_, "int32") for type_ in (*NUMBERS, *INDICES, *NARROW, "uint8")]}
    takes_int16_zero_point = True

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        (data,) = inputs
        return [(*data[:-1], self.count)] * 2 if data and 0 <= self.count <= data[-1] else []

    def result_types(self, inputs: Sequence[Tensor]) -> list[ResultType]:
        return [*super().result_types(inputs), _INDEX]

    def unscaled_inputs(self, node: Node) -> Sequence[Tensor]:
        return node.inputs

    def reference(self, node: Node, data: Array) -> tuple[Array, Array]:
        reversed_order = -data if data.dtype.kind == "f" else ~data
        indices = np.argsort(reversed_order if self.largest else data, kind="stable")[..., : self.count]
        return np.take_along_axis(data, indices, -1), indices

    def kernel(self, operands: Operands) -> tuple[te.Tensor, ...]:
        data = operands.view(0, -1, operands.node.inputs[0].shape[-1])
        rows, length = data.shape
        k, extreme = te.reduce_axis(length), te.max if self.largest else te.min

        def step(time: Expr, last: te.Tensor, place: te.Tensor) -> list[te.Tensor]:
            def is_left(row: Expr) -> Expr:
                is_worse = data[row, k] < last[row] if self.largest else data[row, k] > last[row]
                return is_worse | ((data[row, k] == last[row]) & (k > place[row]))

            def first(row: Expr) -> Expr:
                return te.minimum(te.min(k, axis=k, where=(data[row, k] == best[row]) & is_left(row)), length - 1)

            best = te.compute(rows, lambda row: extreme(data[row, k], axis=k, where=is_left(row)), "best")
            return [best, te.compute(rows, first, "place")]

        start = te.compute(rows, lambda row: extreme(data[row, k], axis=k), "start")
        histories, _ = te.scan(self.count, [start, te.compute(rows, lambda row: -1, "none")], step, 1)
        return tuple(histories)


@dataclass(frozen=True)
class Suppress(Op):
    """Greedy non-maximum suppression. Its kernel is the family `suppress`.

    Inputs: boxes of (batch, n, 4), each two opposite corners, and scores of (batch, classes, n). Each row of scores
    picks at most `per_row` boxes that score above `least`, skipping those whose intersection over union with an
    earlier pick of that row is above `overlap`.

    Results: the box, the row and the score of the first `count` picks, with zeros after them, and their number.
    They stand in the order of their scores, or with `by_row` row by row.
    """

    count: int
    per_row: int
    overlap: float
    least: float = -math.inf
    by_row: bool = False

    types: ClassVar = {"suppress": [("float32", "float32", "int32", "int32", "float32", "int32")]}
    input_count = 2
    is_folded = False

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        boxes, scores = inputs
        fits = len(scores) == 3 and boxes == (*scores[::2], 4) and min(self.count, self.per_row) >= 0
        return [*[(self.count,)] * 3, ()] if fits else []

    def result_types(self, inputs: Sequence[Tensor]) -> list[ResultType]:
        return [_INDEX, _INDEX, (inputs[1].dtype, None), _INDEX]

    def check(self, node: Node) -> None:
        require(math.isfinite(self.overlap) and not math.isnan(self.least), "a threshold is out of range")

    def reference(self, node: Node, boxes: Array, scores: Array) -> tuple[Array, ...]:
        picks = []
        for row, live in enumerate(scores.reshape(-1, scores.shape[2]).copy()):
            own = boxes[row // scores.shape[1]]
            for _ in range(min(self.per_row, self.count)):
                live[~(live > np.float32(self.least))] = -np.inf
                if live[box := int(live.argmax())] == -np.inf:
                    break
                picks.append((box, row, live[box]))
                live[box] = live[_overlaps(own, box) > np.float32(self.overlap)] = -np.inf
        kept = (picks if self.by_row else sorted(picks, key=lambda pick: -pick[2]))[: self.count]
        return *np.array(kept + [(0, 0, 0)] * (self.count - len(kept))).T, np.array(len(kept))


@dataclass(frozen=True)
class SuppressQueued(Op):
    """Non-maximum suppression as LiteRT does it. Its kernel is the family `suppress`.

    Inputs: boxes of (n, 4), and scores of (n). Those above `least` wait in a binary heap, which decides between equal
    ones. The best is dropped if it overlaps a pick by `overlap` or more. Otherwise each pick that it has not met
    multiplies its score by exp(-decay × overlap²), it is picked if that changed nothing, and it queues again.

    Results: the boxes and the scores of the first `count` picks, with zeros after them, and their number.
    """

    count: int
    overlap: float
    least: float = -math.inf
    decay: float = 0.0

    types: ClassVar = {"suppressqueued": [("float32", "float32", "int32", "float32", "int32")]}
    input_count = 2
    is_folded = False

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        boxes, scores = inputs
        return (
            [(self.count,), (self.count,), ()] if len(scores) == 1 and boxes == (*scores, 4) and self.count >= 0 else []
        )

    def result_types(self, inputs: Sequence[Tensor]) -> list[ResultType]:
        return [_INDEX, (inputs[1].dtype, None), _INDEX]

    def check(self, node: Node) -> None:
        is_sound = math.isfinite(self.overlap) and not math.isnan(self.least) and 0 <= self.decay < 1e38
        require(is_sound, "a threshold or the decay is out of range")

    def reference(self, node: Node, boxes: Array, scores: Array) -> tuple[Array, ...]:
        queue, least = _Heap(), np.float32(self.least)
        for box in np.flatnonzero(scores > least).tolist():
            queue.push((scores[box], box, 0))
        picks: list[tuple[int, float]] = []
        most = min(self.count, len(queue))
        while queue and len(picks) < most:
            score, box, met = queue.take()
            overlaps = _overlaps(boxes[[box, *(pick[0] for pick in picks[met:][::-1])]], 0)[1:]
            if (overlaps >= np.float32(self.overlap)).any():
                continue
            weakened, met = math.prod(np.exp(np.float32(-self.decay) * overlaps * overlaps), start=score), len(picks)
            if weakened == score:
                picks.append((box, score))
            if weakened > least:
                queue.push((weakened, box, met))
        return *np.array(picks + [(0, 0)] * (self.count - len(picks))).T, np.array(len(picks))


class _Heap(list[tuple[float, int, int]]):
    """C++'s priority queue as LiteRT's library has it, ordered by each entry's first item alone."""

    def push(self, entry: tuple[float, int, int]) -> None:
        self.append(entry)
        self._rise(len(self) - 1)

    def take(self) -> tuple[float, int, int]:
        top, hole = self[0], 0
        while (child := 2 * hole + 1) < len(self) - 1:
            if child + 1 < len(self) - 1 and self[child + 1][0] >= self[child][0]:
                child += 1
            self[hole], hole = self[child], child
        self[hole] = self[-1]
        self._rise(hole)
        self.pop()
        return top

    def _rise(self, place: int) -> None:
        while place and self[parent := (place - 1) // 2][0] < self[place][0]:
            self[parent], self[place], place = self[place], self[parent], parent


def _overlaps(boxes: Array, index: int) -> Array:
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas = (high - low).prod(1)
    shared = np.maximum(np.minimum(high, high[index]) - np.maximum(low, low[index]), 0).prod(1)
    return np.where(shared > 0, shared / (areas + areas[index] - shared), 0)
