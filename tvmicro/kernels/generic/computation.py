"""Tensor expressions as a kernel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from tvmicro import te
from tvmicro.graph import Array
from tvmicro.kernels.base import SYMBOL, Built
from tvmicro.kernels.generic.patterns import spelling
from tvmicro.kernels.int8_c.idioms import Idioms
from tvmicro.machine.expr import declared
from tvmicro.machine.ir import Declare, Linkage
from tvmicro.machine.render.c import c_text
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target
from tvmicro.te.loops import write_body
from tvmicro.te.parallel import write_launches
from tvmicro.te.schedule import Config
from tvmicro.te.tensor import ancestry

_SCRATCH = declared("void *scratch")


@dataclass(frozen=True, eq=False)
class Computation:
    """A node's outputs in terms of its activations. Other stages live in the scratch memory."""

    inputs: Sequence[te.Tensor]
    outputs: Sequence[te.Tensor]
    target: Target
    config: Config
    draft: te.Tensor | None = None  # a stage that lies in the first output
    is_scheduled: bool = True

    @cached_property
    def built(self) -> Built:
        arguments, idioms = [*self.inputs, *self.outputs], Idioms(self.target)
        if self.target.has(Feature.GPU):
            body = write_launches(arguments, self.config)
        else:
            body = write_body(arguments, self.config, partial(spelling, idioms), self.is_scheduled)
        places, scratch = [], 0
        for tensor in body.temporaries:
            pointer = body.buffers[tensor]
            if tensor is self.draft:
                places.append(Declare(pointer, body.buffers[self.outputs[0]]))
                continue
            places.append(Declare(pointer, _SCRATCH.cast(pointer.type) + scratch // tensor.dtype.itemsize))
            scratch += max(-(-tensor.nbytes // 8), 1) * 8
        pointers = [body.buffers[tensor] for tensor in (*self.inputs, *self.outputs, *body.constants)]
        code = Source(SYMBOL, [*pointers, _SCRATCH] if scratch else pointers)
        code.add(*places, *body.statements)
        routines = (tensor.routine.function for tensor in ancestry(self.outputs) if tensor.routine)
        helpers = dict.fromkeys(c_text(replace(routine, linkage=Linkage.PRIVATE)) for routine in routines)
        return Built(code.finish(), stored(body.constants), scratch, helpers=(*helpers, *idioms.helpers))


def stored(constants: Sequence[te.Tensor]) -> tuple[Array, ...]:
    return tuple(np.asarray(tensor.data, np.uint8 if tensor.dtype == bool else None) for tensor in constants)
