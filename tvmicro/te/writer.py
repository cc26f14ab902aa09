"""Writes expressions as statements. A value that is used twice, or that a loop does not change, gets a name."""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache

from tvmicro.machine import expr as machine
from tvmicro.machine.ir import Assign, Declare, If, Loop, Statement
from tvmicro.machine.operands import Region
from tvmicro.machine.render.c import expression_text
from tvmicro.te import syntax
from tvmicro.te.arithmetic import BOOL, INT32
from tvmicro.te.expr import Axis, Expr, as_expr, conjuncts, is_const, substitute, unconditional, walk
from tvmicro.te.syntax import Names
from tvmicro.te.tensor import Tensor, flat_index

Binding = Mapping[Expr, Expr]
Spelling = tuple[machine.External, Sequence[Expr]]
Speller = Callable[[Expr], Spelling | None]
"""Gives the call that a core has for an int32 value, if it has one."""

_LONGEST_INLINE = 70
_GUARDS_HOLD = 0.9  # most keep a window within its tensor


@dataclass(eq=False)
class Block:
    """No read may move out of a block that `guards` it."""

    parent: "Block | None" = None
    axis: Axis | None = None
    guards: bool = False
    statements: list[Statement] = field(default_factory=list)
    values: dict[Expr, machine.Expr] = field(default_factory=dict)
    rereads: bool = True  # no constant is indexed by its axis

    def outwards(self) -> Iterator["Block"]:
        block: Block | None = self
        while block:
            yield block
            block = block.parent


def points(axes: Sequence[Axis]) -> list[Binding]:
    ranges = (map(as_expr, range(axis.start, axis.start + axis.extent)) for axis in axes)
    return [dict(zip(axes, point, strict=True)) for point in itertools.product(*ranges)]


def linear_terms(index: Expr, scale: int = 1) -> tuple[dict[Expr, int], int]:
    """`scale` × `index` as a coefficient for each of its terms, and a constant."""
    terms: dict[Expr, int] = {}
    offset, pending = 0, [(index.astype(INT32), scale)]
    while pending:
        node, factor = pending.pop()
        if node.op == "const":
            offset += factor * node.detail
        elif node.op in ("+", "-") and not node.wraps:
            pending += [(node.args[1], factor if node.op == "+" else -factor), (node.args[0], factor)]
        elif node.op == "*" and not node.wraps and "const" in (node.args[0].op, node.args[1].op):
            variable, number = node.args if node.args[1].op == "const" else node.args[::-1]
            pending.append((variable, factor * number.detail))
        else:
            terms[node] = terms.get(node, 0) + factor
    return {term: factor for term, factor in terms.items() if factor}, offset


class Writer:
    def __init__(self, names: Names, buffers: dict[Tensor, machine.Expr]) -> None:
        self.names, self.buffers = names, buffers
        self.block = Block()
        self.spell: Speller = lambda node: None
        self.unrolled: Collection[Axis] = ()
        self.used: set[machine.Expr] = set()
        self._shared: set[Expr] = set()

    def add(self, statement: Statement) -> None:
        self.block.statements.append(statement)

    @contextmanager
    def _inside(self, block: Block) -> Iterator[Block]:
        outer, self.block = self.block, block
        yield block
        self.block = outer

    @contextmanager
    def section(self) -> Iterator[None]:
        """Reads stay within, and are forgotten afterwards, since another section may write their tensors."""
        with self._inside(Block(self.block, guards=True)) as block:
            yield
        self.block.statements += block.statements

    @contextmanager
    def loop(self, axis: Axis) -> Iterator[None]:
        counter = machine.variable(self.names.fresh(axis.name))
        with self._inside(Block(self.block, axis, values={axis: counter})) as block:
            yield
        start, step = Declare(counter, machine.expr(axis.start)), Assign(counter, counter + 1)
        test = counter < axis.start + axis.extent
        self.add(Loop(tuple(block.statements), test, axis.extent, block.rereads, start=start, steps=(step,)))

    @contextmanager
    def guard(self, conditions: Sequence[Expr]) -> Iterator[None]:
        if not conditions:
            yield
            return
        test = machine.all_of(*self.values(conditions))
        with self._inside(Block(self.block, guards=True)) as block:
            yield
        self.add(If(test, _GUARDS_HOLD, tuple(block.statements)))

    def nest(self, loops: Sequence[Axis], binding: Binding) -> Iterator[Binding]:
        """Opens the loops, and yields inside them once for each copy of the body that unrolling makes."""
        if not loops:
            yield binding
        elif loops[0] in self.unrolled:
            for point in points(loops[:1]):
                yield from self.nest(loops[1:], {**binding, **point})
        else:
            with self.loop(loops[0]):
                yield from self.nest(loops[1:], binding)

    def element(self, tensor: Tensor, indices: Sequence[Expr]) -> machine.Expr:
        """The terms of the offset are summed from the outermost loop in, so that each partial sum leaves a loop."""
        terms, constant = linear_terms(flat_index(tensor.shape, indices))
        offset = as_expr(0)
        for term in sorted(terms, key=lambda term: len(list(self._home(term).outwards()))):
            offset = offset + term * terms[term] if terms[term] > 0 else offset - term * -terms[term]
        self.used.add(buffer := self.buffers[tensor])
        if buffer.region is Region.WEIGHTS:
            for block in self.block.outwards():
                block.rereads &= block.axis not in offset.axes or offset.reads
        return buffer[self._value(offset + constant)]

    def pointer(self, tensor: Tensor, indices: Sequence[Expr]) -> machine.Expr:
        buffer, offset = self.element(tensor, indices).operands
        return buffer + offset

    def values(self, roots: Sequence[Expr]) -> list[machine.Expr]:
        operands = cache(self._operands)
        uses = Counter(arg for node in walk(roots, operands) for arg in operands(node))
        uses.update(roots)
        outer_shared, self._shared = self._shared, {node for node, count in uses.items() if count > 1}
        nodes = unconditional(roots)
        groups: dict[tuple[int, ...], list[Expr]] = {}
        for node in nodes:
            if node.op == "reduce" and self._known(node) is None:
                groups.setdefault((id(self._home(node)), *map(id, node.detail.axes)), []).append(node)
        for group in groups.values():
            with self._inside(self._home(group[0])):
                self._reduce(group)
        for node in nodes:
            if node in self._shared:
                self._named(node)
        values = [self._value(root) for root in roots]
        self._shared = outer_shared
        return values

    def _operands(self, node: Expr) -> Sequence[Expr]:
        """The values that writing a node here will ask for."""
        if node.op == "reduce" or self._known(node) is not None:
            return ()
        if spelling := self.spell(node):
            return spelling[1]
        return list(linear_terms(flat_index(node.detail.shape, node.args))[0]) if node.op == "load" else node.args

    def _known(self, node: Expr) -> machine.Expr | None:
        if node.op == "const":
            return syntax.constant(node)
        return next((block.values[node] for block in self.block.outwards() if node in block.values), None)

    def _home(self, node: Expr) -> Block:
        """Where to compute a node: outside the outermost loop that it does not depend on."""
        home = self.block
        for block in self.block.outwards():
            if block.axis in node.axes or (block.guards and node.reads) or not block.parent:
                break
            if block.axis is not None:
                home = block.parent
        return home

    def _declare(self, node: Expr, stem: str, value: machine.Expr | None) -> machine.Expr:
        variable = machine.variable(self.names.fresh(stem), syntax.held_as(node.dtype))
        self.add(Declare(variable, value))
        return variable

    def _named(self, node: Expr) -> machine.Expr:
        if (known := self._known(node)) is not None:
            return known
        with self._inside(self._home(node)):
            return self._bind(node, self._compute(node))

    def _bind(self, node: Expr, value: machine.Expr) -> machine.Expr:
        self.block.values[node] = self._declare(node, "t", value) if value.operands else value
        return self.block.values[node]

    def _value(self, node: Expr) -> machine.Expr:
        if self._known(node) is not None or node in self._shared or self._home(node) is not self.block:
            return self._named(node)
        value = self._compute(node)
        return self._bind(node, value) if len(expression_text(value)) > _LONGEST_INLINE else value

    def _compute(self, node: Expr) -> machine.Expr:
        if node.op == "load":
            element = self.element(node.detail, node.args)
            return element.differs(0) if node.dtype == BOOL else element
        if node.op == "reduce":
            self._reduce([node])
            return self.block.values[node]
        if node.op == "select":
            return self._select(node)
        if spelling := self.spell(node):
            return machine.call(spelling[0], "int32_t", *map(self._value, spelling[1]))
        if (expanded := syntax.expand(node)) is not None:
            return self.values([expanded])[0]
        return syntax.operation(node, self._value, self._named)

    def _select(self, node: Expr) -> machine.Expr:
        condition = self._value(node.args[0])
        arms = []
        for arm in node.args[1:]:
            with self._inside(Block(self.block, guards=True)) as block:
                arms.append((self.values([arm])[0], block.statements))
        (a, before_a), (b, before_b) = arms
        if not before_a and not before_b:
            return machine.select(condition, a, b)
        result = self._declare(node, "chosen", None)
        self.add(If(condition, 0.5, (*before_a, Assign(result, a)), (*before_b, Assign(result, b))))
        return result

    def _reduce(self, group: Sequence[Expr]) -> None:
        """Reductions over the same axes share their loops, and with them their reads."""
        starts = [syntax.constant(node.detail.identity(node.dtype)) for node in group]
        totals = [self._declare(node, "total", start) for node, start in zip(group, starts, strict=True)]
        conditions = [conjuncts(node.args[1]) for node in group]
        common = [test for test in conditions[0] if all(test in set(others) for others in conditions)]
        own = [[test for test in tests if test not in set(common)] for tests in conditions]

        def descend(axes: Sequence[Axis], binding: Binding, waiting: Sequence[Expr]) -> None:
            due = [substitute(test, binding) for test in waiting if test.axes.isdisjoint(axes)]
            later = [test for test in waiting if not test.axes.isdisjoint(axes)]
            if any(is_const(test, 0) for test in due):
                return
            with self.guard([test for test in due if not is_const(test, 1)]):
                if axes:
                    for inner in self.nest(axes[:1], binding):
                        descend(axes[1:], inner, later)
                elif any(own):
                    for node, total, tests in zip(group, totals, own, strict=True):
                        self.accumulate([(node, total)], binding, tests)
                else:
                    self.accumulate(list(zip(group, totals, strict=True)), binding)

        descend(group[0].detail.axes, {}, common)
        self.block.values.update(zip(group, totals, strict=True))

    def accumulate(
        self, totals: Sequence[tuple[Expr, machine.Expr]], binding: Binding, tests: Sequence[Expr] = ()
    ) -> None:
        """Folds one term of each reduction into its total."""
        due = [substitute(test, binding) for test in tests]
        if any(is_const(test, 0) for test in due):
            return
        with self.guard([test for test in due if not is_const(test, 1)]):
            terms = [substitute(node.args[0], binding) for node, _ in totals]
            for (node, total), term, value in zip(totals, terms, self.values(terms), strict=True):
                is_repeated = node.detail.op in ("min", "max") and self._known(term) is None
                operand = self._bind(term, value) if is_repeated else value
                self.add(Assign(total, syntax.infix(node.detail.op, node.dtype, node.wraps, total, operand)))
