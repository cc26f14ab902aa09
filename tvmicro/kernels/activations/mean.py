"""The mean of int8 over neighbouring axes, a word of elements at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Node, ops
from tvmicro.kernels.activations.cores import routine
from tvmicro.kernels.activations.elements import Elements
from tvmicro.kernels.activations.loops import runs
from tvmicro.kernels.activations.rescale import Finish, reach
from tvmicro.kernels.base import SYMBOL, Built, Kernel
from tvmicro.kernels.fixed_point import mean_scaling
from tvmicro.kernels.nodes import mean_shape
from tvmicro.machine.assembly import WORD
from tvmicro.machine.operands import Holder, Shift
from tvmicro.targets import Feature, Target

_LOADS = 16  # in a loop
_WORDS = 3  # of channels in a tile
_CAPACITY = 256  # elements whose sum fits a half


def _finish(node: Node) -> Finish | None:
    if not (shape := mean_shape(node)) or shape[1 if shape[2] == 1 else 2] % WORD or not node.output.quantization:
        return None
    finish = Finish.of(mean_scaling(node), shape[1] * reach(node.inputs[0]), node.output, ops.Clamp())
    return finish if finish and finish.rescale.can_double else None  # its multiplier may be under a half


@dataclass(frozen=True)
class DspMean(Kernel):
    family, needs = "mean_dsp", Feature.DSP

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if _finish(node):
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        shape, finish = mean_shape(node), _finish(node)
        assert shape and finish
        (batches, count, channels), zero_point = shape, node.inputs[0].zero_point
        each = routine(target, SYMBOL, ["const int8_t *in", "int8_t *out"], "Takes means.")
        code, last = each.code, each.raising_and_finishing(finish)

        def store(total: Holder) -> None:
            code.store_byte(last(total), code.arguments[1])
            code.advance(code.arguments[1], 1)

        if channels == 1:
            _along_rows(each, batches, count, -count * (zero_point + 128), store)
        else:
            with code.repeat(batches, each.held):
                for words in runs(code, channels // WORD, _WORDS, each.held, spare=2 * _WORDS + 3):
                    _down_columns(each, words, count, channels, -count * zero_point, store)
                code.advance(code.arguments[0], (count - 1) * channels)
        return Built(code.finish())


def _along_rows(each: Elements, rows: int, count: int, start: int, store: Callable[[Holder], None]) -> None:
    """An unsigned byte is its own distance from zero."""
    code, first, zero = each.code, each.constant(start), each.constant(0)
    with code.repeat(rows, each.held, code.isa.general):
        total = code("mov", first)
        for length in runs(code, count // WORD, _LOADS, [*each.held, total]):
            for _ in range(length):
                code("usada8", code("eor", code.read(code.arguments[0]), 0x80808080), zero, total, into=total)
        store(total)


def _down_columns(
    each: Elements, words: int, count: int, pitch: int, start: int, store: Callable[[Holder], None]
) -> None:
    """Sums run in halves, and join the totals in the frame before they could overflow."""
    code, source = each.code, each.code.arguments[0]
    totals = [code.spill(code.constant(start)) for _ in range(WORD * words)]
    for run in runs(code, count, _CAPACITY, each.held, spare=2 * words + 3):
        pairs = [code("mov", 0) for _ in range(2 * words)]
        for length in runs(code, run, _LOADS // words, [*each.held, *pairs], spare=2):
            for _ in range(length):
                for at in range(words):
                    word, even, odd = code.load(source, WORD * at), *pairs[2 * at : 2 * at + 2]
                    code("sxtab16", even, word, into=even)
                    code("sxtab16", odd, word, Shift("ror", 8), into=odd)
                code.advance(source, pitch)
        for lane, total in enumerate(totals):
            pair = pairs[lane // WORD * 2 + lane % 2]
            code.spill(code("sxtah", code.fetch(total), pair, *[Shift("ror", 16)] * (lane % WORD > 1)), total)
    code.advance(source, WORD * words - count * pitch)
    code.flush(each.held)
    for total in totals:
        store(code.fetch(total))
    code.flush(each.held)
