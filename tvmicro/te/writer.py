"""Writes expressions as C statements. A value that is used twice, or that a loop does not change, gets a name."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache

from tvmicro.ctext import c_type
from tvmicro.te import syntax
from tvmicro.te.arithmetic import BOOL, INT32
from tvmicro.te.expr import Axis, Expr, as_expr, conjuncts, is_const, substitute, unconditional, walk
from tvmicro.te.syntax import ATOM, OTHER, RELATION, Names, Text
from tvmicro.te.tensor import Tensor, flat_index

Binding = Mapping[Expr, Expr]
_LONGEST_INLINE = 70


@dataclass(eq=False)
class Block:
    """No read may move out of a block that `guards` it."""

    parent: "Block | None" = None
    axis: Axis | None = None
    guards: bool = False
    lines: list[str] = field(default_factory=list)
    values: dict[Expr, Text] = field(default_factory=dict)

    def outwards(self) -> Iterator["Block"]:
        block: Block | None = self
        while block:
            yield block
            block = block.parent


def braced(head: str, lines: Sequence[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"    {line}" for line in lines), "}"]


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
    def __init__(self, names: Names, buffers: dict[Tensor, str]) -> None:
        self.names, self.buffers = names, buffers
        self.block = Block()
        self.unrolled: Collection[Axis] = ()
        self.used: set[str] = set()
        self._shared: set[Expr] = set()

    def line(self, text: str) -> None:
        self.block.lines.append(text)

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
        self.block.lines += block.lines

    @contextmanager
    def loop(self, axis: Axis) -> Iterator[None]:
        name = self.names.fresh(axis.name)
        with self._inside(Block(self.block, axis, values={axis: Text(name)})) as block:
            yield
        head = f"for (int32_t {name} = {axis.start}; {name} < {axis.start + axis.extent}; {name}++)"
        self.block.lines += braced(head, block.lines)

    @contextmanager
    def guard(self, conditions: Sequence[Expr]) -> Iterator[None]:
        if not conditions:
            yield
            return
        texts = self.values(conditions)
        test = " && ".join(text.within(RELATION if len(texts) > 1 else OTHER) for text in texts)
        with self._inside(Block(self.block, guards=True)) as block:
            yield
        self.block.lines += braced(f"if ({test})", block.lines)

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

    def element(self, tensor: Tensor, indices: Sequence[Expr]) -> str:
        """The terms of the offset are summed from the outermost loop in, so that each partial sum leaves a loop."""
        terms, constant = linear_terms(flat_index(tensor.shape, indices))
        offset = as_expr(0)
        for term in sorted(terms, key=lambda term: len(list(self._home(term).outwards()))):
            offset = offset + term * terms[term] if terms[term] > 0 else offset - term * -terms[term]
        self.used.add(self.buffers[tensor])
        return f"{self.buffers[tensor]}[{self._text(offset + constant).code}]"

    def values(self, roots: Sequence[Expr]) -> list[Text]:
        operands = cache(self._operands)
        uses = Counter(arg for node in walk(roots, operands) for arg in operands(node))
        uses.update(roots)
        outer_shared, self._shared = self._shared, {node for node, count in uses.items() if count > 1}
        nodes = unconditional(roots)
        groups: dict[tuple[int, ...], list[Expr]] = {}
        for node in nodes:
            if node.op == "reduce" and not self._known(node):
                groups.setdefault((id(self._home(node)), *map(id, node.detail.axes)), []).append(node)
        for group in groups.values():
            with self._inside(self._home(group[0])):
                self._reduce(group)
        for node in nodes:
            if node in self._shared:
                self._named(node)
        texts = [self._text(root) for root in roots]
        self._shared = outer_shared
        return texts

    def _operands(self, node: Expr) -> Sequence[Expr]:
        """The values that writing a node here will ask for."""
        if node.op == "reduce" or self._known(node):
            return ()
        return list(linear_terms(flat_index(node.detail.shape, node.args))[0]) if node.op == "load" else node.args

    def _known(self, node: Expr) -> Text | None:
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

    def _declare(self, node: Expr, stem: str, value: str | None, qualifier: str = "") -> Text:
        name = self.names.fresh(stem)
        kind = "int32_t" if node.dtype.itemsize < 4 else c_type(node.dtype)
        self.line(f"{qualifier}{kind} {name}{'' if value is None else f' = {value}'};")
        return Text(name)

    def _named(self, node: Expr) -> Text:
        if known := self._known(node):
            return known
        with self._inside(self._home(node)):
            return self._bind(node, self._compute(node))

    def _bind(self, node: Expr, text: Text) -> Text:
        self.block.values[node] = text if text.code.isidentifier() else self._declare(node, "t", text.code, "const ")
        return self.block.values[node]

    def _text(self, node: Expr) -> Text:
        if self._known(node) or node in self._shared or self._home(node) is not self.block:
            return self._named(node)
        text = self._compute(node)
        return self._bind(node, text) if len(text.code) > _LONGEST_INLINE else text

    def _compute(self, node: Expr) -> Text:
        if node.op == "load":
            element = self.element(node.detail, node.args)
            return Text(f"{element} != 0", RELATION) if node.dtype == BOOL else Text(element, ATOM)
        if node.op == "reduce":
            self._reduce([node])
            return self.block.values[node]
        if node.op == "select":
            return self._select(node)
        if (expanded := syntax.expand(node)) is not None:
            return self.values([expanded])[0]
        return syntax.operation(node, self._text, self._named)

    def _select(self, node: Expr) -> Text:
        condition = self._text(node.args[0])
        arms = []
        for arm in node.args[1:]:
            with self._inside(Block(self.block, guards=True)) as block:
                arms.append((self.values([arm])[0], block.lines))
        (a, before_a), (b, before_b) = arms
        if not before_a and not before_b:
            return Text(f"{condition.within(RELATION)} ? {a.within(RELATION)} : {b.within(RELATION)}", OTHER)
        result = self._declare(node, "chosen", None)
        self.block.lines += braced(f"if ({condition.code})", [*before_a, f"{result.code} = {a.code};"])[:-1]
        self.block.lines += braced("} else", [*before_b, f"{result.code} = {b.code};"])
        return result

    def _reduce(self, group: Sequence[Expr]) -> None:
        """Reductions over the same axes share their loops, and with them their reads."""
        starts = [syntax.constant(node.detail.identity(node.dtype)).code for node in group]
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

    def accumulate(self, totals: Sequence[tuple[Expr, Text]], binding: Binding, tests: Sequence[Expr] = ()) -> None:
        """Folds one term of each reduction into its total."""
        due = [substitute(test, binding) for test in tests]
        if any(is_const(test, 0) for test in due):
            return
        with self.guard([test for test in due if not is_const(test, 1)]):
            terms = [substitute(node.args[0], binding) for node, _ in totals]
            for (node, total), term, text in zip(totals, terms, self.values(terms), strict=True):
                op = node.detail.op
                if op in ("+", "*") and not node.wraps:
                    self.line(f"{total.code} {op}= {text.code};")
                else:
                    operand = text if op in ("+", "*") else self._known(term) or self._bind(term, text)
                    self.line(f"{total.code} = {syntax.infix(op, node.dtype, node.wraps, total, operand).code};")
