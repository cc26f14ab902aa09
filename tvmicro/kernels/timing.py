"""Static estimates of assembly, after the instruction timings in Arm's technical reference manuals."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from tvmicro.targets import Feature, Target

_BRANCH_REFILL = 2
_SLOW = {"ldrd": 3, "strd": 3, "vfma": 3, "vmla": 3, "sdiv": 7, "udiv": 7, "vdiv": 14, "vsqrt": 14}
_SLOWER_WITHOUT_DSP = {"mla": 1, "smlal": 4}
_FETCH_WITHOUT_DSP = 0.25  # one wait state for a line of four instructions
_MULTIPLE = ("ldm", "stm", "push", "pop", "vldm", "vstm", "vpush", "vpop")
_LOW = "r[0-7]"
_SHORT = re.compile(rf"(movs|adds|subs|cmp) {_LOW}, #\d\d?$|cmp \w+, [rl]\w+$|(add|sub) sp, #\d\d?$")
_WORD_ACCESS = re.compile(rf"(?:ldr|str) {_LOW}, \[(?:{_LOW}|sp), #(\d+)\]$")

Instruction = tuple[str, float, float]
"""Its text, how often it runs, and the share of those runs in which it jumps."""


class _Timing(NamedTuple):
    cycles: int  # on its own, on a Cortex-M4
    is_load: bool = False  # a single one, which overlaps with one just before it
    is_access: bool = False
    size: int = 4  # in Thumb-2, at most
    lag: float = 0  # the further cycles of a Cortex-M0+ or M3


@cache
def _decode(text: str) -> _Timing:
    mnemonic = text.partition(" ")[0].partition(".")[0]
    if mnemonic.endswith(":") or not mnemonic:
        return _Timing(0, size=0)
    lag = _FETCH_WITHOUT_DSP + _SLOWER_WITHOUT_DSP.get(mnemonic, 0)
    if mnemonic.startswith(_MULTIPLE):
        return _Timing(2 + text[text.index("{") :].count(","), is_access=True, lag=lag)
    is_load, is_access = mnemonic.startswith(("ldr", "vldr")), "[" in text
    if mnemonic in _SLOW:
        return _Timing(_SLOW[mnemonic], is_access=is_access, lag=lag)
    if is_access:
        word = _WORD_ACCESS.match(text)
        is_short = word is not None and int(word[1]) in range(0, 128, 4)
    else:
        is_short = bool(_SHORT.match(text))
    return _Timing(1 + is_load, is_load, is_access, 2 if is_short else 4, lag)


def is_dual_issue(target: Target) -> bool:
    return target.cpu == "cortex-m7"


def cycles_and_size(instructions: Sequence[Instruction], target: Target) -> tuple[float, int]:
    """The size is an upper bound in Thumb-2, where only the commonest short encodings are recognised."""
    timings = [_decode(text) for text, _, _ in instructions]
    sizes, timed = [timing.size for timing in timings], zip(timings, instructions, strict=True)
    size = sum(sizes) if target.has(Feature.THUMB2) else 2 * sum(map(bool, sizes))
    if target.has(Feature.HELIUM):
        # Work overlaps so much that the count of instructions is the better guide.
        return sum(runs for timing, (_, runs, _) in timed if timing.cycles), size
    if is_dual_issue(target):
        return _dual_issue_cycles(timed), size
    return _single_issue_cycles(timed, lags=not target.has(Feature.DSP)), size


def _single_issue_cycles(timed: Iterable[tuple[_Timing, Instruction]], lags: bool) -> float:
    total, after_load = 0.0, False
    for (own, is_load, _, _, lag), (_, runs, taken) in timed:
        total += runs * (own - (is_load and after_load) + taken * _BRANCH_REFILL + (lag if lags else 0))
        after_load = is_load
    return total


def _dual_issue_cycles(timed: Iterable[tuple[_Timing, Instruction]]) -> float:
    """A rough guide, as Arm publishes no timings: an access and a computation share a cycle, and branches predict."""
    total, alone = 0.0, None
    for (own, is_load, is_access, _, _), (_, runs, _) in timed:
        pairs = own - is_load == 1 and alone == (not is_access)
        total += runs * (own - is_load - pairs)
        alone = is_access if own - is_load == 1 and not pairs else None
    return total
