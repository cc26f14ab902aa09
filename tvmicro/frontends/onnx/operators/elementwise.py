"""Arithmetic, activations, comparisons and casts."""

import functools
import math
from collections.abc import Callable

import numpy as np

from tvmicro.frontends.assembler import Refusal
from tvmicro.frontends.onnx.assembler import OnnxAssembler
from tvmicro.frontends.onnx.operators.registry import converts, known, one_of
from tvmicro.frontends.onnx.tensors import element_type
from tvmicro.graph import Tensor, ops

_UNARY = {
    "Abs": ops.Unary("abs"),
    "Ceil": ops.Unary("ceil"),
    "Cos": ops.Unary("cos"),
    "Erf": ops.Unary("erf"),
    "Exp": ops.Unary("exp"),
    "Floor": ops.Unary("floor"),
    "HardSwish": ops.Unary("hard_swish"),
    "Log": ops.Unary("log"),
    "Neg": ops.Unary("neg"),
    "Not": ops.Unary("not"),
    "Round": ops.Unary("round"),
    "Sigmoid": ops.Unary("sigmoid"),
    "Sign": ops.Unary("sign"),
    "Sin": ops.Unary("sin"),
    "Softplus": ops.Unary("softplus"),
    "Sqrt": ops.Unary("sqrt"),
    "Tanh": ops.Unary("tanh"),
}
_BINARY = {
    "Add": ops.Binary("add"),
    "And": ops.Binary("and"),
    "Div": ops.Binary("div"),
    "Equal": ops.Compare("equal"),
    "Less": ops.Compare("less"),
    "LessOrEqual": ops.Compare("less_equal"),
    "Mul": ops.Binary("mul"),
    "Or": ops.Binary("or"),
    "PRelu": ops.Binary("prelu"),
    "Sub": ops.Binary("sub"),
    "Xor": ops.Compare("not_equal"),
}
_VARIADIC = {"Max": ops.Binary("maximum"), "Min": ops.Binary("minimum"), "Sum": ops.Binary("add")}


def _unary(op: ops.Op) -> Callable[[OnnxAssembler, Tensor], Tensor]:
    return lambda g, x: g.apply(op, x)


def _chained(op: ops.Op) -> Callable[..., Tensor]:
    return lambda g, first, *others: functools.reduce(functools.partial(g.apply, op), others, first)


for _name, _op in _UNARY.items():
    converts(_name)(_unary(_op))
for _name, _joining in (_BINARY | _VARIADIC).items():
    converts(_name)(_chained(_joining))


@converts("Greater")
def greater(g: OnnxAssembler, a: Tensor, b: Tensor) -> Tensor:
    return g.apply(ops.Compare("less"), b, a)


@converts("GreaterOrEqual")
def greater_or_equal(g: OnnxAssembler, a: Tensor, b: Tensor) -> Tensor:
    return g.apply(ops.Compare("less_equal"), b, a)


@converts("IsNaN")
def is_nan(g: OnnxAssembler, x: Tensor) -> Tensor:
    return g.apply(ops.Compare("not_equal"), x, x)


@converts("Where")
def where(g: OnnxAssembler, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return g.apply(ops.Select(), condition, a, b)


@converts("Mean")
def mean(g: OnnxAssembler, *terms: Tensor) -> Tensor:
    return g.div(functools.reduce(g.add, terms), len(terms))


@converts("Mod", remark="fmod = 0")
def mod(g: OnnxAssembler, a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    one_of("fmod", fmod, 0)
    return g.apply(ops.Binary("floor_mod"), a, b)


@converts("Pow")
def power(g: OnnxAssembler, x: Tensor, exponent: Tensor) -> Tensor:
    if x.is_constant and exponent.is_constant and x.size == 1:
        g.reserve(exponent.size)
        return g.constant(np.asarray(x.value.astype(float) ** exponent.value).astype(x.dtype))
    if exponent.is_constant and exponent.size == 1 and len(exponent.shape) <= len(x.shape):
        match exponent.value.item():  # powf takes hundreds of cycles
            case 1 | 2 | 3 | 4 as count:
                return functools.reduce(g.mul, [x] * int(count))
            case 0.5:
                return g.apply(ops.Unary("sqrt"), x)
    if x.dtype.kind != "f":
        raise Refusal("powers of integers are not implemented", "Cast the base to float32.")
    return g.apply(ops.Binary("pow"), x, g.cast(exponent, x.dtype))


@converts("Reciprocal")
def reciprocal(g: OnnxAssembler, x: Tensor) -> Tensor:
    return g.div(g.scalar(1, x), x)


@converts("Relu")
def relu(g: OnnxAssembler, x: Tensor) -> Tensor:
    return clip(g, x, min=0)


@converts("Clip")
def clip(
    g: OnnxAssembler,
    x: Tensor,
    low: Tensor | None = None,
    high: Tensor | None = None,
    *,
    min: float = -math.inf,
    max: float = math.inf,
) -> Tensor:
    if any(bound and not bound.is_constant for bound in (low, high)):
        raised = g.apply(ops.Binary("maximum"), x, low) if low else x
        return g.apply(ops.Binary("minimum"), raised, high) if high else raised
    least, most = low.value.item() if low else min, high.value.item() if high else max
    least = least if least < most else most
    return g.on_stored_values(x, lambda values: g.clamp(values, *(x.scale * (b - x.zero_point) for b in (least, most))))


@converts("LeakyRelu")
def leaky_relu(g: OnnxAssembler, x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return g.apply(ops.Unary("leaky_relu", alpha), x)


@converts("ThresholdedRelu")
def thresholded_relu(g: OnnxAssembler, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(g, greater(g, x, g.scalar(alpha, x)), x, g.scalar(0, x))


@converts("Elu")
def elu(g: OnnxAssembler, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return g.apply(ops.Unary("elu", alpha), x)


@converts("Selu")
def selu(g: OnnxAssembler, x: Tensor, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Tensor:
    return g.mul(elu(g, x, alpha=alpha), gamma)


@converts("Celu")
def celu(g: OnnxAssembler, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    if alpha <= 0:
        raise Refusal("an alpha that is not positive is not implemented")
    return g.mul(elu(g, g.div(x, alpha)), alpha)


@converts("Gelu")
def gelu(g: OnnxAssembler, x: Tensor, *, approximate: str = "none") -> Tensor:
    one_of("approximate", approximate, "none", "tanh")
    return g.apply(ops.Unary("gelu" if approximate == "none" else "gelu_tanh"), x)


@converts("HardSigmoid")
def hard_sigmoid(g: OnnxAssembler, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return g.clamp(g.add(g.mul(x, alpha), beta), 0, 1)


@converts("Softsign")
def softsign(g: OnnxAssembler, x: Tensor) -> Tensor:
    return g.div(x, g.add(g.apply(ops.Unary("abs"), x), 1))


@converts("Mish")
def mish(g: OnnxAssembler, x: Tensor) -> Tensor:
    return g.mul(x, g.apply(ops.Unary("tanh"), g.apply(ops.Unary("softplus"), x)))


@converts("Swish")
def swish(g: OnnxAssembler, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return g.mul(x, g.apply(ops.Unary("sigmoid"), x if alpha == 1 else g.mul(x, alpha)))


@converts("Identity")
def identity(g: OnnxAssembler, x: Tensor) -> Tensor:
    return x


@converts("Dropout", remark="for inference")
def dropout(
    g: OnnxAssembler,
    x: Tensor,
    rate: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
) -> list[Tensor]:
    """The rate and the seed matter only in training."""
    if training_mode and known(training_mode, "training mode").item():
        raise Refusal("it is in training mode", "Call model.eval() before the export.")
    return [x, g.broadcast(g.constant(True), x.shape)] if g.output_count > 1 else [x]


@converts("Cast")
def cast(g: OnnxAssembler, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """The last two matter only for 8-bit floats, which are refused."""
    dtype = element_type(to, also=["float64"] if x.is_constant else [])
    return g.cast(x, np.dtype(np.float32) if dtype.kind == "f" else dtype)


@converts("CastLike")
def cast_like(g: OnnxAssembler, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return g.cast(x, like.dtype)
