"""An SVDF's filter over time. It moves each word down while that is in a register, so the state may stay in place."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.dsp.common import widened
from tvmicro.kernels.dsp.epilogue import Epilogue
from tvmicro.kernels.filters import bounds_of, filter_parameters, gain_of, is_filter, offsets_of, taps_by_unit
from tvmicro.kernels.fixed_point import quantize_multiplier
from tvmicro.kernels.stream import Field, Run, Stream, as_words
from tvmicro.machine.assembly import WORD, Assembly
from tvmicro.machine.isa.arm import EVEN, LOW_FIRST
from tvmicro.machine.operands import Holder, Region, Register, Shift
from tvmicro.targets import Feature, Target

_UNROLL = 8  # words


@dataclass(frozen=True)
class DspHistory(Kernel):
    family = "history_dsp"
    needs = Feature.DSP

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        is_integer = is_filter(node) and node.output.dtype == np.int8
        if is_integer and quantize_multiplier(gain_of(node))[1] <= -2 and node.inputs[1].value[0].nbytes % WORD == 0:
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        (batch, units), (multiplier, shift) = node.output.shape, quantize_multiplier(gain_of(node))
        epilogue, taps = Epilogue("general", node.output.zero_point, *bounds_of(node)), taps_by_unit(node)
        words = Field(taps[0].nbytes // WORD, lambda: as_words(np.ascontiguousarray(taps).view(np.uint8)))
        run = Run(units, bias=Field(1, lambda: offsets_of(node)), taps=words)
        code = Assembly(
            target, "KERNEL", filter_parameters(node), "Moves each filter's values down by one, and sums them."
        )
        features, state, out, following = code.arguments
        total, weights = code.take(EVEN), code.fetch(code.stacked_argument(4), code.take(LOW_FIRST))
        assert isinstance(weights, Register)
        code.points(weights, Region.WEIGHTS)
        # Twice the multiplier reads as 2^32 less, which the addend gives back.
        factor, scale = code.take(), code.take()
        code.move(factor, 2 * multiplier)
        code.move(scale, 2**32 >> -shift)
        with code.repeat(batch, rereads=True):
            end = code.spill(code.add(out, units))
            with code.until(out, end, units):
                code.read(weights, into=total)
                with code.repeat(node.inputs[1].shape[0] // units):
                    self._filter(code, node, total, features, state, following, weights)
                scaled = code("smmlar", total, factor, total)
                value = code("smmulr", code("add", scaled, scaled, Shift("asr", 31)), scale)
                raised = code.add(value, epilogue.zero_point - epilogue.lowered_by)
                epilogue.store(code, epilogue.saturate(code, raised), out, 0)
                code.advance(out, 1)
            code.advance(weights, -units * run.stride)
        return Built(code.finish(), (Stream(run),))

    def _newest(self, code: Assembly, node: Node, features: Register) -> Holder:
        """Only as many of its bits count as the state has."""
        memory = node.inputs[3]
        return code.add(code.read(features, "ldrb" if memory.dtype == np.int8 else "ldrh"), memory.zero_point)

    def _filter(
        self, code: Assembly, node: Node, total: Register, features: Register, state: Register, *pointers: Register
    ) -> None:
        (following, weights), bits = pointers, 8 * node.inputs[3].dtype.itemsize

        def words(count: int, ends: bool) -> None:
            older = code.read(state)
            for left in reversed(range(count)):
                newer = code.read(state) if left else self._newest(code, node, features) if ends else code.load(state)
                moved = code("orr", code("lsr", older, bits), newer, Shift("lsl", 32 - bits), into=LOW_FIRST)
                code.store(moved, following)
                code.advance(following, WORD)
                halves = [widened(code, word) if bits == 8 else [word] for word in (moved, code.read(weights))]
                for pair in zip(*halves, strict=True):
                    code("smlad", *pair, total, into=total)
                older = newer

        trips, rest = divmod(node.inputs[1].value[0].nbytes // WORD - 1, _UNROLL)
        if trips:
            with code.repeat(trips):
                words(_UNROLL, ends=False)
        words(rest + 1, ends=True)
