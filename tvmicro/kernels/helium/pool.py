"""Pooling and the mean. A vector holds neighbouring channels, and a small C loop finds each window."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.kernels.assembly import WORD, Assembly
from tvmicro.kernels.base import Code, Cost, Kernel, RowKernel
from tvmicro.kernels.fixed_point import Requantization, mean_scaling, stored_range
from tvmicro.kernels.helium.common import VECTOR, block_starts, clamp, fill
from tvmicro.kernels.helium.epilogue import Rescale
from tvmicro.kernels.nodes import is_all_int8, mean_shape
from tvmicro.kernels.source import c_source
from tvmicro.targets import Feature, Target

_MAX_AVERAGED = 2896  # while 128 × count² < 2^30, a product with the reciprocal rounds as the division does
_DRIVER_CYCLES = 25
_PARAMETERS = ("const int8_t *base", "const int32_t *rows", "int8_t *to", "int32_t height", "int32_t width")


@dataclass(frozen=True)
class Reduction:
    """What pooling and the mean share: the function for one window."""

    lanes: int
    vectors: int

    @classmethod
    def choices(cls, channels: int, widest: int) -> Iterator[Self]:
        for lanes in [lanes for lanes in (VECTOR, VECTOR // 2, WORD) if lanes <= min(channels, widest)][:1]:
            yield from (cls(lanes, vectors) for vectors in (1, 2, 4, 6) if lanes * vectors <= channels)

    @abstractmethod
    def _finish(self, asm: Assembly, node: Node, totals: list[str], spare: str) -> None:
        """Leave each result in the bottom byte of its lane."""

    def _assemble(self, node: Node, target: Target, channels: int, size: tuple[int, int], *extra: str) -> Assembly:
        purpose = "Reduces `width` pixels from each of `height` rows, which start at `base + rows[y]`."
        asm = Assembly(target, "KERNEL_window", [*_PARAMETERS, *extra], purpose)
        (base, rows, to, height), bits, block = asm.arguments, 8 * VECTOR // self.lanes, self.lanes * self.vectors
        is_max, starts = node.op.name == "max_pool", block_starts(channels, block)
        asm.take("lr")
        (step, table, source, left), (spare, *totals) = (
            asm.take_many(4, "low first"),
            asm.take_many(1 + self.vectors, "vector"),
        )
        if len(starts) > 1:
            asm.move(step, starts[1])
        with asm.repeat(len(starts), "low first"):
            for total in totals:
                fill(asm, total, -128 * is_max)
            asm(f"mov {table}, {rows}", f"mov {left}, {height}")
            with asm.loop(left, size[0]):
                asm(f"ldr {source}, [{table}], #4", f"add {source}, {base}", f"ldr lr, {asm.stacked_argument(4)}")
                asm(f"{(top := asm.label())}:")
                with asm.repeated(size[1]):
                    for index, total in enumerate(totals):
                        asm(f"vldrb.s{bits} {spare}, [{source}, #{index * self.lanes}]")
                        asm(f"{'vmax' if is_max else 'vadd'}.s{bits} {total}, {total}, {spare}")
                    asm.add(source, source, channels)
                    asm(f"le lr, {top}b")
            self._finish(asm, node, totals, spare)
            asm(*(f"vstrb.{bits} {total}, [{to}, #{index * self.lanes}]" for index, total in enumerate(totals)))
            if len(starts) > 1:
                asm(f"add {base}, {step}", f"add {to}, {step}", f"mov {step}, #{block}")
        return asm


@dataclass(frozen=True)
class HeliumPool(Reduction, RowKernel):
    family = "pool_helium"
    needs = Feature.HELIUM

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Pool) and is_all_int8(node):
            window, is_max = node.op.window, node.op.kind == "max_pool"
            meets_input = all(max(window.before[n], window.after[n]) < window.size[n] for n in (0, 1))
            if meets_input and window.dilation == (1, 1) and (is_max or math.prod(window.size) <= _MAX_AVERAGED):
                yield from cls.choices(node.output.shape[3], VECTOR if is_max else WORD)

    @property
    def name(self) -> str:
        return f"{self.family}_{self.lanes * self.vectors}"

    def _finish(self, asm: Assembly, node: Node, totals: list[str], spare: str) -> None:
        assert isinstance(node.op, ops.Pool)
        result = node.output
        if node.op.kind == "average_pool":
            with asm.borrow(1) as (reciprocal,):
                asm(f"ldr {reciprocal}, {asm.stacked_argument(5)}")
                asm(*(f"vqrdmulh.s32 {total}, {total}, {reciprocal}" for total in totals))
        for total in totals:
            clamp(asm, total, spare, *stored_range(node.op.clamp, result.dtype, result.scale, result.zero_point))

    def _window(self, node: Node, target: Target) -> Assembly:
        assert isinstance(node.op, ops.Pool)
        extra = ["int32_t reciprocal"] * (node.op.kind == "average_pool")
        return self._assemble(node, target, node.output.shape[3], node.op.window.size, *extra)

    def cost(self, node: Node, target: Target) -> Cost:
        one, pixels = self._window(node, target).cost(), math.prod(node.output.shape[:3])
        return Cost(pixels * (one.cycles + _DRIVER_CYCLES), one.flash + 200, stack=one.stack + 96, call_cycles=20)

    def generate(self, node: Node, target: Target) -> Code:
        driver = c_source("helium/pool", op=node.op, data=node.inputs[0], result=node.output)
        return Code(f"{self._window(node, target).source()}\n{driver}")


@dataclass(frozen=True)
class HeliumMean(Reduction, Kernel):
    family = "mean_helium"
    needs = Feature.HELIUM

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if shape := mean_shape(node):
            yield from cls.choices(shape[2], WORD)

    @property
    def name(self) -> str:
        return f"{self.family}_{self.lanes * self.vectors}"

    def _finish(self, asm: Assembly, node: Node, totals: list[str], spare: str) -> None:
        data, (multiplier, shift) = node.inputs[0], mean_scaling(node)
        rescale = Rescale.of(
            Requantization(np.array([multiplier]), np.array([shift]), node.output.zero_point, -128, 127)
        )
        start = np.array([-data.zero_point * (data.size // node.output.size)])
        for mnemonic, values in (("vadd", start), *rescale.steps):
            with asm.constant(int(values[0])) as operand:
                for total in totals:
                    rescale.apply(asm, mnemonic, total, operand)
        with asm.constant(rescale.zero_point) as zero_point:
            for total in totals:
                rescale.to_bottom_bytes(asm, total, spare, zero_point)

    def _window(self, node: Node, target: Target) -> tuple[Assembly, tuple[int, int, int]]:
        shape = mean_shape(node)
        assert shape
        return self._assemble(node, target, shape[2], (1, shape[1])), shape

    def cost(self, node: Node, target: Target) -> Cost:
        asm, (batches, _, _) = self._window(node, target)
        one = asm.cost()
        return Cost(batches * (one.cycles + _DRIVER_CYCLES), one.flash + 64, stack=one.stack + 64)

    def generate(self, node: Node, target: Target) -> Code:
        asm, (batches, count, channels) = self._window(node, target)
        driver = c_source("helium/mean", batches=batches, count=count, channels=channels)
        return Code(f"{asm.source()}\n{driver}")
