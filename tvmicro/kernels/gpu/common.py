"""What the families share: their parameters, their constants, and the end of a sum."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.base import SYMBOL, Built
from tvmicro.kernels.stream import Field, Run, Stream
from tvmicro.machine.expr import Expr, declared, variable, width_of
from tvmicro.machine.gpu import Item, at_least, at_most, load, splat
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Region
from tvmicro.machine.source import Source
from tvmicro.targets import Target

FLOAT = 4
DATA, ADDEND, RESULT = map(declared, ("const float *data", "const float *addend", "float *result"))
SCRATCH = declared("float *scratch")
BIAS, ZEROS = (variable(name, "const float *", Region.WEIGHTS) for name in ("bias", "zeros"))

Constants = dict[Expr, Stream | Array]


def widths(channels: int, target: Target) -> list[int]:
    """Of the vectors that are worth trying."""
    fitting = [width for width in ((4, 8, 16) if target.core.lanes > 1 else (4,)) if channels % width == 0]
    return fitting or [2 - channels % 2]


def has_weights(node: Node) -> bool:
    data, weights, bias = node.inputs[:3]
    is_constant = weights.is_constant and bias.is_constant and not any(t.is_constant for t in (data, *node.inputs[3:]))
    return is_constant and data.dtype == np.float32 and data.size > 0 and node.output.size > 0


def lazily(count: int, make: Callable[[], Array]) -> Stream:
    """Floats that are laid out only for the kernel that is chosen."""
    return Stream(Run(1, floats=Field(count, lambda: np.ascontiguousarray(make(), np.float32).view(np.int32))))


def clamped(value: Expr, clamp: ops.Clamp) -> Expr:
    width = width_of(value.type)
    value = at_least(value, splat(clamp.low, width)) if clamp.low > -math.inf else value
    return at_most(value, splat(clamp.high, width)) if clamp.high < math.inf else value


def finish(code: Item, node: Node, total: Expr, pixel: Expr, channel: Expr) -> None:
    """Adds the bias, applies the activation and any residual, and stores some channels of one pixel."""
    assert isinstance(node.op, ops.Conv | ops.Depthwise)
    width, at = width_of(total.type), pixel * node.output.shape[3] + channel
    value = clamped(code.let("value", total + load(BIAS + channel, width)), node.op.clamp)
    if residual := getattr(node.op, "residual", None):
        value = clamped(code.let("value", value + load(ADDEND + at, width)), residual.clamp)
    code.store(value, RESULT + at)


def operands(node: Node) -> list[Expr]:
    return [*(DATA, ADDEND)[: len(node.activations)], RESULT]


def launching(node: Node, launches: Sequence[Function], constants: Constants, scratch: int = 0) -> Built:
    """Each of the launched functions gets those of the kernel's operands that it names. `scratch` is in floats."""
    parameters = [*operands(node), *constants, *([SCRATCH] if scratch else [])]
    untyped = {p: declared(f"{'const ' if p.type.startswith('const') else ''}void *{p.detail}") for p in parameters}
    code = Source(SYMBOL, list(untyped.values()))
    for function in launches:
        code.call(function, *(untyped[parameter] for parameter in function.parameters))
    return Built(code.finish(), tuple(constants.values()), scratch * FLOAT)
