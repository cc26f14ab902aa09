"""Maximum pooling of int16, two channels in a register."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.fixed_point import stored_range
from tvmicro.machine.assembly import WORD, Assembly
from tvmicro.machine.operands import Holder
from tvmicro.targets import Feature, Target

_MOST_TAPS = 25
_BOTH_HALVES = 0x10001


@dataclass(frozen=True)
class DspMaxPool(Kernel):
    """For an even number of channels, and a small window without padding."""

    family = "max_pool16_dsp"
    needs = Feature.DSP

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        op, result = node.op, node.output
        if isinstance(op, ops.Pool) and op.kind == "max_pool" and result.dtype == np.int16 and node.activations:
            window = op.window
            is_small = window.size[0] * window.size[1] <= _MOST_TAPS and not any(window.before + window.after)
            if is_small and result.shape[3] % 2 == 0:
                yield cls()

    def build(self, node: Node, target: Target) -> Built:
        assert isinstance(node.op, ops.Pool)
        code = Assembly(target, "KERNEL", ["const int16_t *in", "int16_t *out"], "The largest under each window.")
        (source, to), window, result = code.arguments, node.op.window, node.output
        (images, height, width, channels), (pixel, _, line) = result.shape, node.inputs[0].strides
        taps = [y * window.dilation[0] * line + x * window.dilation[1] * pixel for y, x in np.ndindex(window.size)]
        low, high = stored_range(node.op.clamp, result.dtype, result.scale, result.zero_point)
        floor, ceiling = (
            [code.constant((bound & 0xFFFF) * _BOTH_HALVES)] if bound != end else []
            for bound, end in ((low, -32768), (high, 32767))
        )

        def choose(a: Holder, b: Holder, larger: bool) -> Holder:
            code("ssub16", a, b)
            return code("sel", a, b) if larger else code("sel", b, a)

        held, counter = floor + ceiling, code.isa.general
        with code.repeat(images, held):
            with code.repeat(height, held, counter):
                with code.repeat(width, held, counter):
                    together = 2 if channels % 4 == 0 else 1
                    with code.repeat(channels // 2 // together, held, counter):
                        for _ in range(together):
                            best, *others = [code.load(source, tap) for tap in taps] + floor
                            for other in others:
                                best = choose(best, other, larger=True)
                            code.store(choose(best, ceiling[0], larger=False) if ceiling else best, to)
                            code.advance(source, WORD)
                            code.advance(to, WORD)
                    code.advance(source, (window.stride[1] - 1) * pixel)
                code.advance(source, window.stride[0] * line - width * window.stride[1] * pixel)
            code.advance(source, (node.inputs[0].shape[1] - height * window.stride[0]) * line)
        return Built(code.finish())
