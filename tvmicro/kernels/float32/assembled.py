"""The matrix product in assembly, for one tile at a time: on the scalar FPU, and on Helium."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import ClassVar

import numpy as np

from tvmicro.kernels.assembly import Assembly, in_order, listed
from tvmicro.kernels.base import Cost
from tvmicro.kernels.float32.common import FLOAT, clamp_steps, source, vector_type
from tvmicro.kernels.float32.product import Product, Shape, Tile, unrolls
from tvmicro.targets import Target

_PARAMETERS = ("const float *const *from", "float *const *to", "const float *weights", "int32_t tiles")
_PURPOSE = "All output channels of one tile of pixels. `from` has a pointer for each run of inputs and pixel."
_MAX_LOOP = 280  # instructions: about 1 KiB, which a flash accelerator holds
_SOFT_STACK = 128

Sums = list[list[str]]
"""The registers of each pixel."""


def _bits(value: float) -> int:
    return int(np.float32(value).view(np.int32))


@dataclass(frozen=True)
class _Assembled(Product):
    available: ClassVar[str]  # the preprocessor's test: one core may be built with or without its FPU

    @classmethod
    @abstractmethod
    def _sizes(cls, shape: Shape, pixels: int) -> Iterator[tuple[Tile, int]]:
        """Each tile that the registers hold, not unrolled, with the instructions in one of its steps."""

    @abstractmethod
    def _start(self, asm: Assembly, sums: Sums, weights: str) -> None:
        """From the bias."""

    @abstractmethod
    def _steps(self, asm: Assembly, sums: Sums, sources: list[str], weights: str, count: int, fresh: bool) -> None:
        """Add the next `count` products to each sum, and move the pointers past them."""

    @abstractmethod
    def _store(self, asm: Assembly, sums: Sums, targets: list[str], channels: int) -> None: ...

    @classmethod
    def tiles(cls, shape: Shape, pixels: int, target: Target) -> Iterator[Tile]:
        for tile, length in cls._sizes(shape, pixels):
            fitting = (unroll for unroll in unrolls(shape.depth, (1, 2, 4, 5, 8, 16)) if unroll * length <= _MAX_LOOP)
            yield from (tile._replace(unroll=unroll) for unroll in fitting)

    @classmethod
    def favourites(cls, shape: Shape, pixels: int, target: Target) -> Iterator[Tile]:
        def work(size: tuple[Tile, int]) -> float:
            tile, length = size
            return -(-pixels // tile.pixels) * -(-shape.outputs // tile.channels) * length

        ranked = [tile for tile, _ in sorted(cls._sizes(shape, pixels), key=work)]
        # Even tiles suit the most widths of image and counts of channels.
        even = [tile for tile in ranked if tile.pixels % 2 == 0 == shape.outputs % tile.channels]
        for size in dict.fromkeys(ranked[:2] + even[:1]):
            choices = [tile for tile in cls.tiles(shape, pixels, target) if tile[:3] == size[:3]]
            yield min(choices, key=lambda tile: sum(divmod(shape.depth, tile.unroll)))
        yield ranked[0]

    @property
    def helpers(self) -> tuple[str, ...]:
        return (vector_type(1),)

    def source(self) -> str:
        otherwise = source("assembled", 1, product=self, shape=self.shape, tile=self.tile)
        return f"#if {self.available}\n{self.assemble().source()}{otherwise}"

    def _code_cost(self) -> Cost:
        return _cost(self)

    def assemble(self) -> Assembly:
        asm, shape = Assembly(self.target, "KERNEL_multiply", _PARAMETERS, _PURPOSE), self.shape
        sources, targets, weights, written = asm.arguments
        read = asm.take() if shape.groups > 1 else None
        asm(f"mov {written}, #0", *[f"mov {read}, #0"] * bool(read), f"{(top := asm.label())}:")
        with asm.repeated(shape.groups):
            for channels, times in self.widths:
                bank, count = "vector" if self.tile.lanes > 1 else "single", self.vectors(channels)
                with asm.repeat(times), asm.borrow(self.tile.pixels * count, bank) as registers:
                    sums = [registers[at : at + count] for at in range(0, len(registers), count)]
                    self._sum(asm, sums, sources, weights, read)
                    with asm.borrow(self.tile.pixels) as registers:
                        pointers = _load(asm, registers, targets)
                        asm(*(f"add {pointer}, {written}" for pointer in pointers))
                        self._store(asm, sums, pointers, channels)
                    asm.add(written, written, FLOAT * channels)
            if read:
                asm.add(read, read, FLOAT * shape.depth)
                asm.compare(read, FLOAT * shape.depth * shape.groups)
                asm(f"bne {top}b", taken=1 - 1 / shape.groups)
        return asm

    def _sum(self, asm: Assembly, sums: Sums, table: str, weights: str, read: str | None) -> None:
        shape, unroll, present, skipped = self.shape, self.tile.unroll, asm.label(), asm.label()
        if shape.biased:
            self._start(asm, sums, weights)
        with asm.repeat(shape.runs), asm.borrow(self.tile.pixels) as registers:
            sources = _load(asm, registers, table + "!" * (shape.runs > 1))
            if shape.skips:
                asm(f"cmp {sources[0]}, #0", f"bne {present}f", taken=0.5)
                with asm.repeated(0):
                    asm.add(weights, weights, FLOAT * shape.depth * len(sums[0]) * self.tile.lanes)
                    asm(f"b {skipped}f")
                asm(f"{present}:")
            asm(*(f"add {pointer}, {read}" for pointer in sources if read))
            # Without a bias there is one run, and its first step starts the sums.
            trips = (shape.depth - (not shape.biased)) // unroll
            self._steps(asm, sums, sources, weights, shape.depth - trips * unroll, not shape.biased)
            if trips:
                with asm.repeat(trips):
                    self._steps(asm, sums, sources, weights, unroll, False)
            asm(f"{skipped}:")
        if shape.runs > 1:
            asm.add(table, table, -FLOAT * shape.runs * self.tile.pixels)


@lru_cache(maxsize=1024)
def _cost(product: _Assembled) -> Cost:
    cost = product.assemble().cost()
    return replace(cost, stack=max(cost.stack, _SOFT_STACK))


def _load(asm: Assembly, registers: list[str], table: str) -> list[str]:
    """Load a tile's pointers, in the order of their pixels."""
    asm(f"ldm {table}, {listed(registers)}")
    return in_order(registers)


@dataclass(frozen=True)
class FpuProduct(_Assembled):
    """VMUL and VADD take two cycles where VFMA takes three, and a load that follows a load takes one."""

    available = "defined(__ARM_FP)"

    @classmethod
    def _sizes(cls, shape: Shape, pixels: int) -> Iterator[tuple[Tile, int]]:
        sizes = ((5, 4), (4, 4), (4, 5), (3, 6), (3, 4), (2, 8), (2, 4), (1, 12), (1, 8), (5, 2))
        for height, width in dict.fromkeys((min(h, pixels), min(w, shape.outputs)) for h, w in sizes):
            yield Tile(height, width, 1, 1), 2 * height * width + height + width

    def _start(self, asm: Assembly, sums: Sums, weights: str) -> None:
        asm(*(f"vldm {weights}{'!' * (row is sums[-1])}, {{{', '.join(row)}}}" for row in sums))

    def _steps(self, asm: Assembly, sums: Sums, sources: list[str], weights: str, count: int, fresh: bool) -> None:
        width = len(sums[0])
        with asm.borrow(len(sums) + width + 2, "single") as registers:
            inputs, factors, products = registers[: len(sums)], registers[len(sums) : -2], registers[-2:]
            terms = [
                (total, x, w)
                for row, x in zip(sums, inputs, strict=True)
                for total, w in zip(row, factors, strict=True)
            ]
            for k in range(count):
                asm(*(f"vldr {x}, [{pointer}, #{FLOAT * k}]" for x, pointer in zip(inputs, sources, strict=True)))
                asm(*(f"vldr {w}, [{weights}, #{FLOAT * (k * width + n)}]" for n, w in enumerate(factors)))
                if fresh and not k:
                    asm(*(f"vmul.f32 {total}, {x}, {w}" for total, x, w in terms))
                    continue
                # Two at a time, since a result is not ready for the very next instruction.
                for at in range(0, len(terms), 2):
                    pair = list(zip(products, terms[at : at + 2], strict=False))
                    asm(*(f"vmul.f32 {product}, {x}, {w}" for product, (_, x, w) in pair))
                    asm(*(f"vadd.f32 {total}, {total}, {product}" for product, (total, _, _) in pair))
        for pointer, floats in ((weights, count * width), *((pointer, count) for pointer in sources)):
            asm.add(pointer, pointer, FLOAT * floats)

    def _store(self, asm: Assembly, sums: Sums, targets: list[str], channels: int) -> None:
        steps = clamp_steps(self.shape.clamp)
        places = [
            (total, f"[{to}, #{FLOAT * n}]")
            for row, to in zip(sums, targets, strict=True)
            for n, total in enumerate(row)
        ]
        if steps == [("MAX", 0)]:
            with asm.borrow(1) as (bits,):
                for total, place in places:
                    asm(f"vmov {bits}, {total}", f"bic {bits}, {bits}, {bits}, asr #31", f"str {bits}, {place}")
            return
        for step, bound in steps:
            with asm.borrow(1, "single") as (limit,):
                asm.with_constant(f"vmov {limit}", _bits(bound))
                beyond = "mi" if step == "MAX" else "gt"
                for total, _ in places:
                    asm(f"vcmp.f32 {total}, {limit}", "vmrs APSR_nzcv, fpscr", f"it {beyond}")
                    asm(f"vmov{beyond}.f32 {total}, {limit}")
        asm(*(f"vstr {total}, {place}" for total, place in places))


@dataclass(frozen=True)
class HeliumProduct(_Assembled):
    """VFMA multiplies four weights by an input that it takes from a core register."""

    available = "__ARM_FEATURE_MVE & 2"

    @classmethod
    def _sizes(cls, shape: Shape, pixels: int) -> Iterator[tuple[Tile, int]]:
        sizes, most = ((3, 2), (2, 3), (2, 2), (3, 1), (1, 7), (1, 4)), -(-shape.outputs // 4)
        for height, vectors in dict.fromkeys((min(h, pixels), min(v, most)) for h, v in sizes):
            yield Tile(height, 4 * vectors, 4, 1), height * vectors + height + vectors

    def _start(self, asm: Assembly, sums: Sums, weights: str) -> None:
        for first, *others in zip(*sums, strict=True):
            asm(f"vldrw.32 {first}, [{weights}], #16", *(f"vmov {other}, {first}" for other in others))

    def _steps(self, asm: Assembly, sums: Sums, sources: list[str], weights: str, count: int, fresh: bool) -> None:
        with asm.borrow(len(sums)) as inputs, asm.borrow(1, "vector") as (factors,):
            for k, (index, column) in itertools.product(range(count), list(enumerate(zip(*sums, strict=True)))):
                asm(f"vldrw.32 {factors}, [{weights}], #16")
                for total, x, pointer in zip(column, inputs, sources, strict=True):
                    asm(*[f"ldr {x}, [{pointer}], #{FLOAT}"] * (not index))
                    asm(f"{'vmul' if fresh and not k else 'vfma'}.f32 {total}, {factors}, {x}")

    def _store(self, asm: Assembly, sums: Sums, targets: list[str], channels: int) -> None:
        for step, bound in clamp_steps(self.shape.clamp):
            with asm.borrow(1, "vector") as (limit,):
                asm.with_constant(f"vdup.32 {limit}", _bits(bound))
                asm(*(f"v{step.lower()}nm.f32 {total}, {total}, {limit}" for row in sums for total in row))
        if channels % 4:
            with asm.constant(channels % 4) as lanes:
                asm(f"vctp.32 {lanes}")
        for row, to in zip(sums, targets, strict=True):
            for index, total in enumerate(row):
                masked = 4 * (index + 1) > channels
                asm(*["vpst"] * masked, f"vstrw{'t' * masked}.32 {total}, [{to}, #{16 * index}]")
