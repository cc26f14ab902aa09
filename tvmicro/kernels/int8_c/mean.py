"""The mean over neighbouring axes, such as an image's height and width."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Node
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.fixed_point import mean_scaling
from tvmicro.kernels.int8_c.common import LANES, LaneSums, Portable, lanes_at, packed
from tvmicro.kernels.nodes import mean_shape
from tvmicro.machine.expr import Expr, minimum
from tvmicro.targets import Target


@dataclass(frozen=True)
class PortableMean(Kernel):
    family = "mean_c"

    lanes: int  # channels in a word or, if there is only one, its elements
    unroll: int

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if shape := mean_shape(node):
            _, count, channels = shape
            for lanes in (1, LANES) if (count if channels == 1 else channels) % LANES == 0 else (1,):
                loads = count // lanes if channels == 1 else count
                yield from (cls(lanes, unroll) for unroll in range(1, 9) if loads % unroll == 0)

    @property
    def name(self) -> str:
        return f"{self.family}_{self.lanes}x{self.unroll}"

    def build(self, node: Node, target: Target) -> Built:
        shape, (multiplier, shift), is_packed = mean_shape(node), mean_scaling(node), self.lanes > 1
        assert shape
        batches, count, channels = shape
        start = -count * (node.inputs[0].zero_point + (128 if is_packed else 0))
        code = Portable(target, ["const int8_t *in", "int8_t *out"])
        data, out = code.arguments
        with code.each("batch", batches) as batch, code.each("c", channels, self.lanes) as c:
            sums = [code.let(f"sum{lane}", start) for lane in range(min(self.lanes, channels))]
            first = data + (batch * (count * channels) + c)
            if channels < self.lanes:
                self._add_up(code, sums * LANES, first, count // LANES, LANES)
            else:
                self._add_up(code, sums, first, count, channels)
            for total in sums:
                code.rescale(total, multiplier, shift, shift)
                code.set(total, total + node.output.zero_point)
                code.clamp(total, -128, 127)
            code.set(*((lanes_at(out), packed(sums)) if len(sums) > 1 else (out[0], sums[0].cast("int8_t"))))
            code.set(out, out + len(sums))
        return code.built(has_lanes=is_packed)

    def _add_up(self, code: Portable, sums: list[Expr], data: Expr, count: int, pitch: int) -> None:
        run = LaneSums.CAPACITY - LaneSums.CAPACITY % self.unroll if self.lanes > 1 else count
        with code.each("first", count, run) as first:
            end, trips = code.named("end", minimum(first + run, count)), count / self.unroll / -(-count // run)
            lanes = LaneSums(code) if self.lanes > 1 else None
            with code.each("i", end, self.unroll, start=first, trips=trips) as i:
                values = code.let("values", data + i * pitch)
                for offset in range(0, self.unroll * pitch, pitch):
                    if lanes:
                        lanes.add(values + offset)
                    else:
                        code.set(sums[0], sums[0] + values[offset])
            if lanes:
                for lane, total in enumerate(sums):
                    code.set(total, total + lanes[lane])
