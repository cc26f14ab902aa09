"""QUANTIZE and DEQUANTIZE of int8 from a table, for cores on which every float operation is a call."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.elementwise import converts_floats
from tvmicro.kernels.int8_c.common import Portable, lanes_at
from tvmicro.machine.expr import INDEX, constant, select
from tvmicro.targets import Feature, Target

_INFINITY = 0x7F800000
_STEPS = 256  # from the zero point, beyond which every result saturates


@dataclass(frozen=True)
class TabledConvert(Kernel):
    family = "convert_c"

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if converts_floats(node) and np.int8 in (node.inputs[0].dtype, node.output.dtype):
            yield cls()

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        is_soft = not target.has(Feature.FPU) and (target.has(Feature.THUMB) or target.has(Feature.RISCV))
        return cls.candidates(node, target) if is_soft else iter(())

    def build(self, node: Node, target: Target) -> Built:
        return (_quantize if node.output.quantization else _dequantize)(node, target)


def _dequantize(node: Node, target: Target) -> Built:
    (data,), code = node.inputs, Portable(target, ["const int8_t *in", "float *out", "const float *weights"])
    source, out, table = code.arguments
    with code.each("i", data.size, rereads=True) as i:
        code.set(out[i], table[source[i].cast("uint8_t")])
    steps = np.arange(256).astype(np.int8).astype(np.float32) - data.zero_point
    return code.built(steps * np.float32(data.scale))


def _thresholds(scale: float, ties: str, count: int) -> Array:
    """The bits of the least float that lies more than n steps from zero once it is rounded, for each n."""
    steps = np.arange(count)
    nearby = ((steps + 0.5) * scale).astype(np.float32).view(np.uint32) + np.arange(-3, 4)[:, None]
    quotients = nearby.astype(np.uint32).view(np.float32) / np.float32(scale)
    is_beyond = quotients >= steps + 0.5 if ties == "away" else np.rint(quotients) > steps
    return np.asarray(nearby[is_beyond.argmax(axis=0), steps], np.uint32)


def _quantize(node: Node, target: Target) -> Built:
    """A product of 16 bits by 16 gives a magnitude's whole steps, or nearly, and their threshold does the rounding."""
    assert isinstance(node.op, ops.Convert)
    result, code = node.output, Portable(target, ["const float *in", "int8_t *out", "const uint32_t *weights"])
    (source, out, table), (fraction, exponent) = code.arguments, np.frexp(1 / result.scale)
    thresholds = _thresholds(result.scale, node.op.ties, _STEPS // 2 + abs(result.zero_point) + 1)
    most, infinity = (constant(int(bits), "uint32_t") for bits in (thresholds[-1], _INFINITY))
    with code.each("i", result.size, rereads=True) as i:
        bits = code.let("bits", lanes_at(source + i), "uint32_t")
        magnitude = code.let("magnitude", bits << 1 >> 1)
        with code.when(magnitude > most, 0):
            code.set(magnitude, select(magnitude > infinity, 0, most))
        shift, steps = code.let("shift", 158 - int(exponent) - (magnitude >> 23).cast(INDEX)), code.let("steps", 0)
        with code.when(shift < 32, 1):
            digits = (magnitude << 8 >> 16) | 0x8000
            code.set(steps, (digits * int(fraction * 2**16) >> shift).cast(INDEX))
        code.set(steps, steps + (magnitude >= table[steps]))
        sign = code.let("sign", bits.cast(INDEX) >> 31)
        code.set(steps, (steps ^ sign) - sign + result.zero_point)
        code.clamp(steps, -128, 127)
        code.set(out[i], steps.cast("int8_t"))
    return code.built(thresholds, has_lanes=True)
