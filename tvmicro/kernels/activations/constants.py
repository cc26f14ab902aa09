"""Copies a constant to the arena by words. A C library that was built for size would copy it byte by byte."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import SYMBOL, Built, Kernel
from tvmicro.kernels.staging import stager
from tvmicro.machine.assembly import WORD
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target


@dataclass(frozen=True)
class ThumbConstantCopy(Kernel):
    family, needs = "copy_constant_thumb", Feature.THUMB

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        size = node.output.nbytes
        if isinstance(node.op, ops.Broadcast) and not node.activations and size == node.inputs[0].nbytes:
            yield from [cls()] if size > WORD and size % WORD == 0 else ()

    def build(self, node: Node, target: Target) -> Built:
        code = Source(SYMBOL, ["void *out", "const void *weights"])
        code.call(stager(target, node.output.nbytes), *reversed(code.arguments))
        return Built(code.finish(), (node.inputs[0].value.ravel(),))


class Rv32ConstantCopy(ThumbConstantCopy):
    family, needs = "copy_constant_rv32", Feature.RISCV
