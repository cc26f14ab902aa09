"""Turns tensors into the loops of one C function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tvmicro.ctext import c_type
from tvmicro.te import syntax
from tvmicro.te.arithmetic import BOOL
from tvmicro.te.bounds import check_bounds
from tvmicro.te.errors import DefinitionError, ScheduleError
from tvmicro.te.expr import Axis, Expr, as_expr, conjuncts, substitute
from tvmicro.te.schedule import Config, Nest, arrange, reductions
from tvmicro.te.syntax import Names, Text
from tvmicro.te.tensor import Scan, Stage, Tensor, ancestry, copy_stage, dependencies
from tvmicro.te.writer import Binding, Writer, flat_index, linear_terms, points

SHORTEST_BLOCK_COPY = 16
_FRAME_BYTES = 96
_MATH_LIBRARY_STACK = 640  # newlib's sinf takes the most, to reduce a large argument


@dataclass(frozen=True)
class Body:
    """The statements of a function. `buffers` names every array in them; `temporaries` are left to its wrapper."""

    lines: Sequence[str]
    buffers: Mapping[Tensor, str]
    used: frozenset[Tensor]
    temporaries: Sequence[Tensor]
    stack: int

    def pointer(self, tensor: Tensor) -> str:
        is_input = tensor.is_placeholder or tensor.data is not None
        return (
            f"{'const ' * (is_input and tensor not in self.temporaries)}{c_type(tensor.dtype)} *{self.buffers[tensor]}"
        )


def write_body(arguments: Sequence[Tensor], config: Config = {}) -> Body:
    """Computes those of `arguments` that are not placeholders."""
    return _Function(arguments, config).write()


class _Function:
    def __init__(self, arguments: Sequence[Tensor], config: Config) -> None:
        self.arguments, self.config = arguments, config
        self.tensors = ancestry(arguments)
        self.writer = Writer(Names(), {})
        self.temporaries: list[Tensor] = []
        self.done: set[Tensor] = set()
        self.steps: set[Axis] = set()
        self.scans = list(dict.fromkeys(tensor.scan for tensor in self.tensors if tensor.scan))

    def write(self) -> Body:
        for tensor in [*self.arguments, *(tensor for tensor in self.tensors if tensor.data is not None)]:
            self.writer.buffers.setdefault(tensor, self.writer.names.fresh(tensor.name))
        for tensor in self.arguments:
            self.produce(tensor)
        writer = self.writer
        used = frozenset(tensor for tensor, name in writer.buffers.items() if name in writer.used)
        calls_math = any("f(" in line for line in writer.block.lines)
        stack = _FRAME_BYTES + 8 * writer.locals + 4 * len(writer.buffers) + _MATH_LIBRARY_STACK * calls_math
        return Body(writer.block.lines, writer.buffers, used, self.temporaries, stack)

    def allocate(self, tensor: Tensor) -> None:
        if tensor not in self.writer.buffers:
            self.writer.buffers[tensor] = self.writer.names.fresh(tensor.name)
            self.temporaries.append(tensor)

    def produce(self, tensor: Tensor) -> None:
        if tensor in self.done or tensor.data is not None:
            return
        self.done.add(tensor)
        if tensor.scan:
            self.scan(tensor.scan)
        elif tensor.stages:
            for source in dependencies(tensor):
                self.produce(source)
            self.allocate(tensor)
            for stage in tensor.stages:
                self.stage(tensor, stage)
        elif tensor not in self.arguments:
            raise DefinitionError(
                f"the placeholder {tensor!r} is read, but is not among the function's arguments. Add it to their list."
            )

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
                self.stage(history, copy_stage(following, scan.step))
            for state, following in zip(scan.states, scan.following, strict=True):
                self.stage(state, copy_stage(following))
        self.steps.remove(scan.step)

    def stage(self, tensor: Tensor, stage: Stage) -> None:
        if loose := stage.body.axes - {*stage.axes, *self.steps}:
            raise DefinitionError(
                f"{tensor.name} uses the axis {min(axis.name for axis in loose)} outside a reduction over it. "
                "Name it in axis= of te.sum or te.max."
            )
        try:
            nest = arrange(stage.axes, stage.body, stage.schedule, self.config)
        except ScheduleError as error:
            raise ScheduleError(f"cannot schedule {tensor.name}: {error}") from None
        if stage.is_empty:
            return
        check_bounds(tensor.name, stage)
        self.writer.unrolled = nest.unrolled
        with self.writer.section():
            if stage.schedule or not self.move_blocks(tensor, stage):
                indices = tuple(map(nest.rewrite, stage.indices))
                self.compute(tensor, replace(stage, indices=indices, body=nest.rewrite(stage.body)), nest)

    def move_blocks(self, tensor: Tensor, stage: Stage) -> bool:
        if not (found := block_move(tensor, stage)):
            return False
        outer, length = found
        start = {axis: as_expr(0) for axis in stage.axes[outer:]}
        for binding in self.writer.nest(stage.axes[:outer], start):
            target = self.writer.element(tensor, [substitute(index, binding) for index in stage.indices])
            if stage.body.op == "const":
                self.writer.line(f"memset(&{target}, {_bytes_of(stage.body)[0]}, {length});")
            else:
                source = self.writer.element(stage.body.detail, [substitute(arg, binding) for arg in stage.body.args])
                self.writer.line(f"memcpy(&{target}, &{source}, {length});")
        return True

    def compute(self, tensor: Tensor, stage: Stage, nest: Nest) -> None:
        """The loops from the first reducing one inwards work on a tile of totals."""
        first = next((n for n, loop in enumerate(nest.loops) if loop in nest.reducing), len(nest.loops))
        tile = [loop for loop in nest.loops[first:] if loop not in nest.reducing]
        in_memory = {}
        if not nest.unrolled.issuperset(tile):
            for node in reductions([stage.body]):
                in_memory[node] = Tensor("totals", tuple(loop.extent for loop in tile), node.dtype)
                self.allocate(in_memory[node])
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
        def total(binding: Binding) -> str:
            return self.writer.element(totals, [binding.get(loop, loop) for loop in tile])

        for inner in self.writer.nest(tile, outer):
            self.writer.line(f"{total(inner)} = {syntax.constant(node.detail.identity(node.dtype)).code};")
        for inner in self.writer.nest(loops, outer):
            self.writer.accumulate([(node, Text(total(inner)))], inner, conjuncts(node.args[1]))

    def store(self, tensor: Tensor, stage: Stage, lanes: Sequence[Binding]) -> None:
        values = self.writer.values([substitute(stage.body, lane) for lane in lanes])
        for lane, value in zip(lanes, values, strict=True):
            target = self.writer.element(tensor, [substitute(index, lane) for index in stage.indices])
            self.writer.line(f"{target} = {value.code};")


def _bytes_of(constant: Expr) -> bytes:
    return np.array(constant.detail, constant.dtype).tobytes()


def block_move(tensor: Tensor, stage: Stage) -> tuple[int, int] | None:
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
