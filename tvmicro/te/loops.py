"""Turns tensors into the loops of one function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tvmicro.ctext import c_type
from tvmicro.machine import expr as machine
from tvmicro.machine import library
from tvmicro.machine.ir import Assign, Block, Call
from tvmicro.machine.operands import Region
from tvmicro.te import syntax
from tvmicro.te.arithmetic import BOOL
from tvmicro.te.bounds import check_bounds
from tvmicro.te.errors import DefinitionError, ScheduleError
from tvmicro.te.expr import Axis, Expr, as_expr, conjuncts, substitute, walk
from tvmicro.te.schedule import Config, Nest, arrange, reductions
from tvmicro.te.syntax import Names
from tvmicro.te.tensor import Routine, Scan, Stage, Tensor, ancestry, copy_stage, dependencies, flat_index
from tvmicro.te.writer import Binding, Speller, Writer, linear_terms, points

SHORTEST_BLOCK_COPY = 16


@dataclass(frozen=True)
class Body:
    """The statements of a function, with a pointer for each array. Its wrapper provides the last two kinds."""

    statements: Block
    buffers: Mapping[Tensor, machine.Expr]
    constants: Sequence[Tensor]
    temporaries: Sequence[Tensor]


def write_body(
    arguments: Sequence[Tensor], config: Config, spell: Speller | None = None, is_scheduled: bool = True
) -> Body:
    """Computes those of `arguments` that are not placeholders. Without their schedules, each axis is a plain loop."""
    loops = Loops(arguments, config, is_scheduled)
    loops.writer.spell = spell or loops.writer.spell
    return loops.write()


def _arrange(tensor: Tensor, stage: Stage, config: Config) -> Nest:
    try:
        return arrange(stage.axes, stage.body, stage.schedule, config)
    except ScheduleError as error:
        raise ScheduleError(f"cannot schedule {tensor.name}: {error}") from None


def _totals(body: Expr, nest: Nest) -> dict[Expr, Tensor]:
    """An array for each reduction whose tile cannot live in variables, because its loops are not unrolled."""
    if nest.unrolled.issuperset(nest.tile):
        return {}
    return {node: Tensor("totals", tuple(loop.extent for loop in nest.tile), node.dtype) for node in reductions([body])}


class Loops:
    def __init__(self, arguments: Sequence[Tensor], config: Config, is_scheduled: bool = True) -> None:
        self.arguments, self.config, self.is_scheduled = arguments, config, is_scheduled
        self.tensors = ancestry(arguments)
        self.writer = Writer(Names(), {})
        self.temporaries: list[Tensor] = []
        self.done: set[Tensor] = set()
        self.steps: set[Axis] = set()

    def write(self) -> Body:
        writer, constants = self.writer, [tensor for tensor in self.tensors if tensor.data is not None]
        for tensor in dict.fromkeys([*self.arguments, *constants]):
            writer.buffers[tensor] = self.pointer(tensor)
        for tensor in self.arguments:
            self.produce(tensor)
        used = ([t for t in tensors if writer.buffers[t] in writer.used] for tensors in (constants, self.temporaries))
        return Body(tuple(writer.block.statements), writer.buffers, *used)

    def pointer(self, tensor: Tensor) -> machine.Expr:
        is_constant = tensor.data is not None
        qualifier = "const " if is_constant or (tensor.is_placeholder and tensor in self.arguments) else ""
        name, region = self.writer.names.fresh(tensor.name), Region.WEIGHTS if is_constant else Region.ARENA
        return machine.variable(name, f"{qualifier}{c_type(tensor.dtype)} *", region)

    def allocate(self, tensor: Tensor) -> None:
        if tensor not in self.writer.buffers:
            self.writer.buffers[tensor] = self.pointer(tensor)
            self.temporaries.append(tensor)

    def produce(self, tensor: Tensor) -> None:
        if tensor in self.done or tensor.data is not None:
            return
        self.done.add(tensor)
        if tensor.scan:
            self.scan(tensor.scan)
        elif not tensor.is_placeholder:
            for source in dependencies(tensor):
                self.produce(source)
            self.allocate(tensor)
            for stage in tensor.stages:
                self.stage(tensor, stage)
            if tensor.routine:
                self.call(tensor, tensor.routine)
        elif tensor not in self.arguments:
            raise DefinitionError(
                f"the placeholder {tensor!r} is read, but is not among the function's arguments. Add it to their list."
            )

    def call(self, tensor: Tensor, routine: Routine) -> None:
        elements = [*routine.elements, tensor[(0,) * tensor.ndim]]
        pointers = [self.writer.pointer(element.detail, element.args) for element in elements]
        self.writer.add(Call(routine.function, (*pointers, *map(machine.expr, routine.numbers))))

    def scan(self, scan: Scan) -> None:
        changing = set(scan.states)
        for tensor in ancestry([*scan.initial, *scan.following]):
            if any(scan.step in stage.body.axes for stage in tensor.stages) or changing & set(dependencies(tensor)):
                changing.add(tensor)
            elif tensor not in changing:
                self.produce(tensor)
        self.done.update(scan.states, scan.finals, scan.histories)
        for initial, state, final in zip(scan.initial, scan.states, scan.finals, strict=True):
            self.allocate(final)
            self.writer.buffers[state] = self.writer.buffers[final]
            self.stage(state, copy_stage(initial))
        kept = [pair for pair in zip(scan.histories, scan.following, strict=True) if pair[0] in self.tensors]
        for history, _ in kept:
            self.allocate(history)
        if not scan.step.extent:
            return
        self.steps.add(scan.step)
        with self.writer.loop(scan.step):
            for tensor in scan.following:
                self.produce(tensor)
            for history, following in kept:
                self.stage(history, copy_stage(following, scan))
            for state, following in zip(scan.states, scan.following, strict=False):
                self.stage(state, copy_stage(following))
        self.steps.remove(scan.step)

    def stage(self, tensor: Tensor, stage: Stage) -> None:
        if loose := stage.body.axes - {*stage.axes, *self.steps}:
            raise DefinitionError(
                f"{tensor.name} uses the axis {min(axis.name for axis in loose)} outside a reduction over it. "
                "Name it in axis= of te.sum or te.max."
            )
        reduced = {axis for node in walk([stage.body]) if node.op == "reduce" for axis in node.detail.axes}
        if not reduced.isdisjoint({*stage.axes, *self.steps}):
            raise DefinitionError(f"{tensor.name} reduces over one of its own indices. Use a te.reduce_axis().")
        stage = stage if self.is_scheduled else replace(stage, schedule=())
        nest = _arrange(tensor, stage, self.config)
        if stage.is_empty:
            return
        check_bounds(tensor.name, stage)
        self.write_stage(tensor, stage, nest)

    def write_stage(self, tensor: Tensor, stage: Stage, nest: Nest) -> None:
        self.writer.unrolled = nest.unrolled
        with self.writer.section():
            if stage.schedule or not self.move_blocks(tensor, stage):
                indices = tuple(map(nest.rewrite, stage.indices))
                self.compute(tensor, replace(stage, indices=indices, body=nest.rewrite(stage.body)), nest)

    def move_blocks(self, tensor: Tensor, stage: Stage) -> bool:
        if not (found := _block_move(tensor, stage)):
            return False
        outer, length = found
        start: Binding = {axis: as_expr(0) for axis in stage.axes[outer:]}
        for binding in self.writer.nest(stage.axes[:outer], start):
            target = self.writer.pointer(tensor, [substitute(index, binding) for index in stage.indices])
            if stage.body.op == "const":
                function, source = library.memset(length), machine.expr(_bytes_of(stage.body)[0])
            else:
                indices = [substitute(index, binding) for index in stage.body.args]
                function, source = library.memcpy(length), self.writer.pointer(stage.body.detail, indices)
            self.writer.add(Call(function, (target, source, machine.expr(length))))
        return True

    def compute(self, tensor: Tensor, stage: Stage, nest: Nest) -> None:
        first, tile, in_memory = nest.first_reducing, nest.tile, _totals(stage.body, nest)
        for totals in in_memory.values():
            self.allocate(totals)
        for outer in self.writer.nest(nest.loops[:first], {}):
            if not in_memory:
                self.store(tensor, stage, [{**outer, **lane} for lane in points(tile)])
                continue
            for node, totals in in_memory.items():
                self.reduce_in_memory(node, totals, tile, nest.loops[first:], outer)
            rest = substitute(stage.body, {node: totals[tile] for node, totals in in_memory.items()})
            with self.writer.section():
                for inner in self.writer.nest(tile, outer):
                    self.store(tensor, replace(stage, body=rest), [inner])

    def reduce_in_memory(
        self, node: Expr, totals: Tensor, tile: Sequence[Axis], loops: Sequence[Axis], outer: Binding
    ) -> None:
        def total(binding: Binding) -> machine.Expr:
            return self.writer.element(totals, [binding.get(loop, loop) for loop in tile])

        for inner in self.writer.nest(tile, outer):
            self.writer.add(Assign(total(inner), syntax.constant(node.detail.identity(node.dtype))))
        for inner in self.writer.nest(loops, outer):
            self.writer.accumulate([(node, total(inner))], inner, conjuncts(node.args[1]))

    def store(self, tensor: Tensor, stage: Stage, lanes: Sequence[Binding]) -> None:
        values = self.writer.values([substitute(stage.body, lane) for lane in lanes])
        for lane, value in zip(lanes, values, strict=True):
            target = self.writer.element(tensor, [substitute(index, lane) for index in stage.indices])
            self.writer.add(Assign(target, value))


def _bytes_of(constant: Expr) -> bytes:
    return np.array(constant.detail, constant.dtype).tobytes()


def _block_move(tensor: Tensor, stage: Stage) -> tuple[int, int] | None:
    """For a copy or a fill of long runs: how many axes stay loops, and the bytes in a run."""
    body, accesses = stage.body, [flat_index(tensor.shape, stage.indices)]
    if body.op == "load" and body.dtype != BOOL:
        accesses.append(flat_index(body.detail.shape, body.args))
    elif body.op != "const" or len(set(_bytes_of(body))) > 1:
        return None
    forms = [linear_terms(access)[0] for access in accesses]

    def continues(axis: Axis, run: int) -> bool:
        others = (term for form in forms for term in form if term is not axis)
        return all(form.get(axis) == run for form in forms) and not any(axis in term.axes for term in others)

    outer, run = len(stage.axes), 1
    while outer and (stage.axes[outer - 1].extent == 1 or continues(stage.axes[outer - 1], run)):
        outer -= 1
        run *= stage.axes[outer].extent
    length = run * tensor.dtype.itemsize
    return (outer, length) if length >= SHORTEST_BLOCK_COPY else None
