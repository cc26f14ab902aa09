"""ADD, SUB, MUL, SQUARED_DIFFERENCE, MAXIMUM and MINIMUM of int8 or int16, in any shapes that broadcast."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.dsp.add import DspAdd
from tvmicro.kernels.dsp_activations.arithmetic import plan_for
from tvmicro.kernels.dsp_activations.loops import runs
from tvmicro.kernels.dsp_activations.rescale import Held
from tvmicro.kernels.elementwise import Broadcast, Level, levels
from tvmicro.kernels.nodes import adds_images
from tvmicro.machine.assembly import WORD, Assembly
from tvmicro.machine.operands import Holder, Shift
from tvmicro.targets import Feature, Target

_MOST_STORES = 16  # in a loop
_LOADS, _STORES = {1: "ldrsb", 2: "ldrsh", WORD: "ldr"}, {1: "strb", 2: "strh", WORD: "str"}


@dataclass(frozen=True)
class DspBinary(Kernel):
    family = "binary_dsp"
    needs = Feature.DSP

    unroll: int  # loads of each operand

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if plan := plan_for(node, cls.needs):
            loads = levels(node)[-1].length * node.output.dtype.itemsize // plan.read
            yield from (cls(n) for n in (1, 2, 4, 8) if n <= loads and n * plan.read // plan.written <= _MOST_STORES)

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        """A kernel that works by rows leaves the planner more room."""
        is_by_rows = any(DspAdd.candidates(node, target)) if target.has(Feature.DSP) else adds_images(node, np.int8)
        kernels = [] if is_by_rows else list(cls.candidates(node, target))
        return iter(dict.fromkeys(kernels[:1] + kernels[-1:]))

    @property
    def name(self) -> str:
        return f"{self.family}_{self.unroll}"

    def in_place(self, node: Node) -> bool:
        return True

    def build(self, node: Node, target: Target) -> Built:
        frame, plan = Broadcast(node), plan_for(node, self.needs)
        assert plan
        code = Assembly(target, "KERNEL", frame.parameters, f"Computes {node.op.name}.")
        (pointers, to), held, item = frame.pointers(code), Held(code), frame.item
        steps = plan.begin(held)

        def repeated(pointer: Holder) -> Holder:
            """One element, in every lane of a load."""
            if plan.read == item:
                return code.read(pointer, _LOADS[item])
            value = code.read(pointer, "ldrb" if item == 1 else "ldrh")
            for bits in (8, 16)[item - 1 :]:
                value = code("orr", value, value, Shift("lsl", bits))
            return value

        def innermost(level: Level) -> None:
            steady = {n: steps.prepare[n](repeated(pointers[n])) for n in (0, 1) if not level.varies[n]}
            carried = [*held, *(part for parts in steady.values() for part in parts)]
            for count in runs(code, level.length * item // plan.read, self.unroll, carried):
                for _ in range(count):
                    loaded = {n: code.read(pointers[n], _LOADS[plan.read]) for n in (0, 1) if n not in steady}
                    operands = steady | {n: steps.prepare[n](value) for n, value in loaded.items()}
                    for value, offset in steps.combine(operands[0], operands[1]):
                        code.store(value, to, offset, _STORES[plan.written])
                    code.advance(to, plan.read)

        frame.nest(code, lambda trips, rereads: code.repeat(trips, held, rereads=rereads), innermost)
        return Built(code.finish(), frame.constants)


@dataclass(frozen=True)
class Thumb2Binary(DspBinary):
    family = "binary_thumb2"
    needs = Feature.THUMB2

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        return iter(()) if target.has(Feature.DSP) else super().candidates(node, target)
