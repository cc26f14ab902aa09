"""The assembly of a Winograd convolution. Transformed filters lie by pairs of input channels."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from tvmicro.graph import Array
from tvmicro.graph.attributes import NO_POOL
from tvmicro.kernels.dsp.arithmetic import Arithmetic
from tvmicro.kernels.dsp.common import Unrolling, largest_divisor
from tvmicro.kernels.dsp.epilogue import Epilogue, largest
from tvmicro.kernels.stream import Field, Run, Stream, as_words, halves
from tvmicro.kernels.transforms import THUMB2, Program, Spelling
from tvmicro.kernels.winograd import ROUTINES, Tiles
from tvmicro.machine.assembly import WORD, Assembly
from tvmicro.machine.ir import Function
from tvmicro.machine.isa.arm import LOW
from tvmicro.machine.operands import Address, Holder, Region, Register, Shift
from tvmicro.targets import Target

SUMS = 8  # tiles × output channels in the core
_HELD_IN_REGISTERS = 8
_TRANSFORM_REGISTERS = 9
_SPILLED_BITS = 0x00030003  # what a shift by two moves across the middle of a word
_REACH = 4096  # of an offset
_ANY_EPILOGUE = Epilogue("twice", 0, 0, 0)
_INPUTS = ["void *columns", "int32_t *to"], "Transforms one tile's widened columns, which are overwritten."

_Places = Sequence[tuple[Register, int]]  # pointers and offsets


def _shifted_halves(code: Assembly, pair: Holder, bits: int) -> Holder:
    """By one bit or two."""
    return (
        code("sadd16", pair, pair) if bits == 1 else code("and", code.constant(~_SPILLED_BITS), pair, Shift("lsl", 2))
    )


_HALVES = Spelling("sadd16", "ssub16", _shifted_halves)


def _repeat(code: Assembly, trips: int) -> AbstractContextManager[None]:
    """The count gets a register if a transform leaves one."""
    return code.repeat(trips, counter=code.isa.general if code.free() > _TRANSFORM_REGISTERS else None)


@dataclass(frozen=True)
class DspTiles(Tiles):
    stored: bool  # flash holds the filters transformed; otherwise they are transformed in scratch
    strides: tuple[int, int]  # of the output: pixels, channels
    unroll: int
    epilogue: Epilogue

    @property
    def filter_words(self) -> int:
        return 0 if self.stored else self.channels * self.tile_words

    @property
    def finish_parameters(self) -> Sequence[str]:
        return self.epilogue.parameters

    @property
    def _tap_words(self) -> int:
        """Of weights that are not transformed, for a pair of input channels."""
        return self.channels * self.down.taps * self.across.taps // 2

    @property
    def _constant_words(self) -> int:
        return self.channels * (1 + self.epilogue.words)

    def stream(self, numbers: Arithmetic, arranged: Callable[[], Array]) -> Stream:
        """`arranged` gives each channel's filter by tap down, tap across and place in the depth."""
        layer, bits, taps = numbers.layer, self.scale[0], (self.down.taps, self.across.taps)

        def filters() -> Array:
            grouped = arranged().astype(np.int64).reshape(-1, self.channels, *taps, self.depth)
            if self.stored:
                spread = np.einsum("iy,jx,gcyxk->gijkc", self.down.matrix, self.across.matrix, grouped, optimize=True)
                return halves(spread[..., ::2, :], spread[..., 1::2, :])
            pairs = grouped.reshape(len(grouped), -1, self.depth // 2, 2).transpose(0, 2, 1, 3)
            return as_words(pairs.reshape(len(grouped), -1, 2, 2).transpose(0, 1, 3, 2).reshape(len(grouped), -1))

        def constants() -> Array:
            return np.column_stack([layer.folded_bias() << bits, numbers.constants(bits)])

        words = self.channels * self.tile_words if self.stored else self._tap_words * self.depth // 2
        fields = {"filters": Field(words, filters), "constants": Field(self._constant_words, constants)}
        return Stream(Run(layer.channels // self.channels, **fields))

    def routine(self, name: str, target: Target) -> Function:
        """Only `finish` knows of the output, and it knows nothing of the depth."""
        inner = replace(self, pool=NO_POOL, strides=(0, 0), epilogue=_ANY_EPILOGUE)
        return (replace(self, depth=0) if name == "finish" else inner)._routine(name, target)

    @lru_cache(maxsize=1024)  # noqa: B019
    def _routine(self, name: str, target: Target) -> Function:
        parameters, purpose = ROUTINES.get(name, _INPUTS)
        code = Assembly(target, f"KERNEL_{name}", parameters + self.epilogue.parameters, purpose)
        writers = {"inputs": self._inputs, "filters": self._filters, "multiply": self._multiply, "finish": self._finish}
        writers[name](code)
        return code.finish()

    def _sweep(self, code: Assembly, program: Program, words: int, source: _Places, to: _Places, step: int = 4) -> None:
        """Run a program on each of some words. `to` moves by `step` a word. Results that are operands stay put."""
        together = largest_divisor(words, 2 * self.unroll // max(len(source), 4))
        with _repeat(code, words // together):
            for _ in range(together):
                operands = [code.load(*place) for place in source]
                for value, place in zip(list(_HALVES.run(code, program, operands)), to, strict=True):
                    if value not in operands:
                        code.store(value, *place)
                for pointer, distance in ({p: 4 for p, _ in source} | {p: step for p, _ in to}).items():
                    code.advance(pointer, distance)

    def _inputs(self, code: Assembly) -> None:
        (columns, to), height, width = code.arguments, self.down.points, self.across.points
        row, words = 2 * self.depth, self.depth // 2
        if height > 1:
            down = [(columns, at * row) for at in range(height)]
            with code.repeat(width):
                self._sweep(code, self.down.inputs, words, down, down)
                code.advance(columns, (height - 1) * row)
            code.advance(columns, -width * height * row)
        across = [(columns, at * height * row) for at in range(width)]
        positions = [(to, at * self.tiles * row) for at in range(width)]
        with code.repeat(height):
            self._sweep(code, self.across.inputs, words, across, positions, 4 * self.tiles)
            code.advance(to, positions[-1][1])

    def _filters(self, code: Assembly) -> None:
        """A filter's first and last rows are final once they are transformed across. The middle one waits between."""
        weights, to = code.arguments
        position = 2 * self.depth * self.channels
        row = self.across.points * position
        # Offsets have a limited reach, so far rows get pointers of their own.
        shared = max((_REACH) // row, 1)
        pointers = [to, *(code.take(LOW) for _ in range((self.down.points - 1) // shared))]
        for index, pointer in enumerate(pointers[1:], 1):
            code.add(to, index * shared * row, into=pointer)
        rows = [(pointers[at // shared], at % shared * row) for at in range(self.down.points)]
        taps = [*rows[: self.down.taps - 1], rows[-1]]
        moving = dict(taps)
        with _repeat(code, self.depth // 2):
            words = [code.read(weights) for _ in range(self._tap_words)]
            pairs = (code("sxtb16", word, *rotation) for word in words for rotation in ([], [Shift("ror", 8)]))
            for _ in range(self.channels):
                for pointer, offset in taps:
                    results = _HALVES.run(code, self.across.filters, [next(pairs) for _ in range(self.across.taps)])
                    for column, value in enumerate(list(results)):
                        code.store(value, pointer, offset + column * position)
                for pointer in moving:
                    code.advance(pointer, 4)
        if len(rows) > 1:
            for pointer in moving:
                code.advance(pointer, -position)
            self._sweep(code, self.down.filters, row // 4, taps, rows)

    def _multiply(self, code: Assembly) -> None:
        inputs, filters, start = code.arguments
        code.trail(inputs, WORD)
        code.trail(filters, WORD)
        products, inputs_end = code.spill(start), code.spill(code.add(inputs, 4 * self.tiles * self.tile_words))
        code.release(start)
        code.points(filters, Region.WEIGHTS if self.stored else Region.ARENA)
        code.flush()
        steps = self.depth // 2
        unrolling = Unrolling.of(steps, self.unroll)
        together = 1 if unrolling.trips else largest_divisor(self.positions, self.unroll // steps)

        def step(sums: list[Holder], in_place: bool) -> list[Holder]:
            words, weights = (
                [code.read(inputs) for _ in range(self.tiles)],
                [code.read(filters) for _ in range(self.channels)],
            )
            pairs = [(word, weight) for word in words for weight in weights]
            # Two operands stay in registers while the other four pass.
            order = sorted(range(SUMS), key=lambda at: at % self.channels if self.channels > self.tiles else at)
            results = {
                at: code("smlad", *pairs[at], sums[at], into=sums[at] if in_place else None)
                if sums
                else code("smuad", *pairs[at])
                for at in order
            }
            return [results[at] for at in range(SUMS)]

        with code.until(inputs, inputs_end, self.positions // together):
            for position in range(together):
                position_end = code.spill(code.add(inputs, 4 * self.tiles * steps)) if unrolling.trips else None
                sums = unrolling.run(code, [], step, inputs, position_end)
                to = code.fetch(products)
                for at, value in enumerate(sums):
                    code.store(value, to, 4 * (position * SUMS + at))
            code.advance(to, 4 * SUMS * together)
            code.spill(to, products)

    def _finish(self, code: Assembly) -> None:
        products, constants, out, tiles = code.arguments
        counter = code.spill(tiles)
        entries = code.spill(code.fetch(code.stacked_argument(4))) if self.epilogue.looked_up else None
        code.release(tiles)
        code.points(constants, Region.WEIGHTS)
        with code.count_down(counter, self.tiles, rereads=True):
            with code.repeat(self.channels):
                self._finish_channel(code, products, constants, out, entries)
                code.advance(products, 4)
                code.advance(constants, 4 + 4 * self.epilogue.words)
            code.advance(constants, -4 * self._constant_words)
            code.advance(out, 4 * self.stored_rows)

    def _finish_channel(
        self, code: Assembly, products: Register, constants: Register, out: Register, entries: Address | None
    ) -> None:
        (bits, odd), height, width = self.scale, self.down.points, self.across.points
        places = [[WORD * SUMS * (row * width + column) for row in range(height)] for column in range(width)]

        def down(offsets: list[int]) -> list[Holder]:
            return list(THUMB2.run(code, self.down.results, [code.load(products, offset) for offset in offsets]))

        if self.down.outputs * width <= _HELD_IN_REGISTERS:
            columns = list(map(down, places))
        else:
            is_short = self.epilogue.method == "fitted" and not entries  # a longer epilogue fills a small cache
            together = width if self.unroll > 2 * width or width == 4 else 2 if is_short else 1
            with _repeat(code, width // together):
                for offsets in places[:together]:
                    for value, offset in zip(down(offsets), offsets, strict=False):
                        code.store(value, products, offset)
                code.advance(products, WORD * SUMS * together)
            code.advance(products, -WORD * SUMS * width)
            code.flush()
            columns = [[code.load(products, offset) for offset in offsets] for offsets in places]
        bias, table = code.read(constants), entries and code.fetch(entries)

        def across(row: int) -> list[Holder]:
            values = [column[row] for column in columns]
            if odd == 1:  # of four products, the second counts once in every result
                values[1] = code("add", values[1], bias)
            sums = list(THUMB2.run(code, self.across.results, values))
            if odd > 1:
                sums = [code("mla", value, code.constant(pow(odd, -1, 2**32)), bias) for value in sums]
            return [largest(code, sums[at : at + self.pool[1]]) for at in range(0, len(sums), self.pool[1])]

        # Bottom first: rows beyond the call's last share its pointer, and are overwritten.
        for row in reversed(range(self.stored_rows)):
            block = [across(row * self.pool[0] + line) for line in range(self.pool[0])]
            sums, to = [largest(code, column) for column in zip(*block, strict=True)], code.load(out, 4 * row)
            results = self.epilogue.requantize(code, sums, constants, bits)
            for column, result in enumerate(self.epilogue.look_up(code, results, table)):
                self.epilogue.store(code, result, to, column * self.strides[0])
            code.advance(to, self.strides[1])
            code.store(to, out, 4 * row)
            code.advance(constants, -4 * self.epilogue.words)
        code.advance(constants, -4)
