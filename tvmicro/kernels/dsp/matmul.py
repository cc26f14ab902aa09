"""The core of convolutions and dense layers: a few pixels' patches times all filters, with SMLAD."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.assembly import Assembly
from tvmicro.kernels.dsp.arithmetic import Arithmetic
from tvmicro.kernels.dsp.common import Routine, Unrolling, halves, largest_divisor, stream
from tvmicro.kernels.dsp.epilogue import Epilogue
from tvmicro.kernels.dsp.lowering import Operand, Value
from tvmicro.kernels.dsp.schedule import Schedule
from tvmicro.targets import Target

_LANE_BITS = 8
_EPILOGUE_STEPS = 3  # about as much code as an epilogue


@dataclass(frozen=True)
class Matmul:
    """A word of weights holds two taps of two channels, as bytes.

    When `stacked`, each half reads as 256 × the odd channel's weight + the even one's, and is multiplied as it is.
    Taking away the even channel's sum then leaves 256 × the odd one's, which spares every second SXTB16.
    """

    pixels: int
    width: int  # channels in a tile
    channels: int
    depth: int  # elements in a patch; even
    unroll: int
    stacked: bool
    weight_zero: int  # the stream keeps it in, and its product with each patch's total is taken away
    narrow: bool  # patches are int8, in whole words
    patch_stride: int
    strides: tuple[int, int]  # of the output: pixels, channels
    scattered: bool  # a fifth argument gives the distance between the two pixels' outputs
    epilogue: Epilogue
    dual_issue: bool

    @property
    def _tiles(self) -> int:
        return -(-self.channels // self.width)

    @property
    def _overlaps(self) -> bool:
        """The last tile steps back to end on the last channel, and each tile's step is part of the stream."""
        return self._tiles > 1 and self.channels % self.width > 0

    @property
    def stream_size(self) -> int:
        return self._tiles * (self.width * (self.depth + 4 + 4 * self.epilogue.words) + 4 * self._overlaps)

    def pack(self, numbers: Arithmetic, filters: Array, zero_point: int) -> Array:
        """`filters` has a row for each channel, in the order of a patch, whose elements include `zero_point`."""
        starts = np.minimum(np.arange(self._tiles) * self.width, max(self.channels - self.width, 0))
        tiles = np.minimum(starts[:, None] + np.arange(self.width), self.channels - 1)
        biases = (numbers.biases - zero_point * filters.sum(axis=1, dtype=np.int64))[tiles]
        stored = filters.astype(np.int32) + self.weight_zero
        even, odd = (stored[tiles[:, lane::2]].transpose(0, 2, 1) for lane in (0, 1))
        pairs = (odd << _LANE_BITS) + (even if self.stacked else even & 0xFF)
        constants = numbers.constants()[tiles]
        if self.stacked:
            biases[:, 1::2] = (biases[:, 1::2] << _LANE_BITS) + biases[:, ::2]
            constants[:, 1::2] = numbers.constants(_LANE_BITS)[tiles[:, 1::2]]
        steps = [np.diff(starts, append=self.channels) * self.strides[1]] if self._overlaps else []
        return stream(biases, halves(pairs[:, ::2], pairs[:, 1::2]), constants[:, : self.width], *steps)

    @lru_cache(maxsize=1024)  # noqa: B019
    def routine(self, name: str, target: Target) -> Routine:
        """The estimate is for a `count` of one."""
        parameters = ["const void *patches", "const int32_t *weights", "uint8_t *out", "int32_t count"]
        purpose = f"All output channels of `count` {'pairs of ' * (self.pixels == 2)}pixels, from their patches."
        asm = Assembly(target, name, parameters + ["int32_t apart"] * self.scattered, purpose)
        code = Schedule(asm, self.dual_issue)
        patch, weights, *spilled = asm.arguments
        out, count = (code.spill(register) for register in spilled)
        code.flush()
        apart = asm.reserve(4 * self.scattered)
        if self.scattered:
            asm(f"ldr {spilled[0]}, {asm.stacked_argument(4)}", f"str {spilled[0]}, [sp, #{apart}]")
        asm.release(*spilled)

        steps = self.depth // (4 if self.narrow else 2)
        unrolling = Unrolling.of(steps, max(self.unroll >> self.narrow, 1))
        room = (self.unroll + 2 * _EPILOGUE_STEPS) // (self.depth // 2 + _EPILOGUE_STEPS)
        together = 1 if self._overlaps or unrolling.trips else largest_divisor(self._tiles, room)
        weights_end = code.spill(code.add(weights, self.stream_size)) if self._tiles > together else 0
        with code.count_down(count, 1):
            patch_end = code.spill(code.add(patch, 4 * steps)) if unrolling.trips else 0
            excess = self._excess(code, patch, unrolling, patch_end) if self.weight_zero else []
            with code.until(weights, weights_end, self._tiles // together):
                for tile in range(together):
                    sums = [code.read(weights) for _ in range(self.width)] * self.pixels
                    sums = unrolling.run(
                        code, sums, lambda *at: self._step(code, patch, weights, *at), (patch, patch_end)
                    )
                    code.advance(patch, -4 * steps)
                    first = code.load("sp", out)
                    sums = self._separate(code, sums, excess)
                    self._finish(code, sums, weights, first, code.load("sp", apart), tile * self.width)
                if self._overlaps:
                    first = code("add", first, code.read(weights))
                else:
                    code.advance(first, together * min(self.width, self.channels) * self.strides[1])
                if self._tiles > together:
                    code.store(first, "sp", out)
            if self._tiles > together:
                first = code.load("sp", out)
            code.advance(first, self.pixels * self.strides[0] - self.channels * self.strides[1])
            code.store(first, "sp", out)
            code.advance(patch, self.pixels * self.patch_stride)
            code.advance(weights, -self.stream_size)
        return Routine.of(code)

    def _step(self, code: Schedule, patch: str, weights: str, sums: list[Value], in_place: bool) -> list[Value]:
        """Add the products of one word of each patch. `sums` has each pixel's channels in turn."""
        words = [code.load(patch, pixel * self.patch_stride) for pixel in range(self.pixels)]
        code.advance(patch, 4)
        sums = list(sums)

        def add(channel: int, pair: Value) -> None:
            # The last pixel goes first, so that at the start the first one's sum can take over the bias's register.
            for at, word in reversed(list(zip(range(channel, len(sums), self.width), inputs, strict=True))):
                sums[at] = code("smlad", word, pair, sums[at], into=sums[at] if in_place else None)

        for rotation in ([], ["ror #8"])[: 1 + self.narrow]:
            inputs = [code("sxtb16", word, *rotation) for word in words] if self.narrow else words
            for even in range(0, self.width, 2):
                both = code.read(weights)
                add(even + 1, both if self.stacked else code("sxtb16", both, "ror #8"))
                add(even, code("sxtb16", both))
        return sums

    def _excess(self, code: Schedule, patch: str, unrolling: Unrolling, patch_end: int) -> list[int]:
        """Put in the frame what the weights' zero point adds to every sum of each pixel."""
        factor = code.constant((self.weight_zero & 0xFFFF) * 0x10001)

        def step(values: list[Value], in_place: bool) -> list[Value]:
            totals = values[:-1]
            for pixel in range(self.pixels):
                word = code.load(patch, pixel * self.patch_stride)
                for pair in [code("sxtb16", word), code("sxtb16", word, "ror #8")] if self.narrow else [word]:
                    totals[pixel] = code("smlad", pair, factor, totals[pixel], into=totals[pixel] if in_place else None)
            code.advance(patch, 4)
            return [*totals, factor]

        totals = unrolling.run(code, [*[code.constant(0)] * self.pixels, factor], step, (patch, patch_end))[:-1]
        code.advance(patch, -self.depth * (1 if self.narrow else 2))
        slots = [code.spill(total) for total in totals]
        code.flush()
        return slots

    def _separate(self, code: Schedule, sums: list[Value], excess: list[int]) -> list[Value]:
        """Each channel's own sum, which for the odd ones of stacked weights is scaled."""
        if self.stacked:
            sums = [code("sub", value, sums[at - 1]) if at % 2 else value for at, value in enumerate(sums)]
        if excess:
            amounts, scaled = [code.load("sp", slot) for slot in excess], [f"lsl #{_LANE_BITS}"] * self.stacked
            sums = [code("sub", value, amounts[at // self.width], *scaled[: at % 2]) for at, value in enumerate(sums)]
        return sums

    def _finish(self, code: Schedule, sums: list[Value], weights: str, out: Value, apart: Value, first: int) -> None:
        """Requantise and store a tile whose first channel is `first` after the one at `out`."""
        places: list[tuple[Operand, int]] = [(out, pixel * self.strides[0]) for pixel in range(self.pixels)]
        for channel in range(self.width):
            scaled = _LANE_BITS * (self.stacked and channel % 2)
            values = self.epilogue.requantize(code, sums[channel :: self.width], weights, scaled)
            if self.scattered and channel == 0:
                places[1] = code("add", out, apart), 0
            for value, (base, offset) in zip(values, places, strict=True):
                self.epilogue.store(
                    code, value, base, offset + min(first + channel, self.channels - 1) * self.strides[1]
                )
