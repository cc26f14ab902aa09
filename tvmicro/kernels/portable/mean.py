"""The mean over neighbouring axes, such as an image's height and width."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Node
from tvmicro.kernels.base import Code, Cost, Kernel
from tvmicro.kernels.fixed_point import mean_scaling
from tvmicro.kernels.nodes import mean_shape
from tvmicro.kernels.portable.common import helpers, rescale_cycles, slowdown
from tvmicro.kernels.source import c_source
from tvmicro.targets import Target

_RUN = 256  # values that are summed in 16 bits


@dataclass(frozen=True)
class PortableMean(Kernel):
    family = "mean_c"

    lanes: int
    unroll: int

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if shape := mean_shape(node):
            for lanes in (1, 4) if shape[2] % 4 == 0 else (1,):
                yield from (cls(lanes, unroll) for unroll in range(1, 9) if shape[1] % unroll == 0)

    @property
    def name(self) -> str:
        return f"{self.family}_{self.lanes}x{self.unroll}"

    def cost(self, node: Node, target: Target) -> Cost:
        step = 7 if self.lanes > 1 else 2.5
        summing = node.inputs[0].size * (step + 5 / self.unroll) / self.lanes * slowdown(target)
        return Cost(
            summing + node.output.size * rescale_cycles(target) / 2, int(120 + 60 * self.lanes + 4 * step * self.unroll)
        )

    def generate(self, node: Node, target: Target) -> Code:
        shape = mean_shape(node)
        assert shape
        (data,), (batches, count, channels) = node.inputs, shape
        multiplier, shift = mean_scaling(node)
        text = c_source(
            "portable/mean",
            kernel=self,
            batches=batches,
            count=count,
            channels=channels,
            run=_RUN - _RUN % self.unroll if self.lanes > 1 else count,
            start=-count * (data.zero_point + 128 * (self.lanes > 1)),
            multiplier=multiplier,
            shift=shift,
            zero_point=node.output.zero_point,
        )
        return Code(text, helpers=helpers("rescale", "lanes") if self.lanes > 1 else helpers("rescale"))
