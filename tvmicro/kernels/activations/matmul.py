"""The product of two matrices of int8, or of int16, that are both known only at run time.

The columns of the right one and a few rows of the left are copied to scratch as int16, so that SMLAD takes pairs.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from tvmicro.graph import Node, ops
from tvmicro.graph.expressions.fixed import short_multiplier
from tvmicro.kernels.activations.loops import runs, widen_words
from tvmicro.kernels.activations.rescale import Finish, reach
from tvmicro.kernels.activations.thumb2 import Thumb2Elements, raised_by
from tvmicro.kernels.base import Built, Kernel, first_and_last
from tvmicro.kernels.elementwise import matrix_offset
from tvmicro.kernels.fixed_point import quantize_multiplier
from tvmicro.kernels.nodes import is_quantized
from tvmicro.kernels.scalar.thumb import Thumb2
from tvmicro.kernels.stream import word_order
from tvmicro.machine.assembly import WORD, Assembly
from tvmicro.machine.expr import INDEX, Expr
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Holder, Shift
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target

_TILES = (1, 2), (2, 2), (1, 4), (2, 4)
_MOST_WORDS = 8  # of sums
_PRODUCTS_IN_A_LOOP, _WORDS_IN_A_LOOP = 40, 8
_MOST_RAISED = 6  # bits, so that a centred element still fits an int16
_MOST_LONG_DEPTH = 2**16  # whose sum times a multiplier fits 64 bits

Sum = Sequence[Holder]  # its words, the lowest first


class ShortSums(NamedTuple):
    """Of int8, in 32 bits."""

    finish: Finish
    words: int = 1

    @property
    def raised_by(self) -> int:
        return raised_by(self.finish.rescale)

    def add(self, code: Assembly, total: Sum | None, first: Holder, second: Holder) -> Sum:
        return [code("smlad", first, second, *total, into=total[0]) if total else code("smuad", first, second)]

    def results(self, code: Thumb2, totals: Sequence[Sum]) -> Iterator[Holder]:
        last = Thumb2Elements(code).finishing(self.finish)
        return (last(total) for (total,) in totals)


class LongSums(NamedTuple):
    """Of int16, in 64 bits. As in TFLM, the multiplier has 16 bits and there is one rounding."""

    multiplier: int
    right: int
    words: int = 2
    raised_by: int = 0

    def add(self, code: Assembly, total: Sum | None, first: Holder, second: Holder) -> Sum:
        total = total or [code("mov", 0) for _ in range(2)]
        code.do("smlald", *total, first, second)
        return total

    def results(self, code: Assembly, totals: Sequence[Sum]) -> Iterator[Holder]:
        factor, half = code.constant(self.multiplier), 1 << self.right - 1
        for bottom, top in totals:
            low, high = code("mov", half % 2**32), code("mul", top, factor)
            code.do("umlal", low, high, bottom, factor)
            if self.right < 32:
                yield code("ssat", 16, code("orr", code("lsr", low, self.right), high, Shift("lsl", 32 - self.right)))
            else:
                shifted = [Shift("asr", self.right - 32)] if self.right > 32 else []
                yield code("ssat", 16, code.add(high, half >> 32), *shifted)


def sums_of(node: Node) -> ShortSums | LongSums | None:
    if not (isinstance(node.op, ops.MatMul) and is_quantized(node) and node.activations == node.inputs):
        return None
    (left, right), result = node.inputs, node.output
    gain, depth = left.scale * right.scale / result.scale, left.shape[-1]
    if result.dtype.itemsize == 2:
        multiplier, shift = quantize_multiplier(gain)
        fits = 0 < depth <= _MOST_LONG_DEPTH and -32 < shift < 15
        return LongSums(short_multiplier(multiplier), 15 - shift) if fits else None
    finish = Finish.of(gain, depth * reach(left) * reach(right), result, ops.Clamp())
    return ShortSums(finish) if depth and finish and raised_by(finish.rescale) <= _MOST_RAISED else None


@dataclass(frozen=True)
class DspMatMul(Kernel):
    family = "matmul_dsp"
    needs = Feature.DSP

    rows: int  # of a tile
    columns: int

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if sums := sums_of(node):
            height, width = node.output.shape[-2:]
            tiles = (tile for tile in _TILES if math.prod(tile) * sums.words <= _MOST_WORDS - bool(target.reserved))
            yield from (cls(*tile) for tile in tiles if tile[0] <= height and tile[1] <= max(width, 2))

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        kernels = sorted(cls.candidates(node, target), key=lambda kernel: (kernel.rows * kernel.columns, kernel.rows))
        return first_and_last(kernels)

    @property
    def name(self) -> str:
        return f"{self.family}_{self.rows}x{self.columns}"

    def build(self, node: Node, target: Target) -> Built:
        sums, (height, depth), columns = sums_of(node), node.inputs[0].shape[-2:], node.output.shape[-1]
        assert sums
        element, padded = f"{node.output.dtype}_t", depth + depth % 2
        code = Source(
            "KERNEL", [f"const {element} *left", f"const {element} *right", f"{element} *out", "void *scratch"]
        )
        wide_right = code.let("wide_right", code.arguments[3].cast("int16_t *"))
        by_words = node.output.dtype.itemsize == 1 and depth % WORD == 0
        order = word_order(WORD).tolist() if by_words else range(math.gcd(depth, WORD))

        def widen(operand: int, source: Expr, count: int, strides: tuple[int, int], to: Expr, bits: int) -> None:
            """`count` runs along the depth."""
            with code.each("run", count) as run:
                begin, end = code.named("from", source + run * strides[0]), code.named("to", to + run * padded)
                with code.each("k", depth, len(order)) as k:
                    values = [code.let("value", begin[(k + n) * strides[1]], INDEX) for n in order]
                    for n, value in enumerate(values):
                        code.set(end[k + n], ((value - node.inputs[operand].zero_point) * (1 << bits)).cast("int16_t"))
                if padded > depth:
                    code.set(end[depth], 0)

        def wide_rows(source: Expr, count: int) -> Expr:
            to = wide_right + columns * padded
            if by_words:
                code.call(_widener(target, count * depth, node.inputs[0].zero_point), source, to)
            elif node.output.dtype.itemsize == 1 or padded > depth:
                widen(0, source, count, (depth, 1), to, 0)
            else:
                return source
            return to

        with code.each("n", math.prod(node.output.shape[:-2])) as n:
            matrices = zip("abc", code.arguments, (*node.inputs, node.output), strict=False)
            left, right, out = (code.named(name, start + matrix_offset(n, t, node)) for name, start, t in matrices)
            widen(1, right, columns, (1, columns), wide_right, sums.raised_by)
            whole = height - height % self.rows
            for rows, start, stop in ((self.rows, 0, whole), (1, whole, height)):
                if start < stop:
                    with code.each("row", stop, rows, start=start) as row:
                        strip = _strip(target, sums, (rows, self.columns), columns, padded // 2)
                        code.call(strip, wide_rows(left + row * depth, rows), wide_right, out + row * columns)
        return Built(code.finish(), scratch=2 * padded * (columns + self.rows))


def _widener(target: Target, length: int, zero_point: int) -> Function:
    code = Assembly(target, f"KERNEL_widen{length}", ["const int8_t *in", "int16_t *to"], "Less the zero point.")
    (source, to), zero = code.arguments, code.constant((-zero_point & 0xFFFF) * 0x10001)
    widen_words(code, source, to, zero, length // WORD, _WORDS_IN_A_LOOP)
    return code.finish()


def _strip(target: Target, sums: ShortSums | LongSums, shape: tuple[int, int], columns: int, pairs: int) -> Function:
    """`shape` is that of a tile, whose sums leave no registers for the output or for constants."""
    parameters, (rows, widest), item = ["const int16_t *left", "const int16_t *right", "void *out"], shape, sums.words
    code = Thumb2(target, f"KERNEL_rows{rows}", parameters, "Some rows, times every column.")
    left, right, first = code.arguments
    place = code.spill(first)
    code.release(first)

    def multiply(width: int, totals: dict[tuple[int, int], Sum], count: int) -> None:
        for _ in range(count):
            factors = [code.load(left, row * pairs * WORD) for row in range(rows)]
            for column in range(width):
                pair = code.load(right, column * pairs * WORD)
                for row, factor in enumerate(factors):
                    totals[row, column] = sums.add(code, totals.get((row, column)), factor, pair)
            code.advance(left, WORD)
            code.advance(right, WORD)

    def tile(width: int) -> None:
        multiply(width, totals := dict[tuple[int, int], Sum](), 1)
        words = [word for total in totals.values() for word in total]
        for count in runs(code, pairs - 1, _PRODUCTS_IN_A_LOOP // (rows * widest), words):
            multiply(width, totals, count)
        out = code.fetch(place)
        for (row, column), value in zip(totals, sums.results(code, list(totals.values())), strict=True):
            code.store(value, out, item * (row * columns + column), "strb" if item == 1 else "strh")
        code.spill(code.add(out, item * width), place)
        code.advance(left, -pairs * WORD)
        code.advance(right, (width - 1) * pairs * WORD)
        code.flush()

    for width in runs(code, columns, widest, spare=rows * widest * sums.words + 3):
        tile(width)
    return code.finish()
