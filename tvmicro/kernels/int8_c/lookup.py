"""A table of 256 bytes, or one for each channel."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import SYMBOL, Built, RowKernel
from tvmicro.kernels.source import ROW_PARAMETERS
from tvmicro.machine.expr import Expr
from tvmicro.machine.source import Source
from tvmicro.targets import Target

_TOGETHER = 4  # loads in a row, which a pipeline overlaps; a store between them could change what they read


@dataclass(frozen=True)
class PortableLookup(RowKernel):
    """With a table for each channel it finishes a channel at a time, so that its table stays in a small cache."""

    family = "lookup_c"

    unroll: int

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Lookup) and len(node.output.shape) == 4 and node.activations:
            yield from (cls(unroll) for unroll in (1, 4, 8, 16) if unroll <= _run_length(node))

    @property
    def name(self) -> str:
        return f"{self.family}_{self.unroll}"

    def in_place(self, node: Node) -> bool:
        return True

    def build(self, node: Node, target: Target) -> Built:
        code, tables = Source(SYMBOL, [*ROW_PARAMETERS, "const uint8_t *weights"]), node.inputs[1].value
        arena, data, out, rows, weights = code.arguments
        pitch, (trips, rest) = len(tables), divmod(_run_length(node), self.unroll)
        with code.each("channel", pitch) as channel:
            table = code.named("table", weights + channel * 256)
            with code.each("y", rows, trips=node.output.shape[1], rereads=True, by_rows=True) as y:
                source = code.let("source", arena.cast("const uint8_t *") + data[y] + channel)
                result = code.let("result", arena + out[y] + channel)
                with code.each("x", trips * self.unroll * pitch, self.unroll * pitch, rereads=True) as x:
                    _look_up(code, table, source + x, result + x, range(0, self.unroll * pitch, pitch))
                done = trips * self.unroll * pitch
                _look_up(code, table, source, result, range(done, done + rest * pitch, pitch))
        return Built(code.finish(), (tables.view(np.uint8),))


def _run_length(node: Node) -> int:
    """The elements of a row that share a table."""
    return node.output.strides[2] // node.inputs[1].shape[0]


def _look_up(code: Source, table: Expr, source: Expr, result: Expr, places: range) -> None:
    for first in range(0, len(places), _TOGETHER):
        group = places[first : first + _TOGETHER]
        given = [code.let("byte", source[place], "int32_t") for place in group]
        found = [code.let("found", table[byte]) for byte in given]
        for place, value in zip(group, found, strict=True):
            code.set(result[place], value)
