"""Joins and cuts images along their width or their channels, by rows. A cut may also drop the last rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple, Self

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Built, RowKernel
from tvmicro.kernels.int8_c.common import Portable, lanes_at
from tvmicro.machine.expr import Expr
from tvmicro.machine.library import memcpy
from tvmicro.targets import Target

_MOST_PARTS = 8
MOST_WORDS, _MOST_BYTES = 16, 8  # that are moved without a call
_TOGETHER = 4


class Piece(NamedTuple):
    """What one input gives to each pixel of a row, or to the row as a whole. All are in bytes."""

    start: int
    pitch: int
    place: int
    length: int


def row_pieces(node: Node) -> tuple[int, list[Piece]] | None:
    """How often they repeat in a row, and one for each input."""
    op, result = node.op, node.output
    if len(result.shape) != 4 or len(node.activations) != len(node.inputs):
        return None
    if isinstance(op, ops.Concat) and op.axis >= 2 and len(node.inputs) <= _MOST_PARTS:
        count = result.shape[2] if op.axis == 3 else 1
        lengths = [part.strides[2] // count for part in node.inputs]
        return count, [Piece(0, n, end - n, n) for n, end in zip(lengths, accumulate(lengths), strict=True)]
    is_from_top = isinstance(op, ops.Slice) and not any(op.starts[:2]) and node.inputs[0].shape[0] == result.shape[0]
    if isinstance(op, ops.Slice) and set(op.steps) == {1} and is_from_top:
        pixel, channel, _ = node.inputs[0].strides
        count = 1 if pixel == result.strides[0] else result.shape[2]
        return count, [Piece(op.starts[2] * pixel + op.starts[3] * channel, pixel, 0, result.strides[2] // count)]
    return None


@dataclass(frozen=True)
class RowCopy(RowKernel):
    family = "copy_rows"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if row_pieces(node):
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        found = row_pieces(node)
        assert found
        count, pieces = found
        listed = [f"const int32_t *in{number}" for number in range(len(pieces))]
        code = Portable(target, ["uint8_t *arena", *listed, "const int32_t *out", "int32_t rows"])
        arena, *tables, out, rows = code.arguments
        pitch = node.output.strides[2] // count
        by_words = not any(size % 4 for piece in pieces for size in piece)
        with code.each("y", rows, trips=node.output.shape[1], by_rows=True) as y:
            sources = [code.let("source", arena.cast("const uint8_t *") + table[y]) for table in tables]
            result = code.let("result", arena + out[y])
            with code.each("x", count) as x:
                for source, piece in zip(sources, pieces, strict=True):
                    there, here = result + x * pitch + piece.place, source + x * piece.pitch + piece.start
                    copy(code, there, here, piece.length, by_words)
        return code.built(has_lanes=by_words)


def copy(code: Portable, there: Expr, here: Expr, length: int, by_words: bool) -> None:
    places = range(0, length, 4 if by_words else 1)
    if len(places) > (MOST_WORDS if by_words else _MOST_BYTES):
        code.call(memcpy(length), there, here, length)
        return
    for first in range(0, len(places), _TOGETHER):
        group = places[first : first + _TOGETHER]
        values = [code.let("word", lanes_at(here + at) if by_words else here[at], "uint32_t") for at in group]
        for at, value in zip(group, values, strict=True):
            code.set(lanes_at(there + at) if by_words else there[at], value if by_words else value.cast("uint8_t"))
