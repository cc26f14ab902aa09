"""From int32 sums to stored int8 values, rounding twice exactly as TFLite Micro does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tvmicro.graph import Array, Node
from tvmicro.kernels.assembly import WORD, Assembly, listed
from tvmicro.kernels.fixed_point import Requantization
from tvmicro.kernels.helium.common import SUMS, VECTOR, clamp
from tvmicro.kernels.nodes import filters_of, per_layer

GROUP = 4  # channels that share a stored word
HALVES = ((0, 2), (1, 3))
"""The channels of a group that are summed together. Two narrowings interleave them back into order."""

_MAX_NUDGED_SHIFT = 11


@dataclass(frozen=True)
class Rescale:
    """Instructions on 32-bit lanes, each with a parameter for every channel, and then the narrowing to bytes."""

    steps: tuple[tuple[str, Array], ...]
    zero_point: int
    low: int
    high: int

    @classmethod
    def of(cls, scaling: Requantization) -> "Rescale":
        left, right = np.maximum(scaling.shifts, 0), np.maximum(-scaling.shifts, 0)
        steps = [("vshl", left)] * bool(left.any()) + [("vqrdmulh", scaling.multipliers)]
        if scaling.low >= scaling.zero_point:
            # VRSHL rounds negative ties the wrong way, but those results are clamped.
            steps.append(("vrshl", -right))
        elif right.max() <= _MAX_NUDGED_SHIFT:
            # A factor just above 2^-right pushes ties away from zero, and moves no other result below 512.
            steps.append(("vqrdmulh", np.minimum((1 << (31 - right)) + 1, 2**31 - 1)))
        else:
            # Adding the high half of value × 2 takes one from negative values.
            steps += [("vqdmlah", np.minimum(right, 1)), ("vrshl", -right)]
        return cls(tuple(steps), scaling.zero_point, scaling.low, scaling.high)

    @property
    def is_unsigned(self) -> bool:
        """Whether saturating to 0..255 lets the zero point wait until the values are bytes."""
        return self.zero_point == -128

    @staticmethod
    def apply(asm: Assembly, mnemonic: str, values: str, operand: str) -> None:
        """The operand is a scalar, or a vector that may be overwritten."""
        is_scalar = not operand.startswith("q")
        if mnemonic == "vqdmlah" and not is_scalar:  # which has no such form
            asm(f"vneg.s32 {operand}, {operand}", f"vand {operand}, {operand}, {values}")
            asm(f"vshr.s32 {operand}, {operand}, #31", f"vadd.i32 {values}, {values}, {operand}")
        elif mnemonic.endswith("shl") and is_scalar:
            asm(f"{mnemonic}.s32 {values}, {operand}")
        else:
            asm(f"{mnemonic}.s32 {values}, {values}, {operand}")

    def narrow(self, asm: Assembly, values: str, lanes: str, half: int) -> None:
        """Into the bottom or top 16 bits of each word."""
        asm(f"vqmov{'un' if self.is_unsigned else 'n'}{'bt'[half]}.s32 {values}, {lanes}")

    def to_bytes(self, asm: Assembly, values: str, halfwords: str, half: int, zero_point: str) -> None:
        """Into the bottom or top byte of each halfword."""
        if not self.is_unsigned:
            asm(f"vqadd.s16 {halfwords}, {halfwords}, {zero_point}")
        asm(f"vqmovn{'bt'[half]}.{'u' if self.is_unsigned else 's'}16 {values}, {halfwords}")

    def finish(self, asm: Assembly, values: str, spare: str, zero_point: str) -> None:
        if self.is_unsigned:
            asm(f"vadd.i8 {values}, {values}, {zero_point}")
        clamp(asm, values, spare, self.low, self.high)

    def to_bottom_bytes(self, asm: Assembly, values: str, spare: str, zero_point: str) -> None:
        """The whole narrowing of one vector, for a store that takes a byte from each word."""
        self.narrow(asm, values, values, 0)
        self.to_bytes(asm, values, values, 0, zero_point)
        self.finish(asm, values, spare, zero_point)


@per_layer
def layer_scaling(node: Node) -> tuple[Array, Rescale]:
    """The bias with the input's zero point folded in, which makes padding read as that zero point."""
    data, _, bias = node.inputs
    sums = filters_of(node).sum(axis=(1, 2, 3), dtype=np.int64)
    return bias.value - data.zero_point * sums, Rescale.of(Requantization.of(node))


def stream(asm: Assembly, pointer: str, words: int) -> Iterator[str]:
    """Registers that hold the next words of a table, loaded as many at a time as the sums' registers hold."""
    for first in range(0, words, len(SUMS)):
        registers = SUMS[: words - first]
        asm(f"ldm {pointer}!, {listed(registers)}" if len(registers) > 1 else f"ldr {registers[0]}, [{pointer}], #4")
        yield from registers


def collect(asm: Assembly, vectors: Sequence[str]) -> None:
    """Move the eight sums into two vectors, by way of the bottom of the frame."""
    asm(f"stm sp, {listed(SUMS)}", *(f"vldrw.32 {vector}, [sp, #{VECTOR * n}]" for n, vector in enumerate(vectors)))


@dataclass(frozen=True)
class TileEpilogue:
    """Finishes four pixels of one group. A vector holds one channel, so its parameters are scalars.

    `addresses` holds each pixel's place less `lead`. Words are stored with write-back, which moves on to the next
    group; where pixels are not aligned, bytes are stored at the channels that the table names.
    """

    node: Node

    @property
    def stores_words(self) -> bool:
        return self.node.output.shape[3] % GROUP == 0

    @property
    def lead(self) -> int:
        return WORD * self.stores_words

    def tables(self, channels: Array) -> list[Array]:
        """For each half, the int32 parameters of these [group][4] channels, a row for each group."""
        bias, rescale = layer_scaling(self.node)
        steps = [bias, *(values for _, values in rescale.steps)]
        zero_point = np.full(len(channels), rescale.zero_point)
        halves = [[values[channels[:, lane]] for values in steps for lane in half] for half in HALVES]
        halves[0] += [zero_point] * (not rescale.is_unsigned)
        halves[1] += [zero_point, *([] if self.stores_words else channels.T[::-1])]
        return [np.stack(half, axis=1).astype(np.int32) for half in halves]

    def words(self, half: int) -> int:
        rescale = layer_scaling(self.node)[1]
        extra = 1 + GROUP * (not self.stores_words) if half else not rescale.is_unsigned
        return 2 * (1 + len(rescale.steps)) + extra

    def emit(self, asm: Assembly, half: int, table: str, result: str, addresses: str) -> None:
        rescale = layer_scaling(self.node)[1]
        with asm.borrow(1 + half, "vector") as spare:
            first, second = [result, *spare][-2:]
            collect(asm, (first, second))
            parameters = stream(asm, table, self.words(half))
            for mnemonic in ("vadd", *(mnemonic for mnemonic, _ in rescale.steps)):
                rescale.apply(asm, mnemonic, first, next(parameters))
                rescale.apply(asm, mnemonic, second, next(parameters))
            rescale.narrow(asm, first, first, 0)
            rescale.narrow(asm, first, second, 1)
            zero_point = next(parameters, "")
            rescale.to_bytes(asm, result, first, half, zero_point)
            if not half:
                return
            rescale.finish(asm, result, second, zero_point)
            if self.stores_words:
                asm(f"vstrw.32 {result}, [{addresses}, #{WORD}]!")
                return
            # Lanes past the last channel name that channel too, so it is stored after them.
            for lane in reversed(range(GROUP)):
                if lane:
                    asm(f"vshr.u32 {second}, {result}, #{8 * lane}")
                asm(f"vstrb.32 {second if lane else result}, [{next(parameters)}, {addresses}]")


def channel_groups(channels: int) -> Array:
    return np.minimum(np.arange(-(-channels // GROUP) * GROUP), channels - 1).reshape(-1, GROUP)
