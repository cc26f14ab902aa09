"""The sum of two images on RV32IM, where two products and a shift are known to give it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node
from tvmicro.kernels.base import Built, RowKernel
from tvmicro.kernels.fixed_point import Addition
from tvmicro.kernels.nodes import adds_images
from tvmicro.kernels.scalar.riscv import Rv32
from tvmicro.kernels.scalar.tiling import tiles
from tvmicro.kernels.source import add_rows
from tvmicro.targets import Feature, Target

_UNROLL = 8


@dataclass(frozen=True)
class Rv32Add(RowKernel):
    family, needs = "add_rv32", Feature.RISCV

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if adds_images(node, np.int8) and Addition.of(node).affine():
            yield cls()

    def in_place(self, node: Node) -> bool:
        return True

    def build(self, node: Node, target: Target) -> Built:
        addition = Addition.of(node)
        form = addition.affine()
        assert form
        code = Rv32(target, "KERNEL_row", ["const int8_t *first", "const int8_t *second", "int8_t *out"], "Adds a row.")
        total, *constants = (code.take() for _ in range(6))
        for register, number in zip(constants, (*form[:3], addition.low, addition.high), strict=True):
            code.move(register, number)
        (first, second, out), (*factors, offset, low, high) = code.arguments, constants
        for _, trips, size in tiles(node.output.strides[2], _UNROLL):
            with code.across(out, trips, size):
                for at in range(size):
                    code.multiply_add(total, code.load_byte(first, at), factors[0], first=True)
                    code.multiply_add(total, code.load_byte(second, at), factors[1])
                    code("srai", code("add", total, offset), form.shift, into=total)
                    code.keep_within(total, "<", low)
                    code.keep_within(total, ">", high)
                    code.store_byte(total, out, at)
                for pointer in code.arguments:
                    code.advance(pointer, size)
        return add_rows(code.finish(), node.output.shape[1])
