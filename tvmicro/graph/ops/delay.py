"""Rows that are kept from run to run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tvmicro.graph.ir import Array, Node, Tensor
from tvmicro.graph.ops.base import Op, ResultType
from tvmicro.graph.shapes import Shape


def with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


@dataclass(frozen=True)
class Delay(Op):
    """A line of the last rows along `axis`. Each run hands out spans of it, and then adds the new rows.

    Inputs: the new rows, a ring that holds the line, and where in the ring the oldest row is, as one int32 that
    starts at 0. A span is a first row, counted from the oldest, and a number of rows. With several `phases` the ring
    holds that many lines, and the runs take turns at them.
    """

    axis: int
    spans: tuple[tuple[int, int], ...]
    phases: int = 1

    input_count = 3
    state_count = 2
    takes_int16_zero_point = True
    is_folded = False

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        new, ring, position = inputs
        if not 0 <= self.axis < len(ring) or position != (1,) or ring[self.axis] % self.phases:
            return []
        length = ring[self.axis] // self.phases
        fits = len(new) == len(ring) and with_length(new, self.axis, ring[self.axis]) == ring
        fits = fits and new[self.axis] <= length and all(0 <= at < at + n <= length for at, n in self.spans)
        return [with_length(ring, self.axis, count) for _, count in self.spans] if fits else []

    def result_types(self, inputs: Sequence[Tensor]) -> list[ResultType]:
        return [(inputs[0].dtype, inputs[0].quantization)] * len(self.spans)

    def updates(self, node: Node) -> Mapping[Tensor, Tensor]:
        return dict(zip(node.outputs[-2:], node.inputs[-2:], strict=True))

    def reference(self, node: Node, new: Array, ring: Array, position: Array) -> tuple[Array, ...]:
        length, added = ring.shape[self.axis] // self.phases, new.shape[self.axis]
        phase, oldest = divmod(int(position.view(np.uint32)[0]) % ring.shape[self.axis], length)
        places = phase * length + np.roll(np.arange(length), -oldest)
        spans = [ring.take(places[first : first + count], self.axis) for first, count in self.spans]
        following = ring.copy()
        np.moveaxis(following, self.axis, 0)[places[:added]] = np.moveaxis(new, self.axis, 0)
        onward = (phase + 1) * length + oldest if phase + 1 < self.phases else (oldest + added) % length
        return *spans, following, np.array([onward])
