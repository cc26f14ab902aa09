"""Arithmetic between two tensors of int8 or int16."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Built, Kernel, RowKernel, first_and_last
from tvmicro.kernels.elementwise import Broadcast, Level
from tvmicro.kernels.helium.arithmetic import KINDS, Arithmetic
from tvmicro.kernels.helium.common import VECTOR, Helium
from tvmicro.kernels.helium.runs import spans
from tvmicro.kernels.nodes import adds_images, is_quantized
from tvmicro.kernels.source import ADD_PARAMETERS
from tvmicro.machine.assembly import WORD
from tvmicro.machine.isa.arm import LOW
from tvmicro.machine.operands import Holder
from tvmicro.targets import Feature, Target

_USUAL_UNROLL = 4


@dataclass(frozen=True)
class HeliumAdd(RowKernel):
    """Of two images of one shape."""

    family = "add_helium"
    version = 2
    needs = Feature.HELIUM

    unroll: int

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if (adds_images(node, np.int8) or adds_images(node, np.int16)) and is_quantized(node):
            yield from (
                cls(unroll) for unroll in (1, 2, 4, 8) if math.prod(node.output.shape[2:]) // WORD % unroll == 0
            )

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        return first_and_last(cls.candidates(node, target))

    @property
    def name(self) -> str:
        return f"{self.family}_{WORD * self.unroll}"

    def in_place(self, node: Node) -> bool:
        return True

    def build(self, node: Node, target: Target) -> Built:
        code, item = Helium(target, "KERNEL", ADD_PARAMETERS, "Adds rows."), node.output.dtype.itemsize
        arena, *tables = (code.spill(argument) for argument in code.arguments)
        code.release(*code.arguments)
        *_, to = pointers = [code.take(LOW) for _ in tables]
        arithmetic = Arithmetic(code, node)
        with code.count_down(code.spill(code.fetch(code.stacked_argument(4))), node.output.shape[1], by_rows=True):
            for pointer, slot in zip(pointers, tables, strict=True):
                code.spill(code.add(code.fetch(slot, pointer), WORD), slot)
                code("add", code.load(pointer), code.fetch(arena), into=pointer)
            for span in spans(code, math.prod(node.output.shape[2:]), arithmetic.lanes, self.unroll):
                a, b = (prepare(span.read(p, item)) for prepare, p in zip(arithmetic.prepare, pointers, strict=False))
                span.write(arithmetic.compute(a, b), to, item)
        return Built(code.finish())


@dataclass(frozen=True)
class HeliumBinary(Kernel):
    """Of any shapes that broadcast. One operand may be a constant."""

    family = "binary_helium"
    needs = Feature.HELIUM
    kinds: ClassVar[frozenset[str]] = frozenset(KINDS) - {"mul"}

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Binary) and node.op.kind in cls.kinds and is_quantized(node) and node.activations:
            yield cls()

    @classmethod
    def outdone_by(cls, node: Node) -> tuple[type[Kernel], ...]:
        """A kernel that works by rows leaves the planner more room."""
        return (HeliumAdd,)

    def in_place(self, node: Node) -> bool:
        return True

    def build(self, node: Node, target: Target) -> Built:
        frame = Broadcast(node)
        code = Helium(target, "KERNEL", frame.parameters, f"Computes {node.op.name}, a vector at a time.")
        (pointers, to), item = frame.pointers(code), frame.item
        arithmetic = Arithmetic(code, node)
        prepare = dict(zip(pointers, arithmetic.prepare, strict=True))

        def innermost(level: Level) -> None:
            steady: dict[Holder, Holder] = {}
            for pointer, varies in zip(pointers, level.varies, strict=True):
                if not varies:
                    element = code.load(pointer, 0, "ldrsb" if item == 1 else "ldrsh")
                    steady[pointer] = prepare[pointer](code.vector(f"vdup.{8 * VECTOR // arithmetic.lanes}", element))
            unroll = _USUAL_UNROLL if level.length > 2 * _USUAL_UNROLL * arithmetic.lanes else 2
            for span in spans(code, level.length, arithmetic.lanes, unroll, *steady.values()):
                a, b = (steady.get(pointer) or prepare[pointer](span.read(pointer, item)) for pointer in pointers)
                if arithmetic.spoils and pointers[0] in steady:
                    a = code.vector("vmov", a)
                span.write(arithmetic.compute(a, b), to, item)
            for unmoved in steady:
                code.advance(unmoved, item)

        frame.nest(code, lambda trips, _: code.repeat(trips, counter=LOW if code.free(LOW) > 1 else None), innermost)
        return Built(code.finish(), frame.constants)


@dataclass(frozen=True)
class HeliumMul(HeliumBinary):
    family = "mul_helium"
    version = 2
    kinds = frozenset({"mul"})
