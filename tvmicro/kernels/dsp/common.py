"""What the DSP families share."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import ClassVar, NamedTuple, Self

import numpy as np

from tvmicro.graph import Array, Layout, Node
from tvmicro.kernels.assembly import Assembly
from tvmicro.kernels.base import RowKernel
from tvmicro.kernels.dsp.arithmetic import arithmetic
from tvmicro.kernels.dsp.lowering import Value
from tvmicro.kernels.dsp.schedule import Schedule
from tvmicro.kernels.source import c_source
from tvmicro.kernels.timing import is_dual_issue
from tvmicro.targets import Feature, Target

DRIVER_STACK = 112  # the frames of the C around the assembly


class Routine(NamedTuple):
    """A finished function of assembly."""

    asm: Assembly
    cycles: float
    size: int
    stack: int

    @classmethod
    def of(cls, code: Schedule) -> Self:
        code.flush()
        cost = code.asm.cost()
        return cls(code.asm, cost.cycles, cost.flash, cost.stack)


@dataclass(frozen=True)
class DspKernel(RowKernel):
    """A family lists its whole space, and the few favourites that an untuned compile weighs."""

    needs: ClassVar[Feature] = Feature.DSP

    dual_issue: bool  # the order of instructions that suits a Cortex-M7

    @classmethod
    @abstractmethod
    def _space(cls, node: Node, dual_issue: bool) -> Iterator[Self]: ...

    @classmethod
    def _favourites(cls, node: Node, dual_issue: bool) -> Iterator[Self]:
        return cls._space(node, dual_issue)

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        for dual_issue in (False, True) if is_dual_issue(target) else (False,):
            yield from cls._space(node, dual_issue)

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        # Beside Helium these kernels are only a fallback, and one will do.
        favourites = dict.fromkeys(cls._favourites(node, is_dual_issue(target)))
        return islice(favourites, 1 if target.has(Feature.HELIUM) else None)


def for_estimate(node: Node) -> Node:
    """Under a ReLU the output's layout changes little but offsets, so one assembly can be priced for all layouts."""
    numbers = arithmetic(node)
    if node.output.layout.is_plain or not numbers or numbers.epilogue.low != numbers.epilogue.zero_point:
        return node
    return replace(node, outputs=(replace(node.output, layout=Layout()),))


def driver(template: str, routines: Sequence[Routine], **values: object) -> str:
    """The assembly, and the C that calls it."""
    return "\n".join([*(routine.asm.source() for routine in routines), c_source(f"dsp/{template}", **values)])


class Unrolling(NamedTuple):
    """Steps of a sum: some come first, as the very first starts from the bias, and the rest in a loop."""

    head: int
    body: int = 0
    trips: int = 0

    @classmethod
    def of(cls, steps: int, unroll: int) -> Self:
        if steps <= unroll + 2:
            return cls(steps)
        fewest = max(-(-(steps - 1) // unroll), 2)
        splits = (cls(steps - (steps - 1) // n * n, (steps - 1) // n, n) for n in range(fewest, min(2 * fewest, steps)))
        return min(splits, key=lambda split: split.head + split.trips)

    def run(
        self,
        code: Schedule,
        sums: list[Value],
        step: Callable[[list[Value], bool], list[Value]],
        until: tuple[str, int],
    ) -> list[Value]:
        """`step` adds to the sums, in place if told to. The loop ends as in `Schedule.until`."""
        for _ in range(self.head):
            sums = step(sums, False)
        if self.trips:
            with code.until(*until, self.trips, sums):
                for _ in range(self.body):
                    step(sums, True)
        return sums


def largest_divisor(number: int, at_most: int) -> int:
    return next(n for n in range(max(min(at_most, number), 1), 0, -1) if number % n == 0)


def halves(low: Array, high: Array) -> Array:
    """Words of two int16 values."""
    return np.asarray((low.astype(np.int64) & 0xFFFF) | (high.astype(np.int64) << 16))


def stream(*columns: Array) -> Array:
    """Words in the order in which they are read: for each index of the first axis, its part of every array."""
    return np.concatenate([column.reshape(len(column), -1) for column in columns], axis=1).astype(np.int32).ravel()
