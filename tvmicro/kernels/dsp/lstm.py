"""The gates and the states of one step of an integer LSTM."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.fixed_point import quantize_multiplier
from tvmicro.kernels.gates import LAST_ENTRY, activation_tables, cell_parameters, is_integer_cell
from tvmicro.machine.assembly import WORD, Assembly
from tvmicro.machine.operands import Address, Holder, Region, Shift
from tvmicro.targets import Feature, Target

_ITEM = 2
_SIGN = Shift("asr", 31)


@dataclass(frozen=True)
class DspLstmCell(Kernel):
    family = "lstm_cell_dsp"
    needs = Feature.DSP

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if is_integer_cell(node) and all(2**-31 <= 2**-30 / tensor.scale < 0.25 for tensor in node.outputs):
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        code = _Cell(target, "KERNEL", cell_parameters(node), "An LSTM's step after its products.")
        batch, units = node.output.shape
        code.begin()
        with code.repeat(batch, rereads=True):
            with code.repeat(units):
                code.step(node)
            for sums in code.arguments[:2]:
                code.advance(sums, 3 * _ITEM * units)
        return Built(code.finish(), (activation_tables(),))


class _Cell(Assembly):
    def begin(self) -> None:
        self._next, self._sigmoid = (self.fetch(self.stacked_argument(n), self.take()) for n in (4, 5))
        self.points(self._sigmoid, Region.WEIGHTS)
        self._tanh = self.add(self._sigmoid, WORD * (LAST_ENTRY + 1), into=self.take())

    def step(self, node: Node) -> None:
        assert isinstance(node.op, ops.LstmCell)
        (present, past, before, to), (hidden, state), units = self.arguments, node.outputs, node.output.shape[1]

        def gate(number: int) -> Holder:
            """Q15, after its activation."""
            total = self("add", *(self.load(sums, _ITEM * units * number, "ldrsh") for sums in (present, past)))
            return self._activation(self._tripled(self("ssat", 16, total)), is_tanh=number == 2)

        admitted = self("ssat", 16, self._product(gate(0), gate(2), 2**-30 / state.scale))
        kept = self("ssat", 16, self._product(gate(1), self.read(before, "ldrsh"), 2**-15))
        cell = self("ssat", 16, self("add", kept, admitted))
        if node.op.cell_clip:
            bound = int(min(node.op.cell_clip / state.scale, 32767))
            for limit, beyond in ((bound, "gt"), (-bound, "lt")):
                self.do("cmp", cell, end := self.constant(limit))
                self.do("it", beyond)
                self.do(f"mov{beyond}", cell, end)
        self.store(cell, self._next, name="strh")

        argument, shift = self._tripled(cell), 12 + round(math.log2(state.scale))
        if shift:
            argument = self("lsl", argument, shift) if shift > 0 else self._halved(argument, -shift)
        shown = self._product(self._activation(argument, is_tanh=True), gate(3), 2**-30 / hidden.scale)
        item = hidden.dtype.itemsize
        self.store(self("ssat", 8 * item, self.add(shown, hidden.zero_point)), to, name="strb" if item == 1 else "strh")
        for pointer, distance in ((present, _ITEM), (past, _ITEM), (self._next, _ITEM), (to, item)):
            self.advance(pointer, distance)

    def _tripled(self, value: Holder) -> Holder:
        return self("add", value, value, Shift("lsl", 1))

    def _halved(self, value: Holder, times: int) -> Holder:
        """Ties round up."""
        return self("asr", self.add(value, 1 << times - 1), times)

    def _activation(self, value: Holder, is_tanh: bool) -> Holder:
        """Both are odd about their middle, where TFLM's rounding of a negative value is that of its complement."""
        bits, table = (8, self._tanh) if is_tanh else (9, self._sigmoid)
        size = self("sub", self("eor", value, value, _SIGN), value, _SIGN)
        entry = self("ldr", Address(table, by=self("usat", 8, size, Shift("asr", bits)), shift=Shift("lsl", 2)))
        above_half = self("smuad", entry, self("orr", self("ubfx", size, 0, bits), 1 << bits + 16))
        signed = self("eor", above_half, value, _SIGN)
        return self._halved(signed, 8) if is_tanh else self._halved(self.add(signed, 2**24), 10)

    def _product(self, first: Holder, second: Holder, real: float) -> Holder:
        """Twice the multiplier reads as 2^32 less, which the addend gives back. The shift's ties leave zero."""
        (multiplier, shift), product = quantize_multiplier(real), self("mul", first, second)
        self.move(doubled := self.value(), 2 * multiplier)
        scaled = self("smmlar", product, doubled, product)
        return self._halved(self("add", scaled, scaled, _SIGN), -shift)
