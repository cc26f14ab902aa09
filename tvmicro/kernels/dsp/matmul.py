"""The core of convolutions and dense layers: a few pixels' patches times all filters, with SMLAD."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.dsp.add import FusedAdd
from tvmicro.kernels.dsp.arithmetic import Arithmetic
from tvmicro.kernels.dsp.common import Unrolling, largest_divisor, widened, with_trips
from tvmicro.kernels.dsp.epilogue import Epilogue, largest
from tvmicro.kernels.stream import Field, Run, Stream, halves
from tvmicro.machine.assembly import WORD, Assembly
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Address, Holder, Register, Shift
from tvmicro.targets import Target

_LANE_BITS = 8
_NIBBLE_SHIFT, _NIBBLE_MASK = 12, 0xF000F000
_EPILOGUE_STEPS = 3  # about as much code as an epilogue


@dataclass(frozen=True)
class Matmul:
    """A word of weights holds two taps of two channels, as bytes.

    When `stacked`, each half reads as 256 × the odd channel's weight + the even one's, and is multiplied as it is.
    Taking away the even channel's sum then leaves 256 × the odd one's, which spares every second SXTB16.

    With `nibbles`, a word holds two taps of four channels. Each in turn is masked at the top of its half, which scales
    all sums by 2^12.
    """

    pixels: int
    width: int  # channels in a tile
    channels: int
    depth: int  # elements in a patch; even
    unroll: int
    stacked: bool
    nibbles: bool
    weight_zero: int  # the stream keeps it in, and its product with each patch's total is taken away
    narrow: bool  # patches are int8, in whole words
    patch_stride: int
    strides: tuple[int, int]  # of the output: pixels, channels
    scattered: bool  # a further argument gives the distance between the two pixels' outputs
    epilogue: Epilogue
    uniform: bool  # channels share their constants, so a tile has only those of its first two
    pooled: bool  # only the larger of the two pixels is stored
    addition: FusedAdd | None  # a further argument gives the distance from the output to what is added

    @property
    def _outputs(self) -> int:
        """Pixels that a tile stores."""
        return 1 if self.pooled else self.pixels

    @property
    def _tiles(self) -> int:
        return -(-self.channels // self.width)

    @property
    def _overlaps(self) -> bool:
        """The last tile steps back to end on the last channel, and each tile's step is part of the stream."""
        return self._tiles > 1 and self.channels % self.width > 0

    @property
    def _lanes(self) -> int:
        """Channels of a tile that have constants of their own."""
        return 2 if self.uniform else self.width

    def stream(self, numbers: Arithmetic, filters: Callable[[], Array], zero_point: int, blocks: Array) -> Stream:
        """For blocks of channels that start at `blocks`. `filters` gives each channel's in the order of a patch."""
        starts = np.minimum(np.arange(self._tiles) * self.width, max(self.channels - self.width, 0))
        tiles = np.minimum(starts[:, None] + np.arange(self.width), self.channels - 1)
        tiles = np.concatenate([first + tiles for first in blocks])

        def biases() -> Array:
            folded = numbers.layer.folded_bias(zero_point)[tiles]
            if self.stacked:
                folded[:, 1::2] = (folded[:, 1::2] << _LANE_BITS) + folded[:, ::2]
            return folded << _NIBBLE_SHIFT if self.nibbles else folded

        def weights() -> Array:
            stored = filters().astype(np.int32) + self.weight_zero
            if self.nibbles:
                fours = np.sum([(stored[tiles[:, n::4]] & 15) << 4 * n for n in range(4)], axis=0).transpose(0, 2, 1)
                return halves(fours[:, ::2], fours[:, 1::2])
            even, odd = (stored[tiles[:, lane::2]].transpose(0, 2, 1) for lane in (0, 1))
            pairs = (odd << _LANE_BITS) + (even if self.stacked else even & 0xFF)
            return halves(pairs[:, ::2], pairs[:, 1::2])

        def constants() -> Array:
            chosen = numbers.constants()[tiles]
            if self.stacked:
                chosen[:, 1::2] = numbers.constants(_LANE_BITS)[tiles[:, 1::2]]
            return chosen[:, : self._lanes]

        steps = np.tile(np.diff(starts, append=self.channels) * self.strides[1], len(blocks))
        run = Run(
            len(tiles),
            biases=Field(self.width, biases),
            weights=Field(self.width * self.depth // (2 * WORD if self.nibbles else WORD), weights),
            constants=Field(self._lanes * self.epilogue.words, constants),
            step=Field(int(self._overlaps), lambda: steps),
        )
        return Stream(run)

    @property
    def _together(self) -> int:
        """Tiles in one trip of their loop."""
        if self.addition:
            return 1  # it has no register for the constants that tiles would share
        room = (self.unroll + 2 * _EPILOGUE_STEPS) // (self.depth // 2 + _EPILOGUE_STEPS)
        return 1 if self._overlaps or self._unrolling.trips else largest_divisor(self._tiles, room)

    @property
    def _steps(self) -> int:
        return self.depth // (4 if self.narrow else 2)

    @property
    def _unrolling(self) -> Unrolling:
        return Unrolling.of(self._steps, max(self.unroll >> self.narrow, 1))

    def routine(self, name: str, target: Target, count: float) -> Function:
        """It is priced for a `count` of this much. Layers that differ only in their channels share its code."""
        trips = self._tiles // self._together
        least = self if trips == 1 else replace(self, channels=2 * self._together * self.width - self._overlaps)
        return with_trips(least._routine(name, target, self._together), count, *([trips] if trips > 1 else []))

    @lru_cache(maxsize=1024)  # noqa: B019
    def _routine(self, name: str, target: Target, together: int) -> Function:
        parameters = ["const void *patches", "const int32_t *weights", "uint8_t *out", "int32_t count", "int32_t size"]
        parameters += self.epilogue.parameters
        if self.scattered:
            parameters.append("int32_t apart")
        if self.addition:
            parameters.append("int32_t beside")
        purpose = (
            f"`count` {'pairs of ' if self.pixels == 2 else ''}pixels, for the channels in `size` bytes of weights."
        )
        code = Assembly(target, name, parameters, purpose)
        patch, weights, start, pairs = code.arguments
        code.trail(patch, WORD)
        code.trail(weights, WORD)
        steps, unrolling = self._steps, self._unrolling
        size, last = code.stacked_argument(4), code.stacked_argument(len(parameters) - 1)
        table = code.spill(code.fetch(code.stacked_argument(5))) if self.epilogue.looked_up else None
        slots = self.addition.begin(code) if self.addition else []
        pixel, count, is_looped = code.spill(start), code.spill(pairs), self._tiles > together
        out = code.spill(start) if is_looped else pixel
        weights_end = code.spill(code("add", weights, code.fetch(size))) if is_looped else None
        code.release(start, pairs)
        if mask := code.take() if self.nibbles else None:
            code.move(mask, _NIBBLE_MASK)
        with code.count_down(count, 1, rereads=True):
            patch_end = code.spill(code.add(patch, WORD * steps)) if unrolling.trips else None
            excess = self._excess(code, patch, unrolling, patch_end) if self.weight_zero else []
            with code.until(weights, weights_end, self._tiles // together):
                for tile in range(together):
                    sums = [code.read(weights) for _ in range(self.width)] * self.pixels
                    sums = unrolling.run(code, sums, partial(self._step, code, patch, weights, mask), patch, patch_end)
                    code.advance(patch, -WORD * steps)
                    first = code.fetch(out)
                    sums = self._separate(code, sums, excess)
                    if self.pooled:
                        sums = [largest(code, sums[channel :: self.width]) for channel in range(self.width)]
                    self._finish(
                        code, sums, weights, first, last, tile * self.width, table and code.fetch(table), slots
                    )
                if self._overlaps:
                    code.spill(code("add", first, code.read(weights)), out)
                elif is_looped:
                    code.spill(code.add(first, together * self.width * self.strides[1]), out)
            following = code.add(code.fetch(pixel), self._outputs * self.strides[0])
            for slot in dict.fromkeys((pixel, out)):
                code.spill(following, slot)
            code.advance(patch, self.pixels * self.patch_stride)
            code("sub", weights, code.fetch(size), into=weights)
        return code.finish()

    def _step(
        self,
        code: Assembly,
        patch: Register,
        weights: Register,
        mask: Register | None,
        sums: list[Holder],
        in_place: bool,
    ) -> list[Holder]:
        """Add the products of one word of each patch. `sums` has each pixel's channels in turn."""
        words = [code.load(patch, pixel * self.patch_stride) for pixel in range(self.pixels)]
        code.advance(patch, 4)
        sums = list(sums)

        def add(channel: int, pair: Holder) -> None:
            # The last pixel goes first, so that at the start the first one's sum can take over the bias's register.
            for at, word in reversed(list(zip(range(channel, len(sums), self.width), inputs, strict=True))):
                sums[at] = code("smlad", word, pair, sums[at], into=sums[at] if in_place else None)

        for rotation in ([], [Shift("ror", 8)])[: 1 + self.narrow]:
            inputs = [code("sxtb16", word, *rotation) for word in words] if self.narrow else words
            if mask:
                for first in range(0, self.width, 4):
                    four = code.read(weights)
                    for lane in range(4):
                        add(first + lane, code("and", mask, four, Shift("lsl", _NIBBLE_SHIFT - 4 * lane)))
                continue
            # An even channel's products wait for the next word's, so that a second issue slot can take its SXTB16.
            waiting: list[tuple[int, Holder]] = []
            for even in range(0, self.width, 2):
                both = code.read(weights)
                add(even + 1, both if self.stacked else code("sxtb16", both, Shift("ror", 8)))
                if self.stacked and code.target.core.pairs and not (waiting or self.narrow):
                    waiting.append((even, code("sxtb16", both)))
                    continue
                for product in [*waiting, (even, code("sxtb16", both))]:
                    add(*product)
                waiting = []
            for product in waiting:
                add(*product)
        return sums

    def _excess(
        self, code: Assembly, patch: Register, unrolling: Unrolling, patch_end: Address | None
    ) -> list[Address]:
        """Put in the frame what the weights' zero point adds to every sum of each pixel."""
        factor = code.constant((self.weight_zero & 0xFFFF) * 0x10001)

        def step(values: list[Holder], in_place: bool) -> list[Holder]:
            totals = values[:-1]
            for pixel in range(self.pixels):
                word = code.load(patch, pixel * self.patch_stride)
                for pair in widened(code, word) if self.narrow else [word]:
                    totals[pixel] = code("smlad", pair, factor, totals[pixel], into=totals[pixel] if in_place else None)
            code.advance(patch, 4)
            return [*totals, factor]

        totals = unrolling.run(code, [*[code.constant(0)] * self.pixels, factor], step, patch, patch_end)[:-1]
        code.advance(patch, -self.depth * (1 if self.narrow else 2))
        slots = [code.spill(total) for total in totals]
        code.flush()
        return slots

    def _separate(self, code: Assembly, sums: list[Holder], excess: list[Address]) -> list[Holder]:
        """Each channel's own sum, which for the odd ones of stacked weights is scaled."""
        if self.nibbles:
            return [code("asr", value, _NIBBLE_SHIFT) for value in sums]
        if self.stacked:
            sums = [code("sub", value, sums[at - 1]) if at % 2 else value for at, value in enumerate(sums)]
        if excess:
            amounts, scaled = [code.fetch(slot) for slot in excess], [Shift("lsl", _LANE_BITS)] if self.stacked else []
            sums = [code("sub", value, amounts[at // self.width], *scaled[: at % 2]) for at, value in enumerate(sums)]
        return sums

    def _finish(
        self,
        code: Assembly,
        sums: list[Holder],
        weights: Register,
        out: Holder,
        distance: Address,
        first: int,
        table: Holder | None,
        slots: list[Address],
    ) -> None:
        """Requantise and store a tile whose first channel is `first` after the one at `out`."""
        places: list[tuple[Holder, int]] = [(out, pixel * self.strides[0]) for pixel in range(self.pixels)]
        for lanes in [range(self._lanes)] if table or self.addition else [[lane] for lane in range(self._lanes)]:
            values, outputs = list[Holder](), list[tuple[int, int]]()
            for lane in lanes:
                scaled = _LANE_BITS if self.stacked and lane % 2 else 0
                values += self.epilogue.requantize(code, sums[lane :: self._lanes], weights, scaled)
                outputs += itertools.product(range(self._outputs), range(first + lane, first + self.width, self._lanes))
            results: Iterable[Holder] = self.epilogue.look_up(code, values, table)
            if self.scattered and 0 in lanes:
                places[1] = code("add", out, code.fetch(distance)), 0
            offsets = [places[pixel][1] + min(at, self.channels - 1) * self.strides[1] for pixel, at in outputs]
            if self.addition:
                other = code("add", out, code.fetch(distance))
                addends = [code.load(other, at, "ldrsb") for at in offsets]
                results = self.addition.apply(code, slots, values, addends)
            for value, (pixel, _), offset in zip(results, outputs, offsets, strict=True):
                self.epilogue.store(code, value, places[pixel][0], offset)
