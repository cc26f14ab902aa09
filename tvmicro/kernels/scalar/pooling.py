"""A larger sum never gives a smaller output, so of a block that is pooled only the largest is requantised."""

from collections.abc import Iterator, Sequence

from tvmicro.kernels.dsp.epilogue import largest
from tvmicro.kernels.scalar.epilogue import Epilogue
from tvmicro.kernels.scalar.idioms import Scalar
from tvmicro.machine.assembly import WORD
from tvmicro.machine.operands import Address, Register
from tvmicro.targets import Feature

_HALF = 0.5  # of the comparisons, for the estimate


def raise_word(code: Scalar, at: Address, value: Register) -> None:
    with code.when(code.compare(value, ">", code.fetch(at)), _HALF):
        code.spill(value, at)


def _raise_register(code: Scalar, value: Register, at: Address) -> None:
    other = code.fetch(at)
    if code.target.has(Feature.THUMB2):
        largest(code, [value, other])
    else:
        with code.when(code.compare(value, "<", other), _HALF, [other]):
            code.copy(value, other)
        code.flush()  # which frees the other's register


def largest_of_each(code: Scalar, values: Iterator[Register], count: int, slot: Address) -> Iterator[Register]:
    """Of each `count` values in turn. Registers are short, so the largest so far waits in the frame."""
    for index, value in enumerate(values):
        if index % count:
            _raise_register(code, value, slot)
        if index % count == count - 1:
            yield value
        else:
            code.spill(value, slot)


def store_pixel(code: Scalar, epilogue: Epilogue, lanes: int, block: Sequence[int]) -> None:
    """In a routine of sums, outputs and rows. Each lane has a sum at each offset of `block`."""
    sums, outputs, table = code.arguments[:3]
    code.flush()
    with code.temporaries(1) as (value,):
        for lane, row in enumerate(code.records(table, lanes, epilogue.row_size)):
            code.load(sums, block[0] + WORD * lane, into=value)
            for offset in block[1:]:
                _raise_register(code, value, Address(sums, offset + WORD * lane))
            with epilogue.channel(code, table, row) as finish:
                code.store_byte(finish(value), outputs, lane)
