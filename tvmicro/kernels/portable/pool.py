"""Maximum and average pooling, four channels to a word where they allow it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Code, Cost, RowKernel
from tvmicro.kernels.fixed_point import stored_range
from tvmicro.kernels.nodes import is_all_int8
from tvmicro.kernels.portable.common import helpers, slowdown
from tvmicro.kernels.source import c_source
from tvmicro.targets import Feature, Target

_LANE_CAPACITY = 257  # bytes that a 16-bit sum holds
_MAX_UNROLLED = 16


@dataclass(frozen=True)
class PortablePool(RowKernel):
    family = "pool_c"

    lanes: int
    unroll: bool  # the taps of one row of the window, and of a small window all

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Pool) and is_all_int8(node):
            size = node.op.window.size
            packs = node.output.shape[3] % 4 == 0 and (node.op.kind == "max_pool" or math.prod(size) <= _LANE_CAPACITY)
            for lanes in (1, 4) if packs else (1,):
                yield from (cls(lanes, unroll) for unroll in (False, True) if not unroll or size[1] <= _MAX_UNROLLED)

    @property
    def name(self) -> str:
        return f"{self.family}_{self.lanes}{'_unrolled' * self.unroll}"

    def _unrolls_rows(self, window: ops.Window) -> bool:
        return self.unroll and math.prod(window.size) <= _MAX_UNROLLED

    def cost(self, node: Node, target: Target) -> Cost:
        assert isinstance(node.op, ops.Pool)
        window, is_max = node.op.window, node.op.kind == "max_pool"
        packed = (3.5 if target.has(Feature.DSP) else 13) if is_max else 7
        tap = (packed if self.lanes > 1 else 4.5 if is_max else 2.5) + 4 * (not self.unroll) + 2 * any(window.after)
        row = window.size[1] * tap + 8 * (not self._unrolls_rows(window))
        output = (window.size[0] * row + 8) / self.lanes + 12 * (not is_max)
        copies = math.prod(window.size) if self._unrolls_rows(window) else window.size[1] if self.unroll else 1
        return Cost(node.output.size * output * slowdown(target), int(250 + copies * tap * 4), call_cycles=40)

    def generate(self, node: Node, target: Target) -> Code:
        assert isinstance(node.op, ops.Pool)
        result, window = node.output, node.op.window
        low, high = stored_range(node.op.clamp, result.dtype, result.scale, result.zero_point)
        text = c_source(
            "portable/pool",
            kernel=self,
            unroll_rows=self._unrolls_rows(window),
            is_max=node.op.kind == "max_pool",
            window=window,
            data=node.inputs[0],
            result=result,
            low=low,
            high=high,
        )
        return Code(text, helpers=helpers("lanes") if self.lanes > 1 else ())
