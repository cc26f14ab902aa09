"""A kernel is priced with empty caches, but in a loop they may still hold what its last trip read."""

from collections.abc import Sequence

from tvmicro.codegen.control import End, Repeat, When
from tvmicro.codegen.steps import Step
from tvmicro.machine.chips import Chip

_CROWDING = 1.5  # the steps' code and constants lie apart, so some of their lines compete for one set


def bytes_read(step: Step, cause: str, chip: Chip) -> float:
    """From flash, in one run."""
    return min(step.wait(cause) / chip.flash_wait * chip.flash_width, step.cost.flash)


def _missing(body: Sequence[Step], chip: Chip) -> dict[str, float]:
    """The shares of its code and of its weights that are lost when a loop comes round."""
    code, data = (_CROWDING * sum(bytes_read(step, cause, chip) for step in body) for cause in ("fetch", "flash_data"))
    if chip.data_cache is None:
        return dict.fromkeys(("fetch", "flash_data"), chip.code_cache.misses(code + data))
    return {"fetch": chip.code_cache.misses(code), "flash_data": chip.data_cache.misses(data)}


def warmed(steps: Sequence[Step], chip: Chip) -> list[Step]:
    """Without the waits that each step's loops spare it."""
    result, begun = list(steps), list[int]()
    for end, step in enumerate(steps if chip.flash_wait else ()):
        if isinstance(step.node.op, Repeat | When):
            begun.append(end)
        elif isinstance(step.node.op, End) and isinstance(loop := steps[start := begun.pop()].node.op, Repeat):
            for cause, missing in _missing(steps[start:end], chip).items():
                share = (1 - missing) * (1 - 1 / loop.expected_trips)
                result[start:end] = (inner.spared(cause, share) for inner in result[start:end])
    return result
