"""Concatenation, slices of images and GATHER, which all copy runs of bytes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Self

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Built, Kernel, RowKernel
from tvmicro.kernels.generic.rows import row_pieces
from tvmicro.kernels.generic.words import gather_index
from tvmicro.kernels.helium.common import VECTOR, Helium
from tvmicro.kernels.helium.runs import Span, spans
from tvmicro.machine.expr import variable
from tvmicro.machine.ir import Function
from tvmicro.machine.isa.arm import LOW
from tvmicro.machine.operands import Region
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target

_UNROLL = 4
_MOST_PARTS = 8


@lru_cache(maxsize=256)
def _copier(target: Target, length: int, count: int = 1, pitches: tuple[int, int] = (0, 0)) -> Function:
    """`pitches` are those of the source and of the result."""
    name, purpose = f"KERNEL_copy{length}_{pitches[0]}", f"Copies {count} times {length} bytes."
    code = Helium(target, name, ["const uint8_t *from", "uint8_t *to"], purpose)
    (source, to), is_short = code.arguments, length < _UNROLL * VECTOR
    if is_short and length % VECTOR:
        code.mask(length % VECTOR)
    with code.counted(count) if is_short else code.repeat(count, counter=LOW):
        short = (Span(code, VECTOR, min(left, VECTOR)) for left in range(length, 0, -VECTOR))
        for span in short if is_short else spans(code, length, VECTOR, _UNROLL):
            span.write(span.read(source), to)
        for pointer, pitch in zip(code.arguments, pitches, strict=True):
            code.advance(pointer, pitch - length)
    return code.finish()


@dataclass(frozen=True)
class HeliumRowCopy(RowKernel):
    family = "copy_rows_helium"
    needs = Feature.HELIUM

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if row_pieces(node) and all(tensor.size for tensor in (*node.inputs, node.output)):
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        found = row_pieces(node)
        assert found
        (count, pieces), listed = found, [f"const int32_t *in{number}" for number in range(len(node.inputs))]
        code = Source("KERNEL", ["uint8_t *arena", *listed, "const int32_t *out", "int32_t rows"])
        arena, *tables, out, rows = code.arguments
        with code.each("y", rows, trips=node.output.shape[1], by_rows=True) as y:
            for table, piece in zip(tables, pieces, strict=True):
                copier = _copier(target, piece.length, count, (piece.pitch, node.output.strides[2] // count))
                code.call(copier, arena + table[y] + piece.start, arena + out[y] + piece.place)
        return Built(code.finish())


@dataclass(frozen=True)
class HeliumConcat(Kernel):
    """Where it does not run by rows."""

    family = "concat_helium"
    needs = Feature.HELIUM

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        is_usual = len(node.activations) == len(node.inputs) <= _MOST_PARTS and all(t.size for t in node.inputs)
        if isinstance(node.op, ops.Concat) and is_usual and not row_pieces(node):
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        assert isinstance(node.op, ops.Concat)
        code = Source("KERNEL", [*(f"const void *in{number}" for number in range(len(node.inputs))), "void *out"])
        (*parts, out), count = code.arguments, math.prod(node.output.shape[: node.op.axis])
        lengths = [tensor.nbytes // count for tensor in node.inputs]
        for part, length, end in zip(parts, lengths, accumulate(lengths), strict=True):
            code.call(
                _copier(target, length, count, (length, sum(lengths))), part, out.cast("uint8_t *") + (end - length)
            )
        return Built(code.finish())


@dataclass(frozen=True)
class HeliumGather(Kernel):
    family = "gather_helium"
    needs = Feature.HELIUM

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        is_gather = isinstance(node.op, ops.Gather) and node.inputs[1].dtype in (np.int16, np.int32)
        if is_gather and node.activations and node.output.size:
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        assert isinstance(node.op, ops.Gather)
        (data, chosen), axis = node.inputs, node.op.axis
        count, entries = math.prod(data.shape[:axis]), data.shape[axis]
        length, out = data.nbytes // (count * entries), variable("out", "void *")
        table, indices = (
            variable(name, f"const {element} *", Region.WEIGHTS if tensor.is_constant else Region.ARENA)
            for name, element, tensor in (("data", "void", data), ("indices", f"{chosen.dtype}_t", chosen))
        )
        code = Source("KERNEL", sorted((table, indices, out), key=lambda pointer: pointer.region))
        copier = _copier(target, length, count, (entries * length, chosen.size * length))
        with code.each("n", chosen.size) as n:
            entry = gather_index(code, indices[n], entries)
            code.call(copier, table.cast("const uint8_t *") + entry * length, out.cast("uint8_t *") + n * length)
        return Built(code.finish(), tuple(tensor.value.ravel() for tensor in node.inputs if tensor.is_constant))
