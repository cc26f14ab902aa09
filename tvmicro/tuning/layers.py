"""A model's layers as tasks. Their code comes from the emitter that compiles the model."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tvmicro import kernels, reference
from tvmicro.codegen.bench import GUARD, Bench
from tvmicro.codegen.estimator import with_layouts
from tvmicro.codegen.plan import DRIVER_STACK
from tvmicro.codegen.steps import Step
from tvmicro.codegen.storage import encode
from tvmicro.deploy.tolerance import Allowances
from tvmicro.graph import Array, Graph, Layout, Node, Tensor, ops
from tvmicro.kernels import Kernel
from tvmicro.module import Module
from tvmicro.targets import Target
from tvmicro.tuning.task import Candidate, Exam, Needs, Region, Task
from tvmicro.tuning.workloads import config_of, task_name

_TAKE_ANY_INPUT = ops.Conv | ops.Depthwise | ops.Pool
_REACHES = (1, 0.25, 0.04)  # of random inputs, as shares of their type's range


def _random(rng: np.random.Generator, tensor: Tensor, reach: float) -> Array:
    if tensor.dtype.kind == "f":
        return rng.uniform(-1, 1, tensor.shape).astype(tensor.dtype)
    limits = np.iinfo(tensor.dtype)
    low, high = (round(tensor.zero_point + reach * (end - tensor.zero_point)) for end in (limits.min, limits.max))
    return np.asarray(rng.integers(low, high, tensor.shape, endpoint=True), tensor.dtype)


def _output_region(offset: int, tensor: Tensor, values: Array, tolerance: float | None) -> Region:
    runs = None
    if not tensor.layout.is_plain:
        pixel, channel, _ = tensor.strides
        runs = (tensor.shape[2] * pixel, channel) if tensor.layout.planar else (tensor.shape[3] * channel, pixel)
    return Region(offset, tensor.nbytes, encode(values, tensor), True, tolerance, runs)


class LayerTask(Task):
    """Stands for all layers of one name, by way of one step of a plan.

    `trace` gives the values of that plan's tensors, for the operators that are not defined on every input.
    `is_fed` says whether a kernel before this one could store its input in another layout.
    """

    def __init__(self, step: Step, target: Target, trace: Callable[[], Mapping[Tensor, Array]], is_fed: bool) -> None:
        self._step, self._trace, self._is_fed, self.target = step, trace, is_fed, target
        self._node = with_layouts(step.node, Layout(), Layout()) if step.node.inputs else step.node
        self.name, self.macs = task_name(step.node), step.node.op.macs(step.node)
        self.data_bytes = sum(tensor.nbytes for tensor in (*self._node.activations, *self._node.outputs))

    @cached_property
    def _offered(self) -> list[Kernel]:
        return kernels.candidates(self._node, self.target)

    def candidate(self, kernel: Kernel, writes: Layout) -> Candidate:
        node = with_layouts(self._node, kernel.reads(), writes)
        try:
            cost = kernel.cost(node, self.target)
        except Exception:  # it happens again in `needs`, where it becomes the trial's outcome
            cost = None
        return Candidate(self, config_of(kernel, writes), (node, kernel), kernel.version, cost)

    def candidate_for(self, step: Step) -> Candidate | None:
        """None if an equal layer's kernel does not suit this one's weights."""
        return self.candidate(step.kernel, step.node.output.layout) if step.kernel in self._offered else None

    @cached_property
    def space(self) -> list[Candidate]:
        """A layout that suits this layer better than the plan's has a price elsewhere, so it gets no head start."""
        assert self._step.kernel
        wanted = self._step.node.output.layout
        offered = (kernel for kernel in self._offered if self._is_fed or kernel.reads().is_plain)
        space = [self.candidate(kernel, wanted if kernel.writes(wanted) else Layout()) for kernel in offered]
        least: dict[Layout, float] = {}
        for candidate in space:
            if candidate.cost and candidate.cost.cycles:
                reads = candidate.subject[1].reads()
                least[reads] = min(least.get(reads, math.inf), candidate.cost.cycles)
        planned = least.get(self._step.kernel.reads(), 0)
        handicaps = {reads: max(planned / cycles, 1) for reads, cycles in least.items()}
        return [replace(candidate, handicap=handicaps.get(candidate.subject[1].reads(), 1)) for candidate in space]

    def _evaluate(self, activations: list[Array]) -> tuple[list[Array], list[Array]]:
        given = dict(zip(self._node.activations, activations, strict=True))
        inputs = [tensor.value if tensor.is_constant else given[tensor] for tensor in self._node.inputs]
        return [given[tensor] for tensor in self._node.activations], reference.evaluate(self._node, inputs)

    @cached_property
    def _sample(self) -> tuple[list[Array], list[Array]]:
        """Activations and the outputs for them. Outputs that saturate would hide errors, so the most varied win."""
        if not isinstance(self._node.op, _TAKE_ANY_INPUT):
            return self._evaluate([self._trace()[tensor] for tensor in self._step.node.activations])
        rng = np.random.default_rng(0)
        reaches = _REACHES[:1] if self._node.output.dtype.kind == "f" else _REACHES
        samples = (self._evaluate([_random(rng, t, reach) for t in self._node.activations]) for reach in reaches)
        return max(samples, key=lambda sample: len(np.unique(sample[1][0])))

    @cached_property
    def _tolerances(self) -> list[float | None]:
        node = self._node
        allowances = Allowances(Graph(self.name, node.activations, node.outputs, (node,)), self._sample[:1])
        return [allowances.utmost(tensor) if tensor.dtype == np.float32 else None for tensor in node.outputs]

    def _step_for(self, candidate: Candidate) -> Step:
        """With tensors of its own, as a bench wants."""
        node, kernel = candidate.subject
        own = {tensor: replace(tensor) for tensor in (*node.activations, *node.outputs)}
        inputs, outputs = (tuple(own.get(t, t) for t in tensors) for tensors in (node.inputs, node.outputs))
        return Step(Node(node.op, inputs, outputs), kernel, candidate.cost or kernel.cost(node, self.target))

    def needs(self, candidate: Candidate) -> Needs:
        step = self._step_for(candidate)
        return Needs(step.cost.flash, Bench([step], self.target).size, step.cost.stack + DRIVER_STACK)

    def _exam(self, bench: Bench, index: int) -> Exam:
        step, (activations, outputs) = bench.steps[index], self._sample
        inputs = dict(zip(step.node.activations, activations, strict=True))
        expected = zip(step.node.outputs, outputs, self._tolerances, strict=True)
        regions = [
            *(Region(bench.offset(t), t.nbytes, encode(values, t, GUARD)) for t, values in inputs.items()),
            *(_output_region(bench.offset(t), t, values, tolerance) for t, values, tolerance in expected),
            Region(bench.writable(index)[-1].start, step.cost.scratch),
        ]
        return Exam(f"bench_run_step(arena, {index}, first, rows)", regions, bench.size, step.images, step.height)

    @classmethod
    def assemble(cls, candidates: Sequence[Candidate]) -> tuple[Module, list[Exam]]:
        tasks = [candidate.task for candidate in candidates if isinstance(candidate.task, cls)]
        bench = Bench([task._step_for(c) for task, c in zip(tasks, candidates, strict=True)], tasks[0].target)
        return bench.module, [task._exam(bench, index) for index, task in enumerate(tasks)]
