"""Which kernels can keep to a slice, and how: by few rows to a call, or by stopping halfway."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tvmicro.codegen.estimator import Estimator, with_layouts
from tvmicro.codegen.sharing import work_of
from tvmicro.codegen.steps import SlicedCost, Step, Stopping
from tvmicro.graph import Layout, Node, ops
from tvmicro.kernels import Cost, Kernel
from tvmicro.kernels.base import Built
from tvmicro.machine.expr import declared
from tvmicro.machine.ir import Function
from tvmicro.machine.pauses import SLOT, expected_charge, longest_stretch, resumable, with_pauses
from tvmicro.machine.price import price
from tvmicro.targets import Feature, Target

BEARABLE_LOSS = 1.2
"""Of a layer's time to slicing, before other ways to compute it are weighed."""

CALL_CYCLES = 60
"""What the driver spends on a call, and on deciding to make it."""

# An estimate of assembly is counted from its instructions. One of C is a guess at what a compiler makes.
_CAUTION_WITH_ASSEMBLY, _CAUTION_WITH_C = 1.1, 1.35
# A C library that was built for size copies byte by byte, and compilers turn loops that copy into its calls.
_CYCLES_FOR_A_BYTE, _CAUTION_WITH_COPIES = 7, 8
_STRETCHES = 4  # in a slice, where a kernel stops halfway
_STOP_CYCLES, _STOP_LOSS = 100, 1.03  # a loop that can be entered in the middle is optimised less well
_MOST_REFILL = 0.25  # of a slice: it runs only a part of a large kernel
_FLOAT_LIBRARY_BYTES = 2000  # that run, where floats are computed in software
_NOTABLE = 0.015  # of a kernel's time
_SCRATCH = declared("void *scratch")


class _Fit(NamedTuple):
    cost: SlicedCost | None  # if the kernel can keep to the slices
    least: float  # a slice that it could keep to


class Sliced(Estimator):
    """Another estimator's kernels, but for those that cannot keep to slices of `cycles`."""

    def __init__(self, unsliced: Estimator, cycles: int) -> None:
        super().__init__(unsliced.target)
        self.unsliced, self.cycles = unsliced, cycles
        self._sliced: dict[Hashable, _Fit] = {}

    def kernels(self, node: Node) -> Sequence[Kernel]:
        return self.unsliced.kernels(node)

    def contenders(self, node: Node) -> Sequence[Kernel]:
        """Where the usual ones lose much to the slices, any may be the fastest."""
        usual, plain = self.unsliced.contenders(node), with_layouts(node, Layout(), Layout())
        fits = ((self.cost(plain, k), self.unsliced.cost(plain, k)) for k in usual if k.reads().is_plain)
        pairs = [(sliced.cycles if sliced else math.inf, whole.cycles) for sliced, whole in fits if whole]
        sliced, whole = map(min, zip(*pairs or [(math.inf, 0)], strict=True))
        return usual if sliced <= BEARABLE_LOSS * whole else self.kernels(node)

    def cost(self, node: Node, kernel: Kernel) -> Cost | None:
        return self._weighed(node, kernel).cost

    def least_slice(self, node: Node) -> float:
        """No more than this estimator's own, where that will do."""
        plain = (kernel for kernel in self.contenders(node) if kernel.reads().is_plain)
        return min((self._weighed(with_layouts(node, Layout(), Layout()), k).least for k in plain), default=0)

    def _weighed(self, node: Node, kernel: Kernel) -> _Fit:
        if (key := (work_of(node), kernel)) not in self._sliced:
            cost = self.unsliced.cost(node, kernel)
            with np.errstate(all="ignore"):
                fit = _Fitter(node, kernel, cost, self.target, self.cycles).best() if cost else _Fit(None, math.inf)
            self._sliced[key] = fit
        return self._sliced[key]


class _Fitter:
    """Fits one kernel into slices of `cycles`."""

    def __init__(self, node: Node, kernel: Kernel, cost: Cost, target: Target, cycles: int) -> None:
        self._step, self._kernel, self._target, self._cycles = Step(node, kernel, cost), kernel, target, cycles
        self._is_c = kernel.needs in Feature.VECTOR
        self._caution = _CAUTION_WITH_C if self._is_c else _CAUTION_WITH_ASSEMBLY
        if self._is_c and isinstance(node.op, ops.Movement | ops.Delay | ops.Stack):
            bytewise = _CYCLES_FOR_A_BYTE * sum(tensor.nbytes for tensor in node.outputs)
            self._caution = min(self._caution + bytewise / cost.cycles, _CAUTION_WITH_COPIES)
        image = cost.cycles / self._step.images
        fixed = min(cost.call_cycles + cost.setup_cycles, image)
        self._whole = SlicedCost(
            **vars(cost),
            most_rows=self._step.height,
            most_for_call=cycles if kernel.work_varies else math.ceil(self._caution * fixed) + CALL_CYCLES,
            most_for_row=math.ceil(self._caution * (image - fixed) / self._step.height),
        )

    def best(self) -> _Fit:
        step, whole = self._step, self._whole
        if self._kernel.work_varies:
            return self._stopping()
        call, row, band = whole.most_for_call, whole.most_for_row, min(whole.band, step.height)
        if (least := call + band * row) > self._cycles:
            stopping, shortest = self._stopping()
            return _Fit(stopping, min(least, shortest))
        if call + step.height * row <= self._cycles:
            return _Fit(whole, least)
        rows = (self._cycles - call) // row // band * band
        further = step.images * (math.ceil(step.height / rows) - 1) * (whole.call_cycles + CALL_CYCLES)
        by_rows = replace(whole, cycles=whole.cycles + further, most_rows=rows)
        # What a call sets up, such as a copy of its weights, lasts if it only stops.
        stopping = self._stopping().cost if further > _NOTABLE * whole.cycles else None
        return _Fit(stopping if stopping and stopping.cycles < by_rows.cycles else by_rows, least)

    def _programs(self) -> Iterator[Built]:
        """A kernel in C may hand its products to one long routine in assembly, and can do without."""
        node, target, core = self._step.node, self._target, self._target.core
        yield self._kernel.build(node, target)
        if not self._kernel.needs and not self._step.by_rows:
            yield self._kernel.build(node, replace(target, core=replace(core, features=core.features & Feature.FPU)))

    def _refill(self, code_bytes: int) -> float:
        """A kernel's price fetches its code once, but other work between the slices may empty the cache."""
        node, chip = self._step.node, self._target.chip
        if not self._target.has(Feature.FPU) and any(t.dtype.kind == "f" for t in (*node.inputs, *node.outputs)):
            code_bytes += _FLOAT_LIBRARY_BYTES
        return min(code_bytes, chip.code_cache.size) / chip.flash_width * chip.flash_wait

    def _stopping(self) -> _Fit:
        """Its pauses count estimated cycles, of which each takes `pace` where records have timed the kernel."""
        least, pace = math.inf, 0.0
        for built in self._programs():
            usual = price(built.function, self._target)
            pace = pace or self._whole.cycles / self._step.images / usual.cycles.total
            if built.function.isa:
                continue
            caution, refill = self._caution * max(pace, 1), self._refill(usual.size)
            spare = self._cycles - min(refill, self._cycles * _MOST_REFILL)
            budget = int((spare - CALL_CYCLES - _STOP_CYCLES) / caution)
            marked = with_pauses(built.function, self._target, budget / _STRETCHES, self._kernel.work_varies)
            longest = longest_stretch(marked)
            needed = longest * caution + CALL_CYCLES + _STOP_CYCLES + 1
            least = min(least, math.ceil(min(needed + refill, needed / (1 - _MOST_REFILL))))
            if longest <= budget:
                return _Fit(self._resumable(built, marked, budget, pace), least)
        return _Fit(None, least)

    def _resumable(self, built: Built, marked: Function, budget: int, pace: float) -> SlicedCost:
        whole, images, bookmark = self._whole, self._step.images, -(-built.scratch // SLOT) * SLOT
        marked = marked if built.scratch else replace(marked, parameters=(*marked.parameters, _SCRATCH))
        function, size = resumable(marked, marked.parameters[-1].cast("uint8_t *") + bookmark, budget)
        after, longest = price(function, self._target), longest_stretch(marked)
        cycles = images * after.cycles.total * pace * (_STOP_LOSS if self._is_c else 1)
        part = budget // longest * longest if longest > budget / _STRETCHES else budget - longest / 2
        parts = expected_charge(marked.body) / max(part, 1)
        return replace(
            whole,
            cycles=cycles + images * parts * (CALL_CYCLES + _STOP_CYCLES),
            flash=round(after.size + sum(constant.nbytes for constant in built.constants)),
            scratch=bookmark + size,
            stack=after.stack,
            most_for_call=math.ceil(whole.most_for_call * cycles / whole.cycles),
            most_for_row=math.ceil(whole.most_for_row * cycles / whole.cycles),
            stopping=Stopping(replace(built, function=function), bookmark, parts),
        )
