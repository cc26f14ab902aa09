"""Sums of products by VMLADAV, with other work in the cycles that the multiplier leaves free."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from tvmicro.kernels.helium.common import VECTORS, Helium
from tvmicro.machine.isa.arm import EVEN, ODD
from tvmicro.machine.operands import Holder, Lane

SUMS = 8  # VMLADAV accumulates in even registers only

Key = TypeVar("Key", bound=Hashable)


class Filler(NamedTuple):
    """A generator that emits about one instruction in each of its steps."""

    steps: Iterator[None]
    length: int

    def run(self, count: int | None = None) -> None:
        for _ in self.steps if count is None else zip(range(count), self.steps, strict=False):
            pass


NOTHING = Filler(iter(()), 0)


def multiply(
    code: Helium,
    sums: dict[int, Holder],
    products: Sequence[tuple[int, Key, Key]],
    load: Callable[[Key], Holder],
    kind: str = "s8",
    filler: Filler = NOTHING,
) -> None:
    """Adds each (sum, operand, operand) to `sums`, or starts it there. The filler is spread over them, and ends."""
    loaded: dict[Key, Holder] = {}
    for index, (total, *keys) in enumerate(products):
        operands = [loaded.get(key) or loaded.setdefault(key, load(key)) for key in keys]
        if total in sums:
            code.do(f"vmladava.{kind}", sums[total], *operands)
        else:
            sums[total] = code(f"vmladav.{kind}", *operands, into=EVEN)
        filler.run(filler.length * (index + 1) // len(products) - filler.length * index // len(products))
    filler.run()


def collect(code: Helium, sums: dict[int, Holder]) -> list[Holder]:
    """Each four sums as a vector."""
    vectors = {first: code.value(VECTORS) for first in range(0, len(sums), 4)}
    for low in (0, 1):
        for first, vector in vectors.items():
            code.do("vmov", Lane(vector, low + 2), Lane(vector, low), sums[first + low], sums[first + low + 2])
    return list(vectors.values())


def by_channels(
    code: Helium,
    products: Sequence[tuple[int, Key, Key]],
    load: Callable[[Key], Holder],
    kind: str = "s8",
    filler: Filler = NOTHING,
) -> list[Holder]:
    """Each four sums in turn, as a vector. So few are live that lr can count a loop."""
    vectors = []
    for channel, own in itertools.groupby(products, lambda product: product[0] // 4):
        sums: dict[int, Holder] = {}
        multiply(code, sums, [(total % 4, a, b) for total, a, b in own], load, kind, NOTHING if channel else filler)
        vectors += collect(code, sums)
    return vectors


def scalars(code: Helium, table: Holder, offset: int, count: int) -> Iterator[Holder]:
    """Words of a table, in registers that no sum needs. Use each before asking for the next."""
    registers = [code.take(ODD) for _ in range(min(count, 2 if code.free(ODD) > 1 else 1))]
    for first in range(0, count, len(registers) or 1):
        given = registers[: count - first]
        code.transfer("ldr", given, table, offset + 4 * first)
        if first + len(given) == count:
            code.release(*registers)
        yield from given


def loop_split(steps: int, unroll: int) -> tuple[int, int]:
    """The steps before the loop, of which the first starts the sums, and the trips of the loop."""
    trips = (steps - 1) // unroll
    return (steps - trips * unroll, trips) if trips > 1 else (steps, 0)
