"""The gates and the states of one step of an integer LSTM, four units at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.gates import LAST_ENTRY, activation_tables, cell_parameters, is_integer_cell
from tvmicro.kernels.helium.arithmetic import scaling_of
from tvmicro.kernels.helium.common import VECTORS, Helium, bounds
from tvmicro.kernels.helium.rescale import Rescale
from tvmicro.kernels.helium.runs import Span, spans
from tvmicro.machine.assembly import WORD
from tvmicro.machine.isa.arm import LOW
from tvmicro.machine.operands import Holder, Region
from tvmicro.targets import Feature, Target

_ITEM = 2


@dataclass(frozen=True)
class HeliumLstmCell(Kernel):
    family = "lstm_cell_helium"
    needs = Feature.HELIUM

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if is_integer_cell(node):
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        code = _Cell(target, "KERNEL", cell_parameters(node), "An LSTM's step after its products.")
        batch, units = node.output.shape
        code.begin()
        with code.repeat(batch):
            for span in spans(code, units, WORD, 1):
                code.step(node, span)
            for sums in code.arguments[:2]:
                code.advance(sums, 3 * _ITEM * units)
        return Built(code.finish(), (activation_tables(),))


class _Cell(Helium):
    """It has more constants than registers, so each is made where it is used."""

    def begin(self) -> None:
        self._next, self._sigmoid = (self.fetch(self.stacked_argument(n), self.take(LOW)) for n in (4, 5))
        self.points(self._sigmoid, Region.WEIGHTS)
        self._tanh = self.add(self._sigmoid, WORD * (LAST_ENTRY + 1), into=self.take(LOW))
        self._last = self.kept(LAST_ENTRY, VECTORS)

    def _number(self, number: int) -> Holder:
        self.move(value := self.value(), number)
        return value

    def step(self, node: Node, span: Span) -> None:
        assert isinstance(node.op, ops.LstmCell)
        (present, past, before, to), (hidden, state), units = self.arguments, node.outputs, node.output.shape[1]

        def gate(number: int) -> Holder:
            """Q15, after its activation. They come in order, and the last moves the pointers on."""
            total = self.vector("vqadd.s16", span.read(present, _ITEM), span.read(past, _ITEM))
            for sums in (present, past):
                self.advance(sums, _ITEM * (units - span.length if number < 3 else -3 * units))
            return self._activation(self._tripled(total), is_tanh=number == 2)

        admit = gate(0)
        kept = self._product(gate(1), span.read(before, _ITEM), 2**-15)
        cell = self.vector("vqadd.s16", kept, self._product(admit, gate(2), 2**-30 / state.scale))
        if node.op.cell_clip:
            bound = int(min(node.op.cell_clip / state.scale, 32767))
            self.clamp(cell, -bound, bound, 16, map(self._number, bounds(-bound, bound, 16).values()))
        span.write(cell, self._next, _ITEM)
        argument, shift = self._tripled(cell), 12 + round(math.log2(state.scale))
        if shift:
            self.do("vrshl.s32", argument, self._number(shift))
        squashed, bits = self._activation(argument, is_tanh=True), 8 * hidden.dtype.itemsize
        span.write(self._product(squashed, gate(3), 2**-30 / hidden.scale, bits, hidden.zero_point), to, bits // 8)

    def _tripled(self, halves: Holder) -> Holder:
        return self.vector("vmul.i32", self.vector("vmovlb.s16", halves), self._number(3))

    def _activation(self, values: Holder, is_tanh: bool) -> Holder:
        """Both are odd about their middle, where TFLM's rounding of a negative value is that of its complement."""
        bits, rest = 8 if is_tanh else 9, self.vector("vabs.s32", values)
        index = self.vector("vmin.u32", self.vector("vshr.u32", rest, bits), self._last)
        entry = self.look_up(self._tanh if is_tanh else self._sigmoid, index)
        self.do("vmla.s32", rest, index, self._number(-1 << bits))
        rise = self.vector("vmullb.u16", entry, rest)
        self.do("vmla.s32", rise, self.vector("vmovlt.u16", entry), self._number(1 << bits))
        result = self.vector(
            "vrshr.s32", self.vector("veor", rise, self.vector("vshr.s32", values, 31)), 8 if is_tanh else 10
        )
        return result if is_tanh else self.vector("vadd.i32", result, self._number(2**14))

    def _product(self, first: Holder, second: Holder, real: float, bits: int = 16, zero_point: int = 0) -> Holder:
        rescale = Rescale.of(scaling_of(real, zero_point, -(1 << bits - 1), (1 << bits - 1) - 1), bits)
        product = self.vector("vmul.i32", first, second)
        list(rescale.run(self, [product], (self._number(int(values[0])) for _, values in rescale.steps)))
        return rescale.narrow(self, [product], map(self._number, rescale.last_words))
