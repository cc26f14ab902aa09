"""The assembly of a Winograd convolution, for cores that multiply one pair of words at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.base import PADDING_ROW
from tvmicro.kernels.scalar.epilogue import Epilogue
from tvmicro.kernels.scalar.idioms import Scalar
from tvmicro.kernels.scalar.layer import ScalarLayer
from tvmicro.kernels.scalar.pooling import store_pixel
from tvmicro.kernels.scalar.tiling import split, tiles
from tvmicro.kernels.stream import WORD, Field, Run, Stream, as_words, word_order
from tvmicro.kernels.transforms import Program
from tvmicro.kernels.winograd import ROUTINES, Tiles
from tvmicro.machine.expr import Expr, condition, maximum, minimum
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Holder, Register
from tvmicro.machine.source import Source
from tvmicro.targets import Target

_SIGN_BITS, _EVEN_BYTES, _HALF_SIGN = 0x80808080, 0x00FF00FF, 0x8000
_PRODUCTS_IN_A_TRIP = 64
_WORDS_IN_A_TRIP = 4
_SHORT_LINE = 3


@dataclass(frozen=True)
class _Grids:
    """Some grids to transform, one after another: first each line with one program, then across them with the other."""

    count: int
    programs: tuple[Program, Program]
    steps: tuple[int, int, int]  # bytes to a line's next element, to the next line and to the next grid
    stride: int  # bytes between results. Those of the next grid start a word further, or `apart` words.
    apart: int = 1
    of_bytes: bool = False
    constant: int = 0
    finish: Callable[[Scalar, Holder, Holder], Holder] | None = None  # of a result, with the constant


@dataclass(frozen=True)
class ScalarTiles(Tiles):
    """Inputs are made unsigned. Their transform is linear, so it takes two channels at once as low + high × 2^16."""

    layer: ScalarLayer

    @property
    def filter_words(self) -> int:
        return self.positions * self.depth * self.channels

    @cached_property
    def epilogue(self) -> Epilogue:
        return self.layer.epilogue(128 * self.layer.numbers.matrix.sum(axis=1, dtype=np.int64))

    @property
    def finish_parameters(self) -> Sequence[str]:
        return ["const int32_t *header"] if len(self.epilogue.header) else []

    def stream(self) -> Stream:
        groups, epilogue = self.layer.channels // self.channels, self.epilogue

        def filters() -> Array:
            grouped = self.layer.numbers.filters[..., word_order(self.depth)].reshape(groups, self.channels, 9, -1)
            return as_words(grouped.transpose(0, 3, 1, 2).reshape(groups, -1))

        constants = Field(self.channels * epilogue.row_size // WORD, lambda: epilogue.rows)
        weights = Field(9 * self.depth * self.channels // WORD, filters)
        return Stream(Run(groups, filters=weights, constants=constants))

    @lru_cache(maxsize=1024)  # noqa: B019
    def routine(self, name: str, target: Target) -> Function:
        writers = {"inputs": self._inputs, "filters": self._filters, "multiply": self._multiply, "finish": self._finish}
        return writers[name]()

    def gather(self, code: Source, rows: Expr, first: Expr, padding: Expr, grids: Expr, at_edges: float) -> None:
        """A grid for each pair of channels. `at_edges` is the share of a tile's rows that have some padding."""
        width, pack = self.across.points, _packer(self.layer, self.positions, self.across.points)
        start, stop = code.let("start", maximum(0 - first, 0)), code.let("stop", self.layer.data.shape[2] - first)
        with code.each("i", self.down.points) as i:
            is_beside = condition("||", start > 0, stop < width)
            with code.when(condition("||", rows[i].equals(PADDING_ROW), is_beside), at_edges):
                code.call(pack, padding, grids + i * width, width)
            inside = code.let("inside", minimum(stop, width) - start)
            with code.when(condition("&&", rows[i].differs(PADDING_ROW), inside > 0), 1):
                pixels = code.arguments[0] + rows[i] + (first + start) * self.depth
                code.call(pack, pixels.cast("const int8_t *"), grids + i * width + start, inside)

    def _transformer(self, name: str, parameters: Sequence[str], purpose: str, grids: _Grids) -> Function:
        return _transformer(self.layer.idioms, self.layer.target, name, tuple(parameters), purpose, grids)

    def _inputs(self) -> Function:
        width, programs = self.across.points, (self.down.inputs, self.across.inputs)
        steps, stride = (WORD * width, WORD, WORD * self.positions), 2 * self.depth * self.tiles
        grids = _Grids(self.depth // 2, programs, steps, stride, self.tiles, constant=_HALF_SIGN, finish=_as_halves)
        return self._transformer("inputs", ["const int32_t *grids", "int32_t *to"], "Transforms one tile.", grids)

    def _filters(self) -> Function:
        count, programs = self.depth * self.channels, (self.down.filters, self.across.filters)
        grids = _Grids(count, programs, (3, 1, 9), WORD * count, of_bytes=True)
        return self._transformer("filters", *ROUTINES["filters"], grids)

    def _multiply(self) -> Function:
        code, count = self.layer.routine("multiply", *ROUTINES["multiply"]), self.tiles * self.channels
        (inputs, filters, products), step = code.arguments, WORD * self.tiles
        with code.across(products, self.positions, WORD * count), code.sums(count) as sums:
            with code.parked(products):
                each_tile = split(sums, self.channels)
                code.once(_add_pairs, inputs, filters, each_tile, 1, True)
                for _, trips, pairs in tiles(self.depth // 2 - 1, max(_PRODUCTS_IN_A_TRIP // count // 2, 1)):
                    with code.across(inputs, trips, pairs * step):
                        code.once(_add_pairs, inputs, filters, each_tile, pairs, False)
            for total in sums:
                with code.editing(total) as value:
                    code.store_words(products, [value])
        return code.finish()

    def _results(self) -> Function:
        (bits, odd), apart, width = self.scale, WORD * self.tiles * self.channels, self.across.points
        programs, steps = (self.across.results, self.down.results), (apart, apart * width, WORD)
        inverse, unscaling = pow(odd, -1, 2**32), _Unscaling(bits, odd > 1)
        grids = _Grids(self.channels, programs, steps, WORD * self.channels, constant=inverse, finish=unscaling)
        purpose = "Transforms one tile's products back, to sums by column, row and channel."
        return self._transformer("results", ["const int32_t *products", "int32_t *sums"], purpose, grids)

    def _finish(self) -> Function:
        (parameters, purpose), rows = ROUTINES["finish"], self.stored_rows
        code = Source("KERNEL_finish", [*parameters, *self.finish_parameters], purpose)
        products, constants, out, count, *header = code.arguments
        sums = code.array("sums", "int32_t", self.down.outputs * self.across.outputs * self.channels)
        with code.each("tile", count, trips=self.tiles, rereads=True) as tile:
            code.call(self._results(), products + tile * self.channels, sums)
            # Bottom first: rows beyond the call's last share its place, and are overwritten.
            with code.each("up", rows, rereads=True) as up:
                row = code.let("row", rows - 1 - up)
                place, first = out[tile * rows + row], sums + row * (self.pool[0] * self.channels)
                code.call(replace(self, tiles=1)._requantizer(), first, place, constants, *header)
                code.set(place, place + self.channels)
        return code.finish()

    @lru_cache(maxsize=1024)  # noqa: B019
    def _requantizer(self) -> Function:
        parameters = ["const int32_t *sums", "uint8_t *out", "const int32_t *weights"]
        code = self.layer.routine("store", [*parameters, *self.finish_parameters], "One row of a tile.")
        (sums, out, table, *headers), (down, across) = code.arguments, self.pool
        for header in headers:
            self.epilogue.begin(code, header)
            code.flush()
            code.release(header)
        row, column = WORD * self.channels, WORD * self.channels * self.down.outputs
        block = [x * column + y * row for x in range(across) for y in range(down)]
        with code.across(out, self.across.outputs // across, self.layer.channels, rereads=True):
            store_pixel(code, self.epilogue, self.channels, block)
            code.advance(table, -self.channels * self.epilogue.row_size)
            code.advance(sums, across * column)
            code.advance(out, self.layer.channels)
        return code.finish()


def _as_halves(code: Scalar, both: Holder, sign: Holder) -> Holder:
    """Two int16, once the high one has back what a negative low one borrowed."""
    code.flip(halves := code(code.spelling.add, both, sign), sign)
    return halves


@dataclass(frozen=True)
class _Unscaling:
    bits: int
    multiplies: bool

    def __call__(self, code: Scalar, scaled: Holder, inverse: Holder) -> Holder:
        if self.multiplies:
            code.multiply(scaled, inverse)
        return code(code.signed_shift, scaled, self.bits)


def _stepper(code: Scalar, pointer: Register, stride: int, stores: int) -> Callable[[Holder], None]:
    """Stores a word and moves on. Where offsets do not reach so far, the stride is in a register."""
    far = code.take(code.sum_bank) if stride * (stores - 1) >= code.reach(WORD) else None
    if far:
        code.copy(far, code.constant(stride))

    def store(value: Holder) -> None:
        code.store(value, pointer)
        if far:
            code.do("add", pointer, pointer, far)
        else:
            code.advance(pointer, stride)

    return store


@lru_cache(maxsize=1024)
def _packer(layer: ScalarLayer, positions: int, count: int) -> Function:
    """It is priced for a `count` of this much."""
    parameters = ["const int8_t *pixels", "int32_t *grids", "int32_t count"]
    code, words = layer.routine("pack", parameters, "Spreads pixels over the grids."), layer.data.shape[3] // WORD
    pixels, grids, left = code.arguments
    counter = code.spill(left)
    code.release(left)
    code.flush()
    store = _stepper(code, grids, WORD * positions, 2 * _WORDS_IN_A_TRIP)
    signs, mask = code.take(), code.take()
    code.move(signs, _SIGN_BITS)
    code.move(mask, _EVEN_BYTES)
    with code.count_down(counter, count):
        for _, trips, size in tiles(words, _WORDS_IN_A_TRIP):
            with code.across(pixels, trips, WORD * size):
                for _ in range(size):
                    code.flip(word := code.read(pixels), signs)
                    for pair in word, code.extract(word, 8, 24):
                        code.mask(pair, mask)
                        store(pair)
        code.advance(grids, WORD - 2 * words * WORD * positions)
    return code.finish()


@lru_cache(maxsize=1024)
def _transformer(
    idioms: type[Scalar], target: Target, name: str, parameters: tuple[str, ...], purpose: str, grids: _Grids
) -> Function:
    code = idioms(target, f"KERNEL_{name}", parameters, purpose)
    (source, to), (element, line, grid), (first, second) = code.arguments, grids.steps, grids.programs
    length, lines, rows, columns = len(first.operands), len(second.operands), len(first.results), len(second.results)
    constant, between = code.spill(code.constant(grids.constant)), code.reserve(WORD * lines * rows)
    store, load = _stepper(code, to, grids.stride, columns), code.load_byte if grids.of_bytes else code.load
    with code.repeat(grids.count):
        with code.parked(to), code.temporaries(1) as (at,):
            code.add(between.base, between.offset, into=at)
            for _ in _each(code, at, lines, WORD, length):
                operands = [load(source, element * place) for place in range(length)]
                for row, result in enumerate(code.spelling.run(code, first, operands)):
                    code.store(result, at, WORD * lines * row)
                code.advance(source, line)
                code.advance(at, WORD)
        code.advance(source, grid - line * lines)
        with code.parked(source), code.temporaries(1) as (at,):
            code.add(between.base, between.offset, into=at)
            for _ in _each(code, at, rows, WORD * lines, lines):
                operands, needed = [code.read(at) for _ in range(lines)], code.fetch(constant)
                for result in code.spelling.run(code, second, operands):
                    store(grids.finish(code, result, needed) if grids.finish else result)
        code.advance(to, WORD * grids.apart - rows * columns * grids.stride)
    return code.finish()


def _each(code: Scalar, pointer: Register, lines: int, step: int, length: int) -> Iterator[None]:
    """A loop over lines. Short ones go several to a trip."""
    together = math.gcd(lines, _SHORT_LINE) if length <= _SHORT_LINE else 1
    with code.across(pointer, lines // together, together * step):
        yield from [None] * together


def _add_pairs(
    code: Scalar, inputs: Register, filters: Register, sums: tuple[Sequence[Register], ...], pairs: int, starts: bool
) -> None:
    """The products of the next pairs of input channels. `sums` has each tile's output channels."""
    with code.words(filters, 2 * pairs * len(sums[0]), room=1 + len(sums)) as words:
        for pair in range(pairs):
            halves = [code.halves(inputs, WORD * (pair * len(sums) + tile)) for tile in range(len(sums))]
            for half, factors in enumerate(zip(*halves, strict=True)):
                for column, word in zip(zip(*sums, strict=True), words, strict=False):
                    for total, factor in zip(column, factors, strict=True):
                        code.multiply_add(total, word, factor, first=starts and not pair + half)
    code.advance(inputs, WORD * pairs * len(sums))
