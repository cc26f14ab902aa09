"""Arithmetic between two vectors of int8 or int16 elements, with its constants in registers."""

from collections.abc import Callable
from functools import cache

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.graph.attributes import NO_CLAMP
from tvmicro.kernels.fixed_point import AffineSum, Requantization, quantize_multiplier, stored_range, worthwhile_affine
from tvmicro.kernels.helium.common import VECTOR, VECTORS, Helium
from tvmicro.kernels.helium.rescale import Rescale
from tvmicro.machine.operands import Holder

KINDS = ("add", "sub", "squared_difference", "mul", "maximum", "minimum")

_HALF = 2**30, 0


def scaling_of(real: float, zero_point: int, low: int, high: int) -> Requantization:
    multiplier, shift = quantize_multiplier(real)
    return Requantization(np.array([multiplier]), np.array([shift]), zero_point, low, high)


class Constants:
    """Steps for a node with one scale for each tensor. Making one puts its constants in registers."""

    def __init__(self, code: Helium, node: Node, clamp: ops.Clamp = NO_CLAMP) -> None:
        self._code, self._node, result = code, node, node.output
        self._bits = 8 * result.dtype.itemsize
        self._limits = stored_range(clamp, result.dtype, result.scale, result.zero_point)
        self._kept = cache(code.kept)

    def rescaler(self, rescale: Rescale) -> Callable[[Holder], None]:
        steps = [(name, self._kept(int(values[0]))) for name, values in rescale.steps]

        def apply(values: Holder) -> None:
            for name, operand in steps:
                rescale.apply(self._code, name, values, operand)

        return apply

    def finisher(self, real: float) -> Callable[[list[Holder]], Holder]:
        zero_point = self._node.output.zero_point
        rescale = Rescale.of(scaling_of(real, zero_point, *self._limits), self._bits)
        apply, words = self.rescaler(rescale), [self._kept(word) for word in rescale.last_words]

        def finish(vectors: list[Holder]) -> Holder:
            for values in vectors:
                apply(values)
            return rescale.narrow(self._code, vectors, iter(words))

        return finish

    def centrer(self, operand: int, bits: int) -> Callable[[Holder], Holder]:
        if not (zero_point := self._node.inputs[operand].zero_point):
            return lambda values: values
        offset = self._kept(zero_point)
        return lambda values: self._code.vector(f"vsub.i{bits}", values, offset)


class Arithmetic(Constants):
    """`compute` takes `lanes` prepared elements of each operand, and leaves a result at the bottom of each lane."""

    def __init__(self, code: Helium, node: Node) -> None:
        assert isinstance(node.op, ops.Binary)
        super().__init__(code, node, node.op.clamp)
        self._kind, result = node.op.kind, node.output
        self.spoils = False  # whether `compute` overwrites its first operand
        self.prepare: list[Callable[[Holder], Holder]] = 2 * [lambda values: values]
        self.compute: Callable[[Holder, Holder], Holder]
        if self._kind in ("maximum", "minimum"):
            self.lanes, self.compute = VECTOR // result.dtype.itemsize, self._extreme
        elif self._kind == "mul":
            self.lanes, self.compute = 8, self._product()
        else:
            form = worthwhile_affine(node)
            self.lanes, self.compute = 4, (form and self._affine(form)) or self._stepwise()

    def _extreme(self, a: Holder, b: Holder) -> Holder:
        result = self._code.vector(f"v{self._kind[:3]}.s{self._bits}", a, b)
        self._code.clamp(result, *self._limits, self._bits)
        return result

    def _product(self) -> Callable[[Holder, Holder], Holder]:
        (first, second), self.prepare = self._node.inputs, [self.centrer(operand, 16) for operand in (0, 1)]
        finish = self.finisher(first.scale * second.scale / self._node.output.scale)

        def compute(*factors: Holder) -> Holder:
            return finish([self._code.vector(f"vmull{half}.s16", *factors) for half in "bt"])

        return compute

    def _affine(self, form: AffineSum) -> Callable[[Holder, Holder], Holder] | None:
        """GNU as 2.40 encodes VQSHRN as VQRSHRN, so the shifts round, and the offset takes that back."""
        code, plain, last = self._code, max(form.shift - 24, 0), min(form.shift - 1, 8)
        if form.shift <= 1:
            return None
        offset = form.offset - (1 << form.shift - 1) - (1 << form.shift - last - 1)
        if min(a * form.first + b * form.second for a in (-128, 127) for b in (-128, 127)) + offset < -(2**31):
            return None
        self.spoils = True
        first, second, addend = code.kept(form.first, VECTORS), self._kept(form.second), self._kept(offset)

        def compute(a: Holder, b: Holder) -> Holder:
            code.do("vmlas.s32", a, first, addend)
            code.do("vmla.s32", a, b, second)
            if plain:
                code.update("vshr.s32", a, plain)
            code.update("vqrshrnb.s32", a, form.shift - plain - last)
            code.update("vqrshrnb.s16", a, last)
            code.clamp(a, *self._limits)
            return a

        return compute

    def _stepwise(self) -> Callable[[Holder, Holder], Holder]:
        """TFLite Micro's own steps."""
        code, squares = self._code, self._kind == "squared_difference"
        headroom = {8: (20, 7), 16: (15, 0)}[self._bits][squares]
        unit = 2 * max(tensor.scale for tensor in self._node.inputs)

        def scaler(operand: int) -> Callable[[Holder], Holder]:
            centre, real = self.centrer(operand, 32), self._node.inputs[operand].scale / unit
            if headroom and quantize_multiplier(real) == _HALF:
                return lambda values: code.vector("vshl.i32", centre(values), headroom - 1)
            apply = self.rescaler(Rescale.of(scaling_of(real, 0, -1, 1), 32))

            def scale(values: Holder) -> Holder:
                apply(scaled := code.vector("vshl.i32", centre(values), headroom))
                return scaled

            return scale

        self.prepare, power = [scaler(0), scaler(1)], 1 + squares
        finish = self.finisher(unit**power / (2 ** (headroom * power) * self._node.output.scale))

        def compute(a: Holder, b: Holder) -> Holder:
            total = code.vector("vadd.i32" if self._kind == "add" else "vsub.i32", a, b)
            return finish([code.vector("vmul.i32", total, total) if squares else total])

        return compute
