"""The product of two matrices of int8 that are both known only at run time.

A few columns of the right one at a time become words in scratch, and then stand for a layer's weights.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

from tvmicro.graph import Node, ops
from tvmicro.kernels.activations.cores import best_of
from tvmicro.kernels.activations.rescale import Finish, reach
from tvmicro.kernels.base import SYMBOL, Built, Kernel, first_and_last
from tvmicro.kernels.elementwise import matrix_offset
from tvmicro.kernels.nodes import is_all_int8, is_quantized
from tvmicro.kernels.scalar.strips import Strip, finishing_alike, tile_sizes
from tvmicro.kernels.scalar.tiling import tiles
from tvmicro.machine.assembly import WORD
from tvmicro.machine.expr import INDEX, Expr
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target


def _finish(node: Node) -> Finish | None:
    if not (isinstance(node.op, ops.MatMul) and is_all_int8(node) and is_quantized(node) and node.inputs[0].size):
        return None
    (left, right), result = node.inputs, node.output
    largest = left.shape[-1] * reach(left) * reach(right)
    return Finish.of(left.scale * right.scale / result.scale, largest, result, ops.Clamp())


@dataclass(frozen=True)
class ThumbMatMul(Kernel):
    family, needs = "matmul_thumb", Feature.THUMB

    rows: int  # of a tile
    columns: int

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if best_of(target) is cls.needs and _finish(node):
            yield from (cls(*size) for size in tile_sizes(target) if size[0] <= node.output.shape[-2])

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        return first_and_last(cls.candidates(node, target))

    @property
    def name(self) -> str:
        return f"{self.family}_{self.rows}x{self.columns}"

    def build(self, node: Node, target: Target) -> Built:
        finish, (height, depth), width = _finish(node), node.inputs[0].shape[-2:], node.output.shape[-1]
        assert finish
        code = Source(SYMBOL, ["const int8_t *left", "const int8_t *right", "int8_t *out", "void *scratch"])
        words = code.let("words", code.arguments[3].cast("int32_t *"))
        with code.each("n", math.prod(node.output.shape[:-2])) as n:
            matrices = zip("abc", code.arguments, (*node.inputs, node.output), strict=False)
            left, right, out = (code.named(name, start + matrix_offset(n, t, node)) for name, start, t in matrices)
            for first, count, lanes in tiles(width, self.columns):
                strip = Strip(1, ((depth, 1),), height, depth, width, self.rows, lanes, widened=True)
                with code.each("column", first + count * lanes, lanes, start=first) as column:
                    _widen(code, node, right + column, words, lanes)
                    code.call(strip.routine(target, partial(finishing_alike, finish)), left, out + column, words)
        return Built(code.finish(), scratch=WORD * (depth + 1) * min(self.columns, width))


class Thumb2MatMul(ThumbMatMul):
    family, needs = "matmul_thumb2", Feature.THUMB2


class Rv32MatMul(ThumbMatMul):
    family, needs = "matmul_rv32", Feature.RISCV


def _widen(code: Source, node: Node, columns: Expr, words: Expr, lanes: int) -> None:
    """Each sum starts from what the left matrix's zero point takes away."""
    (left, right), (depth, width) = node.inputs, node.inputs[1].shape[-2:]
    with code.each("lane", lanes) as lane:
        total = code.let("total", 0)
        with code.each("k", depth) as k:
            value = code.let("value", columns[k * width + lane] - right.zero_point, INDEX)
            code.set(words[(k + 1) * lanes + lane], value)
            code.set(total, total + value)
        code.set(words[lane], total * -left.zero_point)
