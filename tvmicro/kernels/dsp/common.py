"""What the DSP families share."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import ClassVar, NamedTuple, Self

from tvmicro.graph import Layout, Node, Quantization, Tensor, ops
from tvmicro.kernels.base import Cost, RowKernel
from tvmicro.kernels.dsp.arithmetic import arithmetic
from tvmicro.machine.assembly import Assembly
from tvmicro.machine.ir import Block, Function, Loop
from tvmicro.machine.operands import Address, Holder, Register, Shift
from tvmicro.targets import Feature, Target


@dataclass(frozen=True)
class DspKernel(RowKernel):
    """A family lists its whole space, and the few favourites that an untuned compile weighs."""

    needs: ClassVar[Feature] = Feature.DSP

    @classmethod
    @abstractmethod
    def _favourites(cls, node: Node, target: Target) -> Iterator[Self]: ...

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        # Beside Helium these kernels are only a fallback, and one will do.
        return islice(dict.fromkeys(cls._favourites(node, target)), 1 if target.has(Feature.HELIUM) else None)

    def cost(self, node: Node, target: Target) -> Cost:
        """Under a ReLU or a table the layout changes little but offsets, so one program is priced for all layouts."""
        numbers = arithmetic(node)
        is_rectified = numbers and numbers.epilogue.low == numbers.epilogue.zero_point and numbers.epilogue.bits == 8
        if not (is_rectified or (numbers and numbers.tables)):
            return super().cost(node, target)
        result = node.output
        return self._cost_in_any_layout(node.op, node.inputs, result.shape, result.quantization, target)

    @lru_cache(maxsize=4096)  # noqa: B019
    def _cost_in_any_layout(
        self,
        op: ops.Op,
        inputs: tuple[Tensor, ...],
        shape: tuple[int, ...],
        quantization: Quantization | None,
        target: Target,
    ) -> Cost:
        # The likeliest, so that its routines need not be built again.
        layout = Layout(wide=isinstance(op, ops.Depthwise))
        result = Tensor("", shape, inputs[0].dtype, quantization, layout=layout)
        return super().cost(Node(op, inputs, (result,)), target)


def with_trips(routine: Function, *trips: float) -> Function:
    """The same code, for callers that make its last loop, and the last within that, run this often."""

    def retold(block: Block, trips: tuple[float, ...]) -> Block:
        at, loop = next((at, part) for at, part in reversed(list(enumerate(block))) if isinstance(part, Loop))
        body = retold(loop.body, trips[1:]) if trips[1:] else loop.body
        return (*block[:at], loop._replace(trips=trips[0], body=body), *block[at + 1 :])

    return replace(routine, body=retold(routine.body, trips))


class Unrolling(NamedTuple):
    """Steps of a sum: some come first, as the very first starts from the bias, and the rest in a loop."""

    head: int
    body: int = 0
    trips: int = 0

    @classmethod
    def of(cls, steps: int, unroll: int) -> Self:
        """The split with the fewest trips that has code for at most `unroll` + 2 steps."""
        if steps <= unroll + 2:
            return cls(steps)
        splits = (cls(steps - (steps - 1) // n * n, (steps - 1) // n, n) for n in range(2, steps))
        return next(split for split in splits if split.head + split.body <= unroll + 2)

    def run(
        self,
        code: Assembly,
        sums: list[Holder],
        step: Callable[[list[Holder], bool], list[Holder]],
        pointer: Register,
        end: Address | None,
    ) -> list[Holder]:
        """`step` adds to the sums, in place if told to. A loop ends when the pointer reaches the frame's `end`."""
        for _ in range(self.head):
            sums = step(sums, False)
        if self.trips:
            with code.until(pointer, end, self.trips, sums):
                for _ in range(self.body):
                    step(sums, True)
        return sums


def largest_divisor(number: int, at_most: int) -> int:
    return next(n for n in range(max(min(at_most, number), 1), 0, -1) if number % n == 0)


def widened(code: Assembly, word: Holder) -> tuple[Holder, Holder]:
    """A word's even bytes, and its odd ones, as pairs of halves."""
    return code("sxtb16", word), code("sxtb16", word, Shift("ror", 8))
