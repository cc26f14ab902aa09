"""The product of two int8 matrices that are both known only at run time.

The columns of the right one and a few rows of the left are widened into the scratch, so that SMLAD takes pairs of them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.dsp_activations.rescale import Finish, Held, reach
from tvmicro.kernels.nodes import is_all_int8
from tvmicro.machine.assembly import WORD, Assembly
from tvmicro.machine.expr import Expr, expr
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Holder
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target

_UNROLL = 8  # pairs
_MOST_RAISED = 6  # bits, so that a centred element still fits an int16


def _finish(node: Node) -> Finish | None:
    (left, right), result = node.inputs, node.output
    largest = left.shape[-1] * reach(left) * reach(right)
    finish = Finish.of(left.scale * right.scale / result.scale, largest, result, ops.Clamp())
    return finish if finish and finish.rescale.raised_by <= _MOST_RAISED else None


@dataclass(frozen=True)
class DspMatMul(Kernel):
    family = "matmul_dsp"
    needs = Feature.DSP

    rows: int  # of a tile

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.MatMul) and is_all_int8(node) and node.output.size and _finish(node):
            yield from (cls(rows) for rows in (1, 2) if rows <= node.output.shape[-2])

    @property
    def name(self) -> str:
        return f"{self.family}_{self.rows}x2"

    def build(self, node: Node, target: Target) -> Built:
        finish, (height, depth), columns = _finish(node), node.inputs[0].shape[-2:], node.output.shape[-1]
        assert finish
        code = Source("KERNEL", ["const int8_t *left", "const int8_t *right", "int8_t *out", "void *scratch"])
        padded, batch = depth + depth % 2, node.output.shape[:-2]
        wide_right = code.let("wide_right", code.arguments[3].cast("int16_t *"))
        wide_left = code.let("wide_left", wide_right + columns * padded)

        def widen(operand: int, source: Expr, count: int, strides: tuple[int, int], to: Expr, bits: int) -> None:
            """`count` runs along the depth."""
            together, zero_point = math.gcd(depth, 4), node.inputs[operand].zero_point
            with code.each("run", count) as run:
                begin, end = code.named("from", source + run * strides[0]), code.named("to", to + run * padded)
                with code.each("k", depth, together) as k:
                    for n in range(together):
                        code.set(end[k + n], ((begin[(k + n) * strides[1]] - zero_point) * (1 << bits)).cast("int16_t"))
                if padded > depth:
                    code.set(end[depth], 0)

        with code.each("n", math.prod(batch)) as n:
            matrices = zip("abc", code.arguments, (*node.inputs, node.output), strict=False)
            left, right, out = (code.named(name, start + _offset(n, t.shape, batch)) for name, start, t in matrices)
            widen(1, right, columns, (1, columns), wide_right, 0)
            whole = height - height % self.rows
            for rows, start, stop in ((self.rows, 0, whole), (1, whole, height)):
                if start < stop:
                    with code.each("row", stop, rows, start=start) as row:
                        widen(0, left + row * depth, rows, (depth, 1), wide_left, finish.rescale.raised_by)
                        strip = _strip(target, finish, rows, columns, padded // 2)
                        code.call(strip, wide_left, wide_right, out + row * columns)
        return Built(code.finish(), scratch=2 * padded * (columns + self.rows))


def _offset(n: Expr, shape: tuple[int, ...], batch: tuple[int, ...]) -> Expr:
    """Of the matrix that product `n` of the batch uses."""
    if shape[:-2] == batch:
        return n * math.prod(shape[-2:])
    shape = (1,) * (len(batch) + 2 - len(shape)) + shape
    varying = (axis for axis in range(len(batch)) if shape[axis] > 1)
    return sum((n // math.prod(batch[a + 1 :]) % batch[a] * math.prod(shape[a + 1 :]) for a in varying), expr(0))


def _strip(target: Target, finish: Finish, rows: int, columns: int, pairs: int) -> Function:
    parameters = ["const int16_t *left", "const int16_t *right", "int8_t *out"]
    code = Assembly(target, f"KERNEL_rows{rows}", parameters, "Some rows, times every column.")
    (left, right, out), held = code.arguments, Held(code)
    last = finish.step(held)

    def multiply(width: int, sums: dict[tuple[int, int], Holder], count: int) -> None:
        for _ in range(count):
            factors = [code.load(left, row * pairs * WORD) for row in range(rows)]
            for column in range(width):
                pair = code.load(right, column * pairs * WORD)
                for row, factor in enumerate(factors):
                    total = sums.get((row, column))
                    sums[row, column] = (
                        code("smlad", factor, pair, total, into=total) if total else code("smuad", factor, pair)
                    )
            code.advance(left, WORD)
            code.advance(right, WORD)

    def tile(width: int) -> None:
        sums: dict[tuple[int, int], Holder] = {}
        trips, rest = divmod(pairs - 1, _UNROLL)
        multiply(width, sums, rest + 1)
        if trips:
            with code.repeat(trips, [*held, *sums.values()]):
                multiply(width, sums, _UNROLL)
        for (row, column), total in sums.items():
            code.store(last(total), out, row * columns + column, "strb")
        for pointer, distance in ((left, -pairs * WORD), (right, (width - 1) * pairs * WORD), (out, width)):
            code.advance(pointer, distance)

    if columns > 1:
        with code.repeat(columns // 2, held):
            tile(2)
    if columns % 2:
        tile(1)
    return code.finish()
