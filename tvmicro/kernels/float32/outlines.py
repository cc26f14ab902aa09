"""A loop of C over floats, taken out into a function of its own whose neighbouring trips are independent.

    for i: total += data[row + i] * gain        numbers = {gain, total, 0, 0, 0}
                                                for i: numbers[1] += p0[i] * numbers[0]     with p0 = data + row
                                                total = numbers[1] + ... + numbers[4]

So any four trips can be the lanes of a vector. Each total has a place for every lane.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from tvmicro.kernels.float32.common import real
from tvmicro.machine.expr import INDEX, Expr, expr, variable
from tvmicro.machine.ir import Assign, Block, Declare, Function, Loop
from tvmicro.machine.operands import Region
from tvmicro.machine.source import Source

LANES = 4
NUMBERS = variable("numbers", "float *", Region.STACK)
ONE = expr(1)


class NotInLanesError(Exception):
    """A loop's trips depend on each other, lie apart in memory, or do what the vectors cannot."""


def terms(index: Expr, factor: int = 1) -> Counter[Expr]:
    """An index as a sum of multiples. Its constant is the multiple of ONE."""
    if index.number is not None:
        return Counter({ONE: factor * index.number})
    if index.op == "*" and (number := index.operands[1].number) is not None:
        return terms(index.operands[0], factor * number)
    if index.op not in ("+", "-"):
        return Counter({index: factor})
    found = terms(index.operands[0], factor)
    found.update(terms(index.operands[1], factor if index.op == "+" else -factor))
    return found


def _parts(value: Expr) -> Iterator[Expr]:
    yield value
    for operand in value.operands:
        yield from _parts(operand)


def _replaced(value: Expr, given: dict[Expr, Expr]) -> Expr:
    if value in given:
        return given[value]
    return replace(value, operands=tuple(_replaced(operand, given) for operand in value.operands))


def counter_of(loop: Loop) -> Expr:
    """Of a loop that counts from zero, in ones, to a constant."""
    counter = loop.start.variable if loop.start and loop.start.value == expr(0) else ONE
    if loop.test != (counter < int(loop.trips)) or loop.steps != (Assign(counter, counter + 1),):
        raise NotInLanesError
    return counter


class Outline:
    """For the trips of a loop that fill whole vectors."""

    def __init__(self, loop: Loop) -> None:
        self.counter, self.trips = counter_of(loop), int(loop.trips) // LANES * LANES
        self.strides: dict[Expr, dict[Expr, int]] = {NUMBERS: {}}  # of each parameter, by counter
        self.totals: dict[Expr, int] = {}  # each with its first place among the numbers
        self._pointers: dict[tuple[object, ...], tuple[Expr, Expr]] = {}  # a parameter, and what it is given
        self._numbers: list[Expr] = []
        self._joins: dict[Expr, tuple[Expr, Expr]] = {}  # a total's next value, and the term in that
        self._indices: dict[Expr, Expr] = {}
        self._counters, self._own = {self.counter}, set[Expr]()  # and the other variables of the loop
        if not self.trips:
            raise NotInLanesError
        self.loop = loop._replace(body=self._block(loop.body), test=self.counter < self.trips, trips=self.trips)

    @property
    def parameters(self) -> list[Expr]:
        return [*(own for own, _ in self._pointers.values()), *([NUMBERS] if self._numbers else [])]

    def function(self, name: str) -> Function:
        code = Source(name, self.parameters, "This build has no float vectors. The same loop, in C.")
        code.add(*(Declare(total, NUMBERS[place]) for total, place in self.totals.items()), self.loop)
        code.add(*(Assign(NUMBERS[place], total) for total, place in self.totals.items()))
        return code.finish()

    def call(self, code: Source, function: Function) -> None:
        arguments = [given for _, given in self._pointers.values()]
        if not self._numbers:
            code.call(function, *arguments)
            return
        numbers = code.array(function.name.replace("KERNEL", "for"), "float", len(self._numbers))
        for place, number in enumerate(self._numbers):
            code.set(numbers[place], number)
        code.call(function, *arguments, numbers)
        for total, place in self.totals.items():
            value, term = self._joins[total]
            code.set(total, numbers[place])
            for lane in range(1, LANES):
                code.set(total, _replaced(value, {term: numbers[place + lane]}))

    def _block(self, block: Block) -> Block:
        statements: list[Declare | Assign | Loop] = []
        for statement in block:
            match statement:
                case Declare(name, Expr() as value, 0) if self._is_index(value):
                    self._indices[name] = _replaced(value, self._indices)
                case Declare(name, Expr() as value, 0):
                    statements.append(Declare(name, self._value(value)))
                    self._own.add(name)
                case Assign(target, value):
                    statements.append(self._assignment(target, value))
                case Loop(body):
                    self._counters.add(counter_of(statement))
                    statements.append(statement._replace(body=self._block(body)))
                case _:
                    raise NotInLanesError
        return tuple(statements)

    def _is_index(self, value: Expr) -> bool:
        return all(part.type == INDEX and part.op != "load" and part not in self._own for part in _parts(value))

    def _assignment(self, target: Expr, value: Expr) -> Assign:
        if target.op == "load":
            element = self._element(target)
            if self.strides[element.operands[0]].get(self.counter) != 1:
                raise NotInLanesError
            return Assign(element, self._value(value))
        if target not in self._own:
            self._begin_total(target, value)
        return Assign(target, self._value(value))

    def _begin_total(self, total: Expr, value: Expr) -> None:
        """It is a sum, a maximum or a minimum, which nothing else in the loop reads."""
        term = value.operands[1] if len(value.operands) > 1 else total
        is_sum = value == total + term
        is_extreme = (
            value.op == "select" and value.operands[2] == total and value.operands[0] in (total < term, term < total)
        )
        if total.type != "float" or total in (*_parts(term), *self._numbers) or not (is_sum or is_extreme):
            raise NotInLanesError
        self.totals[total], self._joins[total] = len(self._numbers), (value, term)
        self._numbers += [total, *[real(0) if is_sum else total] * (LANES - 1)]

    def _value(self, value: Expr) -> Expr:
        if value.op == "load":
            return self._element(value)
        if value.op != "name":
            return replace(value, operands=tuple(map(self._value, value.operands)))
        if value in self.totals or value in self._own:
            return value
        if value.type != "float":
            raise NotInLanesError
        if value not in self._numbers:
            self._numbers.append(value)
        return NUMBERS[self._numbers.index(value)]

    def _element(self, element: Expr) -> Expr:
        array, index = element.operands
        multiples = terms(_replaced(index, self._indices))
        offset = multiples.pop(ONE, 0)
        strides = {term: multiples.pop(term) for term in [*multiples] if term in self._counters}
        is_regular = (self._own | self._counters).isdisjoint(part for term in multiples for part in _parts(term))
        if element.type != "float" or not is_regular or strides.get(self.counter, 0) not in (0, 1):
            raise NotInLanesError
        if (key := (array, *multiples.items(), None, *strides.items())) not in self._pointers:
            own = variable(f"p_{len(self._pointers)}", array.type, array.region)
            self._pointers[key] = own, sum((term * factor for term, factor in multiples.items()), array)
            self.strides[own] = strides
        return self._pointers[key][0][sum((term * factor for term, factor in strides.items()), expr(0)) + offset]
