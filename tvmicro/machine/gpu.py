"""Builds a function that each item of a GPU's grid runs. It is spelt as in OpenCL, which CUDA's dialect imitates."""

from collections.abc import Sequence
from dataclasses import replace

from tvmicro.machine.expr import INDEX, Expr, External, Term, call, constant, declared, expr, floats, variable, width_of
from tvmicro.machine.ir import Declare, Function, Grid, Linkage, Opaque
from tvmicro.machine.operands import Region, Unit
from tvmicro.machine.source import Source

PLAIN_GROUP = 64  # items, which every device takes
LOCAL_BYTES = 32768  # that OpenCL 1.2 promises


class Item(Source):
    def __init__(self, name: str, parameters: Sequence[str | Expr], purpose: str = "") -> None:
        super().__init__(name, parameters, purpose)
        self.index = self.let("item", call(External("get_global_id"), INDEX, 0))

    def coordinates(self, index: Expr, **extents: int) -> list[Expr]:
        """An index in parts, of which the first changes fastest. The last takes all that is left."""
        parts, stride = list[Expr](), 1
        for name, extent in extents.items():
            part = index // stride
            parts.append(self.named(name, part % extent if len(parts) + 1 < len(extents) else part))
            stride *= extent
        return parts

    def local(self, name: str, element: str, length: int) -> Expr:
        """An array that the group shares. Make it outside any loop or condition."""
        array = variable(name, f"{element} *", Region.LOCAL)
        self.add(Declare(array, length=length))
        return array

    def barrier(self) -> None:
        """Every item of the group must reach it."""
        self.add(Opaque("barrier(CLK_LOCAL_MEM_FENCE);", {Unit.ALU: 20}))

    def store(self, value: Expr, address: Expr) -> None:
        """Of floats at any address."""
        if (width := width_of(value.type)) == 1:
            self.set(address[0], value)
        else:
            parameters = variable("value", value.type), variable("offset"), declared("float *to")
            work = Opaque("", {Unit.STORE: 1})
            self.call(Function(f"vstore{width}", parameters, (work,), linkage=Linkage.ELSEWHERE), value, 0, address)

    def launched(self, groups: int, group: int) -> Function:
        return replace(self.finish(), stack=0, grid=Grid(groups, group))

    def spread(self, items: int, group: int = PLAIN_GROUP) -> Function:
        """Over enough groups. The body must leave out the items beyond the last."""
        return self.launched(-(-items // group), group)


def load(address: Expr, width: int) -> Expr:
    """Of floats at any address."""
    return call(External(f"vload{width}", ((Unit.LOAD, 1),)), floats(width), 0, address) if width > 1 else address[0]


def splat(value: float, width: int) -> Expr:
    return constant(value, "float").cast(floats(width))


def at_least(value: Expr, low: Term) -> Expr:
    """A NaN in `value` stays."""
    return call(External("at_least", ((Unit.ALU, 2),)), value.type, value, expr(low))


def at_most(value: Expr, high: Term) -> Expr:
    return call(External("at_most", ((Unit.ALU, 2),)), value.type, value, expr(high))
