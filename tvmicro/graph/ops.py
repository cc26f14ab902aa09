"""The operators. Types and quantisation come from a node's tensors, and integer arithmetic is TFLite Micro's."""

import math
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Op:
    @property
    def name(self) -> str:
        return str(getattr(self, "kind", type(self).__name__.lower()))


@dataclass(frozen=True)
class Clamp:
    """A fused activation, as bounds on the real value."""

    low: float = -math.inf
    high: float = math.inf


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


@dataclass(frozen=True)
class Residual:
    """An addition fused into a convolution, whose own result has this quantisation before it is added."""

    scale: float
    zero_point: int
    clamp: Clamp


@dataclass(frozen=True)
class Conv(Op):
    """Inputs: NHWC data, OHWI weights, a bias and, with `residual`, the tensor to add."""

    window: Window = Window()
    clamp: Clamp = Clamp()
    groups: int = 1
    residual: Residual | None = None


@dataclass(frozen=True)
class Depthwise(Op):
    """Inputs: NHWC data, weights of (1, H, W, channels × multiplier), a bias."""

    window: Window = Window()
    clamp: Clamp = Clamp()


@dataclass(frozen=True)
class Dense(Op):
    """Inputs: data of (batch, depth), weights of (units, depth), a bias."""

    clamp: Clamp = Clamp()


@dataclass(frozen=True)
class Pool(Op):
    """Over NHWC data. Padding takes no part, not even in an average's divisor."""

    kind: Literal["max_pool", "average_pool"]
    window: Window
    clamp: Clamp = Clamp()


@dataclass(frozen=True)
class Unary(Op):
    kind: Literal[
        "abs",
        "clamp",
        "elu",
        "exp",
        "gelu",
        "hard_swish",
        "leaky_relu",
        "log",
        "neg",
        "rsqrt",
        "sigmoid",
        "sqrt",
        "tanh",
    ]
    alpha: float = 0.0
    clamp: Clamp = Clamp()


@dataclass(frozen=True)
class Binary(Op):
    """Broadcasts as NumPy does."""

    kind: Literal["add", "sub", "mul", "div", "pow", "maximum", "minimum", "prelu", "squared_difference"]
    clamp: Clamp = Clamp()


@dataclass(frozen=True)
class Reduce(Op):
    """The output may keep the reduced axes or drop them."""

    kind: Literal["mean", "sum", "max", "min", "argmax", "argmin"]
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Softmax(Op):
    """Along the last axis."""

    beta: float = 1.0


@dataclass(frozen=True)
class Convert(Op):
    """The same real values in the output's type and quantisation."""


@dataclass(frozen=True)
class Reshape(Op):
    """The same bytes in the output's shape."""


@dataclass(frozen=True)
class Transpose(Op):
    order: tuple[int, ...]


@dataclass(frozen=True)
class Slice(Op):
    """output[i] = input[start + i × step] along every axis. The rank stays."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]


@dataclass(frozen=True)
class Concat(Op):
    axis: int


@dataclass(frozen=True)
class Pad(Op):
    """`value` is as stored, so zero is the zero point."""

    before: tuple[int, ...]
    after: tuple[int, ...]
    value: float = 0
    mode: Literal["constant", "reflect", "symmetric", "edge"] = "constant"
