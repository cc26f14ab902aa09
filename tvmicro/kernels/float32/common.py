"""What the float32 families share: where they apply, and C that computes with floats or with vectors of them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.machine.cores import NATIVE
from tvmicro.machine.expr import Expr, External, Term, call, constant
from tvmicro.machine.ir import Function, Linkage
from tvmicro.machine.operands import Unit
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target

FLOAT = 4

_SCALAR = """\
#define F32_MAX(a, b) ((a) < (b) ? (b) : (a))
#define F32_MIN(a, b) ((a) > (b) ? (b) : (a))
"""
_VECTOR = """\
typedef float f32x{0} __attribute__((vector_size({1}), aligned(4), may_alias));
typedef int32_t i32x{0} __attribute__((vector_size({1})));
#define F32X{0}_ALL(value) ((value) - (f32x{0}){{0}})
#define F32X{0}_PICK(mask, a, b) ((f32x{0})(((i32x{0})(a) & (mask)) | ((i32x{0})(b) & ~(mask))))
#define F32X{0}_MAX(a, b) F32X{0}_PICK((a) < (b), b, a)
#define F32X{0}_MIN(a, b) F32X{0}_PICK((a) > (b), b, a)
"""
_CHOICE = (Unit.FLOAT, 1), (Unit.ALU, 3)


class Vectors(NamedTuple):
    """The registers that a C compiler has for floats."""

    lanes: int
    registers: int


@cache
def vectors_of(target: Target) -> Vectors:
    """GCC splits vector types into scalars on Helium."""
    if not target.has(Feature.VECTOR):
        return Vectors(1, 32)
    found = " ".join(np.show_config(mode="dicts")["SIMD Extensions"].get("found", ())) if target.core is NATIVE else ""
    if "AVX512" in found or "X86_V4" in found:
        return Vectors(16, 32)
    return Vectors(8, 16) if "AVX2" in found or "X86_V3" in found else Vectors(4, 32)


def pointer_size(target: Target) -> int:
    """At most."""
    return 4 if target.has(Feature.THUMB) else 8


def vector_widths(channels: int, target: Target) -> list[int]:
    """The vector types that divide the channels, widest first."""
    return [lanes for lanes in (16, 8, 4, 1) if lanes <= vectors_of(target).lanes and channels % lanes == 0]


def is_float_layer(node: Node) -> bool:
    """Whether a convolution or depthwise node is all float32, with constant weights and bias."""
    data, weights, bias = node.inputs[:3]
    is_float = all(tensor.dtype == np.float32 and tensor.size for tensor in (data, weights, bias, node.output))
    return is_float and not data.is_constant and weights.is_constant and bias.is_constant


def clamp_steps(clamp: ops.Clamp) -> list[tuple[str, float]]:
    return [(step, bound) for step, bound in (("MAX", clamp.low), ("MIN", clamp.high)) if math.isfinite(bound)]


def vector_type(lanes: int) -> str:
    """Its definition and macros."""
    return _SCALAR if lanes == 1 else _VECTOR.format(lanes, FLOAT * lanes)


def real(value: float) -> Expr:
    return constant(value, "float")


def floats_at(place: Expr) -> Expr:
    """From a pointer to bytes."""
    qualifier = "const " if place.type.startswith("const ") else ""
    return place.cast(f"{qualifier}void *").cast(f"{qualifier}float *")


class Floats(Source):
    """Its values have `lanes` floats each, and need `vector_type(lanes)`."""

    def __init__(self, name: str, parameters: Sequence[str | Expr], purpose: str = "", lanes: int = 1) -> None:
        super().__init__(name, parameters, purpose)
        self.lanes = lanes
        self._type, self._prefix = ("float", "F32") if lanes == 1 else (f"f32x{lanes}", f"F32X{lanes}")

    def at(self, pointer: Expr, index: Term = 0) -> Expr:
        """To read or to assign."""
        if self.lanes == 1:
            return pointer[index]
        return (pointer + index).cast(pointer.type.replace("float", self._type))[0]

    def spread(self, value: float) -> Expr:
        return real(value) if self.lanes == 1 else call(External(f"{self._prefix}_ALL"), self._type, real(value))

    def extreme(self, step: str, variable: Expr, other: Expr) -> None:
        self.set(variable, call(External(f"{self._prefix}_{step}", _CHOICE), self._type, variable, other))

    def clamp(self, variable: Expr, clamp: ops.Clamp) -> None:
        for step, bound in clamp_steps(clamp):
            self.extreme(step, variable, self.spread(bound))

    def largest(self, values: Sequence[Expr], clamp: ops.Clamp, pools: bool) -> Expr:
        """A new variable, clamped. Where it `pools` it passes over NaN, and otherwise there is only one value."""
        variable = self.let("value", self.spread(clamp.low) if pools else values[0])
        for value in values if pools else ():
            self.extreme("MAX", variable, self.named("value", value))
        self.clamp(variable, ops.Clamp(high=clamp.high) if pools else clamp)
        return variable

    def finish(self, returns: str = "void", linkage: Linkage = Linkage.PRIVATE) -> Function:
        function = super().finish(returns, linkage)
        return replace(function, stack=function.stack * self.lanes)
