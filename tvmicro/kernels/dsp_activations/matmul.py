"""The product of two int8 matrices that are both known only at run time.

The columns of the right one and a few rows of the left are widened into the scratch, so that SMLAD takes pairs of them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.dsp.widening import word_order
from tvmicro.kernels.dsp_activations.loops import runs
from tvmicro.kernels.dsp_activations.rescale import Finish, Held, reach
from tvmicro.kernels.nodes import is_all_int8
from tvmicro.machine.assembly import WORD, Assembly
from tvmicro.machine.expr import INDEX, Expr, expr
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Holder, Shift
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target

_TILES = (1, 2), (2, 2), (1, 4), (2, 4)
_PRODUCTS_IN_A_LOOP, _WORDS_IN_A_LOOP = 40, 8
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
    columns: int

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.MatMul) and is_all_int8(node) and node.output.size and _finish(node):
            height, width = node.output.shape[-2:]
            yield from (cls(*tile) for tile in _TILES if tile[0] <= height and tile[1] <= max(width, 2))

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        kernels = list(cls.candidates(node, target))
        return iter(dict.fromkeys(kernels[:1] + kernels[-1:]))

    @property
    def name(self) -> str:
        return f"{self.family}_{self.rows}x{self.columns}"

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
                    order = word_order(WORD).tolist() if together == WORD else range(together)
                    values = [code.let("value", begin[(k + n) * strides[1]], INDEX) for n in order]
                    for n, value in enumerate(values):
                        code.set(end[k + n], ((value - zero_point) * (1 << bits)).cast("int16_t"))
                if padded > depth:
                    code.set(end[depth], 0)

        with code.each("n", math.prod(batch)) as n:
            matrices = zip("abc", code.arguments, (*node.inputs, node.output), strict=False)
            left, right, out = (code.named(name, start + _offset(n, t.shape, batch)) for name, start, t in matrices)
            widen(1, right, columns, (1, columns), wide_right, finish.rescale.raised_by)
            whole = height - height % self.rows
            for rows, start, stop in ((self.rows, 0, whole), (1, whole, height)):
                if start < stop:
                    with code.each("row", stop, rows, start=start) as row:
                        if depth % WORD:
                            widen(0, left + row * depth, rows, (depth, 1), wide_left, 0)
                        else:
                            code.call(
                                _widener(target, rows * depth, node.inputs[0].zero_point), left + row * depth, wide_left
                            )
                        strip = _strip(target, finish, (rows, self.columns), columns, padded // 2)
                        code.call(strip, wide_left, wide_right, out + row * columns)
        return Built(code.finish(), scratch=2 * padded * (columns + self.rows))


def _offset(n: Expr, shape: tuple[int, ...], batch: tuple[int, ...]) -> Expr:
    """Of the matrix that product `n` of the batch uses."""
    if shape[:-2] == batch:
        return n * math.prod(shape[-2:])
    shape = (1,) * (len(batch) + 2 - len(shape)) + shape
    varying = (axis for axis in range(len(batch)) if shape[axis] > 1)
    return sum((n // math.prod(batch[a + 1 :]) % batch[a] * math.prod(shape[a + 1 :]) for a in varying), expr(0))


def _widener(target: Target, length: int, zero_point: int) -> Function:
    code = Assembly(target, f"KERNEL_widen{length}", ["const int8_t *in", "int16_t *to"], "Less the zero point.")
    (source, to), zero = code.arguments, code.constant((-zero_point & 0xFFFF) * 0x10001)
    for count in runs(code, length // WORD, _WORDS_IN_A_LOOP, [zero]):
        for word in [code.read(source) for _ in range(count)]:
            for rotation in ([], [Shift("ror", 8)]):
                code.store(code("sxtab16", zero, word, *rotation), to)
                code.advance(to, WORD)
    return code.finish()


def _strip(target: Target, finish: Finish, shape: tuple[int, int], columns: int, pairs: int) -> Function:
    """`shape` is that of a tile, whose sums leave no registers for the output or for constants."""
    parameters, (rows, widest) = ["const int16_t *left", "const int16_t *right", "int8_t *out"], shape
    code = Assembly(target, f"KERNEL_rows{rows}", parameters, "Some rows, times every column.")
    left, right, first = code.arguments
    place = code.spill(first)
    code.release(first)
    unroll = _PRODUCTS_IN_A_LOOP // (rows * widest)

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
        multiply(width, sums, 1)
        for count in runs(code, pairs - 1, unroll, sums.values()):
            multiply(width, sums, count)
        last, out = finish.step(Held(code)), code.fetch(place)
        for (row, column), total in sums.items():
            code.store(last(total), out, row * columns + column, "strb")
        code.spill(code.add(out, width), place)
        code.advance(left, -pairs * WORD)
        code.advance(right, (width - 1) * pairs * WORD)
        code.flush()

    for width in runs(code, columns, widest, spare=rows * widest + 3):
        tile(width)
    return code.finish()
