"""Which kernels can keep to a slice, and how: by few rows to a call, or by stopping halfway."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from tvmicro.codegen.estimator import Estimator, with_layouts
from tvmicro.codegen.sharing import work_of
from tvmicro.codegen.steps import SlicedCost, Step, Stopping
from tvmicro.graph import Layout, Node
from tvmicro.kernels import Cost, Kernel
from tvmicro.kernels.base import Built
from tvmicro.machine.expr import declared
from tvmicro.machine.pauses import SLOT, longest_stretch, resumable, with_pauses
from tvmicro.machine.price import price
from tvmicro.targets import Feature

CALL_CYCLES = 60
"""What the driver spends on a call, and on deciding to make it."""

# An estimate of assembly is counted from its instructions. One of C is a guess at what a compiler makes.
_CAUTION_WITH_ASSEMBLY, _CAUTION_WITH_C = 1.1, 1.35
_STRETCHES = 4  # in a slice, where a kernel stops halfway
_STOP_CYCLES, _STOP_LOSS = 100, 1.03  # a loop that can be entered in the middle is optimised less well
_NOTABLE = 0.015  # of a kernel's time
_SCRATCH = declared("void *scratch")


def _caution(kernel: Kernel) -> float:
    return _CAUTION_WITH_C if kernel.needs in Feature.VECTOR else _CAUTION_WITH_ASSEMBLY


class Sliced(Estimator):
    """Another estimator's kernels, but for those that cannot keep to slices of `cycles`."""

    def __init__(self, unsliced: Estimator, cycles: int) -> None:
        super().__init__(unsliced.target)
        self.unsliced, self.cycles = unsliced, cycles
        self._sliced: dict[Hashable, tuple[Cost | None, float]] = {}

    def kernels(self, node: Node) -> Sequence[Kernel]:
        return self.unsliced.kernels(node)

    def contenders(self, node: Node) -> Sequence[Kernel]:
        return self.kernels(node)

    def cost(self, node: Node, kernel: Kernel) -> Cost | None:
        return self._weighed(node, kernel)[0]

    def least_slice(self, node: Node) -> float:
        """No more than this estimator's own, where that will do."""
        plain = (kernel for kernel in self.kernels(node) if kernel.reads() == Layout())
        return min((self._weighed(with_layouts(node, Layout(), Layout()), k)[1] for k in plain), default=0)

    def _weighed(self, node: Node, kernel: Kernel) -> tuple[Cost | None, float]:
        """Its cost, if it can keep to the slices, and a slice that it could keep to."""
        if (key := (work_of(node), kernel)) not in self._sliced:
            cost = self.unsliced.cost(node, kernel)
            with np.errstate(all="ignore"):
                self._sliced[key] = self._fitted(Step(node, kernel, cost)) if cost else (None, math.inf)
        return self._sliced[key]

    def _fitted(self, step: Step) -> tuple[Cost | None, float]:
        assert step.kernel
        cost, caution = step.cost, _caution(step.kernel)
        fixed = min(cost.call_cycles + cost.setup_cycles, cost.cycles / step.images)
        row = math.ceil(caution * (cost.cycles / step.images - fixed) / step.height)
        call, band = math.ceil(caution * fixed) + CALL_CYCLES, min(cost.band, step.height)
        whole = SlicedCost(**vars(cost), most_rows=step.height, most_for_call=call, most_for_row=row)
        if (least := call + band * row) > self.cycles:
            stopping, shortest = self._stopping(step, whole)
            return stopping, min(least, shortest)
        if call + step.height * row <= self.cycles:
            return whole, least
        rows = (self.cycles - call) // row // band * band
        further = step.images * (math.ceil(step.height / rows) - 1) * (cost.call_cycles + CALL_CYCLES)
        by_rows = replace(whole, cycles=cost.cycles + further, most_rows=rows)
        # What a call sets up, such as a copy of its weights, lasts if it only stops.
        stopping = self._stopping(step, whole)[0] if further > _NOTABLE * cost.cycles else None
        return stopping if stopping and stopping.cycles < by_rows.cycles else by_rows, least

    def _programs(self, step: Step) -> Iterator[Built]:
        """A kernel in C may hand its products to one long routine in assembly, and can do without."""
        assert step.kernel
        yield step.kernel.build(step.node, self.target)
        core = self.target.core
        if not step.kernel.needs and not step.by_rows and (fast := core.features & (Feature.DSP | Feature.HELIUM)):
            yield step.kernel.build(step.node, replace(self.target, core=replace(core, features=core.features ^ fast)))

    def _stopping(self, step: Step, whole: SlicedCost) -> tuple[Cost | None, float]:
        assert step.kernel
        caution, least, usual = _caution(step.kernel), math.inf, 0.0
        budget = int((self.cycles - CALL_CYCLES - _STOP_CYCLES) / caution)
        for built in self._programs(step):
            usual = usual or price(built.function, self.target).cycles.total
            if built.function.isa:
                continue
            marked = with_pauses(built.function, self.target, budget / _STRETCHES)
            longest = longest_stretch(marked)
            least = min(least, math.ceil(longest * caution) + CALL_CYCLES + _STOP_CYCLES + 1)
            if longest > budget:
                continue
            bookmark = -(-built.scratch // SLOT) * SLOT
            marked = marked if built.scratch else replace(marked, parameters=(*marked.parameters, _SCRATCH))
            function, size = resumable(marked, marked.parameters[-1].cast("uint8_t *") + bookmark, budget)
            after = price(function, self.target)
            slowing = after.cycles.total / usual * (_STOP_LOSS if caution == _CAUTION_WITH_C else 1)
            part = max(budget // longest * longest if longest > budget / _STRETCHES else budget - longest / 2, 1)
            parts = whole.cycles * slowing / step.images / part
            return replace(
                whole,
                cycles=whole.cycles * slowing + step.images * parts * (CALL_CYCLES + _STOP_CYCLES),
                flash=round(after.size + sum(constant.nbytes for constant in built.constants)),
                scratch=bookmark + size,
                stack=after.stack,
                most_for_call=math.ceil(whole.most_for_call * slowing),
                most_for_row=math.ceil(whole.most_for_row * slowing),
                stopping=Stopping(replace(built, function=function), bookmark, parts),
            ), least
        return None, least
