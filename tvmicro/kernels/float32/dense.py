"""Layers that give one pixel, on the scalar FPU. Every weight is used once, so they are loaded many at a time."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.float32.assembled import FpuProduct, store_clamped
from tvmicro.kernels.float32.common import FLOAT, Floats, is_float_layer, vector_type
from tvmicro.kernels.float32.product import Shape, Tile
from tvmicro.kernels.nodes import is_one_product
from tvmicro.machine.assembly import Assembly
from tvmicro.machine.expr import minimum
from tvmicro.machine.ir import Fallback, Function
from tvmicro.machine.isa.arm import LOW_FIRST, SINGLE
from tvmicro.machine.operands import Address, Mode, Register, listed
from tvmicro.targets import Feature, Target

_PARAMETERS = ("const float *in", "float *out", "const float *weights")
_WIDTHS, _UNROLLS = (4, 6, 8, 10, 12, 14, 16), (1, 2, 4, 8)
_SCRATCH_REGISTERS, _REGISTERS = 16, 32  # the first need not be saved
_HOT = 1024  # weights, from which a long loop makes up for fetching it


@dataclass(frozen=True)
class FpuDense(Kernel):
    family = "dense_f32_fpu"
    needs = Feature.FPU

    channels: int  # in a tile
    unroll: int

    @classmethod
    def suits(cls, node: Node) -> bool:
        return is_one_product(node) and is_float_layer(node)

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if cls.suits(node):
            widths = dict.fromkeys(min(width, node.output.size) for width in _WIDTHS)
            yield from (cls(*tile) for tile in itertools.product(widths, _UNROLLS) if tile[1] <= node.inputs[0].size)

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        """A wide tile, a narrow one, and the least code. A width that divides the channels needs only one loop."""
        if not cls.suits(node) or target.has(Feature.HELIUM):
            return
        channels, depth = node.output.size, node.inputs[0].size

        def width(most: int) -> int:
            return min(channels, max(range(most // 2, most + 1), key=lambda count: (channels % count == 0, count)))

        widest, most = (width(16), 64) if channels * depth >= _HOT else (width(8), 16)
        fast = cls(widest, max(n for n in _UNROLLS if n * widest <= most and (depth % n == 0 or 4 * n <= depth)))
        yield from dict.fromkeys([fast, cls(width(8), 1), cls(width(4), 1)])

    @property
    def name(self) -> str:
        return f"{self.family}_1x{self.channels}"

    def build(self, node: Node, target: Target) -> Built:
        assert isinstance(node.op, ops.Conv)
        data, filters, bias = node.inputs
        shape = Shape(1, data.size, node.output.size, 1, node.op.clamp)
        product = FpuProduct(shape, Tile(1, self.channels, 1, self.unroll), target)
        code = Assembly(target, "KERNEL", _PARAMETERS, f"A dense layer, {self.channels} channels at a time.")
        vector, out, weights = code.arguments
        for channels, times in product.widths:
            with code.repeat(times, counter=LOW_FIRST), code.borrow(channels, SINGLE) as sums:
                _read(code, weights, sums)
                trips, head = divmod(shape.depth, self.unroll)
                with code.repeat(trips, counter=LOW_FIRST):
                    self._steps(code, sums, self.unroll)
                if head:
                    self._steps(code, sums, head)
                code.advance(vector, -FLOAT * shape.depth)
                store_clamped(code, shape.clamp, [sums], iter([out]))
                code.advance(out, FLOAT * channels)
                code.flush()
        function, slow = code.finish(), self._slowly(shape)
        function = replace(function, stack=max(function.stack, slow.stack), fallback=Fallback(product.available, slow))
        weighed = product.stream(lambda: product.pack(filters.value, bias.value))
        return Built(function, (weighed,), helpers=(vector_type(1),))

    def _steps(self, code: Assembly, sums: list[Register], count: int) -> None:
        (vector, _, weights), is_fused, terms = code.arguments, code.target.core.fuses_floats, len(sums) * count
        room = (_SCRATCH_REGISTERS if len(sums) + count <= 12 else _REGISTERS) - len(sums) - count
        run = -(-terms // -(-terms // room))
        with code.borrow(count, SINGLE) as inputs, code.borrow(run, SINGLE) as factors:
            _read(code, vector, inputs)
            pairs = list(itertools.product(inputs, sums))
            for first in range(0, terms, run):
                own = list(zip(factors, pairs[first : first + run], strict=False))
                if code.target.core.pairs:  # where single loads start beside the products
                    for factor, _ in own:
                        code.read(weights, "vldr", factor)
                else:
                    _read(code, weights, factors[: len(own)])
                for factor, (x, total) in own:
                    code.do(*(("vfma.f32", total, factor, x) if is_fused else ("vmul.f32", factor, factor, x)))
                for factor, (_, total) in () if is_fused else own:
                    code.do("vadd.f32", total, total, factor)
            code.flush()

    def _slowly(self, shape: Shape) -> Function:
        code = Floats("KERNEL", _PARAMETERS, "This build has no float instructions. The same layer, slowly.")
        vector, out, weights = code.arguments
        with code.each("n", shape.outputs) as n:
            first = code.let("first", n - n % self.channels)
            column = code.let("column", weights + first * shape.depth + n)
            total = code.let("sum", column[0])
            with code.each("k", shape.depth) as k:
                code.set(total, total + vector[k] * column[(k + 1) * minimum(shape.outputs - first, self.channels)])
            code.clamp(total, shape.clamp)
            code.set(out[n], total)
        return code.finish()


def _read(code: Assembly, pointer: Register, registers: list[Register]) -> None:
    code.do("vldm", Address(pointer, 0, Mode.MOVE_PAST), listed(*registers))
