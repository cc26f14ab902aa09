"""Pooling over windows with no padding. A routine reduces the window of one pixel, for all channels."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import SYMBOL, Built, RowKernel
from tvmicro.kernels.fixed_point import stored_range
from tvmicro.kernels.nodes import is_all_int8, window_of
from tvmicro.kernels.scalar.riscv import Rv32
from tvmicro.kernels.scalar.tiling import tiles
from tvmicro.kernels.source import ROW_PARAMETERS
from tvmicro.machine.assembly import WORD
from tvmicro.machine.operands import Register
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target

_UNROLLED_COLUMNS = 3
_LANES = 8


@dataclass(frozen=True)
class Pooling(RowKernel):
    most_averaged: ClassVar[int]

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(op := node.op, ops.Pool) and is_all_int8(node):
            is_exact = op.kind == "max_pool" or math.prod(op.window.size) <= cls.most_averaged
            if is_exact and not any(op.window.before + op.window.after):
                yield cls()

    @abstractmethod
    def reduce(self, code: Rv32, node: Node, limits: tuple[int, int]) -> None:
        """The routine's body."""

    def taps(self, code: Rv32, node: Node) -> Iterator[tuple[Register, int]]:
        """Within the loops over the window: a pointer, and the offset of a tap from it."""
        (base, rows, _), window = code.arguments, window_of(node)
        (height, width), step = window.size, window.dilation[1] * node.inputs[0].shape[3]
        with code.across(rows, height, WORD * window.dilation[0]), code.temporaries(1) as (row,):
            code("add", base, code.load(rows), into=row)
            for _, trips, size in tiles(width, width if width <= _UNROLLED_COLUMNS else 1):
                with code.across(row, trips, size * step):
                    yield from ((row, column * step) for column in range(size))
                    code.advance(row, size * step if trips > 1 else 0)
            code.advance(rows, WORD * window.dilation[0])
        code.advance(rows, -WORD * window.dilation[0] * height)

    def build(self, node: Node, target: Target) -> Built:
        assert isinstance(node.op, ops.Pool)
        result, (down, across) = node.output, node.op.window.stride
        declarations = ["const uint8_t *base", "const int32_t *rows", "uint8_t *out"]
        window = Rv32(target, "KERNEL_window", declarations, "One pixel. Its window's rows start at `base + rows[y]`.")
        self.reduce(window, node, stored_range(node.op.clamp, result.dtype, result.scale, result.zero_point))
        code, (_, height, width, channels) = Source(SYMBOL, ROW_PARAMETERS), result.shape
        arena, rows_in, rows_out, rows = code.arguments
        with code.each("y", rows, trips=height, by_rows=True) as y, code.each("x", width) as x:
            place = arena + rows_out[y] + x * channels
            code.call(window.finish(), arena + x * (across * channels), rows_in + y * down, place)
        return Built(code.finish())


def reciprocal(node: Node) -> int:
    """In 31 bits. While 256 × count² < 2^31, a rounded product with it is the sum over the count, ties away from 0."""
    return min(2**31 // math.prod(window_of(node).size) + 1, 2**31 - 1)


@dataclass(frozen=True)
class Rv32Pool(Pooling):
    family, needs, most_averaged = "pool_rv32", Feature.RISCV, 2896

    def reduce(self, code: Rv32, node: Node, limits: tuple[int, int]) -> None:
        (base, _, out), is_max = code.arguments, node.op.name == "max_pool"
        for _, count, lanes in tiles(node.output.shape[3], _LANES):
            with code.across(out, count, lanes), code.sums(lanes) as totals:
                for total in totals:
                    code.move(total, limits[0] if is_max else 0)
                for pointer, offset in self.taps(code, node):
                    for lane, total in enumerate(totals):
                        value = code.load_byte(pointer, offset + lane)
                        if is_max:
                            code.keep_within(total, "<", value)
                        else:
                            code.add_shifted(total, value)
                if not is_max:
                    for total in totals:  # the product has one bit of fraction, by which it is rounded
                        code("mulh", code("slli", total, 2), code.constant(reciprocal(node)), into=total)
                        code("srai", code.add(total, 1), 1, into=total)
                for lane, total in enumerate(totals):
                    code.clamp(total, -128 if is_max else limits[0], limits[1])
                    code.store_byte(total, out, lane)
                code.advance(base, lanes)
                code.advance(out, lanes)
