"""The product of two matrices by dot products. Scratch turns the right one, so that a vector runs down a column."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Node, ops
from tvmicro.kernels.activations.matmul import LongSums, sums_of
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.elementwise import matrix_offset
from tvmicro.kernels.helium.arithmetic import Constants
from tvmicro.kernels.helium.common import SCRATCH, VECTOR, VECTORS, Helium
from tvmicro.kernels.helium.products import collect, multiply
from tvmicro.kernels.helium.runs import Span, spans, store_name
from tvmicro.kernels.nodes import is_all_int8
from tvmicro.machine.assembly import WORD
from tvmicro.machine.ir import Function
from tvmicro.machine.isa.arm import LR, ODD, R
from tvmicro.machine.operands import Address, Holder
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target

_COLUMNS = 8  # of a block
_STEP = _COLUMNS * VECTOR  # bytes
_MOST_HELD = 4  # vectors of a row


class _Product(ABC):
    """In scratch, a block has a vector of each column for each step along the depth, and then `terms` bytes."""

    terms = 0

    def __init__(self, node: Node) -> None:
        self.node, self.item, self.width = node, node.output.dtype.itemsize, node.output.shape[-1]
        self.height, self.depth = node.inputs[0].shape[-2:]
        self.lanes = VECTOR // self.item
        self.steps = -(-self.depth // self.lanes)
        self.looped = 0 if self.steps <= _MOST_HELD else self.steps - 1  # the other steps' vectors stay in registers
        self.block = self.steps * _STEP + self.terms

    def turn(self, target: Target) -> Function:
        code = Helium(target, "KERNEL_turn", ["const void *right", "void *to"], "Eight columns at a time.")
        (right, to), places, item = code.arguments, code.take(VECTORS), self.item
        with code.borrow(1, R[2]) as (zero,):
            code.move(zero, 0)
            code.vector("vshl.i16", code.vector("vidup.u16", zero, 1), 4, into=places)
        for columns in _runs(code, self.width, _COLUMNS, []):
            span, totals = _span(code, columns), [code.filled(0) for _ in range(self.terms // VECTOR)]
            for length in _runs(code, self.depth, self.lanes, totals):
                partial = [code.filled(0) for _ in totals[:1]]
                with code.counted(length, [*partial, *totals]):
                    code.do(store_name(item, _COLUMNS), values := span.read(right, item), Address(to, by=places))
                    for total in partial:
                        code.update("vadd.i16", total, values)
                    code.advance(right, item * (self.width - columns))
                    code.advance(to, item)
                code.advance(to, _STEP - item * length)
                for half, total in zip("bt", totals, strict=False):
                    code.update("vadd.i32", total, code.vector(f"vmovl{half}.s16", *partial))
            for total in totals:
                code.update("vsub.i32", total, code.constant(self.depth * self.node.inputs[1].zero_point))
                code.store_vector(code.vector("vmul.i32", total, code.constant(-self.node.inputs[0].zero_point)), to)
                code.advance(to, VECTOR)
            code.advance(right, item * (columns - self.depth * self.width))
        return code.finish()

    def multiply(self, target: Target) -> Function:
        parameters = ["const void *turned", "const void *left", "void *out"]
        code = Helium(target, "KERNEL_rows", parameters, "Each row, times every block.")
        turned, self.left, out = code.arguments
        start = code.spill(turned)
        code.do("mov", to := code.take(ODD), out)
        code.release(turned, out)
        self.right = code.take(ODD)
        self._begin(code)
        with code.repeat(self.height):
            code.advance(self.left, self.looped * VECTOR)
            rest = spans(code, self.depth - self.looped * self.lanes, self.lanes, _MOST_HELD + 1)
            held = [span.read(self.left, self.item) for span in rest]
            code.advance(self.left, -self.item * self.depth)
            self._begin_row(code, held)
            code.fetch(start, self.right)
            for columns in _runs(code, self.width, _COLUMNS, held, is_innermost=not self.looped):
                self._block(code, held, columns, to)
                code.advance(self.right, self.block)
            code.advance(self.left, self.item * self.depth)
        return code.finish()

    def _steps(self, code: Helium, held: list[Holder], carried: list[Holder]) -> Iterator[tuple[int, Holder]]:
        """Each vector of the row, with the offset of its step. Zeros fill up the last. `carried` may grow meanwhile."""
        with code.borrow(1 if self.looped else 0, LR):  # which no sum may get
            yield from ((step * _STEP, values) for step, values in enumerate(held, self.looped))
        if self.looped:
            with code.counted(self.looped, [*held, *carried]):
                yield 0, code.read(self.left, "vldrb.8", VECTORS)
                code.advance(self.right, _STEP)
            code.advance(self.left, -self.looped * VECTOR)
            code.advance(self.right, -self.looped * _STEP)

    @abstractmethod
    def _begin(self, code: Helium) -> None:
        """Takes the registers that it keeps."""

    def _begin_row(self, code: Helium, held: list[Holder]) -> None:
        code.flush(held)

    @abstractmethod
    def _block(self, code: Helium, held: list[Holder], columns: int, to: Holder) -> None:
        """Stores so many results, and moves `to` past them."""


class _OfBytes(_Product):
    """Σ (a - za)(b - zb) is Σ ab, plus -zb Σ a for the row, plus -za Σ (b - zb) for the column."""

    terms = _COLUMNS * WORD  # the even columns', and then the odd ones'

    def _begin(self, code: Helium) -> None:
        first, second = self.node.inputs
        self._term = code.take(VECTORS)
        self._finish = Constants(code, self.node).finisher(first.scale * second.scale / self.node.output.scale)

    def _begin_row(self, code: Helium, held: list[Holder]) -> None:
        code.flush(held)
        with code.borrow(1, R[0]) as (total,):
            code.move(total, 0)
            for _, values in self._steps(code, held, []):
                code.do("vaddva.s8", total, values)
            code.vector("vdup.32", code("mul", total, code.constant(-self.node.inputs[1].zero_point)), into=self._term)
        code.flush(held)

    def _block(self, code: Helium, held: list[Holder], columns: int, to: Holder) -> None:
        halves: list[Holder] = []
        for half in (0, 1):
            sums, carried = dict[int, Holder](), list(halves)
            for offset, values in self._steps(code, held, carried):
                others = (code.load_vector(self.right, offset + VECTOR * (2 * n + half)) for n in range(WORD))
                multiply(code, sums, [(n, values, other) for n, other in enumerate(others)], lambda operand: operand)
                carried += sums.values()
            halves += collect(code, sums)
            code.update("vadd.i32", halves[half], code.load_vector(self.right, self.steps * _STEP + VECTOR * half))
            if self.node.inputs[1].zero_point:
                code.update("vadd.i32", halves[half], self._term)
        _span(code, columns).write(self._finish(halves), to)


class _OfHalves(_Product):
    """Two columns at a time, whose sums have 64 bits and are requantised in core registers."""

    def _begin(self, code: Helium) -> None:
        self._totals = [(code.take(R[low]), code.take(ODD)) for low in (0, 2)]

    def _block(self, code: Helium, held: list[Holder], columns: int, to: Holder) -> None:
        sums = sums_of(self.node)
        assert isinstance(sums, LongSums)
        for first in range(0, columns, len(self._totals)):
            totals = self._totals[: columns - first]
            for index, (offset, values) in enumerate(self._steps(code, held, [])):
                for column, total in enumerate(totals, first):
                    other = code.load_vector(self.right, offset + VECTOR * column)
                    code.do("vmlaldava.s16" if index else "vmlaldav.s16", *total, values, other)
            for result in sums.results(code, totals):
                code.store(result, to, name="strh")
                code.advance(to, self.item)


def _span(code: Helium, columns: int) -> Span:
    if columns < _COLUMNS:
        code.mask(columns, 16)
    return Span(code, _COLUMNS, columns)


def _runs(code: Helium, total: int, size: int, carried: list[Holder], is_innermost: bool = False) -> Iterator[int]:
    """The length of each: within a loop, and then that of the rest."""
    if trips := total // size:
        with code.counted(trips, carried) if is_innermost else code.repeat(trips, carried):
            yield size
    if total % size:
        yield total % size


@dataclass(frozen=True)
class HeliumDots(Kernel):
    family = "matmul_dots_helium"
    needs = Feature.HELIUM

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        is_known = isinstance(node.op, ops.MatMul) and (is_all_int8(node) or sums_of(node))
        if is_known and all(tensor.size for tensor in node.inputs):
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        product, element = (_OfBytes if is_all_int8(node) else _OfHalves)(node), f"{node.output.dtype}_t"
        code = Source("KERNEL", [f"const {element} *left", f"const {element} *right", f"{element} *out", SCRATCH])
        *matrices, turned = code.arguments
        with code.each("n", math.prod(node.output.shape[:-2])) as n:
            starts = zip(matrices, (*node.inputs, node.output), strict=True)
            left, right, out = (start + matrix_offset(n, tensor, node) for start, tensor in starts)
            code.call(product.turn(target), right, turned)
            code.call(product.multiply(target), turned, left, out)
        return Built(code.finish(), scratch=-(-product.width // _COLUMNS) * product.block)
