"""Loops of C over floats, taken out into a function whose parameters are pointers that move by fixed strides.

for i, k: ... data[row + 8 * i + k + 1] ...      ... p_0[8 * i + k + 1] ...     with p_0 = data + row
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from tvmicro.machine.compiled import expressions
from tvmicro.machine.expr import INDEX, Expr, expr, variable
from tvmicro.machine.ir import Assign, Block, Declare, Function, If, Loop, Statement, walk
from tvmicro.machine.source import Source

ONE = expr(1)


class IrregularError(Exception):
    """Loops have varying bounds or strides, use what was computed outside them, or do what assembly here cannot."""


def multiples(index: Expr, factor: int = 1) -> Counter[Expr]:
    """An index as a sum of multiples. Its constant is the multiple of ONE."""
    if index.number is not None:
        return Counter({ONE: factor * index.number})
    if index.op == "*" and (number := index.operands[1].number) is not None:
        return multiples(index.operands[0], factor * number)
    if index.op not in ("+", "-"):
        return Counter({index: factor})
    found = multiples(index.operands[0], factor)
    found.update(multiples(index.operands[1], factor if index.op == "+" else -factor))
    return found


def parts(value: Expr) -> Iterator[Expr]:
    yield value
    for operand in value.operands:
        yield from parts(operand)


def names_in(*statements: Statement) -> Iterator[Expr]:
    roots = (root for statement in walk(statements) for root in expressions(statement))
    return (part for root in roots for part in parts(root) if part.op == "name")


def with_blocks(statement: Statement, change: Callable[[Block], Block]) -> Statement:
    if isinstance(statement, If):
        return statement._replace(then=change(statement.then), otherwise=change(statement.otherwise))
    return statement._replace(body=change(statement.body)) if isinstance(statement, Loop) else statement


def counter_of(loop: Loop) -> Expr:
    """Of a loop that counts from zero, in ones, to a constant."""
    counter = loop.start.variable if loop.start and loop.start.value == expr(0) else ONE
    if loop.test != (counter < int(loop.trips)) or loop.steps != (Assign(counter, counter + 1),) or loop.trips < 1:
        raise IrregularError
    return counter


def sections(block: Block) -> Iterator[Block]:
    """The shortest runs of statements whose floats no later one reads."""
    last_uses = {name: place for place, statement in enumerate(block) for name in names_in(statement)}
    start = end = 0
    for place, statement in enumerate(block):
        if isinstance(statement, Declare) and (statement.variable.type == "float" or place > start):
            end = max(end, last_uses[statement.variable])
        if place >= end:
            yield block[start : place + 1]
            start = place + 1


def _replaced(value: Expr, given: dict[Expr, Expr]) -> Expr:
    if value.operands:
        return replace(value, operands=tuple(_replaced(operand, given) for operand in value.operands))
    return given.get(value, value)


class Outline:
    """In its `body`, no two variables share a name, and indices are sums of multiples of counters."""

    def __init__(self, section: Block) -> None:
        self.strides: dict[Expr, dict[Expr, int]] = {}  # of each parameter, by counter
        self.arrays: dict[Expr, Expr] = {}  # into which each points
        self._given: dict[Expr, Expr] = {}
        self._indices: dict[Expr, Expr] = {}
        self._around, self._numbers = list[Expr](), itertools.count()  # the counters of the open loops
        self._own: dict[Expr, Expr] = {}  # the new names of the other variables
        self.body = self._block(section)

    @property
    def arguments(self) -> list[Expr]:
        return list(self._given.values())

    def function(self, name: str) -> Function:
        code = Source(name, list(self.strides), "This build lacks the float instructions. The same loops, in C.")
        code.add(*self.body)
        return code.finish()

    def _block(self, block: Block) -> Block:
        statements, outer = list[Statement](), (dict(self._own), dict(self._indices))
        for statement in block:
            match statement:
                case Declare(name, Expr() as value, 0) if self._is_index(value):
                    self._indices[name] = _replaced(value, self._indices)
                case Declare(name, value, 0):
                    own = variable(f"v_{next(self._numbers)}", name.type)
                    statements.append(Declare(own, None if value is None else self._value(value)))
                    self._own[name] = own
                case Assign(target, value):
                    statements.append(Assign(self._value(target), self._value(value)))
                case If(Expr() as test, share, then, otherwise):
                    statements.append(If(self._value(test), share, self._block(then), self._block(otherwise)))
                case Loop():
                    statements.append(self._loop(statement))
                case _:
                    raise IrregularError
        self._own, self._indices = outer
        return tuple(statements)

    def _loop(self, loop: Loop) -> Loop:
        outer = dict(self._indices)
        self._indices[counter_of(loop)] = counter = variable(f"n_{next(self._numbers)}")
        self._around.append(counter)
        start, step = Declare(counter, expr(0)), Assign(counter, counter + 1)
        body, self._indices = self._block(loop.body), outer
        self._around.pop()
        return loop._replace(body=body, test=counter < int(loop.trips), start=start, steps=(step,))

    def _is_index(self, value: Expr) -> bool:
        return all(part.type == INDEX and part.op != "load" and part not in self._own for part in parts(value))

    def _value(self, value: Expr) -> Expr:
        if value.op == "load":
            return self._element(value)
        if value.operands:
            return replace(value, operands=tuple(map(self._value, value.operands)))
        if value.op == "name" and value not in self._own:
            raise IrregularError
        return self._own.get(value, value)

    def _element(self, element: Expr) -> Expr:
        array, index = element.operands
        outer = multiples(_replaced(index, self._indices))
        offset = outer.pop(ONE, 0)
        strides = {counter: outer.pop(counter, 0) for counter in self._around}
        is_regular = {*self._around, *self._own}.isdisjoint(part for term in (array, *outer) for part in parts(term))
        if element.type != "float" or not is_regular:
            raise IrregularError
        start = sum((term * factor for term, factor in outer.items()), array)
        alike = (own for own, given in self._given.items() if given == start)
        new = variable(f"p_{len(self._given)}", array.type, array.region)
        own = next((own for own in alike if strides | self.strides[own] == self.strides[own] | strides), new)
        self._given[own], self.arrays[own], self.strides[own] = start, array, self.strides.get(own, {}) | strides
        return own[sum((term * factor for term, factor in strides.items()), expr(0)) + offset]
