"""A model's arena on a device, seen as tensors."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from tvmicro.codegen import Program
from tvmicro.codegen.control import Construct, Part, Repeat
from tvmicro.codegen.slicing import bookmark_of
from tvmicro.codegen.steps import StepCall
from tvmicro.codegen.storage import decode, encode
from tvmicro.deploy.samples import Sample
from tvmicro.graph import Array, Node, Tensor, limits
from tvmicro.graph.nesting import endless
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
    def expected_calls(self) -> int:
        return sum(len(group.calls) * self.plan.steps[first].runs for first, group in self.plan.groups.items())

    def calls(self) -> Iterator[StepCall]:
        """One run is these, in order. Each must be made before the next is asked for: conditions depend on it."""
        trips = 0

        def follow(parts: list[Part]) -> Iterator[StepCall]:
            nonlocal trips
            for part in parts:
                if not isinstance(part, Construct):
                    yield from self.plan.groups[part].calls if part in self.plan.groups else ()
                    continue
                mark = self.plan.steps[part.mark].node
                if not isinstance(mark.op, Repeat):
                    yield from follow(part.bodies[0 if self._holds(mark) else 1])
                    continue
                for _ in range(mark.op.trips) if mark.op.trips else iter(partial(self._holds, mark), False):
                    if (trips := trips + 1) > limits.TRIPS:
                        raise endless(mark)
                    yield from follow(part.bodies[0])

        return follow(self.plan.outline)

    def _holds(self, mark: Node) -> bool:
        return bool(self.read(mark.inputs[0]).any())

    def reset(self) -> None:
        self.session.function("init")(self.array)

    def write_inputs(self, sample: Sample) -> None:
        for tensor, values in zip(self.plan.graph.inputs, sample, strict=True):
            self.array.write(encode(values, tensor), self.plan.memory.offset(tensor))

    def run(self, sample: Sample) -> list[Array]:
        self.write_inputs(sample)
        self.session.function("run", self.timeout)(self.array)
        return [self.read(tensor).reshape(tensor.shape).copy() for tensor in self.plan.graph.outputs]

    def time_slices(self) -> list[float]:
        """Of one run."""
        times, run_slice = list[float](), self.session.function("run_slice", self.timeout)
        while not times or self.read(bookmark_of(self.plan)).view(np.int32)[0]:
            times.append(run_slice(self.array).time)
        return times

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
