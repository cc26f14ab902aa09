"""Activations by table, and MUL: what squeeze-and-excitation blocks spend their time on besides convolutions."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.graph.expressions.operands import Format
from tvmicro.graph.ops.unary import byte_table
from tvmicro.kernels.assembly import WORD, Assembly
from tvmicro.kernels.base import Code, Cost, Kernel, RowKernel
from tvmicro.kernels.fixed_point import Requantization, quantize_multiplier, stored_range
from tvmicro.kernels.helium.common import VECTOR, cost_of
from tvmicro.kernels.helium.epilogue import Rescale
from tvmicro.kernels.nodes import is_all_int8
from tvmicro.kernels.source import ROW_PARAMETERS
from tvmicro.targets import Feature, Target


@contextmanager
def _each_vector(asm: Assembly, length: int, lanes: int) -> Iterator[None]:
    """A loop whose last trip is predicated, for which the caller has taken lr."""
    asm.move("lr", length)
    asm(f"dlstp.{8 * VECTOR // lanes} lr, lr", f"{(top := asm.label())}:")
    with asm.repeated(-(-length // lanes)):
        yield
        asm(f"letp lr, {top}b")


@dataclass(frozen=True)
class HeliumTable(RowKernel):
    family = "table_helium"
    needs = Feature.HELIUM

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        result = node.output
        if isinstance(node.op, ops.Unary) and is_all_int8(node) and result.quantization and len(result.shape) == 4:
            yield cls()

    def in_place(self, node: Node) -> bool:
        return True

    def cost(self, node: Node, target: Target) -> Cost:
        return cost_of(self._assemble(node, target), node, 256)

    def generate(self, node: Node, target: Target) -> Code:
        assert isinstance(node.op, ops.Unary)
        table = byte_table(node.op, Format.of(node.inputs[0]), Format.of(node.output))
        return Code(self._assemble(node, target).source(), (table.astype(np.int8),))

    def _assemble(self, node: Node, target: Target) -> Assembly:
        asm = Assembly(target, "KERNEL", [*ROW_PARAMETERS, "const int8_t *table"], "Looks up each byte.")
        arena, inputs, outputs, rows = asm.arguments
        asm.take("lr")
        (table, source, result), (indices, values) = asm.take_many(3), asm.take_many(2, "vector")
        asm(f"ldr {table}, {asm.stacked_argument(4)}")
        with asm.loop(rows, node.output.shape[1]):
            for pointer, offsets in ((source, inputs), (result, outputs)):
                asm(f"ldr {pointer}, [{offsets}], #4", f"add {pointer}, {arena}")
            with _each_vector(asm, node.output.strides[2], VECTOR):
                asm(f"vldrb.8 {indices}, [{source}], #{VECTOR}", f"vldrb.u8 {values}, [{table}, {indices}]")
                asm(f"vstrb.8 {values}, [{result}], #{VECTOR}")
        return asm


@dataclass(frozen=True)
class HeliumMul(Kernel):
    """One operand has the result's shape. The other may repeat along its leading axes."""

    family = "mul_helium"
    needs = Feature.HELIUM

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Binary) and node.op.kind == "mul" and is_all_int8(node) and node.output.quantization:
            small, large = sorted(node.inputs, key=lambda tensor: tensor.size)
            leading = next((axis for axis, length in enumerate(small.shape) if length > 1), len(small.shape))
            tail, shape = small.shape[leading:], node.output.shape
            if 0 < large.size == node.output.size and tail == shape[len(shape) - len(tail) :]:
                yield cls()

    def in_place(self, node: Node) -> bool:
        return True

    def cost(self, node: Node, target: Target) -> Cost:
        return self._assemble(node, target).cost()

    def generate(self, node: Node, target: Target) -> Code:
        return Code(self._assemble(node, target).source())

    def _assemble(self, node: Node, target: Target) -> Assembly:
        assert isinstance(node.op, ops.Binary)
        parameters = ["const int8_t *first", "const int8_t *second", "int8_t *out"]
        asm = Assembly(target, "KERNEL", parameters, "Multiplies, four elements at a time.")
        (first, second), result, length = node.inputs, node.output, min(tensor.size for tensor in node.inputs)
        multiplier, shift = np.array([quantize_multiplier(first.scale * second.scale / result.scale)]).T
        limits = stored_range(node.op.clamp, result.dtype, result.scale, result.zero_point)
        rescale = Rescale.of(Requantization(multiplier, shift, result.zero_point, *limits))
        asm.take("lr")
        numbers = [first.zero_point, second.zero_point, result.zero_point, *(int(n[0]) for _, n in rescale.steps)]
        registers, vectors = asm.take_many(len(numbers)), asm.take_many(2, "vector")
        for register, number in zip(registers, numbers, strict=True):
            asm.move(register, number)
        product, other = vectors
        with asm.repeat(result.size // length):
            with _each_vector(asm, length, WORD):
                for vector, pointer, zero_point in zip(vectors, asm.arguments, registers, strict=False):
                    asm(f"vldrb.s32 {vector}, [{pointer}], #{WORD}", f"vsub.i32 {vector}, {vector}, {zero_point}")
                asm(f"vmul.i32 {product}, {product}, {other}")
                for (mnemonic, _), operand in zip(rescale.steps, registers[3:], strict=True):
                    rescale.apply(asm, mnemonic, product, operand)
                rescale.to_bottom_bytes(asm, product, other, registers[2])
                asm(f"vstrb.32 {product}, [{asm.arguments[2]}], #{WORD}")
            for pointer, tensor in zip(asm.arguments, (first, second, result), strict=True):
                asm.add(pointer, pointer, -(-length % WORD) - length * (tensor.size < result.size))
        return asm
