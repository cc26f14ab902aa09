"""The assembly for one output row of a depthwise convolution."""

import itertools
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from tvmicro.graph import Array, ops
from tvmicro.kernels.assembly import Assembly
from tvmicro.kernels.dsp.arithmetic import Arithmetic
from tvmicro.kernels.dsp.common import Routine, Unrolling, halves, largest_divisor, stream
from tvmicro.kernels.dsp.depthwise_tile import Tile, tile_at
from tvmicro.kernels.dsp.epilogue import Epilogue
from tvmicro.kernels.dsp.lowering import Operand, Value
from tvmicro.kernels.dsp.schedule import Schedule
from tvmicro.targets import Target

ROWS_IN_REGISTERS = 3

Weight = tuple[int, int]  # a channel of the tile, and a tap of the window's row


def free_registers(window: ops.Window) -> int:
    """Beside the pointers to the weights, the output and the input."""
    return 12 - min(window.size[0], ROWS_IN_REGISTERS)


@dataclass(frozen=True)
class DepthwiseRow:
    """Tiles go from left to right, and each runs through all channels, reading the weights in sequence."""

    window: ops.Window
    data_shape: tuple[int, ...]  # pixels, channels
    shape: tuple[int, ...]
    data_strides: tuple[int, int]
    strides: tuple[int, int]
    planar: bool
    pixels: int
    channels: int
    unroll: int
    packed: bool
    epilogue: Epilogue
    dual_issue: bool

    def _tile(self, start: int) -> Tile:
        origin, pixels = start * self.window.stride[1] - self.window.before[1], min(self.pixels, self.shape[0] - start)
        extent = (pixels - 1) * self.window.stride[1] + self.window.extent(1)
        inside = max(-origin, 0), min(self.data_shape[0] - origin, extent)
        spare = free_registers(self.window) - pixels * self.channels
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

    @property
    def stream_size(self) -> int:
        weights = -(-self._weight_bytes * self.window.size[0] // 4)
        return 4 * (
            self.shape[1] * (len(self._bias_taps) + self.epilogue.words) + self.shape[1] // self.channels * weights
        )

    def pack(self, numbers: Arithmetic, zero_point: int) -> Array:
        filters = numbers.filters.reshape(-1, self.channels, *self.window.size).astype(np.int64)
        tiles = len(filters)
        biases = [
            numbers.biases - zero_point * filters[..., list(taps)].sum(axis=(2, 3)).ravel() for taps in self._bias_taps
        ]
        weights = np.zeros((tiles, self.window.size[0], len(self._words), 2), np.int64)
        for at, word in enumerate(self._words):
            for half, (channel, tap) in enumerate(word):
                weights[:, :, at, half] = filters[:, channel, :, tap]
        if self.packed:
            flat = weights[..., 0].reshape(tiles, -1)
            words = np.pad(flat, [(0, 0), (0, -flat.shape[1] % 4)]).astype(np.int8).view("<i4")
        else:
            words = halves(weights[..., 0], weights[..., 1])
        return stream(np.stack(biases, axis=1).reshape(tiles, -1), words, numbers.constants().reshape(tiles, -1))

    @lru_cache(maxsize=1024)  # noqa: B019
    def routine(self, target: Target) -> Routine:
        asm = Assembly(target, "KERNEL_row", ["const void *const *taps", "const int32_t *weights", "uint8_t *out"])
        code = Schedule(asm, self.dual_issue)
        table, weights, out = asm.arguments
        height, tiles = self.window.size[0], self.shape[1] // self.channels
        per_row = max(self.channels * len(tile.products) for tile, _ in self._runs) or 1
        unrolling = Unrolling.of(height, max(self.unroll // per_row - 2, 1))
        if height <= ROWS_IN_REGISTERS:
            unrolling = Unrolling(height)
        together = (
            1
            if unrolling.trips
            else largest_divisor(tiles, self.unroll // (per_row * height + 4 * self.channels * self.pixels))
        )
        weights_end = code.spill(code.add(weights, self.stream_size) if tiles > together else weights)
        table_end = code.spill(code.add(table, 4 * height)) if unrolling.trips else 0
        code.flush()
        # With few rows each has a pointer. Otherwise one offset moves, and is added to each row's start.
        if height <= ROWS_IN_REGISTERS:
            moving = [*asm.take_many(height - 1, "low"), table]
            asm(*(f"ldr {pointer}, [{table}, #{4 * row}]" for row, pointer in enumerate(moving)))
        else:
            moving = [asm.take("low")]
            asm(f"movs {moving[0]}, #0")
        cursor = _Cursor(code, table, weights, out, moving, height > ROWS_IN_REGISTERS)
        cursor.move(-self.window.before[1] * self.data_strides[0], 0)

        multiplier = self.shape[1] // self.data_shape[1]
        for tile, count in self._runs:
            cursor.move(tile.lead * self.data_strides[0], 0)
            with code.repeat(count):
                with code.until(weights, weights_end, tiles // together):
                    for _ in range(together):
                        self._compute(cursor, tile, unrolling, table_end)
                        cursor.move(self.channels // multiplier * self.data_strides[1], self.channels * self.strides[1])
                code.advance(weights, -self.stream_size)
                cursor.move(
                    self.pixels * self.window.stride[1] * self.data_strides[0]
                    - self.data_shape[1] * self.data_strides[1],
                    self.pixels * self.strides[0] - self.shape[1] * self.strides[1],
                )
            cursor.move(-tile.lead * self.data_strides[0], 0)
        return Routine.of(code)

    def _compute(self, cursor: "_Cursor", tile: Tile, unrolling: Unrolling, table_end: int) -> None:
        code, pixels = cursor.code, len(tile.taps)
        biases = [{taps: code.read(cursor.weights) for taps in self._bias_taps} for _ in range(self.channels)]
        sums = [bias[() if self.planar else taps] for bias in biases for taps in tile.taps]
        rows = itertools.count()

        def step(sums: list[Value], in_place: bool) -> list[Value]:
            row = cursor.row(next(rows), is_used=bool(tile.products))
            return self._add_row(code, tile, row, cursor.weights, sums, in_place)

        sums = unrolling.run(code, sums, step, (cursor.table, table_end))
        cursor.rewind(self.window.size[0])
        code.advance(cursor.weights, -self._weight_bytes * self.window.size[0] % 4)
        for channel in range(self.channels):
            values = self.epilogue.requantize(code, sums[channel * pixels : (channel + 1) * pixels], cursor.weights)
            for pixel, value in enumerate(values):
                self.epilogue.store(code, value, cursor.out, pixel * self.strides[0] + channel * self.strides[1])

    def _add_row(
        self, code: Schedule, tile: Tile, row: Operand, weights: str, sums: list[Value], in_place: bool
    ) -> list[Value]:
        words = {word: code.read(weights, 1 if self.packed else 4) for word in self._words}
        sums, multiplier = list(sums), self.shape[1] // self.data_shape[1]
        for channel in range(self.channels):
            inputs: dict[tuple[int, ...], Value] = {}
            needed = [tuple((channel, tap) for tap in product.taps) for product in tile.products]
            for product, wanted in zip(tile.products, needed, strict=True):
                if (key := product.columns) not in inputs:
                    inputs[key] = self._fetch(code, row, channel // multiplier, tile, key)
                if len(wanted) == 2:
                    mnemonic, word = "smlad", wanted
                else:
                    word = next(word for word in (*(w for w in needed if len(w) == 2), *words) if wanted[0] in word)
                    mnemonic = f"smla{'bt'[product.half]}{'bt'[word.index(wanted[0])]}"
                at = channel * len(tile.taps) + product.pixel
                sums[at] = code(mnemonic, inputs[key], words[word], sums[at], into=sums[at] if in_place else None)
        return sums

    def _fetch(self, code: Schedule, row: Operand, channel: int, tile: Tile, columns: tuple[int, ...]) -> Value:
        pixel_stride, channel_stride = self.data_strides
        offsets = [(column - tile.lead) * pixel_stride + channel * channel_stride for column in columns]
        if self.planar:
            return code.load(row, offsets[0])
        values = [code.load(row, offset, "ldrsb") for offset in offsets]
        return code("pkhbt", *values, "lsl #16") if len(values) == 2 else values[0]


@dataclass
class _Cursor:
    """The pointers of a row's routine. Those into the input are at the tile's first load, which can then move them."""

    code: Schedule
    table: str
    weights: str
    out: str
    moving: list[str]
    indexed: bool

    def row(self, index: int, is_used: bool) -> Operand:
        if not self.indexed:
            return self.moving[index]
        start = self.code.read(self.table)
        return self.code("add", start, self.moving[0]) if is_used else start

    def rewind(self, rows: int) -> None:
        if self.indexed:
            self.code.advance(self.table, -4 * rows)

    def move(self, in_input: int, in_output: int) -> None:
        for pointer in self.moving:
            self.code.advance(pointer, in_input)
        self.code.advance(self.out, in_output)
