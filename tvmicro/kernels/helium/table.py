"""Functions of one int8 tensor, by a gather from 256 bytes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.graph.expressions.operands import Format
from tvmicro.graph.ops.unary import byte_table
from tvmicro.kernels.base import Built, Kernel, RowKernel
from tvmicro.kernels.helium.common import VECTOR, Helium, Rows
from tvmicro.kernels.helium.runs import spans
from tvmicro.kernels.nodes import is_all_int8
from tvmicro.kernels.stream import Field, Run, Stream, as_words
from tvmicro.machine.assembly import WORD
from tvmicro.machine.isa.arm import LOW
from tvmicro.machine.operands import Address, Holder
from tvmicro.targets import Feature, Target

_PURPOSE = "Looks up each byte."
_ENTRIES = 256


def _is_function(node: Node) -> bool:
    return isinstance(node.op, ops.Unary) and is_all_int8(node) and bool(node.output.quantization and node.output.size)


def _table(node: Node) -> Stream:
    def make() -> Array:
        assert isinstance(node.op, ops.Unary)
        return as_words(np.atleast_2d(byte_table(node.op, Format.of(node.inputs[0]), Format.of(node.output))))

    return Stream(Run(1, table=Field(_ENTRIES // WORD, make)))


def _look_up(code: Helium, length: int, source: Holder, to: Holder, table: Holder) -> None:
    for span in spans(code, length, VECTOR, 1):
        span.write(code.vector("vldrb.u8", Address(table, by=span.read(source))), to)


@dataclass(frozen=True)
class HeliumTable(RowKernel):
    family = "table_helium"
    needs = Feature.HELIUM

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if _is_function(node) and len(node.output.shape) == 4:
            yield cls()

    def in_place(self, node: Node) -> bool:
        return True

    def build(self, node: Node, target: Target) -> Built:
        code = Rows(target, _PURPOSE)
        table = code.take_weights()
        with code.each_row(node.output.shape[1], 1), code.borrow(2, LOW) as (source, to):
            _look_up(code, node.output.strides[2], code.row(code.inputs, source), code.row(code.outputs, to), table)
        return Built(code.finish(), (_table(node),))


@dataclass(frozen=True)
class HeliumFlatTable(Kernel):
    """For a tensor that is no image."""

    family = "flat_table_helium"
    needs = Feature.HELIUM

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if _is_function(node) and len(node.output.shape) != 4:
            yield cls()

    def in_place(self, node: Node) -> bool:
        return True

    def build(self, node: Node, target: Target) -> Built:
        code = Helium(target, "KERNEL", ["const int8_t *in", "int8_t *out", "const int32_t *weights"], _PURPOSE)
        _look_up(code, node.output.size, *code.arguments)
        return Built(code.finish(), (_table(node),))
