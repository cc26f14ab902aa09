"""The order of calls. Splitting a step by rows, and interleaving neighbours, lowers the peak for some time."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from tvmicro.codegen.liveness import Liveness
from tvmicro.codegen.steps import Step, StepCall
from tvmicro.kernels import Cost

_ALIGNMENT = 16  # of scratch
_LONGEST_CHAIN = 16
_DISPATCH_CYCLES = 30  # the driver's part of each call
_FRONTIER_RATIOS = (0.96, 0.99)  # from one peak to the next limit; the second finds the very least


@dataclass(frozen=True)
class Interleaving:
    """Calls of the steps from `start` on. They serve any other steps of the same pattern too."""

    start: int
    calls: list[StepCall]
    further: Counter[int]  # the calls beyond the fewest possible, by the step's place in the group
    growth: int


Interleavings = dict[Hashable, dict[int, Interleaving]]  # by pattern, then by the rows of a call


@dataclass(frozen=True)
class Group:
    """Neighbouring steps that run together, and share one scratch buffer."""

    steps: range
    order: Interleaving
    scratch: int
    peak: int
    extra_cycles: float

    @cached_property
    def calls(self) -> list[StepCall]:
        shift = self.steps.start - self.order.start
        return [StepCall(step + shift, first, rows) for step, first, rows in self.order.calls]


@dataclass(frozen=True)
class CallSchedule:
    groups: tuple[Group, ...]

    @property
    def calls(self) -> list[StepCall]:
        return [call for group in self.groups for call in group.calls]

    @property
    def peak(self) -> int:
        return max((group.peak for group in self.groups), default=0)

    @property
    def extra_cycles(self) -> float:
        return sum(group.extra_cycles for group in self.groups)


def _interleave(steps: dict[int, Step], rows: int) -> list[StepCall]:
    """Calls of about `rows` rows, each made as late as the steps that read it allow."""
    makers = {step.node.output: index for index, step in steps.items()}
    total = {index: step.images * step.height for index, step in steps.items()}
    done = dict.fromkeys(steps, 0)
    feeders = {
        index: [(operand, makers[t]) for operand, t in enumerate(step.node.activations) if step.by_rows and t in makers]
        for index, step in steps.items()
    }
    calls: list[StepCall] = []

    def advance(index: int, until: int) -> None:
        step = steps[index]
        height, most = step.height, min(-(-rows // step.cost.band) * step.cost.band, step.most_rows)
        while (first := done[index]) < until:
            count = min(most, height - first % height)
            for operand, feeder in feeders[index]:
                advance(feeder, step.rows_read(operand, first, count).stop)
            calls.append(StepCall(index, first, count))
            done[index] += count

    read = {tensor for step in steps.values() for tensor in step.node.activations}
    ends = [index for tensor, index in makers.items() if tensor not in read]
    while unfinished := [index for index in ends if done[index] < total[index]]:
        behind = min(unfinished, key=lambda index: done[index] / total[index])
        advance(behind, done[behind] + 1)
    for index in steps:
        advance(index, total[index])
    return calls


def scratch_places(costs: Sequence[Cost]) -> list[int]:
    """In a group's buffer. Steps with a setup each have a part of their own, and the others share the rest."""
    kept = (-(-cost.scratch // _ALIGNMENT) * _ALIGNMENT if cost.setup_cycles else 0 for cost in costs)
    *starts, shared = accumulate(kept, initial=0)
    return [
        start if cost.setup_cycles else shared if cost.scratch else 0 for start, cost in zip(starts, costs, strict=True)
    ]


class Scheduler:
    """Schedulers may share the `interleavings` that they have tried."""

    def __init__(self, liveness: Liveness, interleavings: Interleavings) -> None:
        self._liveness, self._steps, self._interleavings = liveness, liveness.steps, interleavings
        self._tried: dict[range, dict[int, Interleaving]] = {}
        self._groups: dict[tuple[range, int], Group] = {}

    def _interleaving(self, span: range, rows: int) -> Interleaving:
        if span not in self._tried:
            self._tried[span] = self._interleavings.setdefault(self._liveness.pattern(span), {})
        if rows not in (tried := self._tried[span]):
            calls = _interleave({index: self._steps[index] for index in span}, rows)
            further = Counter(call.step - span.start for call in calls)
            for place, step in enumerate(self._steps[span.start : span.stop]):
                further[place] -= step.images * -(-step.height // step.most_rows)
            tried[rows] = Interleaving(span.start, calls, further, self._liveness.growth(span, calls))
        return tried[rows]

    def _group(self, span: range, rows: int) -> Group:
        if (span, rows) not in self._groups:
            order, costs = self._interleaving(span, rows), [self._steps[index].cost for index in span]
            places = scratch_places(costs)
            scratch = max(place + cost.scratch for place, cost in zip(places, costs, strict=True))
            peak = int(self._liveness.held[span.start]) + order.growth + scratch
            extra = sum(count * (costs[at].call_cycles + _DISPATCH_CYCLES) for at, count in order.further.items())
            self._groups[span, rows] = Group(span, order, scratch, peak, extra * self._steps[span.start].runs)
        return self._groups[span, rows]

    def _within(self, span: range, limit: float) -> Group | None:
        """The group with the fewest calls that stays within `limit` bytes."""
        height = max(self._steps[index].height for index in span)
        if len(span) == 1 and (whole := self._group(span, height)).peak <= limit:
            return whole
        best = None
        for rows in (self._liveness.grain << power for power in range(7)):
            if rows >= height or (group := self._group(span, rows)).peak > limit:
                break
            best = group
        return best

    def _groups_from(self, start: int, limit: float) -> Iterator[Group]:
        if alone := self._within(range(start, start + 1), limit):
            yield alone
        # Interleaving is for steps that cannot fit alone, and it ends once it has got past them.
        needed = alone is None
        for last in range(start + 1, min(start + _LONGEST_CHAIN, len(self._steps))):
            if not (self._steps[start].by_rows and self._steps[last].by_rows):
                return
            needed |= self._within(range(last, last + 1), limit) is None
            if not needed and self._liveness.held[last] <= limit / 2:
                return
            if needed and self._liveness.held[last + 1] <= limit:
                if group := self._within(range(start, last + 1), limit):
                    yield group
                if self._liveness.held[last + 1] <= limit / 2 and group:
                    return

    def fastest(self, limit: float) -> CallSchedule | None:
        """The schedule with the least overhead whose live bytes stay within `limit`."""
        best: dict[int, tuple[float, Group | None]] = {0: (0, None)}
        for start in range(len(self._steps)):
            for group in self._groups_from(start, limit) if start in best else ():
                cycles = best[start][0] + group.extra_cycles
                if group.steps.stop not in best or cycles < best[group.steps.stop][0]:
                    best[group.steps.stop] = cycles, group
        if (end := len(self._steps)) not in best:
            return None
        groups = []
        while last := best[end][1]:
            groups.append(last)
            end = last.steps.start
        return CallSchedule(tuple(reversed(groups)))

    def frontier(self) -> Iterator[CallSchedule]:
        """Ever smaller and slower schedules, starting with one call for each step."""
        peak = float("inf")
        for ratio in _FRONTIER_RATIOS:
            while peak > 0 and (schedule := self.fastest(peak * ratio)):
                yield schedule
                peak = schedule.peak
