"""An SVDF's filter over time. It moves each word down while that is in a register, so the state may stay in place."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.graph.expressions.scaling import quantize_multiplier, stored_range
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.dsp.common import widened
from tvmicro.kernels.dsp.epilogue import Epilogue
from tvmicro.kernels.stream import Field, Run, Stream, as_words
from tvmicro.machine.assembly import WORD, Assembly
from tvmicro.machine.isa.arm import EVEN, LOW_FIRST
from tvmicro.machine.operands import Holder, Region, Register, Shift
from tvmicro.targets import Feature, Target

_PARAMETERS = ["const void *features", "const void *state", "int8_t *out", "void *next", "const int32_t *weights"]
_UNROLL = 8  # words


def _scaling(node: Node) -> tuple[int, int]:
    return quantize_multiplier(node.inputs[3].scale * node.inputs[1].scale / node.output.scale)


@dataclass(frozen=True)
class DspHistory(Kernel):
    """A subclass may move and multiply a filter's values in another way."""

    family = "history_dsp"
    needs = Feature.DSP

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        is_filter = isinstance(node.op, ops.TimeFilter) and len(node.activations) == 2 and node.output.dtype == np.int8
        if is_filter and _scaling(node)[1] <= -2 and cls._takes(node.inputs[1].value[0].nbytes):
            yield cls()

    @classmethod
    def _takes(cls, size: int) -> bool:
        """A filter of so many bytes."""
        return size % WORD == 0

    def build(self, node: Node, target: Target) -> Built:
        assert isinstance(node.op, ops.TimeFilter)
        (batch, units), (multiplier, shift), result = node.output.shape, _scaling(node), node.output
        bounds = stored_range(node.op.clamp, result.dtype, result.scale, result.zero_point)
        epilogue, run = Epilogue("general", result.zero_point, *bounds), self._run(node)
        code = Assembly(target, "KERNEL", _PARAMETERS, "Moves each filter's values down by one, and sums them.")
        features, state, out, following = code.arguments
        total, weights = code.take(EVEN), code.fetch(code.stacked_argument(4), code.take(LOW_FIRST))
        assert isinstance(weights, Register)
        code.points(weights, Region.WEIGHTS)
        # Twice the multiplier reads as 2^32 less, which the addend gives back.
        factor, scale = code.take(), code.take()
        code.move(factor, 2 * multiplier)
        code.move(scale, 2**32 >> -shift)
        self._begin(code, node)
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

    def _run(self, node: Node) -> Run:
        (_, time, bias, memory), units = node.inputs, node.output.shape[1]
        words = time.shape[0] // units * -(-time.value[0].nbytes // WORD)
        return Run(
            units,
            bias=Field(1, lambda: bias.value - memory.zero_point * time.value.reshape(units, -1).sum(1)),
            taps=Field(words, lambda: as_words(np.ascontiguousarray(time.value).view(np.uint8))),
        )

    def _begin(self, code: Assembly, node: Node) -> None:
        """What all filters share."""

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
