"""Arithmetic between two tensors of int8."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import SYMBOL, Built, Kernel, RowKernel
from tvmicro.kernels.elementwise import Level, levels
from tvmicro.kernels.fixed_point import Addition, AffineSum, quantize_multiplier, stored_range, worthwhile_affine
from tvmicro.kernels.nodes import adds_images, is_quantized
from tvmicro.kernels.rvv.vectors import Vectors, round_down, round_halves_up, runs
from tvmicro.kernels.scalar.riscv import Rv32
from tvmicro.kernels.source import add_rows
from tvmicro.machine.expr import variable
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Region, Register
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target

_KINDS = ("add", "sub", "mul", "maximum", "minimum")
_NAMES = ("first", "second")


def _rescale(code: Rv32, vectors: Vectors, values: Register, real: float) -> None:
    multiplier, shift = quantize_multiplier(real)
    if shift > 0:
        code.do("vsll.vi", values, values, shift)
    code.do("vsmul.vx", values, values, code.constant(multiplier))
    if shift < 0:
        with vectors.borrow(code, 4) as (signs,):  # taking one from negative values rounds their ties away from zero
            code.do("vsra.vi", signs, values, 31)
            code.do("vadd.vv", values, values, signs)
        code.do("vssra.vi", values, values, -shift)


def _combine(code: Rv32, node: Node, vectors: Vectors, words: Sequence[Register], halves: Sequence[Register]) -> None:
    """From both operands less their zero points, in `halves`, to the result less its own, in the first of them."""
    assert isinstance(node.op, ops.Binary)
    kind, (total, other), scales = node.op.kind, words, [tensor.scale for tensor in node.inputs]
    if kind in ("maximum", "minimum"):
        code.do(f"v{kind[:3]}.vv", halves[0], *halves)
        return
    if kind == "mul":
        code.do("vwmul.vv", total, *halves)
        vectors.switch(code, 4)
        _rescale(code, vectors, total, math.prod(scales) / node.output.scale)
    else:
        vectors.switch(code, 4)
        for word, half in zip(words, halves, strict=True):
            code.do("vsext.vf2", word, half)
        for word, scale in zip(words, scales, strict=True):
            code.do("vsll.vi", word, word, Addition.LEFT_SHIFT)
            _rescale(code, vectors, word, scale / (2 * max(scales)))
        code.do(f"v{kind}.vv", total, total, other)
        _rescale(code, vectors, total, 2 * max(scales) / (2**Addition.LEFT_SHIFT * node.output.scale))
    vectors.switch(code, 2)
    code.do("vnclip.wi", halves[0], total, 0)


def _affine(
    code: Rv32,
    form: AffineSum,
    vectors: Vectors,
    words: Sequence[Register],
    stored: Sequence[Register],
    result: Register,
) -> None:
    """From the operands as they are stored to the result as it is, in halves. The last shift must round down."""
    total, other = words
    vectors.switch(code, 4)
    for word, values in zip(words, stored, strict=True):
        code.do("vsext.vf4", word, values)
    code.do("vmul.vx", total, total, code.constant(form.first))
    code.do("vmacc.vx", total, code.constant(form.second), other)
    code.do("vadd.vx", total, total, code.constant(form.offset))
    vectors.switch(code, 2)
    code.do("vnclip.wi", result, total, form.shift)


def _routine(node: Node, target: Target, level: Level) -> Function:
    assert isinstance(node.op, ops.Binary)
    declarations = [*(f"const int8_t *{name}" for name in _NAMES), "int8_t *out"]
    code, result = Rv32(target, "KERNEL_run", declarations, f"{level.length} elements of {node.op.name}."), node.output
    (*operands, out), form = code.arguments, worthwhile_affine(node)
    (round_down if form else round_halves_up)(code)
    for vectors in runs(code, out, level.length):
        with vectors.borrow(code, 4, 2) as words, vectors.borrow(code, 2, 2) as halves:
            given = [vectors.part(group, 1) for group in (halves if form else words)]
            vectors.begin(code, 1)
            for pointer, varies, stored in zip(operands, level.varies, given, strict=True):
                if varies:
                    vectors.read(code, stored, 1, pointer)
                else:
                    code.do("vmv.v.x", stored, code.load_byte(pointer))
            if form:
                _affine(code, form, vectors, words, given, halves[0])
            else:
                for tensor, stored, half in zip(node.inputs, given, halves, strict=True):
                    code.do("vwsub.vx", half, stored, code.constant(tensor.zero_point))
                vectors.switch(code, 2)
                _combine(code, node, vectors, words, halves)
                code.do("vsadd.vx", halves[0], halves[0], code.constant(result.zero_point))
            limits = stored_range(node.op.clamp, result.dtype, result.scale, result.zero_point)
            vectors.store_bytes(code, halves[:1], *limits, out)
    return code.finish()


@dataclass(frozen=True)
class VectorAdd(RowKernel):
    """Of two images of one shape."""

    family = "add_rvv"
    needs = Feature.RISCV_VECTOR

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if adds_images(node, np.int8) and is_quantized(node):
            yield cls()

    def in_place(self, node: Node) -> bool:
        return True

    def build(self, node: Node, target: Target) -> Built:
        return add_rows(_routine(node, target, Level(node.output.strides[2], (True, True))), node.output.shape[1])


@dataclass(frozen=True)
class VectorBinary(Kernel):
    """Of any shapes that broadcast. One operand may be a constant."""

    family = "binary_rvv"
    needs = Feature.RISCV_VECTOR

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Binary) and node.op.kind in _KINDS and node.activations:
            compares = node.op.kind in ("maximum", "minimum")
            is_alike = all(tensor.quantization == node.output.quantization for tensor in node.inputs)
            if node.output.dtype == np.int8 and is_quantized(node) and (is_alike or not compares):
                yield cls()

    @classmethod
    def outdone_by(cls, node: Node) -> tuple[type[Kernel], ...]:
        """A kernel that works by rows leaves the planner more room."""
        return (VectorAdd,)

    def in_place(self, node: Node) -> bool:
        return True

    def build(self, node: Node, target: Target) -> Built:
        pointers = [
            variable(name, "const int8_t *", Region.WEIGHTS if tensor.is_constant else Region.ARENA)
            for name, tensor in zip(_NAMES, node.inputs, strict=True)
        ]
        pointers.append(variable("out", "int8_t *"))
        code, nest = Source(SYMBOL, sorted(pointers, key=lambda pointer: pointer.region)), levels(node)
        with ExitStack() as loops:
            for depth, level in enumerate(nest[:-1]):
                index = loops.enter_context(code.each(f"i{depth}", level.length))
                for n, varies in enumerate((*level.varies, True)):
                    inner = math.prod(below.length for below in nest[depth + 1 :] if (*below.varies, True)[n])
                    pointers[n] += index * (inner if varies else 0)
            code.call(_routine(node, target, nest[-1]), *pointers)
        return Built(code.finish(), tuple(tensor.value.ravel() for tensor in node.inputs if tensor.is_constant))
