"""ADD, SUB, MUL, SQUARED_DIFFERENCE, MAXIMUM and MINIMUM of int8 or int16, in any shapes that broadcast."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tvmicro.graph import Node
from tvmicro.kernels.activations.arithmetic import plan_for
from tvmicro.kernels.activations.cores import best_of, routine
from tvmicro.kernels.base import SYMBOL, Built, Kernel, RowKernel
from tvmicro.kernels.dsp.add import DspAdd
from tvmicro.kernels.elementwise import Broadcast, Level, levels
from tvmicro.kernels.nodes import adds_images
from tvmicro.kernels.source import add_rows
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Holder, Shift
from tvmicro.targets import Feature, Target

_MOST_STORES = 16  # in a loop
_LEAST_ROWS = 8  # to go downwards
_LONGEST_STEP = 255  # that ARMv6-M adds to its index


@dataclass(frozen=True)
class _Binary(Kernel):
    unroll: int  # loads of each operand
    downwards: bool = False  # a load of the operand that all rows share serves them all, before the next

    @classmethod
    def _fitting(cls, node: Node, target: Target) -> Iterator[Self]:
        if best_of(target) is cls.needs and (plan := plan_for(node, cls.needs)):
            *outer, row = levels(node)
            length, unrolls = row.length * node.output.dtype.itemsize, (1, 2, 4, 8)
            fitting = [n for n in unrolls if n * plan.read // plan.written <= _MOST_STORES]
            yield from (cls(n) for n in fitting if n * plan.read <= length)
            is_in_reach = cls.needs is not Feature.THUMB or length <= _LONGEST_STEP
            if outer and all(row.varies) and outer[-1].length >= _LEAST_ROWS and is_in_reach:
                yield cls(fitting[-1], downwards=True)

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        """A chip with a DTCM has its other RAM behind a cache, which going downwards would defeat."""
        kernels = list(cls.candidates(node, target))
        along = [kernel for kernel in kernels if not kernel.downwards]
        return iter(dict.fromkeys(along[:1] + along[-1:] + ([] if target.chip.dtcm else kernels[-1:])))

    @property
    def name(self) -> str:
        return f"{self.family}_{self.unroll}{'_downwards' * self.downwards}"

    def in_place(self, node: Node) -> bool:
        return True

    def _function(self, name: str, node: Node, part: Node, target: Target) -> Function:
        """That computes a part of the node, or all of it."""
        frame, depth = Broadcast(part), 1 + self.downwards
        plan = plan_for(node, self.needs, early=int(not levels(part)[-depth].varies[1]))
        assert plan
        each = routine(target, name, frame.parameters, f"Computes {node.op.name}.")
        code, item, steps = each.code, frame.item, plan.begin(each)
        (pointers, to), row = frame.pointers(code), levels(part)[-1].length * item

        def steady_load(pointer: Holder) -> Holder:
            """Along a row it is one element, in every lane."""
            if plan.read == item or self.downwards:
                return each.read(pointer, plan.read)
            value = code.read(pointer, "ldrb" if item == 1 else "ldrh")
            for bits in (8, 16)[item - 1 :]:
                value = code("orr", value, value, Shift("lsl", bits))
            return value

        def run(level: Level, count: int, step: int, rewind: int = 0) -> None:
            moving = {n: pointers[n] for n in (0, 1) if level.varies[n]}
            parts = [one for n in (0, 1) if n not in moving for one in steps.prepare[n](steady_load(pointers[n]))]
            with each.keeping(parts) as steady:
                for place in each.along([*moving.values(), to], count, step, self.unroll):
                    operands = {n: steps.prepare[n](each.load(at, place, plan.read)) for n, at in moving.items()}
                    for value, offset in steps.combine(operands.get(0, steady), operands.get(1, steady)):
                        each.store(value, to, place + offset, plan.written)
            for pointer in (*moving.values(), to):
                code.advance(pointer, -rewind)

        def innermost(level: Level) -> None:
            if not self.downwards:
                run(level, row // plan.read, plan.read)
                return
            with code.repeat(row // plan.read, each.held):
                run(level, level.length, row, level.length * row - plan.read)
            for pointer in (pointers[level.varies.index(True)], to):
                code.advance(pointer, (level.length - 1) * row)

        frame.nest(code, lambda trips, rereads: code.repeat(trips, each.held, rereads=rereads), innermost, depth)
        return code.finish()


class DspBinary(_Binary):
    family, needs = "binary_dsp", Feature.DSP

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        return cls._fitting(node, target)

    @classmethod
    def outdone_by(cls, node: Node) -> tuple[type[Kernel], ...]:
        """A kernel that works by rows leaves the planner more room."""
        return DspAdd, ThumbAdd

    def build(self, node: Node, target: Target) -> Built:
        return Built(self._function(SYMBOL, node, node, target), Broadcast(node).constants)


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
        kernels = cls._fitting(node, target) if adds_images(node, np.int8) else ()
        return (kernel for kernel in kernels if kernel.unroll <= node.output.strides[2])

    def build(self, node: Node, target: Target) -> Built:
        row = replace(node.output, shape=(node.output.strides[2],))
        function = self._function("KERNEL_row", node, Node(node.op, (row, row), (row,)), target)
        return add_rows(function, node.output.shape[1])


class Thumb2Add(ThumbAdd):
    family, needs = "add_thumb2", Feature.THUMB2


class Rv32Add(ThumbAdd):
    family, needs = "add_rv32", Feature.RISCV
