"""The forward transform of `fft` in Helium's complex instructions: two float32 or four int16 points in a vector."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.base import SYMBOL, Built, Kernel
from tvmicro.kernels.signal.assembled import Assembled
from tvmicro.kernels.signal.fft import later_stages, places, radices
from tvmicro.machine.assembly import Assembly
from tvmicro.machine.ir import Function
from tvmicro.machine.isa.arm import EVEN, VECTOR
from tvmicro.machine.operands import Address, Holder, Register, Shift
from tvmicro.targets import Feature, Target

_BYTES = 16
_ROOT_GUESS = 0x5F3759DF


@dataclass(frozen=True)
class HeliumFft(Kernel):
    family = "helium_fft"
    needs = Feature.HELIUM

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        op, dtype = node.op, node.output.dtype
        if not isinstance(op, ops.Rfft) or node.inputs[0].is_constant or op.size * dtype.itemsize % _BYTES:
            return
        if dtype == np.float32:
            suits = op.length % 16 == 0 and max(radices(op.length // 2)) <= 5
        else:
            suits = dtype == np.int16 and op.length >= 64 and op.length.bit_count() == 1
        if suits and op.length < 2**16:
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        return (_Floats if node.output.dtype.kind == "f" else _Integers)(node, target).build()


class _Vectors(Assembled):
    suffix: str

    def __init__(self, node: Node, target: Target) -> None:
        super().__init__(node, target)
        self.window = node.inputs[1].value if len(node.inputs) > 1 else None
        self.point_bytes = 2 * self.dtype.itemsize
        self.points, self.access = _BYTES // self.point_bytes, "w.32" if self.dtype.itemsize == 4 else "h.16"

    def share(self, x: Holder, parts: int) -> Holder:
        return x

    def product(self, x: Holder, w: Holder) -> Holder:
        raise NotImplementedError

    def turned(self, total: Holder, gap: Holder, conjugate: Holder) -> tuple[Holder, Holder]:
        """Two mirrored bins. Reads the turns."""
        raise NotImplementedError

    def turns(self, exact: Array) -> list[Array]:
        """What `turned` reads, for vectors of these turns."""
        raise NotImplementedError

    def _constants(self, into: Register | None = None) -> Holder:
        return self.code.read(self.stream, "vldrw.32", into or VECTOR)

    def _read(self, pointer: Holder) -> Holder:
        return self.code.read(pointer, f"vldr{self.access}", VECTOR)

    def _op(self, name: str, *operands: Holder | int, into: Holder | None = None) -> Holder:
        return self.code(name if "." in name else f"{name}.{self.suffix}", *operands, into=into or VECTOR)

    def _spread(self, base: Holder, offsets: Holder) -> Address:
        return Address(base, by=offsets, shift=Shift("uxtw", 2))

    def _words(self, points: Array) -> Array:
        """The offsets of these points' words."""
        each = self.point_bytes // 4
        return np.asarray(points[..., None] * each + np.arange(each), np.uint16)

    def _pointers(self, registers: Iterable[Register], base: Holder, first: int, step: int) -> None:
        for number, register in enumerate(registers):
            self.code.add(base, (first + number * step) * self.point_bytes, register)

    def _butterfly(self, terms: Sequence[Holder]) -> Iterator[tuple[int, Holder]]:
        """Each result with its number, as soon as there is one."""
        if len(terms) == 2:
            yield from enumerate(self._op(name, *terms) for name in ("vadd", "vsub"))
            return
        even, odd, outer, across = (self._op(name, *terms[n::2]) for n in (0, 1) for name in ("vadd", "vsub"))
        yield 0, self._op("vadd", even, outer)
        yield 1, self._op("vcadd", odd, across, 270)
        yield 2, self._op("vsub", even, outer)
        yield 3, self._op("vcadd", odd, across, 90, into=odd)

    def transform(self) -> tuple[Function, Array]:
        signal, work, spare = self._begin(
            "transform", ["signal", "work", "spare"], "The samples in pairs, transformed."
        )
        stages, count = later_stages(self.radices), self.half // self.radices[0]
        if self.radices[0] >= self.points:
            self._first_stage(signal, work, 1, places(self.radices))
        else:  # its results would not fill a vector side by side, so the next stage puts them in their places
            self._first_stage(signal, spare, count, None)
            self._second_stage(spare, work, *stages.pop(0))
        self.code.flush()
        self.code.release(signal, spare)
        for radix, span in stages:
            self._stage(work, radix, span)
        return self._finish()

    def _first_stage(self, signal: Register, to: Register, step: int, targets: Array | None) -> None:
        code, radix = self.code, self.radices[0]
        count = self.half // radix
        starts = range(0, count, self.points)
        runs = itertools.groupby(starts, lambda n: sum(2 * (n + q * count) < self.op.size for q in range(radix)))
        with code.borrow(radix - 1) as later, code.borrow(radix - 1) as further:
            self._pointers(later, signal, count, count)
            self._pointers(further, to, step, step)
            for inside, run in ((inside, list(run)) for inside, run in runs):
                first, stop = run[0], run[-1] + self.points
                columns = [] if targets is None else [self._words(targets[first:stop])]
                if self.window is not None:
                    columns[:0] = [self.window[2 * q * count :][2 * first : 2 * stop] for q in range(inside)]
                self._pack(len(run), *columns)
                with code.repeat(len(run), counter=code.isa.general):
                    terms = [self._sample(pointer, radix) for pointer in (signal, *later)[:inside]]
                    terms += [self._op("vmov.i8", 0) for _ in range(radix - inside)]
                    self._write(terms, [to, *further], targets is not None)
            code.flush()

    def _sample(self, pointer: Holder, radix: int) -> Holder:
        x = self.share(self._read(pointer), radix)
        return x if self.window is None else self._op("vmul", x, self._constants())

    def _write(self, terms: Sequence[Holder], pointers: Sequence[Holder], scatters: bool) -> None:
        offsets = self.code.read(self.stream, "vldrh.u32", VECTOR) if scatters else None
        for q, result in self._butterfly(terms):
            if offsets:
                self.code.do("vstrw.32", result, self._spread(pointers[q], offsets))
            else:
                self.code.store(result, pointers[q], 0, f"vstr{self.access}")
                self.code.advance(pointers[q], _BYTES)

    def _second_stage(self, source: Register, work: Register, radix: int, span: int) -> None:
        """From the first stage's results, each of its outputs in a run of its own."""
        code, count = self.code, self.half // (radix * span)
        trips, targets = count // self.points, places([radix * span, *self.radices[2:]])
        code.advance(source, -radix * count * self.point_bytes)
        with code.borrow(radix - 1) as further:
            self._pointers(further, work, span, span)
            for u in range(span):
                self._pack(trips, *self._twiddles(radix, span, np.full(count, u)), self._words(targets + u))
                with code.repeat(trips, counter=code.isa.general):
                    loads = (
                        code.load(source, q * count * self.point_bytes, f"vldr{self.access}", VECTOR)
                        for q in range(radix)
                    )
                    first, *rest = (self.share(x, radix) for x in loads)
                    code.advance(source, _BYTES)
                    self._write([first, *(self.product(x, self._constants()) for x in rest)], [work, *further], True)
                code.advance(source, (radix - 1) * count * self.point_bytes)
            code.flush()

    def _stage(self, work: Register, radix: int, span: int) -> None:
        code, trips, blocks = self.code, span // self.points, self.half // (radix * span)
        self._pack(trips, *self._twiddles(radix, span, np.arange(span)))
        with code.borrow(radix) as pointers:
            self._pointers(pointers, work, 0, span)
            with code.repeat(trips, counter=code.isa.general):
                with code.repeat(blocks, counter=code.isa.general, rereads=True):
                    terms = []
                    for q, pointer in enumerate(pointers):
                        x = self.share(code.load(pointer, 0, f"vldr{self.access}", VECTOR), radix)
                        terms.append(
                            self.product(x, code.load(self.stream, (q - 1) * _BYTES, "vldrw.32", VECTOR)) if q else x
                        )
                    for q, result in self._butterfly(terms):
                        code.store(result, pointers[q], 0, f"vstr{self.access}")
                        code.advance(pointers[q], radix * span * self.point_bytes)
                for pointer in pointers:
                    code.advance(pointer, _BYTES - self.half * self.point_bytes)
                code.advance(self.stream, (radix - 1) * _BYTES)
            code.flush()

    def unfold(self) -> tuple[Function, Array]:
        work, bins = self._begin("unfold", ["work", "bins"], "All bins but the first and the last.")
        code, trips = self.code, self.half // 2 // self.points
        turns = self.numbers.turns()
        self._pack(1, self._words(np.arange(self.points)[::-1]).astype(np.uint32))
        self._pack(1, np.resize([1, -1], 2 * self.points).astype(turns.dtype))
        self._pack(trips, *self.turns(turns))
        with code.borrow(2, VECTOR) as (backwards, conjugate), code.borrow(2) as (far_work, far_bins):
            self._constants(backwards)
            self._constants(conjugate)
            for near, far in ((work, far_work), (bins, far_bins)):
                self._pointers([far], near, self.half - self.points, 0)
                code.advance(near, self.point_bytes)
            with code.repeat(trips, counter=code.isa.general):
                mirrored = self._op("vmul", code("vldrw.32", self._spread(far_work, backwards), into=VECTOR), conjugate)
                pair = self.share(self._read(work), 2), self.share(mirrored, 2)
                low, high = self.turned(self._op("vadd", *pair), self._op("vsub", *pair), conjugate)
                code.store(low, bins, 0, f"vstr{self.access}")
                code.flush([high])  # the middle bin is both, and the second value counts
                code.do("vstrw.32", high, self._spread(far_bins, backwards))
                for pointer, distance in ((bins, _BYTES), (far_work, -_BYTES), (far_bins, -_BYTES)):
                    code.advance(pointer, distance)
            code.flush()
        return self._finish()


class _Integers(_Vectors):
    suffix = "i16"

    def share(self, x: Holder, parts: int) -> Holder:
        return self._op("vqrdmulh.s16", x, self.code.constant(32767 // parts))

    def product(self, x: Holder, w: Holder) -> Holder:
        """A share of a point is too small to saturate."""
        return self._op("vqrdmladhx.s16", x, w, into=self._op("vqrdmlsdh.s16", x, w))

    def turns(self, exact: Array) -> list[Array]:
        return [exact, exact[:, ::-1]]

    def turned(self, total: Holder, gap: Holder, conjugate: Holder) -> tuple[Holder, Holder]:
        """In 32 bits, since this product must wrap."""

        def part(combine: str) -> Holder:
            turn = self._constants()
            products = (self._op(f"vmull{half}.s16", gap, turn) for half in "bt")
            return self._op("vrshr.s32", self._op(combine, *products), 15)

        real = part("vsub.i32")
        turned = self._op("vmovnt.i32", part("vadd.i32"), into=real)
        imaginary = self._op("vshr.u32", self._op("vhsub.s16", turned, total), 16)
        high = self._op("vmovnt.i32", imaginary, into=self._op("vhsub.s16", total, turned))
        return self._op("vhadd.s16", total, turned), high


class _Floats(_Vectors):
    suffix = "f32"

    def __init__(self, node: Node, target: Target) -> None:
        super().__init__(node, target)
        self.radices = [4, *radices(self.half // 4)]

    def _number(self, value: float) -> Holder:
        return self.code.constant(int(np.float32(value).view(np.int32)))

    def product(self, x: Holder, w: Holder) -> Holder:
        return self._op("vcmla", x, w, 90, into=self._op("vcmul", x, w, 0))

    def turns(self, exact: Array) -> list[Array]:
        return [exact / 2]

    def turned(self, total: Holder, gap: Holder, conjugate: Holder) -> tuple[Holder, Holder]:
        pair = self._op("vmul", total, self._number(0.5)), self.product(gap, self._constants())
        return self._op("vadd", *pair), self._op("vmul", self._op("vsub", *pair), conjugate)

    def _butterfly(self, terms: Sequence[Holder]) -> Iterator[tuple[int, Holder]]:
        if (radix := len(terms)) % 2 == 0:
            yield from super()._butterfly(terms)
            return
        mirrored = [
            [self._op(name, terms[n], terms[-n]) for name in ("vadd", "vsub")] for n in range(1, radix // 2 + 1)
        ]
        whole = terms[0]
        for total, _ in mirrored:
            whole = self._op("vadd", whole, total)
        yield 0, whole
        for k in range(1, radix // 2 + 1):
            middle, side = self.code("vmov", terms[0], into=VECTOR), None
            for n, (total, gap) in enumerate(mirrored, 1):
                angle = 2 * math.pi * n * k / radix
                self._op("vfma", total, self._number(math.cos(angle)), into=middle)
                side = self._op("vfma" if side else "vmul", gap, self._number(math.sin(angle)), into=side)
            assert side
            yield k, self._op("vcadd", middle, side, 270)
            yield radix - k, self._op("vcadd", middle, side, 90, into=middle)

    def magnitudes(self) -> Function:
        """Helium has no square root: a guess at its inverse from the bits, and three steps of Newton's."""
        self.code = code = Assembly(
            self.target, f"{SYMBOL}_sizes", ["const float *work", "float *bins"], "All but the last."
        )
        work, bins = code.arguments
        with code.borrow(1, VECTOR) as (evens,), code.borrow(1) as (imaginary,):
            code.do("vidup.u32", evens, code("mov", 0, into=EVEN), 2)
            code.add(work, 4, imaginary)
            carried = [code.constant(_ROOT_GUESS), self._number(-0.5), self._number(1.5)]
            with code.repeat(self.half // 4, carried, counter=code.isa.general):
                re, im = (code("vldrw.32", self._spread(pointer, evens), into=VECTOR) for pointer in (work, imaginary))
                size = self._op("vfma", im, im, into=self._op("vmul", re, re))
                if self.op.result == "magnitude":
                    guess = self._op("vsub.i32", self._op("vdup.32", carried[0]), self._op("vshr.u32", size, 1))
                    slope = self._op("vmul", size, carried[1])
                    for _ in range(3):
                        error = self._op("vmul", self._op("vmul", slope, guess), guess)
                        guess = self._op("vmul", guess, self._op("vadd", error, carried[2]))
                    size = self._op("vmul", size, guess)
                code.store(size, bins, 0, "vstrw.32")
                for pointer, distance in ((work, 2 * _BYTES), (imaginary, 2 * _BYTES), (bins, _BYTES)):
                    code.advance(pointer, distance)
            code.flush()
        return code.finish()
