"""Functions of one int8 tensor, by a gather from 256 bytes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Node
from tvmicro.kernels.base import SYMBOL, Built, Kernel, RowKernel
from tvmicro.kernels.elementwise import byte_stream, table_count
from tvmicro.kernels.rvv.vectors import runs
from tvmicro.kernels.scalar.riscv import Rv32
from tvmicro.kernels.scalar.staging import row_source
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Address
from tvmicro.targets import Feature, Target


def _routine(target: Target, name: str, length: int) -> Function:
    code = Rv32(target, name, ["const int8_t *in", "int8_t *out", "const int32_t *weights"], "Looks up each byte.")
    source, out, table = code.arguments
    for vectors in runs(code, out, length):
        with vectors.borrow(code, 1, 2) as (indices, values):
            vectors.begin(code, 1)
            vectors.read(code, indices, 1, source)
            code.do("vluxei8.v", values, Address(table), indices)
            code.do("vse8.v", values, Address(out))
    return code.finish()


@dataclass(frozen=True)
class VectorTable(RowKernel):
    family = "table_rvv"
    needs = Feature.RISCV_VECTOR

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if table_count(node) == 1 and len(node.output.shape) == 4:
            yield cls()

    def in_place(self, node: Node) -> bool:
        return True

    def build(self, node: Node, target: Target) -> Built:
        code, routine = row_source(has_scratch=False), _routine(target, "KERNEL_row", node.output.strides[2])
        arena, *tables, rows, weights = code.arguments
        with code.each("y", rows, trips=node.output.shape[1], rereads=True, by_rows=True) as y:
            code.call(routine, *(arena.cast("int8_t *") + table[y] for table in tables), weights)
        return Built(code.finish(), (byte_stream(node),))


@dataclass(frozen=True)
class VectorFlatTable(Kernel):
    """For a tensor that is no image."""

    family = "flat_table_rvv"
    needs = Feature.RISCV_VECTOR

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if table_count(node) == 1 and len(node.output.shape) != 4:
            yield cls()

    def in_place(self, node: Node) -> bool:
        return True

    def build(self, node: Node, target: Target) -> Built:
        return Built(_routine(target, SYMBOL, node.output.size), (byte_stream(node),))
