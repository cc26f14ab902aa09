"""An outline as a graph of terms, each of which knows the loops that change it and whether it has lanes."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

from tvmicro.kernels.float32.outlines import ONE, IrregularError, Outline, counter_of, multiples, names_in
from tvmicro.machine.expr import MODERATE, Expr, External
from tvmicro.machine.ir import Assign, Block, Declare, If, Loop, walk
from tvmicro.machine.isa.fpu import bits_of

LANES = 4
RELATIONS = ("<", "<=", ">", ">=", "==", "!=")

_WORDS = ("float", "int32_t", "uint32_t")
_SIGN = 1 << 31
_IDENTITIES = {"+": 0.0, "*": 1.0, "max": -math.inf, "min": math.inf}
_EXTREMES = {"F32_MAX": "max", "F32_MIN": "min"}  # the macros of `Floats`
_RECIPROCAL = 0x7EF311C7  # less a float's bits, it is within 5% of one over that float


@dataclass(eq=False)
class Term:
    """A word. `on_floats` says how its operation reads the operands.

    Besides C's operators there are:
        constant, load      `detail` is its bits, or its pointer and offset
        total               what a reduction has so far
        lane                of a vector, with the number in `detail`
        fma, fms            a + b × c, and a - b × c
        max, min            whose first operand is never NaN, and which pass over a second that is
        a relation          with four operands: c if it holds between a and b, and otherwise d
        abs, sqrt, float    the last is of an integer
    """

    op: str
    operands: tuple["Term", ...] = ()
    on_floats: bool = True
    detail: int = 0
    pointer: Expr = ONE
    counters: tuple[Expr, ...] = ()
    has_lanes: bool = False
    is_held: bool = False  # in a register, while loops run
    size: int = 1
    readers: list["Term"] = field(default_factory=list)


class Hold(NamedTuple):
    """Computes a term now. A total starts from `value`."""

    term: Term
    value: Term


class Update(NamedTuple):
    total: Term
    value: Term


class Store(NamedTuple):
    element: Term
    value: Term


class Nest(NamedTuple):
    counter: Expr
    loop: Loop
    entries: int  # in one call
    body: tuple["Step", ...]


Step = Hold | Update | Store | Nest


def steps_in(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, Nest):
            yield from steps_in(step.body)


def in_order(root: Term, seen: set[Term]) -> Iterator[Term]:
    """What it takes besides those, down to held terms. The longest operand is first, while most registers are free."""
    if root not in seen:
        seen.add(root)
        for operand in sorted(root.operands, key=lambda term: -term.size):
            if not operand.is_held:
                yield from in_order(operand, seen)
        yield root


def terms_of(steps: Iterable[Step]) -> list[Term]:
    """All that they compute or read."""
    seen = set[Term]()
    roots = (step.value for step in steps_in(steps) if not isinstance(step, Nest))
    computed = [term for root in roots for term in in_order(root, seen)]
    return list(dict.fromkeys([*computed, *(operand for term in computed for operand in term.operands)]))


class Translation:
    """The loops with the counters in `lanes` take four trips at a time, and keep a total in each lane."""

    def __init__(self, outline: Outline, lanes: Collection[Expr], fuses: bool, refines: bool) -> None:
        """Where it `refines`, a moderate divisor's reciprocal is guessed and refined, which needs fused products."""
        self._lanes, self._fuses, self._refines = lanes, fuses, refines
        self._mentions = Counter(names_in(*outline.body))
        self._names: dict[Expr, Term] = {}
        self._tests: dict[Expr, Expr] = {}
        self._leaves: dict[object, Term] = {}
        self._trips: dict[Expr, int] = {}
        self._kinds: dict[Term, str] = {}  # of the totals
        self.steps = self._block(outline.body, ())
        for term in terms_of(self.steps):
            for operand in term.operands:
                operand.readers.append(term)
        for step in steps_in(self.steps):
            if isinstance(step, Store | Hold) and step.value is not step[0]:
                step.value.readers.append(step[0])

    def _block(self, block: Block, counters: tuple[Expr, ...]) -> tuple[Step, ...]:
        steps: list[Step] = []
        for place, statement in enumerate(block):
            loops = [later for later in block[place:] if isinstance(later, Loop)]
            match statement:
                case Declare(name, Expr() as value) if any(_assigns(loop, name) for loop in loops):
                    steps.append(self._start(name, self._term(value), loops, counters))
                case Declare(name, Expr() as value) if value.op in (*RELATIONS, "&&", "||"):
                    self._tests[name] = value
                case Declare(name, Expr() as value):
                    self._names[name] = term = self._term(value)
                    is_for_loops = name in set(names_in(*block[block.index(loops[0], place) :])) if loops else False
                    if is_for_loops and term.op != "constant" and not term.is_held:
                        steps.append(_held(term))
                case Declare():
                    pass
                case If(Expr() as test, _, (*first, Assign(name, chosen)), (*second, Assign(same, other))):
                    if name != same or name.op != "name" or self._block((*first, *second), counters):
                        raise IrregularError
                    self._names[name] = self._choice(test, self._term(chosen), self._term(other))
                case Assign(Expr(op="load") as element, value):
                    steps.append(Store(self._term(element), self._term(value)))
                case Assign(name, value) if self._names.get(name) in self._kinds:
                    steps.append(self._update(name, value))
                case Assign(name, value) if any(isinstance(s, Declare) and s.variable == name for s in block):
                    self._names[name] = self._term(value)
                case Loop(body):
                    counter, entries = counter_of(statement), math.prod(self._trips[outer] for outer in counters)
                    self._trips[counter] = int(statement.trips)
                    steps.append(Nest(counter, statement, entries, self._block(body, (*counters, counter))))
                    steps += self._joins(statement, block, counters)
                case _:
                    raise IrregularError
        return tuple(steps)

    def _start(self, name: Expr, first: Term, loops: list[Loop], counters: tuple[Expr, ...]) -> Hold:
        around = [counter_of(s) for s in walk(tuple(loops)) if isinstance(s, Loop) and _assigns(s, name)]
        has_lanes = any(counter in self._lanes for counter in (*counters, *around))
        self._names[name] = total = Term("total", counters=counters, has_lanes=has_lanes, is_held=True)
        self._kinds[total], total.detail = "", first.detail if first.op == "constant" else -1
        return Hold(total, first)

    def _update(self, name: Expr, value: Expr) -> Update:
        total, (*test, a, b) = self._names[name], value.operands if len(value.operands) > 1 else (ONE, ONE)
        if value.op in ("+", "*") and a == name:
            kind = value.op
        elif value.op == "select" and b == name and test[0] in (b < a, a < b):
            kind = "max" if test[0] == (b < a) else "min"
        else:
            raise IrregularError
        is_ordered = kind in ("+", "*") or total.detail == bits_of(_IDENTITIES[kind])
        if name.type != "float" or self._kinds[total] or not is_ordered:
            raise IrregularError
        self._kinds[total] = kind
        following = self._term(value) if kind in ("+", "*") else _made(kind, total, self._term(a))
        if any(total in term.operands for term in in_order(following, set()) if term is not following):
            raise IrregularError
        return Update(total, following)

    def _joins(self, loop: Loop, block: Block, counters: tuple[Expr, ...]) -> Iterator[Hold]:
        """From here on, the totals that this loop has spread over the lanes stand for all four."""
        for name in (s.variable for s in block if isinstance(s, Declare) and _assigns(loop, s.variable)):
            total = self._names[name]
            if total.has_lanes and not any(counter in self._lanes for counter in counters):
                if total.detail != bits_of(_IDENTITIES[kind := self._kinds[total]]):
                    raise IrregularError
                a, b, c, d = (Term("lane", (total,), detail=lane, counters=counters) for lane in range(LANES))
                self._names[name] = _made(kind, _made(kind, a, b), _made(kind, c, d))
                yield _held(self._names[name])

    def _constant(self, bits: int) -> Term:
        return self._leaves.setdefault(bits, Term("constant", detail=bits))

    def _term(self, value: Expr) -> Term:
        op, operands, on_floats = value.op, value.operands, value.type == "float"
        if value.type not in _WORDS or value in self._tests:
            raise IrregularError
        if op == "name":
            return self._names[value]
        if op == "constant":
            assert isinstance(value.detail, int | float)
            return self._constant(bits_of(value.detail) if on_floats else int(value.detail) % 2**32)
        if op == "load":
            steps = multiples(operands[1])
            offset, counters = steps.pop(ONE, 0), tuple(steps)
            has_lanes = any(counter in self._lanes for counter in counters)
            return Term("load", detail=offset, pointer=operands[0], counters=counters, has_lanes=has_lanes)
        if op == "select":
            return self._choice(operands[0], *map(self._term, operands[1:]))
        terms = [self._term(operand) for operand in operands]
        if op == "reinterpret" or (op == "cast" and "float" not in (value.type, operands[0].type)):
            return terms[0]
        if op == "cast" and operands[0].type == "int32_t":
            return _made("float", *terms)
        if isinstance(value.detail, External) and value.detail.name in ("fabsf", "sqrtf"):
            return _made("abs" if value.detail.name == "fabsf" else "sqrt", *terms)
        if isinstance(value.detail, External) and (kind := _EXTREMES.get(value.detail.name)):
            (a, b), is_number = terms, terms[0].op in ("constant", "max", "min")
            return _made(kind, a, b) if is_number else _made("<" if kind == "max" else ">", a, b, b, a)
        if any((operand.type == "float") != on_floats for operand in operands):
            raise IrregularError
        if on_floats and op in ("+", "-"):
            return self._sum(value, *terms)
        if value.detail == MODERATE and self._refines:
            return self._refined(*terms)
        is_shift = op in ("<<", ">>") and terms[1].op == "constant" and (op == "<<" or value.type == "int32_t")
        if not (is_shift or op in (("*", "/") if on_floats else ("+", "-", "&", "|", "^"))):
            raise IrregularError
        return _made(op, *terms, on_floats=on_floats)

    def _sum(self, value: Expr, a: Term, b: Term) -> Term:
        def is_fusable(place: int) -> bool:
            term, given = (a, b)[place], value.operands[place]
            is_private = given.op != "name" or self._mentions[given] == 2
            return self._fuses and term.op == "*" and is_private and not term.is_held

        if is_fusable(1):
            x, y = sorted(b.operands, key=lambda term: term.op == "constant")
            if value.op == "-" and y.op == "constant":
                return _made("fma", a, x, self._constant(y.detail ^ _SIGN))
            return _made("fma" if value.op == "+" else "fms", a, x, y)
        if is_fusable(0) and (value.op == "+" or b.op == "constant"):
            return _made("fma", b if value.op == "+" else self._constant(b.detail ^ _SIGN), *a.operands)
        return _made(value.op, a, b)

    def _refined(self, dividend: Term, divisor: Term) -> Term:
        """One step cubes the guess's error, and the next squares that of the quotient."""
        guess = _made("-", self._constant(_RECIPROCAL), divisor, on_floats=False)
        error = _made("fms", self._constant(bits_of(1)), divisor, guess)
        inverse = _made("fma", guess, guess, _made("fma", error, error, error))
        if dividend.operands and not dividend.is_held:
            dividend.size += inverse.size  # it goes first, so that what it shares with the divisor is free early
        quotient = _made("*", dividend, inverse)
        return _made("fma", quotient, _made("fms", dividend, divisor, quotient), inverse)

    def _choice(self, test: Expr, chosen: Term, other: Term) -> Term:
        test = self._tests.get(test, test)
        if test.op in ("&&", "||"):
            is_both = test.op == "&&"
            return reduce(
                lambda inner, part: self._choice(part, *((inner, other) if is_both else (chosen, inner))),
                test.operands,
                chosen if is_both else other,
            )
        if test.op not in RELATIONS or {side.type for side in test.operands} not in ({"float"}, {"int32_t"}):
            raise IrregularError
        a, b = map(self._term, test.operands)
        return _made(test.op, a, b, chosen, other, on_floats=test.operands[0].type == "float")


def _made(op: str, *operands: Term, on_floats: bool = True) -> Term:
    counters = tuple(dict.fromkeys(counter for operand in operands for counter in operand.counters))
    has_lanes, size = any(operand.has_lanes for operand in operands), 1 + sum(operand.size for operand in operands)
    return Term(op, operands, on_floats, counters=counters, has_lanes=has_lanes, size=size)


def _held(term: Term) -> Hold:
    term.is_held, term.size = True, 1
    return Hold(term, term)


def _assigns(loop: Loop, name: Expr) -> bool:
    return any(isinstance(statement, Assign) and statement.target == name for statement in walk(loop.body))
