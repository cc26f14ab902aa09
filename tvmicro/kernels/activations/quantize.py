"""QUANTIZE with the FPU. It divides, as the reference does, while the core finishes the element before."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tvmicro.graph import Node, ops
from tvmicro.kernels.activations.loops import runs
from tvmicro.kernels.base import Built, Kernel
from tvmicro.kernels.elementwise import converts_floats, with_fallback
from tvmicro.kernels.generic.family import Generic
from tvmicro.machine.assembly import Assembly
from tvmicro.machine.isa.arm import SINGLE
from tvmicro.machine.isa.fpu import bits_of
from tvmicro.machine.operands import Holder, Shift
from tvmicro.targets import Feature, Target

_UNROLL = 8


@dataclass(frozen=True)
class FpuQuantize(Kernel):
    family = "quantize_fpu"
    needs = Feature.DSP | Feature.FPU

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if converts_floats(node) and node.output.quantization:
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        assert isinstance(node.op, ops.Convert)
        result, bits, is_away = node.output, 8 * node.output.dtype.itemsize, node.op.ties == "away"
        code = Assembly(target, "KERNEL", ["const float *in", f"int{bits}_t *out"], "Quantises.", keeps_order=True)
        source, to = code.arguments
        # Whole halves of a step, cut off towards zero, tell which way a tie goes.
        step = code("vmov", code.constant(bits_of(result.scale / (1 + is_away))), into=SINGLE)
        offset = code.constant(2 * result.zero_point + 1 if is_away else result.zero_point)

        def store(steps: Holder) -> None:
            moved = code("qadd", steps, offset)
            if is_away:
                moved = code("qadd", moved, code("asr", steps, 31))
            code.store(
                code("ssat", bits, moved, *([Shift("asr", 1)] if is_away else [])),
                to,
                0,
                "strb" if bits == 8 else "strh",
            )
            code.advance(to, bits // 8)

        for count in runs(code, result.size, _UNROLL, [step, offset]):
            waiting = None
            for _ in range(count):
                quotient = code("vdiv.f32", code.read(source, "vldr", SINGLE), step, into=SINGLE)
                if waiting:
                    store(waiting)
                waiting = code("vmov", code(f"vcvt{'' if is_away else 'r'}.s32.f32", quotient, into=SINGLE))
            assert waiting
            store(waiting)
        return with_fallback(code.finish(), "defined(__ARM_FP)", Generic().build(node, target))
