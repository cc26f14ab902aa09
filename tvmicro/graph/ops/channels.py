"""The filter bank of TFLM's Signal library, and what it does to each channel afterwards. Its integers wrap."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tvmicro import te
from tvmicro.graph.expressions import fixed, floats
from tvmicro.graph.expressions.operands import Operands, widen
from tvmicro.graph.ir import Array, Node, Tensor
from tvmicro.graph.ops.base import Op, ResultType
from tvmicro.graph.shapes import Shape, require
from tvmicro.graph.types import alike
from tvmicro.te import Expr

_WORD = 2**32 - 1
_LN2 = 45426  # Q16


@dataclass(frozen=True)
class FilterBank(Op):
    """Inputs: (bins), and weights of (channels, bins). Its kernel is the family `banded`."""

    types: ClassVar = {"filterbank": [("uint32", "int32", "uint64")]}
    input_count = 2
    parameters = range(1, 2)

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        bins, weights = inputs
        return [weights[:1]] if len(bins) == 1 and weights[1:] == bins else []

    def result_types(self, inputs: Sequence[Tensor]) -> list[ResultType]:
        return [(np.dtype(np.uint64), None)]

    def macs(self, node: Node) -> int:
        return int(np.count_nonzero(node.inputs[1].value))

    def reference(self, node: Node, bins: Array, weights: Array) -> Array:
        return np.asarray(weights.astype(np.int64) @ bins.astype(np.int64))


@dataclass(frozen=True)
class WholeRoot(Op):
    """The nearest square root that has half the bits of its argument, shifted right by the second input."""

    types: ClassVar = {"wholeroot": [("uint64", "int32", "uint32")]}
    input_count = 2

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        return [inputs[0]] if inputs[1] == () else []

    def result_types(self, inputs: Sequence[Tensor]) -> list[ResultType]:
        return [(np.dtype(np.uint32), None)]

    def reference(self, node: Node, values: Array, shift: Array) -> Array:
        roots = [min((math.isqrt(4 * x) + 1) // 2, _WORD if x > _WORD else 0xFFFF) for x in values.ravel().tolist()]
        return np.asarray(np.array(roots) >> np.clip(shift, 0, 31))

    def kernel(self, operands: Operands) -> te.Tensor:
        return operands.elementwise(lambda x, shift: (_root(fixed.wide(x)) >> te.clip(shift, 0, 31)).astype("uint32"))


@dataclass(frozen=True)
class SubtractNoise(Op):
    """Inputs: channels, and the state, a running mean of each that is taken for its noise.

    `gains` weigh the input and the mean, for even and for odd channels. They and `floor`, the share of the input
    that always remains, have `bits` fraction bits. The mean has `mean_bits`, and with `clamps` never exceeds the input.
    """

    gains: tuple[tuple[int, int], tuple[int, int]]
    floor: int
    bits: int
    mean_bits: int
    clamps: bool

    types = alike("subtractnoise", 3, "uint32")
    input_count = 2
    state_count = 1

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        return [inputs[0]] if len(inputs[0]) == 1 and inputs[0] == inputs[1] else []

    def check(self, node: Node) -> None:
        require(0 <= self.bits < 32 and 0 <= self.mean_bits < 32, "it shifts by more than 31")
        require(
            all(0 <= gain < 2**31 for gain in (*self.gains[0], *self.gains[1], self.floor)), "a gain is out of range"
        )

    def reference(self, node: Node, channels: Array, mean: Array) -> tuple[Array, Array]:
        values, (new, old) = channels.astype(np.uint64), np.resize(np.array(self.gains, np.uint64), (len(mean), 2)).T
        raised = (values << self.mean_bits) & _WORD
        mean = ((raised * new + mean * old) >> self.bits) & _WORD
        noise = np.minimum(mean, raised)
        least = (values * self.floor >> self.bits) & _WORD
        return np.maximum((raised - noise) >> self.mean_bits, least), noise if self.clamps else mean

    def kernel(self, operands: Operands) -> tuple[te.Tensor, ...]:
        channels, state = operands.view(0), operands.view(1, name="state")

        def raised(c: Expr) -> Expr:
            return _low_word(channels[c].astype("int32") << self.mean_bits)

        def mean(c: Expr) -> Expr:
            new, old = (te.select((c & 1) == 0, even, odd) for even, odd in zip(*self.gains, strict=True))
            value = _low_word((raised(c) * new + fixed.wide(state[c]) * old) >> self.bits)
            return (te.minimum(value, raised(c)) if self.clamps else value).astype("uint32")

        def element(c: Expr) -> Expr:
            rest = te.maximum(raised(c) - fixed.wide(following[c]), 0) >> self.mean_bits
            return te.maximum(rest, _low_word(fixed.wide(channels[c]) * self.floor >> self.bits)).astype("uint32")

        following = te.compute(state.shape, mean, "mean")
        return te.compute(state.shape, element, "output"), following


@dataclass(frozen=True)
class Pcan(Op):
    """Per-channel amplitude normalisation. Inputs: channels, their noise, and a table of gains by noise.

    After its first three entries, the table has a parabola for each octave, in four entries.
    """

    shift: int

    types: ClassVar = {"pcan": [("uint32", "uint32", "int16", "uint32")]}
    input_count = 3

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        channels, noise, table = inputs
        return [channels] if len(channels) == len(table) == 1 and channels == noise else []

    def check(self, node: Node) -> None:
        require(0 <= self.shift <= 32, f"it shifts by {self.shift}")

    def reference(self, node: Node, channels: Array, noise: Array, table: Array) -> Array:
        levels, octaves = noise.astype(np.int64), np.frexp(noise)[1].astype(np.int64)
        value, slope, bend = (table.astype(np.int64).take(4 * octaves - 6 + n, mode="clip") for n in range(3))
        fraction = (levels << 11 >> octaves) & 1023
        curve = ((((bend * fraction >> 5) + (slope << 5)) * fraction + 2**14) >> 15) + value
        gains = np.where(levels <= 2, table.take(levels, mode="clip"), curve.astype(np.int16))
        ratios = (channels.astype(np.uint64) * gains.astype(np.uint32) >> self.shift) & _WORD
        return np.where(ratios < 8192, ratios * ratios >> 20, (ratios >> 6) - 64)

    def kernel(self, operands: Operands) -> te.Tensor:
        channels, noise, table = operands.view(0), operands.view(1), operands.view(2, name="gains")

        def entry(index: Expr) -> Expr:
            return widen(table[te.clip(index, 0, table.size - 1)])

        def element(c: Expr) -> Expr:
            level = noise[c].astype("int32")
            zeros = _leading_zeros(level)
            first, fraction = 122 - 4 * zeros, (level << zeros >> 21) & 1023
            rise = ((entry(first + 2) * fraction >> 5) + entry(first + 1) * 32) * fraction
            curve = widen((entry(first) + ((rise + 2**14) >> 15)).astype("int16"))
            gain = te.select((level >= 0) & (level <= 2), entry(level), curve)
            ratio = (fixed.wide(channels[c]) * _low_word(gain) >> self.shift).astype("int32")
            is_small = (ratio >= 0) & (ratio < 8192)
            return te.select(is_small, ratio * ratio >> 20, ((ratio >> 6) & 2**26 - 1) - 64).astype("uint32")

        return te.compute(channels.shape, element, "output")


@dataclass(frozen=True)
class ScaledLog(Op):
    """About `scale` × ln(x × 2^`shift`), by a table of how far the logarithm bulges at 128 steps of an octave."""

    scale: int
    shift: int

    types: ClassVar = {"scaledlog": [("uint32", "int16")]}

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        return list(inputs)

    def result_types(self, inputs: Sequence[Tensor]) -> list[ResultType]:
        return [(np.dtype(np.int16), None)]

    def check(self, node: Node) -> None:
        require(0 <= self.shift < 32 and 0 <= self.scale < 2**31, "its shift or scale is out of range")

    def reference(self, node: Node, channels: Array) -> Array:
        values, steps = np.maximum((channels.astype(np.int64) << self.shift) & _WORD, 1), np.arange(129) / 128
        bulges, octaves = np.rint(65536 * (np.log2(1 + steps) - steps)).astype(np.int64), np.frexp(values)[1] - 1
        fraction = (values << 16 >> octaves) - 65536
        step, rest = np.divmod(fraction, 512)
        binary = (octaves << 16) + fraction + bulges[step] + ((bulges[step + 1] - bulges[step]) * rest >> 16)
        return np.asarray(np.minimum(((self.scale * ((_LN2 * binary + 2**15) >> 16) + 2**15) & _WORD) >> 16, 32767))

    def kernel(self, operands: Operands) -> te.Tensor:
        bulges = te.constant([round(65536 * math.log2(1 + n / 128)) - 512 * n for n in range(129)], "int16", "bulges")

        def element(x: Expr) -> Expr:
            value = x.astype("int32") << self.shift
            zeros = _leading_zeros(value)
            fraction = (value << zeros >> 15) & 0xFFFF
            here, following = (widen(bulges[(fraction >> 9) + n]) for n in (0, 1))
            binary = ((31 - zeros) << 16) + fraction + here + ((following - here) * (fraction & 511) >> 16)
            natural = ((fixed.wide(binary) * _LN2 + 2**15) >> 16).astype("int32")
            return te.minimum(((natural * self.scale + 2**15) >> 16) & 0xFFFF, 32767).astype("int16")

        return operands.elementwise(element)


# The kernels' arithmetic


def _low_word(value: Expr) -> Expr:
    return fixed.wide(value.astype("uint32"))


def _leading_zeros(word: Expr) -> Expr:
    """Of any 32 bits. Zero counts as one."""
    return te.select(word < 0, 0, fixed.leading_zeros(word | 1))


def _root(bits: Expr) -> Expr:
    """Of an int64 that holds a uint64: an estimate in floats, one step of Newton's, and the last unit exactly."""

    def real(high: Expr, low: Expr, unit: int) -> Expr:
        return high.astype("float32") * float(unit) + low.astype("float32")

    high = (bits >> 32).astype("uint32")
    value = te.maximum(real(high, bits.astype("uint32"), 2**32), 1.0)
    inverse = floats.inverse_root(value)
    guess = fixed.wide((value * inverse).astype("uint32"))
    excess = bits - guess * guess
    miss = real((excess >> 16).astype("int32"), excess.astype("int32") & 0xFFFF, 2**16)
    root = guess + floats.nearest(miss * inverse * 0.5)
    rest = bits - root * root
    nearest = root + (rest > root).astype("int32") - ((rest <= -root) & (root > 0)).astype("int32")
    return te.minimum(nearest, te.select(fixed.wide(high) == 0, 0xFFFF, fixed.wide(_WORD)))
