"""Pooling, with sums of 16 bits."""

from dataclasses import dataclass

from tvmicro.graph import Node
from tvmicro.kernels.rvv.vectors import round_halves_up, runs
from tvmicro.kernels.scalar.pool import Pooling, reciprocal
from tvmicro.kernels.scalar.riscv import Rv32
from tvmicro.machine.operands import Address
from tvmicro.targets import Feature


@dataclass(frozen=True)
class VectorPool(Pooling):
    family, needs, most_averaged = "pool_rvv", Feature.RISCV_VECTOR, 256

    def reduce(self, code: Rv32, node: Node, limits: tuple[int, int]) -> None:
        (base, _, out), is_max = code.arguments, node.op.name == "max_pool"
        round_halves_up(code)
        for vectors in runs(code, out, node.output.shape[3]):
            with vectors.borrow(code, 4, 3) as (words, first, second):
                total, stored = vectors.part(first, 1 if is_max else 2), vectors.part(second, 1)
                vectors.begin(code, 1 if is_max else 2)
                code.do("vmv.v.x", total, code.constant(-128 if is_max else 0))
                vectors.switch(code, 1)
                for pointer, offset in self.taps(code, node):
                    vectors.load(code, stored, 1, pointer, offset)
                    code.do("vmax.vv" if is_max else "vwadd.wv", total, total, stored)
                if is_max:
                    vectors.clamp(code, total, *limits)
                    code.do("vse8.v", total, Address(out))
                else:
                    vectors.switch(code, 4)
                    code.do("vsext.vf2", words, total)
                    code.do("vsmul.vx", words, words, code.constant(reciprocal(node)))
                    vectors.switch(code, 2)
                    code.do("vnclip.wi", total, words, 0)
                    vectors.store_bytes(code, [total], *limits, out)
            code.advance(base, vectors.count)
