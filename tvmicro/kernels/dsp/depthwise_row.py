"""The assembly for one output row of a depthwise convolution."""

import itertools
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from tvmicro.graph import Array, ops
from tvmicro.kernels.dsp.arithmetic import Arithmetic
from tvmicro.kernels.dsp.common import Unrolling, largest_divisor
from tvmicro.kernels.dsp.depthwise_tile import Tile, tile_at
from tvmicro.kernels.dsp.epilogue import Epilogue
from tvmicro.kernels.stream import Field, Run, Stream, as_words, halves
from tvmicro.machine.assembly import WORD, Assembly
from tvmicro.machine.ir import Function
from tvmicro.machine.isa.arm import CORE, LOW
from tvmicro.machine.operands import Address, Holder, Register, Shift
from tvmicro.targets import Target

ROWS_IN_REGISTERS = 3

Weight = tuple[int, int]  # a channel of the tile, and a tap of the window's row


def free_registers(window: ops.Window, target: Target) -> int:
    """Beside the pointers to the weights and the input."""
    return len(CORE.registers) - target.reserved.bit_count() - 1 - min(window.size[0], ROWS_IN_REGISTERS)


@dataclass(frozen=True)
class DepthwiseRow:
    """Tiles go from left to right, and each runs through all channels, reading the weights in sequence."""

    window: ops.Window
    data_shape: tuple[int, ...]  # pixels, channels
    shape: tuple[int, ...]
    data_strides: tuple[int, int]
    strides: tuple[int, int]
    planar: bool
    item: int  # bytes in an element of the model's input
    pixels: int
    channels: int
    unroll: int
    packed: bool
    epilogue: Epilogue
    free: int  # registers, as `free_registers` counts them

    def _tile(self, start: int) -> Tile:
        origin, pixels = start * self.window.stride[1] - self.window.before[1], min(self.pixels, self.shape[0] - start)
        extent = (pixels - 1) * self.window.stride[1] + self.window.extent(1)
        inside = max(-origin, 0), min(self.data_shape[0] - origin, extent)
        spare = self.free - 1 - pixels * self.channels
        return tile_at(self.window, *inside, pixels, origin % 2 if self.planar else None, not self.packed, spare)

    @property
    def variants(self) -> int:
        return len(self._runs)

    @property
    def registers(self) -> int:
        """Those that sums and operands need if nothing is loaded twice."""
        return max(len(tile.taps) * self.channels + tile.operands for tile, _ in self._runs) + (not self.planar)

    @cached_property
    def _runs(self) -> list[tuple[Tile, int]]:
        """The row's tiles, with how often each repeats."""
        tiles = (self._tile(start) for start in range(0, self.shape[0], self.pixels))
        return [(tile, len(list(equal))) for tile, equal in itertools.groupby(tiles)]

    @cached_property
    def _bias_taps(self) -> list[tuple[int, ...]]:
        """The input's zero point is in the bias, so there is one for each set of taps. Planar rows have none."""
        return [()] if self.planar else list(dict.fromkeys(taps for tile, _ in self._runs for taps in tile.taps))

    @cached_property
    def _words(self) -> list[tuple[Weight, ...]]:
        """The weights of one row of the window, as they are loaded."""
        used = sorted({product.taps for tile, _ in self._runs for product in tile.products})
        pairs = [taps for taps in used if len(taps) == 2]
        lone = [taps[0] for taps in used if not any(taps[0] in pair for pair in pairs)]
        singles = [(channel, tap) for channel in range(self.channels) for tap in lone]
        if self.packed:
            return [(weight,) for weight in singles]
        words: list[tuple[Weight, ...]] = [((c, a), (c, b)) for c in range(self.channels) for a, b in pairs]
        return sorted(words + list(zip(singles[::2], singles[1::2] + singles[-1:], strict=False)))

    @property
    def _weight_bytes(self) -> int:
        """Of one row of the window, for a tile's channels."""
        return len(self._words) * (1 if self.packed else 4)

    def stream(self, numbers: Arithmetic, zero_point: int) -> Stream:
        layer, tiles = numbers.layer, self.shape[1] // self.channels

        def biases() -> Array:
            return np.stack([layer.folded_bias(zero_point, layer.filters[:, :, list(t)]) for t in self._bias_taps], 1)

        def weights() -> Array:
            filters = layer.filters.reshape(tiles, self.channels, *self.window.size)
            placed = np.zeros((tiles, self.window.size[0], len(self._words), 2), np.int64)
            for at, word in enumerate(self._words):
                for half, (channel, tap) in enumerate(word):
                    placed[:, :, at, half] = filters[:, channel, :, tap]
            return (
                as_words(placed[..., 0].reshape(tiles, -1)) if self.packed else halves(placed[..., 0], placed[..., 1])
            )

        run = Run(
            tiles,
            biases=Field(self.channels * len(self._bias_taps), biases),
            weights=Field(-(-self._weight_bytes * self.window.size[0] // WORD), weights),
            constants=Field(self.channels * self.epilogue.words, numbers.constants),
        )
        return Stream(run)

    def _loops(self) -> tuple[Unrolling, int]:
        """How a tile goes through the window's rows, and how many tiles make one trip of the loop over channels."""
        height = self.window.size[0]
        per_row = max(self.channels * len(tile.products) for tile, _ in self._runs) or 1
        unroll = height if height <= ROWS_IN_REGISTERS else max(self.unroll // per_row - 2, 1)
        unrolling, size = Unrolling.of(height, unroll), per_row * height + 4 * self.channels * self.pixels
        return unrolling, 1 if unrolling.trips else largest_divisor(self.shape[1] // self.channels, self.unroll // size)

    @lru_cache(maxsize=1024)  # noqa: B019
    def routine(self, target: Target, size: int) -> Function:
        """For a stream of `size` bytes."""
        parameters = ["const void *const *taps", "const int32_t *weights", "uint8_t *out", *self.epilogue.parameters]
        code = Assembly(target, "KERNEL_row", parameters, "One row of the output, from the rows under its windows.")
        table, weights, out, *given = code.arguments
        entries = code.spill(given[0]) if given else None
        code.release(*given)
        unrolling, together = self._loops()
        trips, (pixel_stride, channel_stride) = self.shape[1] // self.channels // together, self.data_strides
        weights_end = code.spill(code.add(weights, size))
        # A full tile gains more from another register for its loads than from one for the output.
        slot = code.spill(out) if self.registers + 1 >= self.free else None
        if slot:
            code.release(out)
        code.flush()
        rows = _Rows(code, table, self.window.size[0])

        def output() -> Holder:
            return code.fetch(slot) if slot else out

        def move_output(pointer: Holder, distance: int) -> None:
            code.advance(pointer, distance)
            if slot:
                code.spill(pointer, slot)

        rows.move(-self.window.before[1] * pixel_stride)
        for tile, count in self._runs:
            # The pointers stand at the first load, which can then move them on.
            rows.move(tile.lead * pixel_stride)
            with code.repeat(count, rereads=True):
                with code.until(weights, weights_end, trips):
                    for first in range(0, together * self.channels, self.channels):
                        sums, to = self._sum(code, tile, rows, weights, unrolling), output()
                        self._finish(code, sums, weights, to, first, entries and code.fetch(entries))
                        rows.move(self.channels * self.data_shape[1] // self.shape[1] * channel_stride)
                    move_output(to, together * self.channels * self.strides[1])
                code.advance(weights, -size)
                rows.move(self.pixels * self.window.stride[1] * pixel_stride - self.data_shape[1] * channel_stride)
                move_output(output(), self.pixels * self.strides[0] - self.shape[1] * self.strides[1])
            rows.move(-tile.lead * pixel_stride)
        return code.finish()

    def _sum(self, code: Assembly, tile: Tile, rows: "_Rows", weights: Register, unrolling: Unrolling) -> list[Holder]:
        """For each channel of the tile, the sums of its pixels."""
        biases = [{taps: code.read(weights) for taps in self._bias_taps} for _ in range(self.channels)]
        sums = [bias[() if self.planar else taps] for bias in biases for taps in tile.taps]
        indices = itertools.count()

        def step(sums: list[Holder], in_place: bool) -> list[Holder]:
            return self._add_row(code, tile, rows.next(next(indices), bool(tile.products)), weights, sums, in_place)

        sums = unrolling.run(code, sums, step, rows.table, rows.table_end)
        rows.rewind()
        code.advance(weights, -self._weight_bytes * self.window.size[0] % 4)
        return sums

    def _finish(
        self, code: Assembly, sums: list[Holder], weights: Register, to: Holder, first: int, entries: Holder | None
    ) -> None:
        pixels = len(sums) // self.channels
        for channel in range(self.channels):
            values = self.epilogue.requantize(code, sums[channel * pixels : (channel + 1) * pixels], weights)
            for pixel, value in enumerate(self.epilogue.look_up(code, values, entries)):
                self.epilogue.store(code, value, to, pixel * self.strides[0] + (first + channel) * self.strides[1])

    def _add_row(
        self, code: Assembly, tile: Tile, row: Holder, weights: Register, sums: list[Holder], in_place: bool
    ) -> list[Holder]:
        words = {word: code.read(weights, "ldrsb" if self.packed else "ldr") for word in self._words}
        sums, multiplier = list(sums), self.shape[1] // self.data_shape[1]
        for channel in range(self.channels):
            inputs: dict[tuple[int, ...], Holder] = {}
            needed = [tuple((channel, tap) for tap in product.taps) for product in tile.products]
            for product, wanted in zip(tile.products, needed, strict=True):
                if (key := product.columns) not in inputs:
                    inputs[key] = self._fetch(code, row, channel // multiplier, tile, key)
                mnemonic, word = "smlad", wanted
                if len(wanted) == 1:
                    word = next(word for word in (*(w for w in needed if len(w) == 2), *words) if wanted[0] in word)
                    mnemonic = f"smla{'bt'[product.half]}{'bt'[word.index(wanted[0])]}"
                at = channel * len(tile.taps) + product.pixel
                sums[at] = code(mnemonic, inputs[key], words[word], sums[at], into=sums[at] if in_place else None)
        return sums

    def _fetch(self, code: Assembly, row: Holder, channel: int, tile: Tile, columns: tuple[int, ...]) -> Holder:
        pixel_stride, channel_stride = self.data_strides
        offsets = [(column - tile.lead) * pixel_stride + channel * channel_stride for column in columns]
        if self.planar:
            return code.load(row, offsets[0])
        values = [code.load(row, offset, "ldrsb" if self.item == 1 else "ldrsh") for offset in offsets]
        return code("pkhbt", *values, Shift("lsl", 16)) if len(values) == 2 else values[0]


class _Rows:
    """Where the window's rows are. Few have a pointer each. For more, one offset moves and is added to each start."""

    def __init__(self, code: Assembly, table: Register, height: int) -> None:
        self._code, self.table, self._height = code, table, height
        self._is_indexed = height > ROWS_IN_REGISTERS
        self.table_end: Address | None = None
        if self._is_indexed:
            self._moving = [code.take(LOW)]
            code.move(self._moving[0], 0)
            self.table_end = code.spill(code.add(table, 4 * height))
        else:
            self._moving = [*(code.take(LOW) for _ in range(height - 1)), table]
            for row, pointer in enumerate(self._moving):
                code.load(table, WORD * row, into=pointer)

    def next(self, index: int, is_used: bool) -> Holder:
        if not self._is_indexed:
            return self._moving[index]
        start = self._code.read(self.table)
        return self._code("add", start, self._moving[0]) if is_used else start

    def rewind(self) -> None:
        if self._is_indexed:
            self._code.advance(self.table, -4 * self._height)

    def move(self, distance: int) -> None:
        for pointer in self._moving:
            self._code.advance(pointer, distance)
