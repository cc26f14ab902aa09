"""The functions that a model's user calls, as IR: they make the calls of its steps in the plan's order."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cached_property

import numpy as np

from tvmicro import ctext
from tvmicro.codegen.control import Construct, Part, Repeat
from tvmicro.codegen.emit import Emitter
from tvmicro.codegen.plan import Plan
from tvmicro.codegen.schedule import Group
from tvmicro.graph import Array, State
from tvmicro.machine.expr import Expr, Term, select
from tvmicro.machine.ir import Block, Function, Linkage, Return, Switch
from tvmicro.machine.library import memcpy, memset
from tvmicro.machine.source import Source

_TAKING_TURNS = "These steps take turns, so that only a few rows of the tensors between them exist at once."


def repeated_part(values: Array) -> Array:
    """The shortest run of the last axes that, repeated, gives all the values: at best a single byte."""
    stored = np.frombuffer(values.tobytes(), np.uint8)
    lengths = (values.itemsize * int(np.prod(values.shape[axis:])) for axis in range(values.ndim, -1, -1))
    return next(stored[:n] for n in (1, *lengths) if np.array_equal(stored[n:], stored[:-n]))


class Driver:
    def __init__(self, plan: Plan, emitter: Emitter, name: str) -> None:
        self._plan, self._emitter, self._name = plan, emitter, name

    def _entry(self, name: str) -> tuple[Source, Expr]:
        code = Source(f"{self._name}_{name}", ["void *arena"])
        return code, code.arguments[0]

    @cached_property
    def init(self) -> Function:
        code, arena = self._entry("init")
        for state in self._plan.graph.states:
            self._reset(code, arena.cast("uint8_t *") + self._plan.memory.offset(state.current), state)
        return code.finish(linkage=Linkage.PUBLIC)

    def _reset(self, code: Source, place: Expr, state: State) -> None:
        part, size = repeated_part(state.initial), state.current.nbytes
        if len(part) == 1:
            code.call(memset(size), place, int(part[0]), size)
            return
        with code.each("at", size, len(part)) as at:
            code.call(memcpy(len(part)), place + at, self._emitter.constant(part).pointer, len(part))

    @cached_property
    def run(self) -> Function:
        code, arena = self._entry("run")
        self._parts(code, arena, self._plan.outline)
        return code.finish(linkage=Linkage.PUBLIC)

    def _parts(self, code: Source, arena: Expr, parts: list[Part]) -> None:
        for part in parts:
            if isinstance(part, Construct):
                self._construct(code, arena, part)
            elif part in self._plan.groups:
                self._group(code, arena, self._plan.groups[part])

    def _byte(self, arena: Expr, offset: int) -> Expr:
        return arena[offset]

    def _construct(self, code: Source, arena: Expr, construct: Construct) -> None:
        mark = self._plan.steps[construct.mark].node
        holds = self._byte(arena.cast("uint8_t *"), self._plan.memory.offset(mark.inputs[0])).differs(0)
        blocks: list[AbstractContextManager[object]]
        if not isinstance(mark.op, Repeat):
            blocks = [code.when(holds), code.otherwise()]
        elif mark.op.trips is None:
            blocks = [code.loop(holds, mark.op.expected_trips)]
        else:
            blocks = [code.each(f"trip{construct.mark}", mark.op.trips)]
        for block, body in zip(blocks, construct.bodies, strict=True):
            with block:
                self._parts(code, arena, body)

    def _call(self, index: int, arena: Expr, first: Expr, rows: Term) -> Block:
        return self._emitter.call(index, arena, first, rows)

    def _group(self, code: Source, arena: Expr, group: Group) -> None:
        if len(group.steps) > 1:
            self._take_turns(code, arena, group)
            return
        step, rows = self._plan.steps[group.steps.start], group.calls[0].rows
        with code.each("image", step.images) as image, code.each("row", step.height, rows) as row:
            last = step.height % rows
            count = select(row < step.height - last, rows, last) if last else rows
            code.add(*self._call(group.steps.start, arena, image * step.height + row, count))

    def _take_turns(self, code: Source, arena: Expr, group: Group) -> None:
        own = Source(f"{self._name}_steps{group.steps[0]}_to_{group.steps[-1]}", ["uint8_t *arena"], _TAKING_TURNS)
        self._turns(own, own.arguments[0], group)
        code.call(own.finish(), arena)

    def _turns(self, code: Source, arena: Expr, group: Group) -> None:
        listed = np.array(group.calls)
        calls = self._emitter.table("calls", listed.astype(np.min_scalar_type(listed.max())))
        with code.each("at", listed.size, 3) as at:
            first, rows = code.let("first", calls[at + 1], "int32_t"), code.let("rows", calls[at + 2], "int32_t")
            code.add(Switch(calls[at], tuple((index, self._call(index, arena, first, rows)) for index in group.steps)))

    @property
    def entries(self) -> list[Function]:
        return [self.init, self.run, *self._places()]

    def _places(self) -> Iterator[Function]:
        """A function for the address of each input and output."""
        graph = self._plan.graph
        for kind, tensors in [("input", graph.inputs), ("output", graph.outputs)]:
            for index, tensor in enumerate(tensors):
                (code, arena), pointer = self._entry(f"{kind}{index}"), f"{ctext.c_type(tensor.dtype)} *"
                code.add(Return((arena.cast("uint8_t *") + self._plan.memory.offset(tensor)).cast(pointer)))
                yield code.finish(pointer, Linkage.PUBLIC)
