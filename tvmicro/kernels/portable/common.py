"""What the portable families share."""

from functools import cache
from importlib.resources import files

from tvmicro.targets import Feature, Target


@cache
def helpers(*names: str) -> tuple[str, ...]:
    return tuple((files(__package__) / f"{name}.h").read_text(encoding="utf-8") for name in names)


def _is_armv6m(target: Target) -> bool:
    return target.has(Feature.THUMB) and not target.has(Feature.THUMB2)


def slowdown(target: Target) -> float:
    """Of compiled loops, against a Cortex-M4."""
    if target.has(Feature.THUMB) and not target.has(Feature.DSP):
        return 1.8 if _is_armv6m(target) else 1.4
    return 1


def rescale_cycles(target: Target) -> int:
    """Without a long multiplication, the C library does it."""
    return 110 if _is_armv6m(target) else 32
