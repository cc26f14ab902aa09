"""Non-maximum suppression in C."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import SYMBOL, Built, Kernel
from tvmicro.machine import library
from tvmicro.machine.expr import Expr, Term, all_of, binary, condition, constant, maximum, minimum, select, variable
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Region
from tvmicro.machine.source import Source
from tvmicro.targets import Target

_CONTENDERS = 8  # in a pass, for the estimate: about the logarithm of the number of boxes
_ZERO = constant(0, "float")


@dataclass(frozen=True)
class Suppression(Kernel):
    family = "suppress"
    work_varies = True

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Suppress | ops.SuppressQueued):
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        picker = _Scanning(node) if isinstance(node.op, ops.Suppress) else _Queueing(node)
        return Built(picker.finish(), tuple(t.value.ravel() for t in node.inputs if t.is_constant), picker.scratch)


class _Picker:
    def __init__(self, node: Node, lists: list[str], scratch: int = 0) -> None:
        inputs = [
            variable(name, "const float *", Region.WEIGHTS if tensor.is_constant else Region.ARENA)
            for name, tensor in zip(("boxes", "scores"), node.inputs, strict=True)
        ]
        activations, constants = (
            [x for x in inputs if x.region is region] for region in (Region.ARENA, Region.WEIGHTS)
        )
        self.code = Source(
            SYMBOL, [*activations, *lists, "int32_t *count", *constants, *(["void *scratch"] if scratch else [])]
        )
        self.boxes, self.scores = inputs
        *self.lists, self._count = self.code.arguments[len(activations) :][: len(lists) + 1]
        self.found, self.scratch, self._most = self.code.let("found", 0), scratch, node.output.size

    def finish(self) -> Function:
        self.code.set(self._count[0], self.found)
        with self.code.each("n", self._most, start=self.found, trips=self._most / 2) as n:
            for results in self.lists:
                self.code.set(results[n], 0)
        return self.code.finish()

    def _append(self, *values: Term) -> None:
        for results, value in zip(self.lists, values, strict=True):
            self.code.set(results[self.found], value)
        self.code.set(self.found, self.found + 1)

    def _corners(self, name: str, boxes: Expr, box: Expr) -> list[Expr]:
        """Top, left, bottom, right."""
        given = self.code.let(f"{name}_box", boxes + box * 4)
        return [
            self.code.let(f"{name}_edge", pick(given[axis], given[axis + 2]))
            for pick in (minimum, maximum)
            for axis in (0, 1)
        ]

    def _overlap(self, a: list[Expr], b: list[Expr]) -> Expr:
        code = self.code
        height, width = (code.let("side", minimum(a[n + 2], b[n + 2]) - maximum(a[n], b[n])) for n in (0, 1))
        shared = code.let("shared", maximum(height, _ZERO) * maximum(width, _ZERO))
        first, second = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
        return code.let("overlap", select(shared > _ZERO, binary("/", shared, first + second - shared), _ZERO))


class _Scanning(_Picker):
    """Each pick is one pass over the scores, so it needs no memory. Only a box that would be the best so far is held
    against the earlier picks."""

    def __init__(self, node: Node) -> None:
        super().__init__(node, ["int32_t *picked", "int32_t *picked_rows", "float *picked_scores"])
        assert isinstance(node.op, ops.Suppress)
        self.op, (batch, self.classes, self.length) = node.op, node.inputs[1].shape
        if self.op.by_row:
            with self.code.each("row", batch * self.classes) as row:
                self._pick(row, 1)
        else:
            self._pick(0, batch * self.classes)

    def _pick(self, first_row: Term, rows: int) -> None:
        """Among these rows, until enough are found or none is left."""
        code, op = self.code, self.op
        most = min(op.count, op.per_row * rows)
        earliest = code.let("earliest", self.found)
        stop = code.let("stop", minimum(self.found + most, op.count))
        # Whatever comes before the last pick has been picked or suppressed.
        last, last_place = code.let("last", constant(math.inf, "float")), code.let("last_place", -1)
        with code.loop(self.found < stop, most):
            best, place = code.let("best", constant(op.least, "float")), code.let("place", -1)
            scores = code.named("own", self.scores + first_row * self.length)
            with code.each("at", rows * self.length) as at:
                score = code.let("score", scores[at])
                with code.when(score > best, min(_CONTENDERS / (rows * self.length), 1)):
                    is_left = code.let(
                        "is_left", condition("||", score < last, all_of(score.equals(last), at > last_place))
                    )
                    self._weigh(is_left, at // self.length + first_row, at % self.length, earliest, most)
                    with code.when(is_left):
                        code.set(best, score)
                        code.set(place, at)
            with code.when(place < 0, 0):
                code.set(stop, self.found)
            with code.otherwise():
                self._append(place % self.length, place // self.length + first_row, best)
                code.set(last, best)
                code.set(last_place, place)

    def _weigh(self, is_left: Expr, row: Expr, box: Expr, earliest: Expr, most: int) -> None:
        """Against the earlier picks of its row."""
        code, op, (picked, rows, _) = self.code, self.op, self.lists
        row = code.named("own_row", row)
        boxes = code.named("image", self.boxes + row // self.classes * (4 * self.length))
        corners, n, rivals = self._corners("own", boxes, box), code.let("n", earliest), code.let("rivals", 0)
        with code.loop(all_of(n < self.found, is_left), most / 2, (n, 1)), code.when(rows[n].equals(row), 1):
            overlap = self._overlap(corners, self._corners("other", boxes, picked[n]))
            code.set(rivals, rivals + 1)
            code.set(is_left, all_of(overlap <= constant(op.overlap, "float"), rivals < op.per_row))


class _Queueing(_Picker):
    """The heap holds the boxes' numbers. Where scores decay, each box also has its own, and the picks it met."""

    def __init__(self, node: Node) -> None:
        assert isinstance(node.op, ops.SuppressQueued)
        self.op, length = node.op, node.inputs[1].size
        super().__init__(node, ["int32_t *picked", "float *picked_scores"], length * (12 if self.op.decay else 4))
        code, self.least, self.depth = self.code, constant(self.op.least, "float"), math.log2(length + 1)
        self.heap, self.size = code.let("heap", code.arguments[-1].cast("int32_t *")), code.let("size", 0)
        self.met = self.heap + length
        self.keys = code.let("keys", (self.met + length).cast("float *")) if self.op.decay else self.scores
        with code.each("candidate", length) as box:
            if self.op.decay:
                code.set(self.keys[box], self.scores[box])
                code.set(self.met[box], 0)
            with code.when(self.scores[box] > self.least):
                self._push(box)
        most = code.let("most", minimum(self.size, self.op.count))
        with code.loop(all_of(self.size > 0, self.found < most), min(length, 4 * self.op.count)):
            self._weigh(self._take())

    def _weigh(self, box: Expr) -> None:
        code, op = self.code, self.op
        corners, is_left = self._corners("own", self.boxes, box), code.let("is_left", 1)
        score, n = code.let("score", self.keys[box]), code.let("n", self.found - 1)
        with code.loop(all_of(n >= (self.met[box] if op.decay else 0), is_left), op.count / 2, (n, -1)):
            overlap = self._overlap(corners, self._corners("other", self.boxes, self.lists[0][n]))
            code.set(is_left, overlap < constant(op.overlap, "float"))
            if op.decay:
                code.set(score, score * library.math("exp", constant(-op.decay, "float") * overlap * overlap))
        with code.when(all_of(is_left, score > self.least)):
            is_unchanged = code.let("is_unchanged", score.equals(self.keys[box])) if op.decay else None
            if op.decay:
                code.set(self.keys[box], score)
                code.set(self.met[box], self.found)
            with code.when(is_unchanged):
                self._append(box, score)
            self._push(box)

    def _push(self, box: Expr) -> None:
        self._rise(self.code.let("end", self.size), box)
        self.code.set(self.size, self.size + 1)

    def _rise(self, hole: Expr, box: Expr) -> None:
        parent = self.heap[(hole - 1) >> 1]
        with self.code.loop(all_of(hole > 0, self.keys[parent] < self.keys[box]), 1):
            self.code.set(self.heap[hole], parent)
            self.code.set(hole, (hole - 1) >> 1)
        self.code.set(self.heap[hole], box)

    def _take(self) -> Expr:
        """The hole at the top sinks to the bottom, and the last entry rises from there."""
        code, heap, size = self.code, self.heap, self.size
        top, hole = code.let("box", heap[0]), code.let("hole", 0)
        code.set(size, size - 1)
        with code.loop(hole * 2 + 1 < size, self.depth):
            child = code.let("child", hole * 2 + 1)
            with code.when(all_of(child + 1 < size, self.keys[heap[child + 1]] >= self.keys[heap[child]])):
                code.set(child, child + 1)
            code.set(heap[hole], heap[child])
            code.set(hole, child)
        self._rise(hole, code.let("last", heap[size]))
        return top
