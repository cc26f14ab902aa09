"""QUANTIZE and DEQUANTIZE between float32 and 8 or 16 bits, and between those."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.elementwise import converts_floats, with_fallback
from tvmicro.kernels.generic.family import Generic
from tvmicro.kernels.helium.arithmetic import Constants
from tvmicro.kernels.helium.common import VECTORS, Helium, flat_parameters
from tvmicro.kernels.helium.rescale import Rescale
from tvmicro.kernels.helium.runs import spans
from tvmicro.machine.assembly import WORD
from tvmicro.machine.expr import constant
from tvmicro.machine.isa.fpu import bits_of
from tvmicro.machine.isa.mve import HAS_FLOATS
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target

_UNROLL = 4
_SATURATED = 2.0**17
_REQUANTIZED = ("int8", "int16"), ("int16", "int8"), ("int16", "int16")


@dataclass(frozen=True)
class HeliumConvert(Kernel):
    family = "convert_helium"
    needs = Feature.HELIUM

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if converts_floats(node):
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        function, plain = (_quantize if node.inputs[0].dtype == np.float32 else _dequantize)(node, target)
        return with_fallback(function.finish(), HAS_FLOATS, plain)


@dataclass(frozen=True)
class HeliumRequantize(Kernel):
    """From int8 to int8, a table is faster."""

    family = "requantize_helium"
    needs = Feature.HELIUM

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if node.op == ops.Convert("away") and node.activations and node.output.size:
            (data,), result = node.inputs, node.output
            is_plain = all(tensor.quantization and tensor.quantization.axis is None for tensor in (data, result))
            is_known = (data.dtype.name, result.dtype.name) in _REQUANTIZED
            if is_plain and is_known and not (result.dtype == np.int16 and result.zero_point):
                yield cls()

    def build(self, node: Node, target: Target) -> Built:
        (data,), result = node.inputs, node.output
        code = Helium(target, "KERNEL", flat_parameters(node), "Requantises, four elements at a time.")
        (source, to), constants = code.arguments, Constants(code, node)
        centre, finish = constants.centrer(0, 32), constants.finisher(data.scale / result.scale)
        for span in spans(code, result.size, WORD, _UNROLL):
            span.write(finish([centre(span.read(source, data.dtype.itemsize))]), to, result.dtype.itemsize)
        return Built(code.finish())


def _dequantize(node: Node, target: Target) -> tuple[Helium, Built]:
    (data,), parameters = node.inputs, [f"const {node.inputs[0].dtype}_t *in", "float *out"]
    code = Helium(target, "KERNEL", parameters, "Dequantises, four elements at a time.")
    (source, to), zero_point, scale = code.arguments, code.kept(data.zero_point), code.kept(bits_of(data.scale))
    for span in spans(code, data.size, WORD, _UNROLL):
        steps = code.vector("vcvt.f32.s32", code.vector("vsub.i32", span.read(source, data.dtype.itemsize), zero_point))
        span.write(code.vector("vmul.f32", steps, scale), to, WORD)
    plain = Source("KERNEL", parameters)
    with plain.each("i", data.size) as i:
        value = (plain.arguments[0][i] - data.zero_point).cast("float")
        plain.set(plain.arguments[1][i], value * constant(float(np.float32(data.scale)), "float"))
    return code, Built(plain.finish())


def _quantize(node: Node, target: Target) -> tuple[Helium, Built]:
    """Helium cannot divide. A product with the reciprocal, corrected by its fused remainder, rounds just the same."""
    assert isinstance(node.op, ops.Convert)
    result, scale, limits = node.output, np.float32(node.output.scale), np.iinfo(node.output.dtype.name)
    code = Helium(
        target, "KERNEL", ["const float *in", f"{result.dtype}_t *out"], "Quantises, four elements at a time."
    )
    (source, to), rescale = code.arguments, Rescale((), result.zero_point, limits.min, limits.max, limits.bits)
    reciprocal, negated = (code.kept(bits_of(float(factor))) for factor in (1 / scale, -scale))
    low, high = (code.kept(bits_of(bound), VECTORS) for bound in (-_SATURATED, _SATURATED))
    words = [code.kept(word) for word in rescale.last_words]
    for span in spans(code, result.size, WORD, _UNROLL):
        rest = span.read(source, WORD)
        steps = code.vector(
            "vminnm.f32", code.vector("vmaxnm.f32", code.vector("vmul.f32", rest, reciprocal), low), high
        )
        code.do("vfma.f32", rest, steps, negated)
        code.do("vfma.f32", steps, rest, reciprocal)
        rounded = code.vector("vcvta.s32.f32" if node.op.ties == "away" else "vcvtn.s32.f32", steps)
        span.write(rescale.narrow(code, [rounded], iter(words)), to, result.dtype.itemsize)
    return code, Generic().build(node, target)
