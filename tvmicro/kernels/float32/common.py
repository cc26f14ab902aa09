"""What the float32 families share: where they apply, their C types, and a rough picture of each core."""

import math
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from tvmicro.ctext import literal
from tvmicro.graph import Node, ops
from tvmicro.kernels.source import Term, c_source
from tvmicro.targets import Feature, Target

FLOAT = 4
POINTER = 8  # at most


@dataclass(frozen=True)
class Core:
    """Cycles of one operation on a whole register, in compiled C."""

    lanes: int
    registers: int
    multiply_add: float
    add: float
    load: float
    latency: float = 0  # before a sum can be added to again
    cache: float = math.inf  # bytes that stay close to the core


@cache
def core(target: Target) -> Core:
    if target.has(Feature.HELIUM):  # in instructions; GCC splits vector types there into scalars
        return Core(1, 30, 1, 1, 1)
    if not target.has(Feature.VECTOR):
        soft = target.has(Feature.THUMB) and not target.has(Feature.FPU)
        return Core(1, 8, 90, 45, 2) if soft else Core(1, 30, 3, 1, 1.5)
    lanes, registers = 4, 32
    if target.cpu == "native":
        found = " ".join(np.show_config(mode="dicts")["SIMD Extensions"].get("found", ()))
        if "AVX512" in found or "X86_V4" in found:
            lanes = 16
        elif "AVX2" in found or "X86_V3" in found:
            lanes, registers = 8, 16
    return Core(lanes, registers, 0.5, 0.5, 0.5, latency=4, cache=2**19)


def vector_widths(channels: int, target: Target) -> list[int]:
    """The vector types that divide the channels, widest first."""
    return [lanes for lanes in (16, 8, 4, 1) if lanes <= core(target).lanes and channels % lanes == 0]


def is_float_layer(node: Node) -> bool:
    """Whether a convolution or depthwise node is all float32, with constant weights and bias."""
    data, weights, bias = node.inputs[:3]
    is_float = all(tensor.dtype == np.float32 and tensor.size for tensor in (data, weights, bias, node.output))
    return is_float and not data.is_constant and weights.is_constant and bias.is_constant


def clamp_steps(clamp: ops.Clamp) -> list[tuple[str, float]]:
    return [(step, bound) for step, bound in (("MAX", clamp.low), ("MIN", clamp.high)) if math.isfinite(bound)]


def source(template: str, lanes: int, **values: object) -> str:
    """A template computes with the type `vector` of so many lanes, through the functions below."""
    vector, prefix = ("float", "F32") if lanes == 1 else (f"f32x{lanes}", f"F32X{lanes}")

    def place(pointer: str, index: Term | int, qualifier: str = "") -> str:
        return f"{pointer}[{index}]" if lanes == 1 else f"*({qualifier}{vector} *)&{pointer}[{index}]"

    def spread(value: str) -> str:
        return value if lanes == 1 else f"{prefix}_ALL({value})"

    def clamped(name: str, clamp: ops.Clamp) -> str:
        bounds = ((step, spread(literal(float(bound)))) for step, bound in clamp_steps(clamp))
        return "\n".join(f"{name} = {prefix}_{step}({name}, {bound});" for step, bound in bounds)

    names = {"lanes": lanes, "vector": vector, "prefix": prefix, "zero": "0" if lanes == 1 else "{0}"}
    tools = {"place": place, "load": partial(place, qualifier="const "), "spread": spread, "clamped": clamped}
    return c_source(f"float32/{template}", **names, **tools, **values)


@cache
def vector_type(lanes: int) -> str:
    """Its definition and macros."""
    return source("vector", lanes)
