"""Loops along runs of elements."""

from collections.abc import Iterable, Iterator

from tvmicro.machine.assembly import Assembly
from tvmicro.machine.operands import Holder


def runs(
    code: Assembly, length: int, unroll: int, carried: Iterable[Holder] = (), spare: int = 6, rereads: bool = False
) -> Iterator[int]:
    """The body of a `for` over these counts is emitted within a loop, and again for what is left.

    The loop counts in a register if that leaves `spare` others to the body.
    """
    (trips, rest), kept = divmod(length, unroll), list(carried)
    if trips > 1:
        code.flush(kept)
    if trips:
        with code.repeat(trips, kept, code.isa.general if code.free() > spare else None, rereads=rereads):
            yield unroll
    if rest:
        yield rest
