"""Settings that several operators have."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Clamp:
    """A fused activation, as bounds on the real value."""

    low: float = -math.inf
    high: float = math.inf


NO_CLAMP = Clamp()


@dataclass(frozen=True)
class Window:
    """Each pair is (height, width)."""

    size: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    before: tuple[int, int] = (0, 0)  # padding above and to the left
    after: tuple[int, int] = (0, 0)  # padding below and to the right

    def extent(self, axis: int) -> int:
        return (self.size[axis] - 1) * self.dilation[axis] + 1

    def output_length(self, axis: int, length: int) -> int:
        return (self.before[axis] + length + self.after[axis] - self.extent(axis)) // self.stride[axis] + 1


POINT = Window()
NO_POOL = (1, 1)
