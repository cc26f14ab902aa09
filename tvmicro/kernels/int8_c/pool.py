"""Maximum and average pooling, of int8 or int16, a word of channels at a time where they allow it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import PADDING_ROW, Built, RowKernel
from tvmicro.kernels.fixed_point import stored_range
from tvmicro.kernels.int8_c import common
from tvmicro.kernels.int8_c.common import LANES, LaneSums, Portable, in_every_lane, lanes_at, larger_lanes
from tvmicro.kernels.int8_c.windows import Taps
from tvmicro.kernels.nodes import is_all_int8, is_quantized
from tvmicro.kernels.source import ROW_PARAMETERS
from tvmicro.machine.expr import Expr, Term, binary, expr, maximum, select
from tvmicro.targets import Target

_MAX_UNROLLED = 16


@dataclass(frozen=True)
class PortablePool(RowKernel):
    family = "pool_c"

    lanes: int
    unroll: bool  # the taps of one row of the window, and of a small window all

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Pool) and node.activations and (is_all_int8(node) or is_quantized(node)):
            size, most, is_max = node.op.window.size, LANES // node.output.dtype.itemsize, node.op.kind == "max_pool"
            fits = is_max or most < LANES or math.prod(size) <= LaneSums.CAPACITY
            for lanes in (1, most) if fits and node.output.shape[3] % most == 0 else (1,):
                yield from (cls(lanes, unroll) for unroll in (False, True) if not unroll or size[1] <= _MAX_UNROLLED)

    @property
    def name(self) -> str:
        return f"{self.family}_{self.lanes}{'_unrolled' if self.unroll else ''}"

    def build(self, node: Node, target: Target) -> Built:
        assert isinstance(node.op, ops.Pool)
        code, output, is_max = Portable(target, ROW_PARAMETERS), node.output, node.op.kind == "max_pool"
        (arena, table, out, rows), (_, height, width, channels), taps = code.arguments, output.shape, Taps(code, node)
        limits = stored_range(node.op.clamp, output.dtype, output.scale, output.zero_point)
        holds_rows = self.unroll and math.prod(taps.size) <= _MAX_UNROLLED and not taps.pads_rows
        bits = 8 * output.dtype.itemsize

        def row_at(offset: Expr, qualifier: str = "const ") -> Expr:
            start = arena + offset
            return (start.cast("void *") if bits > 8 else start).cast(f"{qualifier}int{bits}_t *")

        def addresses() -> Iterator[Expr]:
            for ky in taps.steps("ky", 0, holds_rows):
                offset = expr(0) if held else code.let("offset", offsets[ky * taps.dilation[0]])
                with taps.unless_padding(offset):
                    row = held[ky.number or 0] if held else row_at(offset)
                    for kx, _ in taps.columns(left, self.unroll):
                        yield row + (at + kx * (taps.dilation[1] * channels))

        with code.each("y", rows, trips=height, by_rows=True) as y:
            offsets = code.let("offsets", table + y * taps.stride[0])
            result = code.let("result", row_at(out[y], ""))
            held = [code.let("row", row_at(offsets[k * taps.dilation[0]])) for k in range(taps.size[0]) if holds_rows]
            with code.each("x", width) as x:
                left = code.named("left", taps.left(x))
                count = 1 if is_max else _count(code, taps, offsets, left)
                start, stop = left * channels, (left + 1) * channels
                with code.each("at", stop, self.lanes, start=start, trips=channels // self.lanes) as at:
                    if is_max:
                        is_straight = holds_rows and not taps.pads_columns
                        value = self._largest(code, addresses(), is_straight, limits, bits, target)
                    else:
                        value = self._mean(code, addresses(), count, limits, bits)
                    code.set(lanes_at(result) if self.lanes > 1 else result[0], value)
                    code.set(result, result + self.lanes)
        return code.built(has_lanes=self.lanes > 1)

    def _largest(
        self,
        code: Portable,
        addresses: Iterator[Expr],
        is_straight: bool,
        limits: tuple[int, int],
        bits: int,
        target: Target,
    ) -> Expr:
        """Where no loop or test surrounds the first tap, the search starts from it."""
        (low, high), end = limits, 1 << bits - 1
        starts_at_tap, is_capped = is_straight and low == -end, high < end - 1
        if self.lanes == 1:
            best = code.let("best", next(addresses)[0] if starts_at_tap else low, "int32_t")
            for address in addresses:
                code.set(best, maximum(best, code.let("value", address[0], "int32_t")))
            return (select(best > high, high, best) if is_capped else best).cast(f"int{bits}_t")
        best = code.let("best", lanes_at(next(addresses)) if starts_at_tap else in_every_lane(low, bits), "uint32_t")
        for address in addresses:
            code.set(best, larger_lanes(best, lanes_at(address), bits, target))
        return ~larger_lanes(~best, in_every_lane(~high, bits), bits, target) if is_capped else best

    def _mean(self, code: Portable, addresses: Iterator[Expr], count: Term, limits: tuple[int, int], bits: int) -> Expr:
        if self.lanes == 1:
            means = [total := code.let("mean", 0)]
            for address in addresses:
                code.set(total, total + address[0])
        elif bits == 16:
            means = [code.let("mean", 0) for _ in range(2)]
            for address in addresses:
                pair = code.let("pair", lanes_at(address).cast("int32_t"))
                code.set(means[0], means[0] + pair.cast("int16_t"))
                code.set(means[1], means[1] + (pair >> 16))
        else:
            sums = LaneSums(code)
            for address in addresses:
                sums.add(address)
            means = [code.let("mean", sums[lane] - count * 128) for lane in range(LANES)]
        for mean in means:
            code.set(mean, binary("/", select(mean > 0, mean + count // 2, mean - count // 2), count))
            if limits != (-1 << bits - 1, (1 << bits - 1) - 1):
                code.clamp(mean, *limits)
        return common.packed(means) if self.lanes > 1 else means[0].cast(f"int{bits}_t")


def _count(code: Portable, taps: Taps, offsets: Expr, left: Expr) -> Term:
    """Of the taps that are not padding."""
    if not (taps.pads_rows or taps.pads_columns):
        return math.prod(taps.size)
    tall, wide = code.let("tall", 0), code.let("wide", 0)
    with code.each("ky", taps.size[0]) as ky:
        code.set(tall, tall + offsets[ky * taps.dilation[0]].differs(PADDING_ROW))
    with code.each("kx", taps.size[1]) as kx:
        code.set(wide, wide + taps.is_inside(left + kx * taps.dilation[1]))
    return code.let("count", tall * wide)
