"""A forward transform whose loops are in assembly. C walks the frames, and computes the first and the last bin.

Each function reads its constants as one stream, which is packed as the instructions that read it are made.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from tvmicro.ctext import c_type
from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.base import SYMBOL, Built
from tvmicro.kernels.signal.butterflies import Pair, arithmetic_for
from tvmicro.kernels.signal.fft import each_frame, radices
from tvmicro.machine import library
from tvmicro.machine.assembly import Assembly
from tvmicro.machine.expr import variable
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Region, Register
from tvmicro.machine.source import Source
from tvmicro.targets import Target


class Assembled(ABC):
    uses_scratch = True  # otherwise it works in its output

    def __init__(self, node: Node, target: Target) -> None:
        assert isinstance(node.op, ops.Rfft)
        self.node, self.op, self.target, self.half = node, node.op, target, node.op.length // 2
        self.dtype, self.element, self.radices = node.output.dtype, c_type(node.output.dtype), radices(self.half)
        self.numbers = arithmetic_for(self.dtype, self.half)

    @abstractmethod
    def transform(self) -> tuple[Function, Array]:
        """Of (signal, work, spare, stream), with its stream. `spare` is free to use where `work` is the scratch."""

    @abstractmethod
    def unfold(self) -> tuple[Function, Array]:
        """Of (work, bins, stream), of which the first two may be the same."""

    def magnitudes(self) -> Function:
        """Of (work, bins)."""
        raise NotImplementedError

    def build(self) -> Built:
        (transform, twiddles), (unfold, turns), op = self.transform(), self.unfold(), self.op
        tables = [variable(name, "const uint8_t *", Region.WEIGHTS) for name in ("twiddles", "turns")]
        scratch = ["void *scratch"] if self.uses_scratch else []
        code = Source(SYMBOL, [f"const {self.element} *in", f"{self.element} *out", *tables, *scratch])
        self.numbers.code, zero = code, self.numbers.number(0)
        with each_frame(code, self.node, *code.arguments[:2]) as (signal, bins):
            work = code.let("work", code.arguments[-1].cast(f"{self.element} *")) if scratch else bins
            code.call(transform, signal, work, bins, tables[0])
            even, odd = self.numbers.load("ends", work, 0, 2)
            spectrum = bins if op.result == "complex" else work
            self.numbers.store(spectrum, 0, Pair(even + odd, zero))
            code.call(unfold, work, spectrum, tables[1])
            if op.result == "complex":
                self.numbers.store(bins, op.length, Pair(even - odd, zero))
            else:
                code.call(self.magnitudes(), work, bins)
                last = code.let("last", even - odd)
                code.set(bins[self.half], last * last if op.result == "power" else library.math("fabs", last))
        return Built(code.finish(), (twiddles, turns), op.length * self.dtype.itemsize if scratch else 0)

    def _begin(self, name: str, pointers: Sequence[str], purpose: str) -> list[Register]:
        declared = [f"{'const ' if p == 'signal' else ''}{self.element} *{p}" for p in pointers]
        self.code = Assembly(self.target, f"{SYMBOL}_{name}", [*declared, "const uint8_t *weights"], purpose)
        *arguments, self.stream = self.code.arguments
        self._packed: list[Array] = []
        return arguments

    def _pack(self, trips: int, *columns: Array) -> None:
        """Each trip of a loop reads its share of each column in turn."""
        shares = [np.ascontiguousarray(column).view(np.uint8).reshape(trips, -1) for column in columns]
        self._packed.append(np.concatenate(shares, 1).ravel() if shares else np.zeros(0, np.uint8))

    def _finish(self) -> tuple[Function, Array]:
        return self.code.finish(), np.concatenate(self._packed)

    def _twiddles(self, radix: int, span: int, positions: Array) -> list[Array]:
        return [self.numbers.roots((positions * q * (self.half // (radix * span))).tolist()) for q in range(1, radix)]
