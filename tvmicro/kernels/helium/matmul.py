"""The product of two int8 matrices that are both known only at run time. A vector holds neighbouring columns."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.elementwise import matrix_offset
from tvmicro.kernels.helium.arithmetic import Constants
from tvmicro.kernels.helium.common import Helium
from tvmicro.kernels.helium.runs import Span
from tvmicro.kernels.nodes import is_all_int8
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Holder
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target

_PARAMETERS = "const int8_t *left", "const int8_t *right", "int8_t *out"
_LANES = 8


@dataclass(frozen=True)
class HeliumMatMul(Kernel):
    family = "matmul_helium"
    needs = Feature.HELIUM

    rows: int  # of a tile of eight columns

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.MatMul) and is_all_int8(node) and all(tensor.size for tensor in node.inputs):
            yield from (cls(rows) for rows in (1, 2, 3) if node.output.shape[-2] % rows == 0)

    @property
    def name(self) -> str:
        return f"{self.family}_{self.rows}x{_LANES}"

    def build(self, node: Node, target: Target) -> Built:
        code = Source("KERNEL", _PARAMETERS)
        with code.each("n", math.prod(node.output.shape[:-2])) as n:
            matrices = zip(code.arguments, (*node.inputs, node.output), strict=True)
            code.call(self._matrix(node, target), *(start + matrix_offset(n, t, node) for start, t in matrices))
        return Built(code.finish())

    def _matrix(self, node: Node, target: Target) -> Function:
        code = Helium(target, "KERNEL_matrix", _PARAMETERS, "One product of the batch.")
        (left, right, to), (height, depth), columns = code.arguments, node.inputs[0].shape[-2:], node.output.shape[-1]
        constants = Constants(code, node)
        finish = constants.finisher(node.inputs[0].scale * node.inputs[1].scale / node.output.scale)
        centre, zero_point = constants.centrer(1, 16), node.inputs[0].zero_point

        def step(length: int, sums: list[list[Holder]]) -> None:
            """Even and odd columns have a vector each, which narrowing interleaves again."""
            values = centre(Span(code, _LANES, length).read(right))
            code.advance(right, columns - length)
            halves = [code.vector(f"vmovl{half}.s16", values) for half in "bt"]
            for row, totals in enumerate(sums):
                factor = code.add(code.load(left, row * depth, "ldrsb"), -zero_point)
                for total, half in zip(totals, halves, strict=True):
                    code.do("vmla.s32", total, half, factor)
            code.advance(left, 1)

        def tile(length: int) -> None:
            sums = [[code.filled(0), code.filled(0)] for _ in range(self.rows)]
            with code.counted(depth, [total for totals in sums for total in totals]):
                step(length, sums)
            for totals in sums:
                Span(code, _LANES, length).write(finish(totals), to)
                code.advance(to, columns - length)
            for pointer, distance in (
                (left, -depth),
                (right, length - depth * columns),
                (to, length - self.rows * columns),
            ):
                code.advance(pointer, distance)

        if rest := columns % _LANES:
            code.mask(rest, 16)
        with code.repeat(height // self.rows):
            if columns >= _LANES:
                with code.repeat(columns // _LANES):
                    tile(_LANES)
            if rest:
                tile(rest)
            for pointer, distance in ((left, self.rows * depth), (right, -columns), (to, (self.rows - 1) * columns)):
                code.advance(pointer, distance)
        return code.finish()
