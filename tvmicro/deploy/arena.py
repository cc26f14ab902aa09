"""A model's arena on a device, seen as tensors."""

from collections.abc import Callable

import numpy as np

from tvmicro.codegen import Program
from tvmicro.codegen.steps import StepCall
from tvmicro.codegen.storage import decode, encode
from tvmicro.deploy.samples import Sample
from tvmicro.graph import Array, Tensor
from tvmicro.rpc.session import Session

Progress = Callable[[int, int], None]  # (done, total)

_FILLER = 0xA5  # a kernel that counts on a zeroed arena should not get away with it
_SLOWEST_CLOCK = 4e6  # in estimated cycles a second


class Arena:
    def __init__(self, session: Session, program: Program) -> None:
        self.session, self.program, self.plan = session, program, program.plan
        self.array = session.zeros(program.arena, np.uint8)
        self.timeout = session.timeout + self.plan.cycles / (_SLOWEST_CLOCK if session.unit == "seconds" else 1e8)
        self.array.fill_bytes(_FILLER)
        self.reset()

    @property
    def calls(self) -> list[StepCall]:
        """One run is these, in order."""
        return [call for call in self.plan.schedule.calls if self.plan.steps[call.step].kernel]

    def reset(self) -> None:
        self.session.function("init")(self.array)

    def write_inputs(self, sample: Sample) -> None:
        for tensor, values in zip(self.plan.graph.inputs, sample, strict=True):
            self.array.write(encode(values, tensor), self.plan.memory.offset(tensor))

    def run(self, sample: Sample) -> list[Array]:
        self.write_inputs(sample)
        self.session.function("run", self.timeout)(self.array)
        return [self.read(tensor).reshape(tensor.shape).copy() for tensor in self.plan.graph.outputs]

    def make(self, call: StepCall) -> None:
        self.session.function("run_step", self.timeout)(self.array, *call)

    def read(self, tensor: Tensor, rows: range | None = None) -> Array:
        """The flat elements of some rows, or of a whole dense tensor."""
        offsets = self.plan.memory.rows[tensor]
        if rows is None:
            return decode(self.array.read(offsets[0], tensor.nbytes), tensor)
        length, starts = tensor.strides[2], np.array(offsets[rows.start : rows.stop])
        adjoining = np.split(starts, np.flatnonzero(np.diff(starts) != length) + 1)
        return decode(np.concatenate([self.array.read(run[0], len(run) * length) for run in adjoining]), tensor)
