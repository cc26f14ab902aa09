"""QUANTIZE and DEQUANTIZE in integers, for cores on which every float operation is a call."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.elementwise import converts_floats
from tvmicro.kernels.int8_c.common import Portable, lanes_at
from tvmicro.machine.expr import INDEX, Expr, constant, expr, select
from tvmicro.targets import Feature, Target

_INFINITY = 0x7F800000
_DIGITS = 23  # that a float stores


@dataclass(frozen=True)
class IntegerConvert(Kernel):
    family = "convert_c"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if converts_floats(node):
            yield cls()

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        is_soft = not target.has(Feature.FPU) and (target.has(Feature.THUMB) or target.has(Feature.RISCV))
        return cls.candidates(node, target) if is_soft else iter(())

    def build(self, node: Node, target: Target) -> Built:
        if node.output.quantization:
            return _quantize(node, target)
        return (_dequantize if node.inputs[0].dtype == np.int8 else _dequantize_halves)(node, target)


def _parts(scale: float) -> tuple[int, int]:
    """Of a float32: its 24 digits, and its exponent as it is stored."""
    exponent, fraction = divmod(int(np.float32(scale).view(np.uint32)), 1 << _DIGITS)
    return fraction | 1 << _DIGITS, exponent


def _dequantize(node: Node, target: Target) -> Built:
    (data,), code = node.inputs, Portable(target, ["const int8_t *in", "float *out", "const float *weights"])
    source, out, table = code.arguments
    with code.each("i", data.size, rereads=True) as i:
        code.set(out[i], table[source[i].cast("uint8_t")])
    steps = np.arange(256).astype(np.int8).astype(np.float32) - data.zero_point
    return code.built(steps * np.float32(data.scale))


def _dequantize_halves(node: Node, target: Target) -> Built:
    """The product has 40 bits. Its top 32 are rounded to the nearest even, and the last tells if any others are set."""
    (data,), code = node.inputs, Portable(target, ["const int16_t *in", "float *out"])
    (source, out), (digits, exponent) = code.arguments, _parts(data.scale)
    with code.each("i", data.size) as i:
        value, bits = code.let("value", source[i], INDEX), code.let("bits", 0, "uint32_t")
        with code.when(value.differs(0), 1):
            steps = code.let("steps", select(value < 0, 0 - value, value).cast("uint32_t"))
            power = code.let("power", exponent + 15, "uint32_t")
            for shift in (8, 4, 2, 1):
                with code.when(steps < 1 << 16 - shift):
                    code.set(steps, steps << shift)
                    code.set(power, power - shift)
            low = code.let("low", steps * (digits & 255))
            top = code.let("top", steps * (digits >> 8) + (low >> 8))
            with code.when((top >> 31).equals(0)):
                code.set(top, top << 1)
                code.set(power, power - 1)
            rest = code.let("rest", (top & 255) | ((low & 255) + 255) >> 8)
            rounded = (top >> 8) + ((rest + ((top >> 8) & 1) + 127) >> 8)
            code.set(bits, (power << _DIGITS) + rounded + (value.cast("uint32_t") >> 31 << 31))
        code.set(lanes_at(out + i), bits)
    return code.built(has_lanes=True)


def _thresholds(scale: float, ties: str, count: int) -> Array:
    """The bits of the least float that lies more than n steps from zero once it is rounded, for each n."""
    steps = np.arange(count)
    nearby = ((steps + 0.5) * scale).astype(np.float32).view(np.uint32) + np.arange(-3, 4)[:, None]
    quotients = nearby.astype(np.uint32).view(np.float32) / np.float32(scale)
    is_beyond = quotients >= steps + 0.5 if ties == "away" else np.rint(quotients) > steps
    return np.asarray(nearby[is_beyond.argmax(axis=0), steps], np.uint32)


def _quantize(node: Node, target: Target) -> Built:
    assert isinstance(node.op, ops.Convert)
    result, end = node.output, 1 << 8 * node.output.dtype.itemsize - 1
    tables = [_thresholds(result.scale, node.op.ties, end + abs(result.zero_point) + 1)] if end == 128 else []
    code = Portable(target, ["const float *in", f"{result.dtype}_t *out", *["const uint32_t *weights"] * len(tables)])
    source, out = code.arguments[:2]
    saturating = np.float32((end + abs(result.zero_point) + 0.5) * result.scale).view(np.uint32)
    most, infinity = (constant(int(bits), "uint32_t") for bits in (saturating, _INFINITY))
    with code.each("i", result.size, rereads=True) as i:
        bits = code.let("bits", lanes_at(source + i), "uint32_t")
        magnitude = code.let("magnitude", bits << 1 >> 1)
        with code.when(magnitude > most, 0):
            code.set(magnitude, select(magnitude > infinity, 0, most))
        steps = code.let("steps", 0)
        if tables:
            _round_by_table(code, steps, magnitude, result.scale)
        else:
            _round_by_remainder(code, steps, magnitude, result.scale, node.op.ties)
        sign = code.let("sign", bits.cast(INDEX) >> 31)
        code.set(steps, (steps ^ sign) - sign + result.zero_point)
        code.clamp(steps, -end, end - 1)
        code.set(out[i], steps.cast(f"{result.dtype}_t"))
    return code.built(*tables, has_lanes=True)


def _round_by_table(code: Portable, steps: Expr, magnitude: Expr, scale: float) -> None:
    """A product of 16 bits by 16 gives a magnitude's whole steps, or nearly, and their threshold does the rounding."""
    fraction, exponent = np.frexp(1 / scale)
    shift = code.let("shift", 158 - int(exponent) - (magnitude >> _DIGITS).cast(INDEX))
    with code.when(shift < 32, 1):
        digits = (magnitude << 8 >> 16) | 0x8000
        code.set(steps, (digits * int(fraction * 2**16) >> shift).cast(INDEX))
    code.set(steps, steps + (magnitude >= code.arguments[2][steps]))


def _round_by_remainder(code: Portable, steps: Expr, magnitude: Expr, scale: float, ties: str) -> None:
    """The distance from the next half step is small, so 32 bits give it. A division would round a little of it away."""
    divisor, exponent = _parts(scale)
    above = code.let("above", (magnitude >> _DIGITS).cast(INDEX) - (exponent - 1))  # the power of two of half steps
    with code.when(above >= 0, 1):
        digits = code.let("digits", (magnitude << 9 >> 9) | 1 << _DIGITS)
        quotient = code.multiply(digits.cast(INDEX), 2**53 // divisor)  # of the digits, with 22 bits of fraction
        code.set(steps, quotient >> (23 - above))
        half = (2 * steps + 1).cast("uint32_t") * divisor
        beyond = code.let("beyond", ((digits << above) - half).cast(INDEX))
        slack = code.let("slack", expr(divisor) >> (24 - above + (digits < divisor)))
        least = select((steps & 1).differs(0), 0 - slack, slack + 1) if ties == "even" else 0 - slack
        code.set(steps, steps + (beyond >= least))
