"""Sums of int16 data that may pass 32 bits. They wrap as they run, while a coarse copy in the frame counts the laps."""

from collections.abc import Iterator, Sequence

from tvmicro.kernels.helium.common import VECTOR, Helium
from tvmicro.kernels.helium.products import SUMS, collect
from tvmicro.machine.assembly import WORD
from tvmicro.machine.isa.arm import EVEN, ODD
from tvmicro.machine.operands import Holder

_SAFE_VECTORS = 63  # whose products add up to less than 2^31
_DROPPED = 8  # bits, in the coarse copy


def loops(
    code: Helium, sums: dict[int, Holder], trips: int, vectors: int, carried: Sequence[Holder], is_long: bool
) -> Iterator[None]:
    """The body of a `for` over these runs `trips` times. It adds so many vectors to each sum, which has no more yet.

    Long sums are then saturated, at least nearly to the ends of an int32.
    """
    most = _SAFE_VECTORS // vectors - 1 if is_long else trips
    frame = code.reserve(2 * WORD * SUMS if is_long else 0)
    for first in range(0, trips, most):
        with code.repeat(min(most, trips - first), [*sums.values(), *carried], ODD):
            yield
        is_last = first + most >= trips
        for index, total in enumerate(collect(code, sums) if is_long else ()):
            at = frame.offset + 2 * VECTOR * index
            change = code.vector("vsub.i32", total, code.load_vector(frame.base, at)) if first else total
            coarse = code.vector("vshr.s32", change, _DROPPED)
            if first:
                code.update("vadd.i32", coarse, code.load_vector(frame.base, at + VECTOR))
            if is_last:
                _saturate(code, total, coarse)
            else:
                code.store_vector(coarse, frame.base, at + VECTOR)
            code.store_vector(total, frame.base, at)
    for n in sums if is_long else ():
        sums[n] = code.load(frame.base, frame.offset + 2 * VECTOR * (n // WORD) + WORD * (n % WORD), into=EVEN)


def _saturate(code: Helium, total: Holder, coarse: Holder) -> None:
    code.update("vsub.i32", coarse, code.vector("vshr.s32", total, _DROPPED))
    end = code.vector("vqshl.s32", code.vector("vrshr.s32", coarse, 32 - _DROPPED), 31)
    for _ in range(2):
        code.update("vqadd.s32", total, end)
