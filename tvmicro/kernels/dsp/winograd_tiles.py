"""The assembly for two neighbouring Winograd tiles.

Scratch holds the columns of both tiles, each as rows of int16 channels, and after them the products for four channels.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.assembly import Assembly
from tvmicro.kernels.dsp.arithmetic import Arithmetic
from tvmicro.kernels.dsp.common import Routine, Unrolling, halves, largest_divisor, stream
from tvmicro.kernels.dsp.epilogue import Epilogue
from tvmicro.kernels.dsp.lowering import Value
from tvmicro.kernels.dsp.schedule import Schedule
from tvmicro.kernels.dsp.transforms import TRANSFORMS, Transform
from tvmicro.targets import Target

TILES, WIDTH = 2, 4  # tiles and output channels that are summed together
_PRODUCTS = 4 * TILES * WIDTH  # bytes, for one position of a tile
_HELD_IN_REGISTERS = 8


@dataclass(frozen=True)
class WinogradTiles:
    rows: int
    columns: int
    depth: int
    channels: int
    strides: tuple[int, int]  # of the output: pixels, channels
    unroll: int
    epilogue: Epilogue
    dual_issue: bool

    @property
    def _positions(self) -> int:
        return (self.rows + 2) * (self.columns + 2)

    @property
    def _tile_size(self) -> int:
        return 2 * self.depth * self._positions

    @property
    def scratch(self) -> int:
        return TILES * self._tile_size + _PRODUCTS * self._positions

    @property
    def stream_size(self) -> int:
        return self.channels * (self._tile_size + 4 + 4 * self.epilogue.words)

    @property
    def scale(self) -> tuple[int, int]:
        """Sums come out times 2^bits × odd. Modulo 2^32 an odd factor has an inverse, so only the bits cost range."""
        scale = TRANSFORMS[self.rows].scale * TRANSFORMS[self.columns].scale
        bits = (scale & -scale).bit_length() - 1
        return bits, scale >> bits

    def pack(self, numbers: Arithmetic, order: Array, zero_point: int) -> Array:
        filters, bits = numbers.filters[..., order].astype(np.int64), self.scale[0]
        down, across = (np.array(TRANSFORMS[size].filters) for size in (self.rows, self.columns))
        spread = np.einsum("iy,jx,gcyxk->gjikc", down, across, filters.reshape(-1, WIDTH, 3, 3, self.depth))
        biases = (numbers.biases - zero_point * filters.sum(axis=(1, 2, 3))) << bits
        constants = np.column_stack([biases, numbers.constants(bits)]).reshape(len(spread), -1)
        return stream(halves(spread[..., ::2, :], spread[..., 1::2, :]), constants)

    @lru_cache(maxsize=256)  # noqa: B019
    def transform_routine(self, target: Target) -> Routine:
        """Turns the widened columns, in place, into both tiles' transformed inputs."""
        asm = Assembly(target, "KERNEL_transform", ["int16_t *columns"])
        code, (place,) = Schedule(asm, self.dual_issue), asm.arguments
        row, column = 2 * self.depth, 2 * self.depth * (self.rows + 2)

        def sweep(transform: Transform, size: int, stride: int, shift: int) -> None:
            """Transform `size` bytes of words with those at multiples of `stride`, moving them on by `shift`."""
            points, words = len(transform.filters), size // 4
            together = largest_divisor(words, 2 * self.unroll // points)
            with code.repeat(words // together):
                for _ in range(together):
                    results = transform.inputs(code, [code.load(place, at * stride) for at in range(points)])
                    for at, value in enumerate(results):
                        code.store(value, place, at * stride + shift)
                    code.advance(place, 4)

        shared = TILES * self.columns + 2
        with code.repeat(shared):
            sweep(TRANSFORMS[self.rows], row, row, 0)
            code.advance(place, column - row)
        # The second tile goes first, as it moves out of the way of the two columns that they share.
        code.advance(place, (self.columns - shared) * column)
        sweep(TRANSFORMS[self.columns], column, column, 2 * column)
        code.advance(place, -(self.columns + 1) * column)
        sweep(TRANSFORMS[self.columns], column, column, 0)
        return Routine.of(code)

    @lru_cache(maxsize=256)  # noqa: B019
    def multiply_routine(self, target: Target) -> Routine:
        """From transformed inputs to stored outputs. `out` has a pointer for each row."""
        asm = Assembly(target, "KERNEL_multiply", ["int16_t *inputs", "const int32_t *weights", "uint8_t *const *out"])
        code, (place, weights, table) = Schedule(asm, self.dual_issue), asm.arguments
        rows = [code.spill(code.load(table, 4 * row)) for row in range(self.rows)]
        products = code.spill(code.add(place, TILES * self._tile_size))
        inputs_end = code.spill(code.add(place, self._tile_size))
        offset = code.spill(code.constant(0))
        code.flush()
        asm.release(table)
        with code.repeat(self.channels // WIDTH):
            self._multiply(code, place, weights, products, inputs_end)
            code.advance(place, (TILES - 1) * self._tile_size)
            code.flush()
            with asm.borrow(1) as (out,):
                asm(f"ldr {out}, [sp, #{offset}]")
                code.store(place, "sp", products)
                self._finish(code, place, weights, rows, out)
                code.store(out, "sp", offset)
                code.advance(place, -_PRODUCTS - TILES * self._tile_size)
                code.flush()
        return Routine.of(code)

    def _multiply(self, code: Schedule, place: str, weights: str, products: int, inputs_end: int) -> None:
        steps = self.depth // 2
        unrolling = Unrolling.of(steps, self.unroll)
        together = 1 if unrolling.trips else largest_divisor(self._positions, self.unroll // steps)

        def step(sums: list[Value], in_place: bool) -> list[Value]:
            words = [code.load(place, tile * self._tile_size) for tile in range(TILES)]
            code.advance(place, 4)
            pairs = [(word, weight) for weight in [code.read(weights) for _ in range(WIDTH)] for word in words]
            if not sums:
                return [code("smuad", *pair) for pair in pairs]
            return [
                code("smlad", *pair, old, into=old if in_place else None) for pair, old in zip(pairs, sums, strict=True)
            ]

        with code.until(place, inputs_end, self._positions // together):
            for position in range(together):
                position_end = code.spill(code.add(place, 4 * steps)) if unrolling.trips else 0
                sums = unrolling.run(code, [], step, (place, position_end))
                to = code.load("sp", products)
                for at, value in enumerate(sums):
                    code.store(value, to, position * _PRODUCTS + 4 * at)
            code.advance(to, together * _PRODUCTS)
            code.store(to, "sp", products)

    def _finish(self, code: Schedule, place: str, weights: str, rows: list[int], out: str) -> None:
        """Go through the products, which lie by channel and then by tile. `out` is the offset into each output row."""
        together = TILES if self._positions <= self.unroll else 1
        with code.repeat(WIDTH):
            with code.repeat(TILES // together):
                for tile in range(together):
                    self._finish_tile(code, place, weights, rows, out, tile * self.columns * self.strides[0])
                    code.advance(place, 4)
                code.advance(out, together * self.columns * self.strides[0])
            code.advance(out, self.strides[1] - TILES * self.columns * self.strides[0])
            code.advance(weights, 4 + 4 * self.epilogue.words)

    def _finish_tile(self, code: Schedule, place: str, weights: str, rows: list[int], out: str, offset: int) -> None:
        (bits, odd), height, width = self.scale, self.rows + 2, self.columns + 2
        spills = self.rows * width > _HELD_IN_REGISTERS
        columns = []
        for column in range(width):
            offsets = [_PRODUCTS * (column * height + row) for row in range(height)]
            columns.append(TRANSFORMS[self.rows].outputs(code, [code.load(place, at) for at in offsets]))
            for value, at in zip(columns[-1] if spills else [], offsets, strict=False):
                code.store(value, place, at)
        if spills:
            code.flush()
            columns = [[code.load(place, _PRODUCTS * (x * height + y)) for y in range(self.rows)] for x in range(width)]
        inverse = code.constant(pow(odd, -1, 2**32)) if odd > 1 else None
        bias = code.load(weights)
        # Bottom first: rows beyond the call's last share its pointer, and are overwritten.
        for row in reversed(range(self.rows)):
            products = [column[row] for column in columns]
            if not inverse:
                products[1] = code("add", products[1], bias)
            sums = TRANSFORMS[self.columns].outputs(code, products)
            if inverse:
                sums = [code("mla", value, inverse, bias) for value in sums]
            code.advance(weights, 4)
            values = self.epilogue.requantize(code, sums, weights, bits)
            code.advance(weights, -4 - 4 * self.epilogue.words)
            to = code("add", code.load("sp", rows[row]), out)
            for column, value in enumerate(values):
                self.epilogue.store(code, value, to, offset + column * self.strides[0])
