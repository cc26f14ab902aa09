"""Sums of products by VMLADAV, with each vector loaded when it is needed and kept while it is useful."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from tvmicro.kernels.assembly import Assembly

Operand = TypeVar("Operand", bound=Hashable)


class _Line(NamedTuple):
    text: str
    vectors: tuple[str, ...]

    @property
    def is_load(self) -> bool:
        return len(self.vectors) == 1


def multiply(
    asm: Assembly,
    products: Sequence[tuple[str, Operand, Operand]],
    load: Callable[[Operand, str], str],
    held: Mapping[Operand, str],
    fresh: bool,
) -> None:
    """Emit (sum, operand, operand) in order, using all free vector registers. `fresh` sums start from nothing."""
    uses: dict[Operand, list[int]] = {}
    for index, (_, *operands) in reversed(list(enumerate(products))):
        for operand in operands:
            uses.setdefault(operand, []).append(index)
    lines: list[_Line] = []
    started: set[str] = set()
    with asm.borrow(asm.free("vector"), "vector") as registers:
        idle, places = list(registers), dict(held)
        for total, *operands in products:
            for operand in (operand for operand in operands if operand not in places):
                if not idle:
                    others = (other for other in places if other not in held and other not in operands)
                    idle.append(places.pop(max(others, key=lambda other: uses[other][-1])))
                places[operand] = vector = idle.pop(0)
                lines.append(_Line(load(operand, vector), (vector,)))
            mnemonic = "vmladav" if fresh and total not in started else "vmladava"
            vectors = tuple(places[operand] for operand in operands)
            lines.append(_Line(f"{mnemonic}.s8 {total}, {', '.join(vectors)}", vectors))
            started.add(total)
            for operand in operands:
                uses[operand].pop()
                if not uses[operand] and operand not in held:
                    idle.append(places.pop(operand))
    asm(*(line.text for line in _alternated(lines)))


def _alternated(lines: list[_Line]) -> list[_Line]:
    """A load overlaps a multiply but not another load, so the first of two moves up between two multiplies."""
    for at in range(2, len(lines) - 1):
        earlier, before, line, after = lines[at - 2 : at + 2]
        crowded = line.is_load and after.is_load and not (before.is_load or earlier.is_load)
        if crowded and line.vectors[0] not in before.vectors:
            lines[at - 1 : at + 1] = line, before
    return lines


def loop_split(steps: int, unroll: int) -> tuple[int, int]:
    """The steps before the loop, of which the first starts the sums, and the trips of the loop."""
    trips = (steps - 1) // unroll
    return (steps - trips * unroll, trips) if trips > 1 else (steps, 0)
