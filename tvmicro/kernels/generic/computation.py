"""Tensor expressions as a kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tvmicro import te
from tvmicro.ctext import c_type
from tvmicro.graph import Array
from tvmicro.kernels.base import Code, Cost
from tvmicro.kernels.generic.estimate import estimate
from tvmicro.kernels.source import parameters
from tvmicro.resources import render
from tvmicro.targets import Target
from tvmicro.te.loops import stack_bound, temporaries, write_body
from tvmicro.te.schedule import Config
from tvmicro.te.tensor import ancestry


@dataclass(frozen=True)
class Computation:
    """A node's outputs in terms of its activations. Other stages live in the scratch memory."""

    inputs: Sequence[te.Tensor]
    outputs: Sequence[te.Tensor]
    target: Target
    config: Config

    @cached_property
    def constants(self) -> list[te.Tensor]:
        return [tensor for tensor in ancestry(self.outputs) if tensor.data is not None]

    @cached_property
    def cost(self) -> Cost:
        arguments = [*self.inputs, *self.outputs]
        cycles, code = estimate(self.outputs, self.config, self.target)
        flash = round(code) + sum(tensor.nbytes for tensor in self.constants)
        scratch = sum(map(_room, temporaries(arguments, self.config)))
        return Cost(cycles, flash, scratch, stack_bound(arguments, self.config))

    def code(self) -> Code:
        body = write_body([*self.inputs, *self.outputs], self.config)
        constants = [tensor for tensor in self.constants if tensor in body.used]
        lines = [f"(void){body.buffers[tensor]};" for tensor in self.inputs if tensor not in body.used]
        offset = 0
        for tensor in body.temporaries:
            if tensor in body.used:
                place = f"({c_type(tensor.dtype)} *)scratch + {offset // tensor.dtype.itemsize}"
                lines.append(f"{body.pointer(tensor)} = {place};")
            offset += _room(tensor)
        pointers = [*map(body.pointer, [*self.inputs, *self.outputs, *constants]), *["void *scratch"] * (offset > 0)]
        helpers = dict.fromkeys(tensor.routine.source for tensor in ancestry(self.outputs) if tensor.routine)
        return Code(kernel_source(pointers, [*lines, *body.lines]), stored(constants), tuple(helpers))


def kernel_source(declarations: Sequence[str], lines: Sequence[str]) -> str:
    return render("kernels/generic/kernel.c.j2", parameters=parameters(*declarations), lines=lines)


def stored(constants: Sequence[te.Tensor]) -> tuple[Array, ...]:
    return tuple(np.asarray(tensor.data, np.uint8 if tensor.dtype == bool else None) for tensor in constants)


def _room(tensor: te.Tensor) -> int:
    return -(-tensor.nbytes // 8) * 8
