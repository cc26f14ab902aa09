"""The forward int16 transform of `fft` in the DSP extension, with a point in each register."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Array, Node, ops
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.signal.assembled import Assembled
from tvmicro.kernels.signal.fft import later_stages, places
from tvmicro.machine.assembly import WORD
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Holder, Register, Shift
from tvmicro.targets import Feature, Target


@dataclass(frozen=True)
class DspFft(Kernel):
    family = "dsp_fft"
    needs = Feature.DSP

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        op = node.op
        if isinstance(op, ops.Rfft) and node.output.dtype == np.int16 and not node.inputs[0].is_constant:
            is_in_words = not any(count % 2 for count in (op.size, op.start, op.step, node.inputs[0].shape[-1]))
            if is_in_words and op.length.bit_count() == 1 and op.length < 2**15:
                yield cls()

    def build(self, node: Node, target: Target) -> Built:
        return _Pairs(node, target).build()


class _Pairs(Assembled):
    uses_scratch = False

    def _hold(self, parts: int, multiplies: bool = True) -> list[Holder]:
        """The constants of a loop. A share is worked out doubled, so that it lands in a register's upper half."""
        self._factor, self._upper_half = self.code.constant(32767 // parts * 2), self.code.constant(1 << 15)
        if not multiplies:
            return [self._factor, self._upper_half]
        self._half = self.code.constant(1 << 14)
        return [self._factor, self._upper_half, self._half]

    def _share(self, x: Holder) -> Holder:
        re, im = (self.code(name, x, self._factor, self._upper_half) for name in ("smlabb", "smlatb"))
        return self.code("pkhtb", im, re, Shift("asr", 16))

    def _product(self, x: Holder, w: Holder) -> Holder:
        re, im = (self.code(name, x, w, self._half) for name in ("smlsd", "smladx"))
        return self.code("pkhtb", self.code("lsl", im, 1), re, Shift("asr", 15))

    def _store_butterfly(self, terms: Sequence[Holder], to: Holder, span: int) -> None:
        code = self.code
        if len(terms) == 2:
            results = [code(name, *terms) for name in ("sadd16", "ssub16")]
        else:
            even, odd, outer, across = (code(name, *terms[n::2]) for n in (0, 1) for name in ("sadd16", "ssub16"))
            first, third = (code(name, even, outer) for name in ("sadd16", "ssub16"))
            results = [first, code("ssax", odd, across), third, code("sasx", odd, across)]
        for q, result in enumerate(results):
            code.store(result, to, q * span * WORD)

    def transform(self) -> tuple[Function, Array]:
        signal, work, spare = self._begin(
            "transform", ["signal", "work", "spare"], "The samples in pairs, transformed."
        )
        self.code.release(spare)
        self._first_stage(signal, work)
        self.code.release(signal)
        for radix, span in later_stages(self.radices):
            self._stage(work, radix, span)
        return self._finish()

    def _first_stage(self, signal: Register, work: Register) -> None:
        code, radix = self.code, self.radices[0]
        count = self.half // radix
        self._pack(1, np.pad(places(self.radices) * WORD, (0, count % 2)).astype(np.uint16))
        runs = itertools.groupby(range(count), lambda n: sum(2 * (n + q * count) < self.op.size for q in range(radix)))
        for inside, run in runs:
            with code.repeat(len(list(run)), self._hold(radix, multiplies=False), code.isa.general):
                terms = [self._share(code.load(signal, q * count * WORD)) for q in range(inside)]
                terms += [code.constant(0) for _ in range(radix - inside)]
                self._store_butterfly(terms, code("add", work, code.read(self.stream, "ldrh")), 1)
                code.advance(signal, WORD)
        code.advance(self.stream, count % 2 * 2)
        code.flush()

    def _stage(self, work: Register, radix: int, span: int) -> None:
        code, blocks = self.code, self.half // (radix * span)
        self._pack(span, *self._twiddles(radix, span, np.arange(span)))
        held = self._hold(radix)
        with code.repeat(blocks, held, rereads=True):
            with code.repeat(span, held, code.isa.general):
                first, *rest = (self._share(code.load(work, q * span * WORD)) for q in range(radix))
                self._store_butterfly([first, *(self._product(x, code.read(self.stream)) for x in rest)], work, span)
                code.advance(work, WORD)
            code.advance(work, (radix - 1) * span * WORD)
            code.advance(self.stream, -(radix - 1) * span * WORD)
        code.advance(work, -self.half * WORD)
        code.advance(self.stream, (radix - 1) * span * WORD)
        code.flush()

    def unfold(self) -> tuple[Function, Array]:
        low, high = self._begin("unfold", ["work", "bins"], "All bins but the first and the last.")
        code = self.code
        self._pack(1, self.numbers.turns())
        code.advance(low, WORD)
        code.advance(high, (self.half - 1) * WORD)
        held = self._hold(2)
        with code.repeat(self.half // 2, held, code.isa.general):
            far = code.load(high)
            conjugate = code("pkhbt", far, code("ssub16", code.constant(0), far))
            pair = self._share(code.load(low)), self._share(conjugate)
            total, turned = code("sadd16", *pair), self._product(code("ssub16", *pair), code.read(self.stream))
            mirrored = code("pkhbt", code("shsub16", total, turned), code("shsub16", turned, total))
            code.store(code("shadd16", total, turned), low)
            code.advance(low, WORD)
            code.flush([*held, mirrored])  # the middle bin is both, and the second value counts
            code.store(mirrored, high)
            code.advance(high, -WORD)
        return self._finish()
