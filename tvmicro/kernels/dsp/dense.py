"""Layers of int8 data that give one pixel. Every weight is used once, so all that counts is the work for each.

A word of weights holds two taps of two channels, stacked as in `Matmul`. The even channel's sum comes from Winograd's
inner product: (x₀ + w₁)(x₁ + w₀) is x₀w₀ + x₁w₁, and two terms that depend only on the input or only on the weights.
SXTAB16 widens and adds at once, so two words take five instructions, and not six.

Weights of -128, or with a zero point, do not stack. The even ones are then lifted to be unsigned, and multiples of the
input's total are taken from the sums.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.dsp.arithmetic import Arithmetic, arithmetic
from tvmicro.kernels.dsp.common import widened, with_trips
from tvmicro.kernels.dsp.epilogue import Epilogue
from tvmicro.kernels.nodes import is_one_product
from tvmicro.kernels.stream import Field, Run, Stream, halves
from tvmicro.machine.assembly import WORD, Assembly
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Address, Holder, Register, Shift
from tvmicro.targets import Feature, Target

_WIDTHS, _UNROLLS = (8, 6, 4, 2), (1, 2, 3, 4, 5, 6, 8)
_LANE_BITS = 8
_MOST_DEPTH = 2**15 - WORD  # a half of a word holds the bytes of the widened input
_BYTES_IN_A_STEP, _BYTES_AROUND = 120, 400  # of code, for eight channels
_TILES_TO_WIDEN = 8  # from so many on, widening the input once may pay


@dataclass(frozen=True)
class DspDense(Kernel):
    family = "dense_dsp"
    needs = Feature.DSP
    fuses_table = True

    channels: int  # in a tile
    unroll: int  # steps of four taps in the inner loop
    widens: bool  # the input is first copied to scratch, as int16

    @classmethod
    def suits(cls, node: Node) -> bool:
        is_narrow = node.inputs[0].dtype == np.int8 and node.inputs[0].size <= _MOST_DEPTH
        numbers = arithmetic(node) if isinstance(node.op, ops.Conv) and is_one_product(node) and is_narrow else None
        return bool(numbers and numbers.layer.accumulators.reach.max() < 2 ** (31 - _LANE_BITS))

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if cls.suits(node):
            depth, channels = node.inputs[0].size, node.output.size
            for width, unroll, widens in itertools.product(_WIDTHS, _UNROLLS, (False, True)):
                if width <= channels + 1 and unroll <= _steps(node) and (widens or depth % WORD == 0):
                    yield cls(width, unroll, widens)

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        """The tile with the least work, in the longest loop that the cache holds and in the shortest."""
        if not cls.suits(node):
            return
        channels, steps, cache = node.output.size, _steps(node), target.chip.code_cache.size
        # A core that starts two instructions at once needs registers to load ahead.
        widest = 4 if target.core.pairs else 6 if target.reserved else 8
        widths = [width for width in _WIDTHS if width <= min(channels + 1, widest)]
        width = min(widths, key=lambda width: _work(node, width))
        tiles, most = -(-channels // width), (cache - _BYTES_AROUND) // _BYTES_IN_A_STEP if cache else 8
        fitting = [unroll for unroll in _UNROLLS if unroll <= steps and unroll + steps % unroll <= max(most, 1)]
        # Each step's code is fetched from flash once, and each trip costs a branch.
        unroll = min(fitting, key=lambda n: tiles * (steps // n) + 2 * target.chip.flash_wait * (n + steps % n))
        least = cls(width, 1, node.inputs[0].size % WORD > 0)
        fast = replace(least, unroll=unroll)
        yield from dict.fromkeys([fast, replace(fast, widens=fast.widens or tiles >= _TILES_TO_WIDEN), least])

    @property
    def name(self) -> str:
        return f"{self.family}_1x{self.channels}"

    def build(self, node: Node, target: Target) -> Built:
        numbers, channels, depth = arithmetic(node), node.output.size, node.inputs[0].size
        assert numbers
        tiles, is_uniform = _tiles(node, self.channels)
        zero = numbers.layer.weight_zero
        lifts = (0, 0) if numbers.can_stack and not zero else (zero + 128, zero)
        routine = _Routine(self, min(channels, self.channels), depth, numbers.epilogue, is_uniform, lifts)
        function = routine.function(target, len(tiles))
        stream = routine.stream(numbers, tiles, np.diff(tiles[:, 0], append=tiles[-1, 0]) * node.output.dtype.itemsize)
        return Built(function, (stream, *numbers.tables), routine.vector_bytes if self.widens else 0)


def _steps(node: Node) -> int:
    return -(-node.inputs[0].size // WORD)


def _tiles(node: Node, width: int) -> tuple[Array, bool]:
    """The channels of each, and whether they share their constants. The last tile steps back to end on the last."""
    numbers, channels = arithmetic(node), node.output.size
    assert numbers
    starts = np.minimum(np.arange(0, channels, width), max(channels - width, 0))
    tiles = np.minimum(starts[:, None] + np.arange(width), channels - 1)
    return tiles, bool((numbers.factors[tiles] == numbers.factors[tiles[:, :1]]).all())


def _work(node: Node, width: int) -> float:
    """In words of weights. Loading the input takes most of one in each step, and a channel's constants about two."""
    tiles, is_uniform = _tiles(node, width)
    return len(tiles) * ((width + 0.6) * _steps(node) + 2 * (1 if is_uniform else width) + width + 2)


@dataclass(frozen=True)
class _Routine:
    """Its counts are in the stream, so that layers share its code, and find that in the cache.

    The stream begins with the bytes in the input's whole words. A tile ends with the bytes from its output to the next
    one's, which are none for the last, and above them the bytes by which the input's pointer goes back.
    """

    kernel: DspDense
    stored: int  # of a tile's channels
    depth: int
    epilogue: Epilogue
    is_uniform: bool  # the channels of each tile share their constants
    lifts: tuple[int, int]  # what the stream adds to the weights of even channels, and of odd ones

    @property
    def _steps(self) -> int:
        return -(-self.depth // WORD)

    @property
    def _is_lifted(self) -> bool:
        return any(self.lifts)

    @property
    def vector_bytes(self) -> int:
        return self._steps * WORD * (2 if self.kernel.widens else 1)

    def stream(self, numbers: Arithmetic, tiles: Array, moves: Array) -> Stream:
        layer, width = numbers.layer, self.kernel.channels

        def taps() -> Array:
            """By tile, step, channel, and tap of the step."""
            matrix = np.pad(layer.matrix.astype(np.int32), [(0, 0), (0, -self.depth % WORD)])
            lifted: Array = matrix[tiles] + np.resize(self.lifts, width)[:, None]
            return lifted.reshape(*tiles.shape, -1, WORD).swapaxes(1, 2)

        def biases() -> Array:
            folded, even = layer.folded_bias()[tiles], taps()[:, :, ::2]
            folded[:, 1::2] = (folded[:, 1::2] << _LANE_BITS) + folded[:, ::2]
            folded[:, ::2] -= (even[..., ::2] * even[..., 1::2]).sum(axis=(1, 3))
            return folded

        def weights() -> Array:
            own = taps()
            stacked = (own[:, :, 1::2] << _LANE_BITS) + own[:, :, ::2]
            return halves(stacked[..., :2], stacked[..., 2:])

        def constants() -> Array:
            chosen = numbers.constants()[tiles]
            chosen[:, 1::2] = numbers.constants(_LANE_BITS)[tiles[:, 1::2]]
            return chosen[:, 0] if self.is_uniform else chosen

        run = Run(
            len(tiles),
            biases=Field(width, biases),
            weights=Field(width * self._steps, weights),
            constants=Field(self.epilogue.words * (1 if self.is_uniform else width), constants),
            moves=Field(1, lambda: moves | self.vector_bytes << 16),
        )
        return Stream(Run(1, size=Field(1, lambda: np.array(self.depth // WORD * WORD))), run)

    def function(self, target: Target, tiles: int) -> Function:
        return with_trips(self._function(target), tiles)

    @lru_cache(maxsize=256)  # noqa: B019
    def _function(self, target: Target) -> Function:
        parameters = ["const int8_t *in", "void *out", "const int32_t *weights", *self.epilogue.parameters]
        if self.kernel.widens:
            parameters.append("void *scratch")
        code = Assembly(target, "KERNEL", parameters, f"A dense layer, {self.kernel.channels} channels at a time.")
        vector, first, weights, *scratch = code.arguments
        out, table = code.spill(first), code.spill(scratch[0]) if self.epilogue.looked_up else None
        if table:
            code.flush()
            code.release(scratch.pop())
            scratch += [code.take()] if self.kernel.widens else []
            for pointer in scratch:
                code.fetch(code.stacked_argument(4), pointer)
        code.release(first)
        for pointer in (vector, weights, *scratch):
            code.trail(pointer, WORD)
        code.flush()
        end, *common = self._prepare(code, vector, weights, *scratch)
        trips, head = divmod(self._steps, self.kernel.unroll)
        with code.loop(2) as again:
            sums = [code.read(weights) for _ in range(self.kernel.channels)]
            for _ in range(head):
                self._step(code, vector, weights, sums)
            with code.until(vector, end, trips, sums):
                for _ in range(self.kernel.unroll):
                    self._step(code, vector, weights, sums)
            excess, *further = map(code.fetch, common)
            for even, stacked in zip(sums[::2], sums[1::2], strict=True):
                code("sub", stacked, code("sub", even, excess, into=even), into=stacked)
                for amount in further:
                    code("sub", stacked, amount, into=stacked)
            self._finish(code, sums, weights, place := code.fetch(out), table and code.fetch(table))
            moves = code.read(weights)
            code("sub", vector, moves, Shift("lsr", 16), into=vector)
            code.spill(code("uxtah", place, moves), out)
            again.append(code.compare(code("uxth", moves), "!=", 0))
        return code.finish()

    def _prepare(
        self, code: Assembly, vector: Register, weights: Register, to: Register | None = None
    ) -> list[Address]:
        """Puts in the frame where the input ends, and what it adds to each even sum and to each odd one, if any."""
        size, total = code.read(weights), code.constant(0)
        plain, ones = (
            (code.add(total, 0, into=code.value()), code.constant(0x10001)) if self._is_lifted else (total,) * 2
        )
        start = code.add(to, 0, into=code.value()) if to else size

        def add(word: Holder) -> None:
            even, odd = widened(code, word)
            code("smlad", even, odd, total, into=total)
            if self._is_lifted:
                code("smlad", code("sadd16", even, odd), ones, plain, into=plain)
            if to:
                code.store(even, to)
                code.store(odd, to, WORD)
                code.advance(to, 2 * WORD)

        with code.borrow(1) as (limit,):
            code("add", vector, size, into=limit)
            trips, head = divmod(self.depth // WORD, self.kernel.unroll)
            for _ in range(head):
                add(code.read(vector))
            if trips:
                with code.until(vector, limit, trips, [total, start, plain, ones]):
                    for word in [code.read(vector) for _ in range(self.kernel.unroll)]:
                        add(word)
        if rest := self.depth % WORD:
            word = code.read(vector, "ldrb" if rest == 1 else "ldrh")
            add(code("orr", word, code.read(vector, "ldrb"), Shift("lsl", 16)) if rest == 3 else word)
        excesses: list[Holder] = [total]
        if self._is_lifted:
            even, odd = (code.constant(lift) for lift in (self.lifts[0], self.lifts[0] + (self.lifts[1] << _LANE_BITS)))
            excesses = [code("mla", plain, even, total), code("mul", plain, odd)]
        slots = [code.spill(value) for value in (to or vector, *excesses)]
        if to:
            code.add(start, 0, into=vector)
            code.flush()
            code.release(to)
        else:
            code("sub", vector, size, into=vector)
        return slots

    def _step(self, code: Assembly, vector: Register, weights: Register, sums: list[Holder]) -> None:
        """`sums` has each pair's even sum, and then its stacked one."""
        word = code.read(vector)
        first, second = (word, code.read(vector)) if self.kernel.widens else widened(code, word)
        for even, stacked in zip(sums[::2], sums[1::2], strict=True):
            crossed = []
            for own, other in ((first, second), (second, first)):
                both = code.read(weights)
                code("smlad", own, both, stacked, into=stacked)
                crossed.append(code("uxtab16" if self._is_lifted else "sxtab16", other, both))
            code("smlad", *crossed, even, into=even)

    def _finish(self, code: Assembly, sums: list[Holder], weights: Register, to: Holder, table: Holder | None) -> None:
        epilogue, scales = self.epilogue, [0, _LANE_BITS] * len(sums)
        values: Iterable[Holder]
        if self.is_uniform:
            alike = [code("asr", total, scale) if scale else total for total, scale in zip(sums, scales, strict=False)]
            values = epilogue.requantize(code, alike, weights)
        else:
            values = (epilogue.requantize(code, [total], weights, scales[n])[0] for n, total in enumerate(sums))
        for lane, value in enumerate(values):
            (found,) = epilogue.look_up(code, [value], table)
            epilogue.store(code, found, to, min(lane, self.stored - 1) * epilogue.bits // 8)
