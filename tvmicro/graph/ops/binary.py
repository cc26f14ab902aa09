"""Arithmetic between two tensors."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from tvmicro import te
from tvmicro.graph.arrays.quantized import centred, high_product, multiply, rescale, split_multiplier, store, wrap
from tvmicro.graph.arrays.transcendental import leading_zeros, reciprocal
from tvmicro.graph.attributes import NO_CLAMP, Clamp
from tvmicro.graph.expressions import fixed, floats
from tvmicro.graph.expressions.operands import Format, Operands, tabulated
from tvmicro.graph.expressions.scaling import quantize_multiplier
from tvmicro.graph.ir import Array, Node, Tensor
from tvmicro.graph.ops.base import Op, Ratio
from tvmicro.graph.shapes import Shape, broadcast
from tvmicro.graph.types import INDICES, NARROW, NUMBERS, alike
from tvmicro.te import Expr
from tvmicro.te.arithmetic import FLOAT32
from tvmicro.te.expr import call, is_const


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
    clamp: Clamp = NO_CLAMP

    types: ClassVar = {
        **alike("add sub mul", 3, *NUMBERS, *INDICES),
        **alike("maximum minimum", 3, *NUMBERS, *INDICES, *NARROW),
        **alike("div", 3, "float32", "q8", *INDICES),
        **alike("floor_div floor_mod", 3, "float32", *INDICES),
        **alike("squared_difference", 3, *NUMBERS, "int32"),
        "prelu": [("float32",) * 3, ("q8",) * 3, ("q16", "q8", "q16")],
        **alike("pow", 3, "float32"),
        **alike("and or", 3, "bool"),
    }
    input_count = 2
    is_elementwise = True

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        return [] if (shape := broadcast(*inputs)) is None else [shape]

    def unscaled_inputs(self, node: Node) -> Sequence[Tensor]:
        return node.inputs if self.kind in ("maximum", "minimum") else ()

    def ratios(self, node: Node) -> Iterator[Ratio]:
        first, second, output = (tensor.scale for tensor in node.inputs + node.outputs)
        match self.kind:
            case "add" | "sub":
                yield Ratio(max(first, second) / output, 0, 2**14 if node.inputs[0].dtype == np.int16 else 2**19)
            case "squared_difference":
                yield Ratio(max(first, second) ** 2 / output, 0, 2**28)
            case "div":
                yield Ratio(first / output / second, 0, 2**22)
            case "mul" | "prelu":
                yield Ratio(first / output * second, 0, 2**30)
                if self.kind == "prelu":
                    yield Ratio(first / output, 0, 2**30)

    def reference(self, node: Node, left: Array, right: Array) -> Array:
        if node.output.quantization:
            return store(_reference_quantized(self.kind, node, left, right), node.output, self.clamp)
        result = _REFERENCES[self.kind](left, right)
        return result if self.clamp == Clamp() else store(result, node.output, self.clamp)

    def kernel(self, operands: Operands) -> te.Tensor:
        (first, second), result = operands.formats, operands.result

        def element(a: Expr, b: Expr) -> Expr:
            if not operands.node.output.quantization:
                value = _PLAIN[self.kind](a, b)
                return value if self.clamp == Clamp() else result.store(value, self.clamp)
            return result.store(
                _quantized(self.kind, first.centre(a), second.centre(b), first, second, result), self.clamp
            )

        return tabulated(operands, element)


# The reference's arithmetic


def _reference_divide(left: Array, right: Array) -> Array:
    if left.dtype.kind == "f":
        return np.asarray(left / right)
    return np.asarray((left - np.fmod(left, right)) // right)


_REFERENCES: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "and": np.logical_and,
    "div": _reference_divide,
    "floor_div": lambda left, right: np.floor(left / right) if left.dtype.kind == "f" else left // right,
    "floor_mod": np.mod,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "mul": np.multiply,
    "or": np.logical_or,
    "pow": lambda left, right: np.power(left.astype(np.float64), right),
    "prelu": lambda left, right: np.where(left >= 0, left, left * right),
    "squared_difference": lambda left, right: np.square(left - right),
    "sub": np.subtract,
}


def _reference_quantized(kind: str, node: Node, left: Array, right: Array) -> Array:
    first, second, output = *node.inputs, node.output
    left, right = centred(left, first), centred(right, second)
    if kind in ("maximum", "minimum"):
        return _REFERENCES[kind](left, right)
    if kind == "div":
        return _reference_quotient(left, right, first.scale / (second.scale * output.scale))
    if kind in ("mul", "prelu"):
        product = rescale(left * right, first.scale * second.scale / output.scale)
        return product if kind == "mul" else np.where(left >= 0, rescale(left, first.scale / output.scale), product)

    # The rest bring both sides to one finer scale.
    common = 2 * max(first.scale, second.scale)
    is_wide = output.dtype == np.int16
    bits = (0 if is_wide else 7) if kind == "squared_difference" else (15 if is_wide else 20)
    left, right = rescale(left << bits, first.scale / common), rescale(right << bits, second.scale / common)
    if kind == "squared_difference":
        return rescale(wrap(np.square(left - right)), common * common / (4**bits * output.scale))
    return rescale(_REFERENCES[kind](left, right), common / (2**bits * output.scale))


def _reference_quotient(left: Array, right: Array, real: float) -> Array:
    """TFLM leaves a divisor of zero undefined. Here it counts as one step."""
    dividend = np.where(right < 0, -left, left)
    inverse, bits = reciprocal(np.maximum(np.abs(right), 1))
    headroom = leading_zeros(np.where(dividend < 0, ~dividend, dividend)) - 1
    mantissa, shift = split_multiplier(real)
    return multiply(high_product(dividend << headroom, inverse), mantissa, np.maximum(shift - bits - headroom, -40))


# The kernel's arithmetic


def _divide(a: Expr, b: Expr) -> Expr:
    if a.dtype != FLOAT32:
        return a // b + ((a % b != 0) & ((a ^ b) < 0)).astype(a.dtype)
    return a * (1 / b.detail) if b.op == "const" and 1e-30 < abs(b.detail) < 1e30 else a / b


def _modulo(a: Expr, b: Expr) -> Expr:
    if a.dtype != FLOAT32:
        return a % b
    rest = call("fmod", a, b)
    return te.select((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


def _power(a: Expr, b: Expr) -> Expr:
    if is_const(b, 0.5):
        return floats.sqrt(a)
    return a ** int(b.detail) if b.op == "const" and b.detail in (1, 2, 3, 4) else a**b


_PLAIN: dict[str, Callable[[Expr, Expr], Expr]] = {
    "add": operator.add,
    "and": operator.and_,
    "div": _divide,
    "floor_div": lambda a, b: te.floor(a / b) if a.dtype == FLOAT32 else a // b,
    "floor_mod": _modulo,
    "maximum": te.maximum,
    "minimum": te.minimum,
    "mul": operator.mul,
    "or": operator.or_,
    "pow": _power,
    "prelu": lambda a, b: te.select(a < 0, a * b, a),
    "squared_difference": lambda a, b: (a - b) ** 2,
    "sub": operator.sub,
}


def _quantized(kind: str, a: Expr, b: Expr, first: Format, second: Format, result: Format) -> Expr:
    if kind in ("maximum", "minimum"):
        return _PLAIN[kind](a, b)
    if kind == "div":
        return _quotient(a, b, first.scale / (second.scale * result.scale))
    if kind in ("mul", "prelu"):
        product = fixed.rescale(a * b, first.scale * second.scale / result.scale)
        return product if kind == "mul" else te.select(a < 0, product, fixed.rescale(a, first.scale / result.scale))
    squares = kind == "squared_difference"
    headroom = {1: (20, 7), 2: (15, 0)}[result.dtype.itemsize][squares]
    unit = 2 * max(first.scale, second.scale)
    a, b = (fixed.rescale(x << headroom, own.scale / unit) for x, own in ((a, first), (b, second)))
    power = 1 + squares
    return fixed.rescale(_PLAIN[kind](a, b), unit**power / (2 ** (headroom * power) * result.scale))


def _quotient(a: Expr, b: Expr, real: float) -> Expr:
    """A divisor of zero counts as one step."""
    dividend, divisor = te.select(b < 0, -a, a), te.maximum(abs(b), 1)
    zeros, headroom = fixed.leading_zeros(divisor), fixed.leading_zeros(2 * (dividend ^ dividend >> 31) + 1)
    inverse = fixed.reciprocal(((fixed.wide(divisor) << fixed.wide(zeros)) - 2**31).astype("int32"))
    raised = (fixed.wide(dividend) << fixed.wide(headroom)).astype("int32")
    multiplier, shift = quantize_multiplier(real)
    product, down = fixed.multiply_high(fixed.multiply_high(raised, inverse), multiplier), 31 - zeros + headroom - shift
    return te.select(down > 31, 0, fixed.round_shift(product, te.clip(down, 0, 31)))
