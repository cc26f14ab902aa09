"""What TFLM's Signal library does to int16 samples and frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tvmicro import te
from tvmicro.graph import limits
from tvmicro.graph.arrays.quantized import saturate
from tvmicro.graph.expressions import fixed
from tvmicro.graph.expressions.operands import Operands, widen
from tvmicro.graph.ir import Array, Node, Tensor
from tvmicro.graph.ops.base import Op, ResultType
from tvmicro.graph.shapes import Shape, require
from tvmicro.graph.types import alike
from tvmicro.te import Expr

_MOST_OVERLAPS = 64


@dataclass(frozen=True)
class Taper(Op):
    """Multiplies the last axis by a window, shifts right and saturates."""

    shift: int

    types = alike("taper", 3, "int16")
    input_count = 2
    is_elementwise = True

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        return [inputs[0]] if inputs[0] and inputs[0][-1:] == inputs[1] else []

    def check(self, node: Node) -> None:
        require(0 <= self.shift < 32, f"it shifts by {self.shift}")

    def reference(self, node: Node, samples: Array, window: Array) -> Array:
        return saturate(samples.astype(np.int64) * window >> self.shift, 16)

    def kernel(self, operands: Operands) -> te.Tensor:
        return operands.elementwise(lambda x, w: fixed.saturate(widen(x) * widen(w) >> self.shift, 16).astype("int16"))


@dataclass(frozen=True)
class AutoScale(Op):
    """Results: the samples shifted left as far as their peak allows, and that shift.

    TFLM's peak overflows at a sample of -32768, and so forgets all before it. That is kept.
    """

    types: ClassVar = {"autoscale": [("int16", "int16", "int32")]}

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        return [inputs[0], ()] if len(inputs[0]) == 1 else []

    def result_types(self, inputs: Sequence[Tensor]) -> list[ResultType]:
        return [(inputs[0].dtype, None), (np.dtype(np.int32), None)]

    def reference(self, node: Node, samples: Array) -> tuple[Array, Array]:
        peak = 0
        for value in samples.tolist():
            peak = value if value > peak or value == -32768 else max(peak, -value)
        bits = 15 - peak.bit_length() if peak > 0 else 0
        return samples.astype(np.int64) << bits, np.array(bits)

    def kernel(self, operands: Operands) -> tuple[te.Tensor, ...]:
        x = operands.view(0)
        k, p, q, r = (te.reduce_axis(x.size, name) for name in "kpqr")

        def sample(index: Expr) -> Expr:
            return widen(x[te.clip(index, 0, x.size - 1)])

        # After the last overflow the peak follows the samples for as long as they are negative and rise.
        overflow = te.max(p, axis=p, where=sample(p) == -32768)
        rises = (sample(q - 1) < 0) & (sample(q) > sample(q - 1))
        turn = te.min(q, axis=q, where=(q > overflow) & ~rises)
        later = te.max(abs(sample(r)), axis=r, where=r + 1 >= turn)
        largest = te.max(abs(sample(k)), axis=k)
        peak = te.select(largest < 32768, largest, te.select(turn < x.size, later, sample(te.const(x.size, "int32"))))
        bits = te.compute((), lambda: te.select(peak > 0, fixed.leading_zeros(peak) - 17, 0), "bits")
        return te.compute(x.shape, lambda i: (widen(x[i]) << bits[()]).astype("int16"), "output"), bits


@dataclass(frozen=True)
class Energy(Op):
    """The squared magnitude of each bin of (bins, 2) from `start` up to `stop`. The others give zero."""

    start: int
    stop: int

    types: ClassVar = {"energy": [("int16", "uint32")]}

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        (bins,) = inputs
        return [bins[:1]] if bins[1:] == (2,) and 0 <= self.start <= self.stop <= bins[0] else []

    def result_types(self, inputs: Sequence[Tensor]) -> list[ResultType]:
        return [(np.dtype(np.uint32), None)]

    def reference(self, node: Node, bins: Array) -> Array:
        energies = np.zeros(len(bins), np.int64)
        energies[self.start : self.stop] = np.square(bins[self.start : self.stop].astype(np.int64)).sum(1)
        return energies

    def kernel(self, operands: Operands) -> te.Tensor:
        bins = operands.view(0)

        def element(i: Expr) -> Expr:
            return (widen(bins[i + self.start, 0]) ** 2 + widen(bins[i + self.start, 1]) ** 2).astype("uint32")

        before, after = (
            te.compute(n, lambda i: te.const(0, "uint32")) for n in (self.start, bins.shape[0] - self.stop)
        )
        return te.concatenate([before, te.compute(self.stop - self.start, element), after], name="output")


@dataclass(frozen=True)
class OverlapAdd(Op):
    """Inputs: (rows, frames, size), and the state, (rows, size), with what earlier frames leave.

    The result is (rows, frames × step). int16 saturates after each frame.
    """

    step: int

    types = alike("overlapadd", 3, "float32", "int16")
    input_count = 2
    state_count = 1

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        frames, state = inputs
        if len(frames) != 3 or state != frames[::2] or not 0 < self.step <= frames[2]:
            return []
        limits.require_within(
            min(frames[1], -(-frames[2] // self.step)), _MOST_OVERLAPS, "the number of frames that overlap"
        )
        return [(frames[0], frames[1] * self.step)]

    def reference(self, node: Node, frames: Array, pending: Array) -> tuple[Array, Array]:
        done = []
        for frame in frames.swapaxes(0, 1):
            total = frame + pending if frames.dtype.kind == "f" else saturate(frame.astype(np.int64) + pending, 16)
            done.append(total[:, : self.step])
            pending = np.pad(total[:, self.step :], [(0, 0), (0, self.step)])
        return np.concatenate(done, 1), pending

    def kernel(self, operands: Operands) -> tuple[te.Tensor, ...]:
        frames, pending = operands.view(0), operands.view(1, name="state")
        rows, count, size = frames.shape
        overlaps = min(count, -(-size // self.step))

        def total(row: Expr, time: Expr) -> Expr:
            value = widen(te.select(time < size, pending[row, te.minimum(time, size - 1)], 0))
            for back in reversed(range(overlaps)):
                frame = te.minimum(time // self.step, count - 1) - back
                place = time - frame * self.step
                sample = frames[row, te.maximum(frame, 0), te.clip(place, 0, size - 1)]
                value = value + te.select((frame >= 0) & (place < size), widen(sample), 0)
                value = fixed.saturate(value, 16) if frames.dtype == np.int16 else value
            return value.astype(frames.dtype)

        following = te.compute((rows, size), lambda row, i: total(row, i + count * self.step), "following")
        return te.compute((rows, count * self.step), total, "output"), following


@dataclass(frozen=True)
class Stack(Op):
    """Joins a frame to the `left` before it and the `right` after it, for every `step`-th. The first fills the past.

    Inputs: a frame, and three states: the latest frames, the last stack, and 1 + the number of frames that wait (0 at
    first). Results: the last stack, and whether it is new.
    """

    left: int
    right: int
    step: int

    types: ClassVar = {"stack": [("int16", "int16", "int16", "int32", "int16", "bool")]}
    input_count = 4
    state_count = 3

    @property
    def width(self) -> int:
        return self.left + 1 + self.right

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        stack = (self.width, *inputs[0])
        is_sound = len(inputs[0]) == 1 and min(self.left, self.right) >= 0 and 0 < self.step <= self.width
        return [stack, ()] if is_sound and list(inputs[1:]) == [stack, stack, ()] else []

    def result_types(self, inputs: Sequence[Tensor]) -> list[ResultType]:
        return [(inputs[0].dtype, None), (np.dtype(np.bool), None)]

    def reference(self, node: Node, frame: Array, latest: Array, last: Array, count: Array) -> tuple[Array, ...]:
        latest = np.vstack([latest[1:], frame]) if count else np.tile(frame, (len(latest), 1))
        waiting = int(count) or self.left + 1
        is_new = waiting >= len(latest)
        stack = latest if is_new else last
        return stack, np.array(is_new), latest, stack, np.array(waiting + 1 - (self.step if is_new else 0))

    def kernel(self, operands: Operands) -> tuple[te.Tensor, ...]:
        frame, latest, last, count = (operands.view(index) for index in range(4))
        waiting = te.select(count[()] == 0, self.left + 1, count[()])
        is_new = waiting >= self.width

        def moved(age: Expr, c: Expr) -> Expr:
            is_older = (count[()] != 0) & (age < self.width - 1)
            return te.select(is_older, latest[te.minimum(age + 1, self.width - 1), c], frame[c])

        following = te.compute(latest.shape, moved, "latest")
        stack = te.compute(latest.shape, lambda age, c: te.select(is_new, following[age, c], last[age, c]), "output")
        kept = te.compute(latest.shape, lambda age, c: stack[age, c], "kept")
        left_over = te.compute((), lambda: waiting + 1 - te.select(is_new, self.step, 0), "count")
        return stack, te.compute((), lambda: is_new, "is_new"), following, kept, left_over
