"""An SVDF's filter over time. A vector may start at any element, so loading it one further on moves the state."""

from dataclasses import dataclass

from tvmicro.graph import Node
from tvmicro.kernels.dsp.history import DspHistory
from tvmicro.kernels.helium.common import VECTOR, VECTORS, predicated
from tvmicro.machine.assembly import WORD, Assembly
from tvmicro.machine.operands import Address, Register
from tvmicro.targets import Feature

_UNROLL = 8


@dataclass(frozen=True)
class HeliumHistory(DspHistory):
    family = "history_helium"
    needs = Feature.HELIUM

    @classmethod
    def _takes(cls, size: int) -> bool:
        return True

    def _begin(self, code: Assembly, node: Node) -> None:
        code.do("vctp.8", code.constant(node.inputs[1].value[0, 1:].nbytes % VECTOR))

    def _filter(
        self, code: Assembly, node: Node, total: Register, features: Register, state: Register, *pointers: Register
    ) -> None:
        (following, weights), item, size = pointers, node.inputs[3].dtype.itemsize, node.inputs[1].value[0].nbytes

        def move(length: int) -> None:
            load, store = ("vldrb.8", "vstrb.8") if length == VECTOR else map(predicated, ("vldrb.8", "vstrb.8"))
            moved = code(load, Address(state, item), into=VECTORS)
            code.store(moved, following, name=store)
            code(f"vmladava.s{8 * item}", moved, code(load, Address(weights), into=VECTORS), into=total)
            for pointer in (state, following, weights):
                code.advance(pointer, length)

        trips, rest = divmod(size - item, _UNROLL * VECTOR)
        if trips:
            with code.repeat(trips):
                for _ in range(_UNROLL):
                    move(VECTOR)
        for start in range(0, rest, VECTOR):
            move(min(rest - start, VECTOR))
        newest, kind = self._newest(code, node, features), "b" if item == 1 else "h"
        code.store(newest, following, name=f"str{kind}")
        code("mla", code(f"sxt{kind}", newest), code.load(weights, name=f"ldrs{kind}"), total, into=total)
        for pointer, distance in ((state, item), (following, item), (weights, item + -size % WORD)):
            code.advance(pointer, distance)
