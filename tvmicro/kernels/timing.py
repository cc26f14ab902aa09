"""Static estimates of assembly, after the instruction timings in Arm's technical reference manuals."""

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from tvmicro.targets import Feature, Target

_BRANCH_REFILL = 2
_SLOW = {"ldrd": 3, "strd": 3, "vfma": 3, "vmla": 3, "sdiv": 7, "udiv": 7, "vdiv": 14, "vsqrt": 14}


class Instruction(NamedTuple):
    text: str
    runs: float = 1
    taken: float = 0


@cache
def _decode(text: str) -> tuple[int, bool]:
    """Cycles on its own, and whether it is a single load, which overlaps with one just before it."""
    mnemonic = re.split(r"[ .]", text, maxsplit=1)[0]
    if mnemonic.endswith(":") or not mnemonic:
        return 0, False
    if re.match("v?(ldm|stm|push|pop)", mnemonic):
        return 2 + text[text.index("{") :].count(","), False
    if mnemonic in _SLOW:
        return _SLOW[mnemonic], False
    return (2, True) if re.match("v?ldr", mnemonic) else (1, False)


def cycles(instructions: Iterable[Instruction], target: Target) -> float:
    total, after_load = 0.0, False
    for text, runs, taken in instructions:
        own, is_load = _decode(text)
        # With Helium, work overlaps so much that the count of instructions is the better guide.
        spent = min(own, 1) if target.has(Feature.HELIUM) else own - (is_load and after_load) + taken * _BRANCH_REFILL
        total += runs * spent
        after_load = is_load
    return total


def code_size(instructions: Iterable[Instruction], target: Target) -> int:
    """An upper bound: in Thumb-2, some instructions take only two bytes."""
    return (4 if target.has(Feature.THUMB2) else 2) * sum(_decode(text)[0] > 0 for text, _, _ in instructions)
