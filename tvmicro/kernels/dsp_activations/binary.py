"""ADD, SUB, MUL, SQUARED_DIFFERENCE, MAXIMUM and MINIMUM of int8 or int16, in any shapes that broadcast."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import SYMBOL, Built, Kernel, RowKernel
from tvmicro.kernels.dsp.add import DspAdd
from tvmicro.kernels.dsp_activations.arithmetic import Plan, plan_for
from tvmicro.kernels.dsp_activations.cores import best_of, routine
from tvmicro.kernels.elementwise import Broadcast, Level, levels
from tvmicro.kernels.nodes import adds_images
from tvmicro.kernels.source import add_rows
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Holder, Shift
from tvmicro.targets import Feature, Target

_MOST_STORES = 16  # in a loop


def _function(name: str, node: Node, target: Target, plan: Plan, unroll: int) -> Function:
    frame = Broadcast(node)
    each = routine(target, name, frame.parameters, f"Computes {node.op.name}.")
    code, item, steps = each.code, frame.item, plan.begin(each)
    pointers, to = frame.pointers(code)

    def repeated(pointer: Holder) -> Holder:
        """One element, in every lane of a load."""
        if plan.read == item:
            return each.read(pointer, item)
        value = code.read(pointer, "ldrb" if item == 1 else "ldrh")
        for bits in (8, 16)[item - 1 :]:
            value = code("orr", value, value, Shift("lsl", bits))
        return value

    def innermost(level: Level) -> None:
        moving = {n: pointers[n] for n in (0, 1) if level.varies[n]}
        parts = [part for n in (0, 1) if n not in moving for part in steps.prepare[n](repeated(pointers[n]))]
        with each.keeping(parts) as steady:
            for place in each.along([*moving.values(), to], level.length * item // plan.read, plan.read, unroll):
                operands = {n: steps.prepare[n](each.load(at, place, plan.read)) for n, at in moving.items()}
                for value, offset in steps.combine(operands.get(0, steady), operands.get(1, steady)):
                    each.store(value, to, place + offset, plan.written)

    frame.nest(code, lambda trips, rereads: code.repeat(trips, each.held, rereads=rereads), innermost)
    return code.finish()


@dataclass(frozen=True)
class _Binary(Kernel):
    unroll: int  # loads of each operand

    @classmethod
    def _fitting(cls, node: Node, target: Target, length: int) -> Iterator[Self]:
        if best_of(target) is cls.needs and (plan := plan_for(node, cls.needs)):
            loads = length * node.output.dtype.itemsize // plan.read
            yield from (cls(n) for n in (1, 2, 4, 8) if n <= loads and n * plan.read // plan.written <= _MOST_STORES)

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        kernels = list(cls.candidates(node, target))
        return iter(dict.fromkeys(kernels[:1] + kernels[-1:]))

    @property
    def name(self) -> str:
        return f"{self.family}_{self.unroll}"

    def in_place(self, node: Node) -> bool:
        return True

    def _plan(self, node: Node) -> Plan:
        plan = plan_for(node, self.needs)
        assert plan
        return plan


class DspBinary(_Binary):
    family, needs = "binary_dsp", Feature.DSP

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        return cls._fitting(node, target, levels(node)[-1].length) if isinstance(node.op, ops.Binary) else iter(())

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        """A kernel that works by rows leaves the planner more room."""
        is_by_rows = any(DspAdd.candidates(node, target)) if target.has(Feature.DSP) else adds_images(node, np.int8)
        return iter(()) if is_by_rows else super().shortlist(node, target)

    def build(self, node: Node, target: Target) -> Built:
        return Built(_function(SYMBOL, node, target, self._plan(node), self.unroll), Broadcast(node).constants)


class Thumb2Binary(DspBinary):
    family, needs = "binary_thumb2", Feature.THUMB2


class ThumbBinary(DspBinary):
    family, needs = "binary_thumb", Feature.THUMB


class Rv32Binary(DspBinary):
    family, needs = "binary_rv32", Feature.RISCV


class ThumbAdd(_Binary, RowKernel):
    """The sum of two int8 images, by rows."""

    family, needs = "add_thumb", Feature.THUMB

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        return cls._fitting(node, target, node.output.strides[2]) if adds_images(node, np.int8) else iter(())

    def build(self, node: Node, target: Target) -> Built:
        row = replace(node.output, shape=(node.output.strides[2],))
        function = _function("KERNEL_row", Node(node.op, (row, row), (row,)), target, self._plan(node), self.unroll)
        return add_rows(function, node.output.shape[1])


class Thumb2Add(ThumbAdd):
    family, needs = "add_thumb2", Feature.THUMB2


class Rv32Add(ThumbAdd):
    family, needs = "add_rv32", Feature.RISCV
