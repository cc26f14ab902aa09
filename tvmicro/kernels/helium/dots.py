"""The product of two int8 matrices by VMLADAV. Scratch turns the right one, so that a vector runs down a column."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.elementwise import matrix_offset
from tvmicro.kernels.helium.arithmetic import Constants
from tvmicro.kernels.helium.common import SCRATCH, VECTOR, VECTORS, Helium
from tvmicro.kernels.helium.products import collect, multiply
from tvmicro.kernels.helium.runs import Span, spans
from tvmicro.kernels.nodes import is_all_int8
from tvmicro.machine.assembly import WORD
from tvmicro.machine.ir import Function
from tvmicro.machine.isa.arm import ODD, R
from tvmicro.machine.operands import Address, Holder, Register
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target

_COLUMNS = 8  # of a block
_STEP = _COLUMNS * VECTOR  # bytes
_TERMS = _COLUMNS * WORD
_MOST_HELD = 4  # vectors of a row


class _Product(NamedTuple):
    """Σ (a - za)(b - zb) is Σ ab, plus -zb Σ a for the row, plus -za Σ (b - zb) for the column.

    A block has a vector of each column for each step along the depth, and then the even and the odd columns' terms.
    """

    node: Node
    height: int
    depth: int
    width: int

    @property
    def steps(self) -> int:
        return -(-self.depth // VECTOR)

    @property
    def block(self) -> int:
        return self.steps * _STEP + _TERMS

    def turn(self, target: Target) -> Function:
        code = Helium(target, "KERNEL_turn", ["const int8_t *right", "int8_t *to"], "Eight columns at a time.")
        (right, to), (first, second) = code.arguments, self.node.inputs
        places = code.take(VECTORS)
        with code.borrow(1, R[2]) as (zero,):
            code.move(zero, 0)
            code.vector("vshl.i16", code.vector("vidup.u16", zero, 1), 4, into=places)
        for columns in _runs(code, self.width, _COLUMNS, []):
            span, totals = _span(code, columns), [code.filled(0), code.filled(0)]
            for length in _runs(code, self.depth, VECTOR, totals):
                total = code.filled(0)
                with code.counted(length, [total, *totals]):
                    code.do("vstrb.16", values := span.read(right), Address(to, by=places))
                    code.update("vadd.i16", total, values)
                    code.advance(right, self.width - span.length)
                    code.advance(to, 1)
                code.advance(to, _STEP - length)
                for half, lanes in zip("bt", totals, strict=True):
                    code.update("vadd.i32", lanes, code.vector(f"vmovl{half}.s16", total))
            for lanes in totals:
                code.update("vsub.i32", lanes, code.constant(self.depth * second.zero_point))
                code.store_vector(code.vector("vmul.i32", lanes, code.constant(-first.zero_point)), to)
                code.advance(to, VECTOR)
            code.advance(right, span.length - self.depth * self.width)
        return code.finish()

    def multiply(self, target: Target) -> Function:
        parameters = ["const int8_t *turned", "const int8_t *left", "int8_t *out"]
        code, (first, second) = (
            Helium(target, "KERNEL_rows", parameters, "Each row, times every block."),
            self.node.inputs,
        )
        turned, left, out = code.arguments
        start = code.spill(turned)
        code.do("mov", to := code.take(ODD), out)
        code.release(turned, out)
        right, term = code.take(ODD), code.take(VECTORS)
        finish = Constants(code, self.node).finisher(first.scale * second.scale / self.node.output.scale)
        with code.repeat(self.height):
            held = self._start_row(code, left, term)
            code.fetch(start, right)
            for length in _runs(code, self.width, _COLUMNS, held, self.steps <= _MOST_HELD):
                halves: list[Holder] = []
                for half in (0, 1):
                    halves += self._sums(code, left, right, half, held, halves)
                    code.update("vadd.i32", halves[half], code.load_vector(right, self.block - _TERMS + VECTOR * half))
                    if second.zero_point:
                        code.update("vadd.i32", halves[half], term)
                code.advance(right, self.block)
                _span(code, length).write(finish(halves), to)
            code.advance(left, self.depth)
        return code.finish()

    def _start_row(self, code: Helium, left: Holder, term: Register) -> list[Holder]:
        """Gives its last vectors, as many as stay in registers. Zeros fill up the last."""
        kept, held = self.steps if self.steps <= _MOST_HELD else 1, []
        with code.borrow(1, R[0]) as (total,):
            code.move(total, 0)
            for span in spans(code, (self.steps - kept) * VECTOR, VECTOR, 1):
                code.do("vaddva.s8", total, span.read(left))
            for span in spans(code, self.depth - (self.steps - kept) * VECTOR, VECTOR, kept + 1):
                held.append(span.read(left))
                code.do("vaddva.s8", total, held[-1])
            code.advance(left, -self.depth)
            code.vector("vdup.32", code("mul", total, code.constant(-self.node.inputs[1].zero_point)), into=term)
        code.flush(held)
        return held

    def _sums(
        self, code: Helium, left: Holder, right: Holder, half: int, held: list[Holder], carried: list[Holder]
    ) -> list[Holder]:
        """Of the even or of the odd columns."""
        sums, looped = dict[int, Holder](), self.steps - len(held)

        def add(step: int, values: Holder) -> None:
            offsets = [step * _STEP + VECTOR * (2 * n + half) for n in range(WORD)]
            products = [(n, -1, offset) for n, offset in enumerate(offsets)]
            multiply(code, sums, products, lambda at: values if at < 0 else code.load_vector(right, at))

        for step, values in enumerate(held, looped):
            add(step, values)
        if looped:
            with code.counted(looped, [*sums.values(), *held, *carried]):
                add(0, code.read(left, "vldrb.8", VECTORS))
                code.advance(right, _STEP)
            code.advance(left, -looped * VECTOR)
            code.advance(right, -looped * _STEP)
        return collect(code, sums)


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
        if isinstance(node.op, ops.MatMul) and is_all_int8(node) and all(tensor.size for tensor in node.inputs):
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        height, depth = node.inputs[0].shape[-2:]
        product = _Product(node, height, depth, node.output.shape[-1])
        code = Source("KERNEL", ["const int8_t *left", "const int8_t *right", "int8_t *out", SCRATCH])
        turned = code.let("turned", code.arguments[3].cast("int8_t *"))
        with code.each("n", math.prod(node.output.shape[:-2])) as n:
            matrices = zip(code.arguments, (*node.inputs, node.output), strict=False)
            left, right, out = (start + matrix_offset(n, tensor, node) for start, tensor in matrices)
            code.call(product.turn(target), right, turned)
            code.call(product.multiply(target), turned, left, out)
        return Built(code.finish(), scratch=-(-product.width // _COLUMNS) * product.block)
