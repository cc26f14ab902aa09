"""The operators. Types and quantisation come from a node's tensors, and integer arithmetic is TFLite Micro's.

Any input may be a constant; weights and biases always are. Axes are never negative. An operator that only moves
elements does so for any type, and leaves quantisation alone. `graph.verify` says which types the others take.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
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
    """Inputs: NHWC data, OHWI weights, a bias and, with `residual`, the tensor to add.

    Here and in the other weighted operators, an int64 bias asks for TFLM's 64-bit accumulator and requantisation.
    """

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
class TransposedConv(Op):
    """Inputs: NHWC data, OHWI weights, a bias.

    Along each axis, input i adds through tap k to output i × stride + k × dilation - `window.before`, where the output
    has that position. `window.after` is unused.
    """

    window: Window = Window()
    clamp: Clamp = Clamp()
    groups: int = 1

    @property
    def name(self) -> str:
        return "transposed_conv"


@dataclass(frozen=True)
class MatMul(Op):
    """(..., rows, depth) × (..., depth, columns). The leading axes broadcast."""


@dataclass(frozen=True)
class Lstm(Op):
    """Inputs: data of (batch, time, depth), weights of (4 × units, depth), recurrent weights of (4 × units, units),
    a bias of (4 × units), and the hidden and the cell state, each (batch, units).
    Outputs: every step's hidden state, (batch, time, units), and the two states after the last step.

    The gates stand in the order input, forget, cell, output. Integer weights have a scale for each row, and the cell
    state is then int16 with a scale that is a power of two.
    """

    cell_clip: float = 0.0  # 0 for none
    reverse: bool = False  # steps run from last to first; each still writes the output at its own time


@dataclass(frozen=True)
class Gru(Op):
    """Inputs: data of (batch, time, depth), weights of (3 × units, depth), recurrent weights of (3 × units, units),
    a bias and a recurrent bias of (3 × units) each, and the hidden state, (batch, units).
    Outputs: every step's hidden state, (batch, time, units), and the state after the last step.

    The gates stand in the order update z, reset r, candidate n, and h becomes (1 - z) × n + z × h.
    n is tanh(W x + b + r × (R h + rb)) with `reset_after`, and tanh(W x + b + R (r × h) + rb) without.
    """

    reset_after: bool = True
    reverse: bool = False


@dataclass(frozen=True)
class Svdf(Op):
    """Inputs: data of (batch, depth), feature weights of (filters, depth), time weights of (filters, memory), a bias of
    (units), and the state, (batch, filters × memory). Outputs: (batch, units), and the next state.

    Each filter's memory moves down by one and takes the new feature last. A unit sums filters / units filters in a row.
    """

    clamp: Clamp = Clamp()


@dataclass(frozen=True)
class Pool(Op):
    """Over NHWC data. Padding takes no part, not even in an average's divisor."""

    kind: Literal["max_pool", "average_pool"]
    window: Window
    clamp: Clamp = Clamp()


@dataclass(frozen=True)
class Resize(Op):
    """Bilinear, of NHWC data to the output's height and width. (Nearest neighbour is a `Gather` along each axis.)

    Output i reads position i × n / m, i × (n - 1) / (m - 1) or (i + 0.5) × n / m - 0.5, kept inside the input.
    """

    coordinates: Literal["asymmetric", "align_corners", "half_pixel"] = "half_pixel"


@dataclass(frozen=True)
class Unary(Op):
    """Only "clamp" reads `clamp`, and only "elu" and "leaky_relu" read `alpha`. "round" takes halves to even."""

    kind: Literal[
        "abs",
        "ceil",
        "clamp",
        "cos",
        "elu",
        "erf",
        "exp",
        "floor",
        "gelu",
        "gelu_tanh",
        "hard_swish",
        "leaky_relu",
        "log",
        "neg",
        "not",
        "round",
        "rsqrt",
        "sigmoid",
        "sign",
        "sin",
        "softplus",
        "sqrt",
        "tanh",
    ]
    alpha: float = 0.0
    clamp: Clamp = Clamp()


@dataclass(frozen=True)
class Binary(Op):
    """Broadcasts as NumPy does. On plain integers "div" truncates, and a division by zero gives zero."""

    kind: Literal[
        "add",
        "and",
        "div",
        "floor_div",
        "floor_mod",
        "maximum",
        "minimum",
        "mul",
        "or",
        "pow",
        "prelu",
        "squared_difference",
        "sub",
    ]
    clamp: Clamp = Clamp()


@dataclass(frozen=True)
class Compare(Op):
    """Broadcasts as NumPy does, and gives bool. For "greater", swap the inputs."""

    kind: Literal["equal", "not_equal", "less", "less_equal"]


@dataclass(frozen=True)
class Select(Op):
    """Inputs: a bool condition, the values where it holds, the values elsewhere. All three broadcast."""


@dataclass(frozen=True)
class Reduce(Op):
    """The output may keep the reduced axes or drop them. Of equal extremes, "argmax" and "argmin" find the first."""

    kind: Literal["mean", "sum", "prod", "max", "min", "argmax", "argmin"]
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Softmax(Op):
    """Along the last axis."""

    beta: float = 1.0
    log: bool = False


@dataclass(frozen=True)
class Normalize(Op):
    """Divides by the L2 norm along the last axis, or by 1e-6 if that is more."""


@dataclass(frozen=True)
class Convert(Op):
    """The same real values in the output's type and quantisation."""


@dataclass(frozen=True)
class Cast(Op):
    """The stored values in the output's type. Integers wrap; floats truncate and saturate; bool is "not zero"."""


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
class Broadcast(Op):
    """To the output's shape, as NumPy does."""


@dataclass(frozen=True)
class Gather(Op):
    """Inputs: data, and integer indices whose shape takes the place of `axis`.

    A negative index counts from the end. One that is still outside reads the nearest end.
    """

    axis: int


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


@dataclass(frozen=True)
class Custom(Op):
    """An operator that the user has registered under the name `kind`, with the attributes that the file gives it."""

    kind: str
    attributes: Mapping[str, object] = field(default_factory=dict, hash=False)
