"""Loops along runs of elements."""

from collections.abc import Iterable, Iterator

from tvmicro.machine.assembly import WORD, Assembly
from tvmicro.machine.operands import Holder, Shift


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


def widen_words(code: Assembly, source: Holder, to: Holder, addends: Holder, words: int, unroll: int) -> None:
    """Bytes become halves, in `word_order`. `addends` has what is added to them, in both its halves."""
    for count in runs(code, words, unroll, [to, addends]):
        for word in [code.read(source) for _ in range(count)]:
            for rotation in ([], [Shift("ror", 8)]):
                code.store(code("sxtab16", addends, word, *rotation), to)
                code.advance(to, WORD)
