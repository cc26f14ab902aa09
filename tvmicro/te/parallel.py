"""Tensors on a GPU: each stage is one launch, with a work-item for each element. Schedules have no part in that."""

import copy
import math
from collections.abc import Sequence

from tvmicro.machine import expr as machine
from tvmicro.machine.gpu import Item
from tvmicro.machine.ir import Call
from tvmicro.te.expr import Axis, Expr
from tvmicro.te.loops import Body, Loops
from tvmicro.te.schedule import Config, Nest
from tvmicro.te.syntax import Names
from tvmicro.te.tensor import Stage, Tensor
from tvmicro.te.writer import Writer


class _SuffixedNames(Names):
    """The C of a GPU reserves many more words."""

    def fresh(self, wish: str) -> str:
        return f"{super().fresh(wish)}_"


def write_launches(arguments: Sequence[Tensor], config: Config) -> Body:
    """Like `write_body`, for the host."""
    loops = _Launches(arguments, config)
    loops.writer.names = _SuffixedNames()
    return loops.write()


class _Launches(Loops):
    def write_stage(self, tensor: Tensor, stage: Stage, nest: Nest) -> None:
        host, count = self.writer, math.prod(axis.extent for axis in stage.axes)
        steps = list(self.steps)
        counters, item = host.values(steps), Axis("item", count)
        binding: dict[Expr, Expr] = {}
        for place, axis in enumerate(stage.axes):
            index = item // math.prod(inner.extent for inner in stage.axes[place + 1 :])
            binding[axis] = (index % axis.extent if index.range[1] >= axis.extent else index) + axis.start

        self.writer = device = Writer(copy.deepcopy(host.names), host.buffers)
        device.block.values.update(zip([item, *steps], [machine.variable("item"), *counters], strict=True))
        self.store(tensor, stage, [binding])
        self.writer = host
        host.used |= device.used

        parameters = [
            *(pointer for pointer in dict.fromkeys(host.buffers.values()) if pointer in device.used),
            *counters,
        ]
        code = Item("stage", parameters)
        with code.when(code.index < count, 1):
            code.add(*device.block.statements)
        host.add(Call(code.spread(count), tuple(parameters)))
