"""ADD as two multiply-accumulates and a saturating shift, where that is proven for all pairs of inputs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node
from tvmicro.kernels.base import Built
from tvmicro.kernels.dsp.common import DspKernel
from tvmicro.kernels.dsp.epilogue import Epilogue
from tvmicro.kernels.fixed_point import Addition
from tvmicro.kernels.nodes import adds_images
from tvmicro.kernels.source import add_rows
from tvmicro.machine.assembly import Assembly
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Address, Holder
from tvmicro.targets import Target


def affine_form(node: Node) -> tuple[tuple[int, int, int], Epilogue] | None:
    """Of an int8 sum or difference: the two factors and the offset, and how to saturate."""
    addition = Addition.of(node)
    if not (form := addition.affine()):
        return None
    epilogue = Epilogue("fitted", addition.zero_point, addition.low, addition.high, form.shift)
    offset = form.offset - (epilogue.lowered_by << form.shift)
    if abs(offset) + 128 * (abs(form.first) + abs(form.second)) >= 2**31 and epilogue.lowered_by:
        return None
    return (form.first, form.second, offset), epilogue


@dataclass(frozen=True)
class FusedAdd:
    """The last stage of a convolution's tile. Its sums leave few registers, so the constants wait in the frame."""

    constants: tuple[int, int, int]
    epilogue: Epilogue

    @classmethod
    def of(cls, node: Node) -> Self | None:
        form = affine_form(node) if len(node.activations) > 1 and node.output.dtype == np.int8 else None
        return form and cls(*form)

    @classmethod
    def suits(cls, node: Node) -> bool:
        """Also a convolution that adds nothing."""
        return len(node.activations) == 1 or bool(cls.of(node))

    def begin(self, code: Assembly) -> list[Address]:
        return [code.spill(code.constant(number)) for number in self.constants]

    def apply(
        self, code: Assembly, slots: Sequence[Address], values: Sequence[Holder], addends: Iterable[Holder]
    ) -> Iterator[Holder]:
        first, second, offset = map(code.fetch, slots)
        for total, addend in zip([code("mla", value, first, offset) for value in values], addends, strict=True):
            yield self.epilogue.saturate(code, code("mla", addend, second, total), self.epilogue.shift)


@dataclass(frozen=True)
class DspAdd(DspKernel):
    family = "add_dsp"

    unroll: int

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if adds_images(node, np.int8) and affine_form(node):
            yield from (cls(unroll) for unroll in (1, 4, 8, 16, 32) if unroll <= node.output.strides[2])

    @classmethod
    def _favourites(cls, node: Node, target: Target) -> Iterator[Self]:
        return (kernel for kernel in cls.candidates(node, target) if kernel.unroll in (1, 4, 16))

    @property
    def name(self) -> str:
        return f"{self.family}_{self.unroll}"

    def in_place(self, node: Node) -> bool:
        return True

    def _routine(self, node: Node, target: Target) -> Function:
        form = affine_form(node)
        assert form
        parameters = ["const int8_t *first", "const int8_t *second", "int8_t *out"]
        code = Assembly(target, "KERNEL_row", parameters, "Adds one row to another.")
        first, second, out = code.arguments
        constants, epilogue = [code.constant(number) for number in form[0]], form[1]

        def add(count: int) -> None:
            for _ in range(count):
                total = code("mla", code.read(first, "ldrsb"), constants[0], constants[2])
                total = code("mla", code.read(second, "ldrsb"), constants[1], total)
                epilogue.store(code, epilogue.saturate(code, total, epilogue.shift), out, 0)
                code.advance(out, 1)

        trips, rest = divmod(node.output.strides[2], self.unroll)
        add(rest)
        with code.until(out, code.spill(code.add(out, trips * self.unroll)), trips, constants):
            add(self.unroll)
        return code.finish()

    def build(self, node: Node, target: Target) -> Built:
        return add_rows(self._routine(node, target), node.output.shape[1])
