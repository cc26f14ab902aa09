"""Small functions in C for what compilers do badly on a core, each with the file that defines it."""

from functools import cache
from importlib.resources import files

from tvmicro.machine.expr import External
from tvmicro.machine.operands import Unit
from tvmicro.targets import Feature, Target

_SHORT = 255 * 255
_SATURATIONS = {(-(2 ** (n - 1)), 2 ** (n - 1) - 1): External(f"saturate{n}", ((Unit.BITS, 1),)) for n in (8, 16)}
_HIGH_PRODUCT = External("high_product", ((Unit.MULTIPLY, 4), (Unit.ALU, 20)), stack=24)
_SHORT_PRODUCT = External("short_product", ((Unit.MULTIPLY, 2), (Unit.ALU, 7)), stack=24)


@cache
def header(name: str) -> str:
    return (files(__package__) / f"{name}.h").read_text(encoding="utf-8")


class Idioms:
    """Each method gives None where plain C does as well. `helpers` has the definitions of those that it gave."""

    def __init__(self, target: Target) -> None:
        self._saturates = target.has(Feature.THUMB2)
        self._lacks_long_products = target.has(Feature.THUMB) and not self._saturates
        self.helpers: dict[str, None] = {}

    def saturation(self, low: int, high: int) -> External | None:
        if not (self._saturates and (low, high) in _SATURATIONS):
            return None
        self.helpers[header("saturate")] = None
        return _SATURATIONS[low, high]

    def high_product(self, reach: float = 2**31) -> External | None:
        """With a `reach` for the first factor, the second must not be negative."""
        if not self._lacks_long_products:
            return None
        self.helpers[header("products")] = None
        return _SHORT_PRODUCT if reach <= _SHORT else _HIGH_PRODUCT
