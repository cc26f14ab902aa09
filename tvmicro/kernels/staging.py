"""Weights that are used many times can be read from flash once, into scratch."""

from functools import lru_cache

from tvmicro.machine.assembly import WORD, Assembly
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Register
from tvmicro.targets import Target

_RUNS_IN_A_TRIP = 2


@lru_cache(maxsize=256)
def stager(target: Target, size: int, name: str = "KERNEL_stage") -> Function:
    code = Assembly(target, name, ["const int32_t *weights", "int32_t *to"], f"Copies {size} bytes to RAM.")
    weights, to = code.arguments
    code.trail(weights, WORD)
    code.trail(to, WORD)
    run = min(code.free() - 2, 8)

    trips, rest = divmod(size // WORD, run * _RUNS_IN_A_TRIP)
    if trips:
        with code.repeat(trips, counter=code.isa.general):
            code.once(_copy, weights, to, run, _RUNS_IN_A_TRIP)
    if rest:
        with code.repeat(rest, counter=code.isa.general):
            code.once(_copy, weights, to, 1, 1)
    return code.finish()


def _copy(code: Assembly, weights: Register, to: Register, words: int, runs: int) -> None:
    for _ in range(runs):
        for word in [code.read(weights) for _ in range(words)]:
            code.store(word, to)
            code.advance(to, WORD)


def pays_to_stage(target: Target, uses: float) -> bool:
    """Whether it may, for weights that do not stay in a cache. A copy takes about three cycles a word."""
    chip = target.chip
    return (uses - 1) * chip.flash_wait * WORD / chip.flash_width > 4
