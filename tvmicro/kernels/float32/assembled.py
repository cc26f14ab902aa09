"""The matrix product in assembly, for one tile at a time: on the scalar FPU, and on Helium."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from tvmicro.graph import ops
from tvmicro.kernels.float32.common import FLOAT, Floats, clamp_steps, real
from tvmicro.kernels.float32.product import PARAMETERS, Product, Shape, Tile, unrolls
from tvmicro.machine.assembly import Assembly
from tvmicro.machine.expr import Expr, Term, minimum, select
from tvmicro.machine.ir import Fallback, Function
from tvmicro.machine.isa.arm import LOW_FIRST, SINGLE, VECTOR
from tvmicro.machine.isa.fpu import HAS_FPU, bits_of
from tvmicro.machine.isa.mve import HAS_FLOATS, PREDICATED
from tvmicro.machine.operands import Address, Bank, Holder, Mode, Register, Shift, listed
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target

_PARAMETERS = (*PARAMETERS, "int32_t offset")
_PURPOSE = "One tile of pixels. `from` has a pointer for each run and pixel. Results start `offset` bytes into `to`."
_MAX_LOOP = 280  # instructions
_AROUND_LOOP = 500  # bytes of code that share the cache with it

Sums = list[list[Register]]
"""The registers of each pixel."""


@dataclass(frozen=True)
class Assembled(Product):
    available: ClassVar[str]  # the preprocessor's test: one core may be built with or without its FPU
    bank: ClassVar[Bank]

    @classmethod
    @abstractmethod
    def _sizes(cls, shape: Shape, pixels: int) -> Iterator[tuple[Tile, int]]:
        """Each tile that the registers hold, not unrolled, with the instructions in one of its steps."""

    @abstractmethod
    def _start(self, code: Assembly, sums: Sums, weights: Register) -> None:
        """From the bias."""

    @abstractmethod
    def _step(self, code: Assembly, sums: Sums, sources: list[Register], weights: Register, fresh: bool) -> None:
        """Add the next product to each sum, and move the pointers past it."""

    @abstractmethod
    def _store(self, code: Assembly, sums: Sums, targets: Iterator[Holder], channels: int) -> None: ...

    @classmethod
    def _whole_sizes(cls, shape: Shape, pixels: int) -> Iterator[tuple[Tile, int]]:
        return (size for size in cls._sizes(shape, pixels) if size[0].pixels % shape.pool == 0)

    @classmethod
    def tiles(cls, shape: Shape, pixels: int, target: Target) -> Iterator[Tile]:
        for tile, length in cls._whole_sizes(shape, pixels):
            fitting = (unroll for unroll in unrolls(shape.depth, (1, 2, 4, 5, 8, 16)) if unroll * length <= _MAX_LOOP)
            yield from (tile._replace(unroll=unroll) for unroll in fitting)

    @classmethod
    def favourites(cls, shape: Shape, pixels: int, target: Target) -> Iterator[Tile]:
        def work(size: tuple[Tile, int]) -> float:
            tile, length = size
            return -(-pixels // tile.pixels) * -(-shape.outputs // tile.channels) * length

        ranked = sorted(cls._whole_sizes(shape, pixels), key=work)
        # Even tiles suit the most widths of image and counts of channels.
        even = [size for size in ranked if size[0].pixels % 2 == 0 == shape.outputs % size[0].channels]
        room = target.chip.code_cache.size - _AROUND_LOOP if target.chip.code_cache.size else 4 * _MAX_LOOP
        for size, length in dict.fromkeys(ranked[:1] + even[:1]):
            choices = [tile for tile in cls.tiles(shape, pixels, target) if tile[:3] == size[:3]]
            fitting = [tile for tile in choices if 4 * length * (tile.unroll + shape.depth % tile.unroll) <= room]
            yield min(fitting or choices[:1], key=lambda tile: sum(divmod(shape.depth, tile.unroll)))
        yield from (tile for tile, _ in ranked[:1])

    def call(self, code: Source, sources: Expr, targets: Expr, weights: Expr, tiles: Term, usual: int = 1) -> None:
        code.call(self.function(), sources, targets, weights, 0)

    def _build(self, tiles: int) -> Function:
        # The FPU's steps are already in the best order for a core that starts one instruction at a time.
        is_ordered, shape = self.bank is SINGLE and not self.target.core.pairs, self.shape
        code = Assembly(self.target, "KERNEL_multiply", _PARAMETERS, _PURPOSE, is_ordered)
        table, targets, weights, written = code.arguments
        read = code.take() if shape.groups > 1 else None
        if read:
            code.move(read, 0)
        with code.repeat(shape.groups):
            for channels, times in self.widths:
                count = self.vectors(channels)
                with (
                    code.repeat(times, counter=code.isa.general),
                    code.borrow(self.tile.pixels * count, self.bank) as own,
                ):
                    sums = [own[at : at + count] for at in range(0, len(own), count)]
                    self._sum(code, sums, table, weights, read)
                    code.flush()
                    firsts = range(0, self.tile.pixels, shape.pool)
                    places = (code("add", code.load(targets, FLOAT * n), written) for n in firsts)
                    self._store(code, sums, places, channels)
                    code.advance(written, FLOAT * channels)
                    code.flush()
            if read:
                code.advance(read, FLOAT * shape.depth)
        function, slow = code.finish(), self._slowly()
        return replace(function, stack=max(function.stack, slow.stack), fallback=Fallback(self.available, slow))

    def _sum(self, code: Assembly, sums: Sums, table: Register, weights: Register, read: Register | None) -> None:
        shape, unroll = self.shape, self.tile.unroll
        # Without a bias there is one run, and its first step starts the sums.
        trips = (shape.depth - (not shape.biased)) // unroll

        def run(sources: list[Register]) -> None:
            for source in sources if read else ():
                code.do("add", source, read or source)
            for k in range(shape.depth - trips * unroll):
                self._step(code, sums, sources, weights, fresh=not (shape.biased or k))
            if trips:
                with code.repeat(trips, counter=code.isa.general):
                    for _ in range(unroll):
                        self._step(code, sums, sources, weights, fresh=False)

        if shape.biased:
            self._start(code, sums, weights)
        with code.repeat(shape.runs), code.borrow(self.tile.pixels, LOW_FIRST) as sources:
            for source in sources:
                code.read(table, into=source)
            if shape.skips:
                with code.when(code.compare(sources[0], "==", 0), 1 - shape.present):
                    code.advance(weights, FLOAT * shape.depth * len(sums[0]) * self.tile.lanes)
                with code.otherwise():
                    run(sources)
            else:
                run(sources)
        code.advance(table, -FLOAT * shape.runs * self.tile.pixels)

    def _slowly(self) -> Function:
        code = Floats("KERNEL_multiply", _PARAMETERS, "This build has no float instructions. The same product, slowly.")
        (table, targets, weights, offset), shape, tile = code.arguments, self.shape, self.tile
        padded, rows = self.vectors(shape.outputs) * tile.lanes, shape.runs * shape.depth + shape.biased
        with code.each("n", shape.groups * shape.outputs) as n, code.each("pixel", tile.pixels) as pixel:
            group, channel = n // shape.outputs, n % shape.outputs
            panel = code.named("panel", channel - channel % tile.channels)
            column = code.let("column", weights + (group * padded + panel) * rows + channel % tile.channels)
            total = code.let("sum", column[0] if shape.biased else real(0))
            with code.each("k", shape.runs * shape.depth) as k:
                sources = table + k // shape.depth * tile.pixels
                with code.when(sources[0].differs(0) if shape.skips else None):
                    factor = column[(k + shape.biased) * minimum(padded - panel, tile.channels)]
                    code.set(total, total + sources[pixel][group * shape.depth + k % shape.depth] * factor)
            result = targets[pixel - pixel % shape.pool if shape.pool > 1 else pixel][offset // FLOAT + n]
            if shape.pool > 1:
                so_far = code.let("so_far", select((pixel % shape.pool).equals(0), real(-math.inf), result))
                total = code.largest([so_far, total], shape.clamp, pools=True)
            else:
                code.clamp(total, shape.clamp)
            code.set(result, total)
        return code.finish()


@dataclass(frozen=True)
class FpuProduct(Assembled):
    available = HAS_FPU
    bank = SINGLE

    @classmethod
    def is_outdone(cls, target: Target) -> bool:
        return target.has(Feature.HELIUM)

    @classmethod
    def _sizes(cls, shape: Shape, pixels: int) -> Iterator[tuple[Tile, int]]:
        sizes = ((5, 4), (4, 4), (4, 5), (3, 6), (3, 4), (2, 8), (2, 4), (1, 12), (1, 8), (5, 2))
        for height, width in dict.fromkeys((min(h, pixels), min(w, shape.outputs)) for h, w in sizes):
            yield Tile(height, width, 1, 1), 2 * height * width + height + width

    def _start(self, code: Assembly, sums: Sums, weights: Register) -> None:
        code.flush()
        for row in sums:
            code.do("vldm", Address(weights, 0, Mode.MOVE_PAST if row is sums[-1] else Mode.OFFSET), listed(*row))

    def _step(self, code: Assembly, sums: Sums, sources: list[Register], weights: Register, fresh: bool) -> None:
        def read(pointer: Register) -> Holder:
            value = code("vldr", Address(pointer), into=SINGLE)
            code.advance(pointer, FLOAT)
            return value

        inputs, factors = list(map(read, sources)), [read(weights) for _ in sums[0]]
        terms = [(row[n], x, w) for row, x in zip(sums, inputs, strict=True) for n, w in enumerate(factors)]
        if fresh or self.target.core.fuses_floats:
            for term in terms:
                code.do("vmul.f32" if fresh else "vfma.f32", *term)
            return
        # Two at a time, since a result is not ready for the very next instruction.
        for at in range(0, len(terms), 2):
            for total, product in [(total, code("vmul.f32", x, w, into=SINGLE)) for total, x, w in terms[at : at + 2]]:
                code.do("vadd.f32", total, total, product)

    def _store(self, code: Assembly, sums: Sums, targets: Iterator[Holder], channels: int) -> None:
        clamp, pool = self.shape.clamp, self.shape.pool
        if pool > 1:
            low = _single(code, clamp.low)
            for place, row in enumerate(sums):
                for largest, total in zip(sums[place - place % pool], row, strict=True):
                    _replace(code, largest, *(("mi", total) if place % pool else ("le", low)))  # "le" holds for NaN
        store_clamped(code, ops.Clamp(high=clamp.high) if pool > 1 else clamp, sums[::pool], targets)


def _single(code: Assembly, number: float) -> Holder:
    return code("vmov", code.constant(bits_of(float(np.float32(number)))), into=SINGLE)


def _replace(code: Assembly, total: Register, condition: str, other: Holder) -> None:
    """By the other, if the condition holds between them."""
    code.do("vcmp.f32", total, other)
    code.do("vmrs", "APSR_nzcv", "fpscr")
    code.do("it", condition)
    code.do(f"vmov{condition}.f32", total, other)


def store_clamped(code: Assembly, clamp: ops.Clamp, sums: Sums, targets: Iterator[Holder]) -> None:
    """From registers of the scalar FPU."""
    steps = clamp_steps(clamp)
    is_relu = steps == [("MAX", 0)]
    for step, bound in () if is_relu else steps:
        limit = _single(code, bound)
        for total in itertools.chain(*sums):
            _replace(code, total, "mi" if step == "MAX" else "gt", limit)
    for row, to in zip(sums, targets, strict=True):
        for n, total in enumerate(row):
            if is_relu:
                bits = code("vmov", total)
                code.store(code("bic", bits, bits, Shift("asr", 31), into=LOW_FIRST), to, FLOAT * n)
            else:
                code.store(total, to, FLOAT * n, "vstr")


@dataclass(frozen=True)
class HeliumProduct(Assembled):
    """VFMA multiplies four weights by an input that it takes from a core register."""

    available = HAS_FLOATS
    bank = VECTOR

    @classmethod
    def _sizes(cls, shape: Shape, pixels: int) -> Iterator[tuple[Tile, int]]:
        sizes, most = (
            ((3, 2), (2, 3), (2, 2), (3, 1), (1, 7), (1, 4), *[(4, 1)] * (shape.pool > 1)),
            -(-shape.outputs // 4),
        )
        for height, vectors in dict.fromkeys((min(h, pixels), min(v, most)) for h, v in sizes):
            yield Tile(height, 4 * vectors, 4, 1), height * vectors + height + vectors

    def _start(self, code: Assembly, sums: Sums, weights: Register) -> None:
        for first, *others in zip(*sums, strict=True):
            code.read(weights, "vldrw.32", first)
            for other in others:
                code.do("vmov", other, first)

    def _step(self, code: Assembly, sums: Sums, sources: list[Register], weights: Register, fresh: bool) -> None:
        inputs = [code.read(source) for source in sources]
        for column in zip(*sums, strict=True):
            factors = code.read(weights, "vldrw.32", VECTOR)
            for total, x in zip(column, inputs, strict=True):
                code.do("vmul.f32" if fresh else "vfma.f32", total, factors, x)

    def _store(self, code: Assembly, sums: Sums, targets: Iterator[Holder], channels: int) -> None:
        pool = self.shape.pool
        for place, row in enumerate(sums):
            for largest, total in zip(sums[place - place % pool], row, strict=True) if place % pool else ():
                code.do("vmaxnm.f32", largest, largest, total)
        sums, steps = sums[::pool], dict([("MAX", -math.inf)] * (pool > 1) + clamp_steps(self.shape.clamp))
        for step, bound in steps.items():
            limit = code("vdup.32", code.constant(bits_of(float(np.float32(bound)))), into=VECTOR)
            for total in itertools.chain(*sums):
                code.do(f"v{step.lower()}nm.f32", total, total, limit)
        if channels % 4:
            code.do("vctp.32", code.constant(channels % 4))
        for row, to in zip(sums, targets, strict=True):
            for n, total in enumerate(row):
                code.store(total, to, 16 * n, "vstrw.32" if 4 * (n + 1) <= channels else f"{PREDICATED}vstrwt.32")
