"""Arithmetic between tensors, comparisons, and changes of type."""

import operator
from collections.abc import Callable

import numpy as np

from tvmicro import te
from tvmicro.graph import Node, ops
from tvmicro.kernels.fixed_point import Addition, quantize_multiplier
from tvmicro.kernels.generic import fixed, floats
from tvmicro.kernels.generic.activations import round_to_steps
from tvmicro.kernels.generic.operands import Format, Operands, table_of, widen
from tvmicro.kernels.nodes import adds_images
from tvmicro.te import Expr
from tvmicro.te.arithmetic import FLOAT32
from tvmicro.te.expr import call, is_const, substitute, walk

_TABLE_FROM = 512  # elements, where a table of 256 starts to be worth its flash
_AFFINE_FROM = 1024  # elements, where the search for a cheaper addition is worth its time
_TABLE_COST = 10  # operations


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
_COMPARISONS = {"equal": operator.eq, "not_equal": operator.ne, "less": operator.lt, "less_equal": operator.le}


def _map(operands: Operands, function: Callable[..., Expr]) -> te.Tensor:
    """What depends on a single byte of a large tensor is looked up."""

    def element(*values: Expr) -> Expr:
        result, variables = function(*values), [value for value in values if value.op != "const"]
        is_of_one_byte = len(variables) == 1 and variables[0].dtype in (np.int8, np.uint8)
        is_worth = operands.node.output.size >= _TABLE_FROM and result.dtype.itemsize == 1
        if not (is_of_one_byte and is_worth) or len(walk([result])) - len(walk(variables)) < _TABLE_COST:
            return result
        (byte,) = variables
        table = table_of(lambda value: substitute(result, {byte: value.astype(byte.dtype)}), 0, 255)
        return te.constant(table)[byte.astype("uint8")]

    return operands.elementwise(element)


def _affine_sum(op: ops.Binary, node: Node) -> Callable[[Expr, Expr], Expr] | None:
    """For the large int8 additions that no row kernel takes."""
    is_large_sum = op.kind == "add" and node.output.dtype == np.int8 and node.output.size >= _AFFINE_FROM
    if not is_large_sum or adds_images(node, np.int8) or not (form := (addition := Addition.of(node)).affine()):
        return None

    def affine(a: Expr, b: Expr) -> Expr:
        total = widen(a) * form.first + widen(b) * form.second + form.offset
        return te.clip(total >> form.shift, addition.low, addition.high).astype("int8")

    return affine


def binary(op: ops.Binary, operands: Operands) -> te.Tensor:
    (first, second), result = operands.formats, operands.result
    if affine := _affine_sum(op, operands.node):
        return operands.elementwise(affine)

    def element(a: Expr, b: Expr) -> Expr:
        if not operands.node.output.quantization:
            value = _PLAIN[op.kind](a, b)
            return value if op.clamp == ops.Clamp() else result.store(value, op.clamp)
        return result.store(_quantized(op.kind, first.centre(a), second.centre(b), first, second, result), op.clamp)

    return _map(operands, element)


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


def compare(op: ops.Compare, operands: Operands) -> te.Tensor:
    def element(*values: Expr) -> Expr:
        if operands.node.inputs[0].quantization:
            pairs = zip(values, operands.formats, strict=True)
            values = tuple(fixed.rescale(own.centre(value) << 8, own.scale) for value, own in pairs)
        return te.cast(_COMPARISONS[op.kind](*values), "bool")

    return operands.elementwise(element)


def convert(op: ops.Convert, operands: Operands) -> te.Tensor:
    source, result = operands.formats[0], operands.result

    def element(x: Expr) -> Expr:
        if result.dtype == FLOAT32:
            exact = fixed.wide(x) - source.zero_point if x.dtype == np.int32 and source.zero_point else source.centre(x)
            return exact * float(source.scale)
        if source.dtype == FLOAT32:
            return result.store(
                round_to_steps(x / float(result.scale), "int16" if result.dtype.itemsize == 1 else "int32")
            )
        return result.store(fixed.rescale(source.centre(x), source.scale / result.scale))

    return _map(operands, element)


def cast(op: ops.Cast, operands: Operands) -> te.Tensor:
    return operands.elementwise(lambda x: x.astype(operands.result.dtype))


def select(op: ops.Select, operands: Operands) -> te.Tensor:
    return operands.elementwise(te.select)
