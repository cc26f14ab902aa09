"""The sum of two tensors of one shape, four elements at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node
from tvmicro.kernels.assembly import WORD, Assembly
from tvmicro.kernels.base import Code, Cost, RowKernel
from tvmicro.kernels.fixed_point import Addition, AffineSum
from tvmicro.kernels.helium.common import cost_of, counted, fill
from tvmicro.kernels.nodes import adds_images
from tvmicro.kernels.source import ADD_PARAMETERS
from tvmicro.targets import Feature, Target


class _Arithmetic:
    """Keeps its constants in registers, and turns two vectors of operands into the bottom bytes of the first."""

    def __init__(self, asm: Assembly, addition: Addition) -> None:
        self.asm, self.addition = asm, addition
        self.bounds = []
        for step, bound, limit in (("vmax", addition.low, -128), ("vmin", addition.high, 127)):
            if bound != limit:
                fill(asm, vector := asm.take("vector"), bound)
                self.bounds.append((step, vector))
        affine = addition.affine()
        self.lines = self._affine(affine) if affine and affine.shift > 1 else self._stepwise()

    def _scalar(self, value: int) -> str:
        self.asm.move(register := self.asm.take(), value)
        return register

    def _vector(self, value: int) -> str:
        self.asm.with_constant(f"vdup.32 {(vector := self.asm.take('vector'))}", value)
        return vector

    def _affine(self, affine: AffineSum) -> list[str]:
        """GNU as 2.40 encodes VQSHRN as VQRSHRN, so the shifts round, and the offset takes that back."""
        plain = max(affine.shift - 24, 0)
        last = min(affine.shift - 1, 8)
        offset = affine.offset - (1 << affine.shift - 1) - (1 << affine.shift - last - 1)
        if min(a * affine.first + b * affine.second for a in (-128, 127) for b in (-128, 127)) + offset < -(2**31):
            return self._stepwise()
        return [
            f"vmlas.s32 {{a}}, {self._vector(affine.first)}, {self._scalar(offset)}",
            f"vmla.s32 {{a}}, {{b}}, {self._scalar(affine.second)}",
            *[f"vshr.s32 {{a}}, {{a}}, #{plain}"] * bool(plain),
            f"vqrshrnb.s32 {{a}}, {{a}}, #{affine.shift - plain - last}",
            f"vqrshrnb.s16 {{a}}, {{a}}, #{last}",
        ]

    def _stepwise(self) -> list[str]:
        """TFLite Micro's own steps."""
        addition, one, lines = self.addition, self._scalar(1), []

        def rescale(values: str, multiplier: int, shift: int) -> None:
            lines.extend([f"vshl.i32 {values}, {values}, #{shift}"] * (shift > 0))
            lines.append(f"vqrdmulh.s32 {values}, {values}, {self._vector(multiplier)}")
            if shift < 0:
                lines.extend([f"vqdmlah.s32 {values}, {values}, {one}", f"vrshr.s32 {values}, {values}, #{-shift}"])

        for values, zero_point, scaling in zip(("{a}", "{b}"), addition.zero_points, addition.scalings, strict=True):
            lines.append(f"vsub.i32 {values}, {values}, {self._scalar(zero_point)}")
            lines.append(f"vshl.i32 {values}, {values}, #{addition.LEFT_SHIFT}")
            rescale(values, *scaling)
        lines.append("vadd.i32 {a}, {a}, {b}")
        rescale("{a}", addition.multiplier, addition.shift)
        lines.append(f"vadd.i32 {{a}}, {{a}}, {self._scalar(addition.zero_point)}")
        return [*lines, "vqmovnb.s32 {a}, {a}", "vqmovnb.s16 {a}, {a}"]

    def emit(self, pointers: list[str], masked: bool) -> None:
        asm, (first, second, result), then = self.asm, pointers, "t" * masked
        with asm.borrow(2, "vector") as (a, b):
            asm(*["vpstt"] * masked, f"vldrb{then}.s32 {a}, [{first}], #4", f"vldrb{then}.s32 {b}, [{second}], #4")
            asm(*(line.format(a=a, b=b) for line in self.lines))
            asm(*(f"{step}.s8 {a}, {a}, {bound}" for step, bound in self.bounds))
            asm(*["vpst"] * masked, f"vstrb{then}.32 {a}, [{result}], #4")


@dataclass(frozen=True)
class HeliumAdd(RowKernel):
    family = "add_helium"
    needs = Feature.HELIUM

    unroll: int

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if adds_images(node, np.int8):
            yield from (cls(unroll) for unroll in (1, 2, 4, 8) if node.output.strides[2] // WORD % unroll == 0)

    @property
    def name(self) -> str:
        return f"{self.family}_{WORD * self.unroll}"

    def in_place(self, node: Node) -> bool:
        return True

    def cost(self, node: Node, target: Target) -> Cost:
        return cost_of(self._assemble(node, target), node, 0)

    def generate(self, node: Node, target: Target) -> Code:
        return Code(self._assemble(node, target).source())

    def _assemble(self, node: Node, target: Target) -> Assembly:
        asm = Assembly(target, "KERNEL", ADD_PARAMETERS, "Adds rows, four elements at a time.")
        (arena, *tables), rows = asm.arguments, asm.stacked_argument(4)
        asm.take("lr")
        arithmetic, (trips, rest) = _Arithmetic(asm, Addition.of(node)), divmod(node.output.strides[2], WORD)
        if rest:
            with asm.constant(rest) as lanes:
                asm(f"vctp.32 {lanes}")
        with asm.loop(None, node.output.shape[1]), asm.borrow(3, "low") as pointers:
            for pointer, table in zip(pointers, tables, strict=True):
                asm(f"ldr {pointer}, [{table}], #4", f"add {pointer}, {arena}")
            if trips:
                with counted(asm, trips // self.unroll):
                    for _ in range(self.unroll):
                        arithmetic.emit(pointers, masked=False)
            if rest:
                arithmetic.emit(pointers, masked=True)
            asm(f"ldr lr, {rows}", "subs lr, #1", f"str lr, {rows}")
        return asm
