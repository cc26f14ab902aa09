"""Functions of one int8 tensor, by a gather from 256 bytes, or from as many for each channel."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Node
from tvmicro.kernels.base import Built, Kernel, RowKernel
from tvmicro.kernels.elementwise import byte_stream, table_count
from tvmicro.kernels.helium.common import VECTOR, Helium, Rows, predicated
from tvmicro.kernels.helium.runs import spans
from tvmicro.machine.isa.arm import LOW, R
from tvmicro.machine.operands import Address, Holder
from tvmicro.targets import Feature, Target

_PURPOSE = "Looks up each byte."
_MOST_TABLES = 256


def _look_up(code: Helium, node: Node, length: int, source: Holder, to: Holder, table: Holder) -> None:
    """With a table for each channel, an offset's upper byte is the channel."""
    if (count := table_count(node)) == 1:
        for span in spans(code, length, VECTOR, 1):
            span.write(code.vector("vldrb.u8", Address(table, by=span.read(source))), to)
        return
    with code.repeat(length // count, counter=LOW), code.borrow(1, R[12]) as (channel,):
        code.move(channel, 0)
        for span in spans(code, count, VECTOR // 2, 2):
            upper = code.vector("vshl.i16", code.vector("vidup.u16", channel, 1), 8)
            places = code.vector("vorr", span.read(source, kind="u"), upper)
            load = "vldrb.u16" if span.length == span.lanes else predicated("vldrb.u16")
            span.write(code.vector(load, Address(table, by=places)), to)


@dataclass(frozen=True)
class HeliumTable(RowKernel):
    family = "table_helium"
    needs = Feature.HELIUM

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if 0 < table_count(node) <= _MOST_TABLES and len(node.output.shape) == 4:
            yield cls()

    def in_place(self, node: Node) -> bool:
        return True

    def build(self, node: Node, target: Target) -> Built:
        code = Rows(target, _PURPOSE)
        table = code.take_weights()
        with code.each_row(node.output.shape[1], 1), code.borrow(2, LOW) as (source, to):
            _look_up(
                code, node, node.output.strides[2], code.row(code.inputs, source), code.row(code.outputs, to), table
            )
        return Built(code.finish(), (byte_stream(node),))


@dataclass(frozen=True)
class HeliumFlatTable(Kernel):
    """For a tensor that is no image."""

    family = "flat_table_helium"
    needs = Feature.HELIUM

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if 0 < table_count(node) <= _MOST_TABLES and len(node.output.shape) != 4:
            yield cls()

    def in_place(self, node: Node) -> bool:
        return True

    def build(self, node: Node, target: Target) -> Built:
        code = Helium(target, "KERNEL", ["const int8_t *in", "int8_t *out", "const int32_t *weights"], _PURPOSE)
        _look_up(code, node, node.output.size, *code.arguments)
        return Built(code.finish(), (byte_stream(node),))
