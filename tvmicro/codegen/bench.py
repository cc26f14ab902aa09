"""Unrelated steps in one module, each to be run alone between guard bytes: for testing and tuning kernels."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from tvmicro.codegen.aliasing import alignment_of
from tvmicro.codegen.emit import CALL_PARAMETERS, Emitter
from tvmicro.codegen.gpu import GpuEmitter
from tvmicro.codegen.memory import ARENA_ALIGNMENT, MemoryPlan
from tvmicro.codegen.options import Options
from tvmicro.codegen.plan import DRIVER_STACK
from tvmicro.codegen.steps import Step, StepCall, row_count
from tvmicro.codegen.storage import decode, encode
from tvmicro.graph import Array, Tensor
from tvmicro.module import Function, Module, Parameter
from tvmicro.targets import Feature, Target

GUARD = 0xA5
_GUARD_SIZE = 32


class Bench:
    """The module's one function is `run_step(arena, step, first, rows)`. All steps use the same arena.

    With `scatter`, rows lie in random order, apart, and no better aligned than a kernel may count on.
    """

    def __init__(self, steps: Sequence[Step], target: Target, scatter: np.random.Generator | None = None) -> None:
        self.steps, self._target, self._scatter = steps, target, scatter
        self._rows: dict[Tensor, tuple[int, ...]] = {}
        self._ends: list[int] = []
        scratch = {}
        for index, step in enumerate(steps):
            end = _GUARD_SIZE
            for tensor in dict.fromkeys(step.operands):
                assert tensor not in self._rows, "steps on a bench share no tensors"
                end = self._place(tensor, row_count(tensor) if step.by_rows else 1, end)
            scratch[index] = end
            self._ends.append(end + step.cost.scratch + _GUARD_SIZE)
        self.size = max(self._ends)
        self._memory = MemoryPlan(self.size, self._rows, scratch, ())

    def _place(self, tensor: Tensor, rows: int, start: int) -> int:
        length = tensor.nbytes // rows
        if self._scatter is None:
            offsets = start + length * np.arange(rows)
        else:
            alignment = np.gcd(length, 4) if rows > 1 else alignment_of(tensor.dtype)
            pitch = -(-(length + _GUARD_SIZE) // ARENA_ALIGNMENT) * ARENA_ALIGNMENT
            offsets = start + pitch * self._scatter.permutation(rows) + alignment * self._scatter.integers(4, size=rows)
        self._rows[tensor] = tuple(offsets.tolist())
        return -(-(max(self._rows[tensor]) + length + _GUARD_SIZE) // ARENA_ALIGNMENT) * ARENA_ALIGNMENT

    @cached_property
    def module(self) -> Module:
        emitter = (GpuEmitter if self._target.has(Feature.GPU) else Emitter)(
            self.steps, self._memory, self._target, "bench", Options()
        )
        files = {
            "bench_steps.c": emitter.render("model.c", [emitter.run_step], plan=None),
            "bench_constants.c": emitter.render("constants.c"),
            **emitter.further_files(),
        }
        parameters = (Parameter("arena", np.dtype(np.uint8), (self.size,)), *CALL_PARAMETERS)
        stack = max(step.cost.stack for step in self.steps) + DRIVER_STACK
        return Module(files, (Function("run_step", "bench_run_step", parameters, stack),), emitter.binaries())

    def calls(self, index: int, rows: int | None = None) -> list[StepCall]:
        """Those that compute all of a step, at most `rows` rows at a time."""
        height = self.steps[index].height
        rows, images = rows or height, range(self.steps[index].images)
        return [StepCall(index, n * height + y, min(rows, height - y)) for n in images for y in range(0, height, rows)]

    def offset(self, tensor: Tensor) -> int:
        return self._memory.offset(tensor)

    def _places(self, tensor: Tensor) -> Iterator[slice]:
        length = tensor.nbytes // len(self._rows[tensor])
        return (slice(offset, offset + length) for offset in self._rows[tensor])

    def writable(self, index: int) -> list[slice]:
        step, scratch = self.steps[index], self._memory.scratch[index]
        outputs = [place for tensor in step.node.outputs for place in self._places(tensor)]
        return [*outputs, slice(scratch, scratch + step.cost.scratch)]

    def readable(self, index: int) -> list[slice]:
        inputs = [place for tensor in self.steps[index].node.activations for place in self._places(tensor)]
        return inputs + self.writable(index)

    def before(self, index: int, activations: Sequence[Array]) -> Array:
        """The start of the arena as a step should find it: its inputs, and guard bytes everywhere else."""
        arena = np.full(self._ends[index], GUARD, np.uint8)
        for tensor, values in zip(self.steps[index].node.activations, activations, strict=True):
            rows = np.split(encode(values, tensor, GUARD), len(self._rows[tensor]))
            for place, row in zip(self._places(tensor), rows, strict=True):
                arena[place] = row
        return arena

    def outputs(self, index: int, after: Array) -> list[Array]:
        return [
            decode(np.concatenate([after[place] for place in self._places(tensor)]), tensor).reshape(tensor.shape)
            for tensor in self.steps[index].node.outputs
        ]
