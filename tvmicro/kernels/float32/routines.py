"""An outline in assembly. Several trips of a loop are worked on side by side, and share what does not change."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from tvmicro.kernels.float32.arithmetic import Arithmetic, Word, bank_of, immediate_form
from tvmicro.kernels.float32.common import FLOAT
from tvmicro.kernels.float32.outlines import IrregularError, Outline, counter_of, names_in, sections, with_blocks
from tvmicro.kernels.float32.terms import (
    LANES,
    RELATIONS,
    Hold,
    Nest,
    Step,
    Store,
    Term,
    Translation,
    Update,
    in_order,
    steps_in,
    terms_of,
)
from tvmicro.kernels.helium.common import predicated
from tvmicro.machine.compiled import frame
from tvmicro.machine.expr import Expr
from tvmicro.machine.ir import Assign, Block, Call, Fallback, Function, Loop, walk
from tvmicro.machine.isa.arm import LOW_FIRST, LR, SINGLE, VECTOR
from tvmicro.machine.isa.fpu import HAS_FPU
from tvmicro.machine.isa.mve import HAS_FLOATS
from tvmicro.machine.operands import Address, Bank, Holder, Register, Unit
from tvmicro.machine.registers import OutOfRegistersError
from tvmicro.targets import Feature, Target

Point = dict[Expr, int]
"""A trip of each loop, counted from the one at which the pointers stand."""

_WIDEST = 8
_SPARE = 5  # core registers, for counts and for values in passing
_MANY_SHARED = 5  # loads of vectors, which could not all wait for the next trip
_REPEATS = 6  # that unrolled code must be left with, to make up for fetching it
_MOST_CONSTANTS = {2: 22, 4: 16}  # on the FPU, by the trips that take turns
_LENGTHS = {"constant": 0, "total": 0, **dict.fromkeys((*RELATIONS, "max", "min"), 3)}  # in instructions, where not one


def assembled(function: Function, target: Target, unroll: int) -> Function:
    """Each section of it that has loops and is regular becomes a call."""
    numbers = itertools.count()

    def called(section: Block) -> Block:
        has_loops = any(isinstance(statement, Loop) for statement in section)
        if has_loops and (call := _call(section, f"{function.name}_loops{next(numbers)}", target, unroll)):
            return (call,)
        return tuple(with_blocks(statement, rewritten) for statement in section)

    def rewritten(block: Block) -> Block:
        return tuple(statement for section in sections(block) for statement in called(section))

    body = rewritten(function.body)
    return replace(function, body=body, stack=frame(function.parameters, body))


@lru_cache(maxsize=1024)
def _call(section: Block, name: str, target: Target, unroll: int) -> Call | None:
    try:
        outline = Outline(section)
        return Call(_routine(outline, name, target, unroll), tuple(outline.arguments))
    except (IrregularError, OutOfRegistersError):
        return None


def _routine(outline: Outline, name: str, target: Target, unroll: int) -> Function:
    """The inner loops get about `unroll` operations in a trip."""
    has_vectors = target.has(Feature.HELIUM)
    lanes = set(_lane_loops(outline.body, outline)) if has_vectors else set()
    fuses, declarations = target.core.fuses_floats, [f"{p.type}{p.detail}" for p in outline.strides]
    steps = Translation(outline, lanes, fuses, refines=fuses).steps
    limits = _Limits(unroll, _WIDEST, shares=True)
    while True:
        code = Arithmetic(target, name, declarations, "Loops over floats.", limits.shares)
        writer = _Writer(code, outline, lanes, limits)
        try:
            writer.write(steps)
            function, slow = code.finish(), outline.function(name)
        except OutOfRegistersError:
            if not limits.shares:
                raise
            limits = _Limits(unroll, max(min(writer.widest - 1, 4), 1), shares=writer.widest > 1)
        else:
            fallback = Fallback(HAS_FLOATS if has_vectors else HAS_FPU, slow)
            return replace(function, stack=max(function.stack, slow.stack), fallback=fallback)


def _lane_loops(block: Block, outline: Outline) -> Iterator[Expr]:
    """The outermost whose stores move by one float, and whose loads do so or stay."""
    for loop in (statement for statement in block if isinstance(statement, Loop)):
        counter, pointers = counter_of(loop), outline.strides.keys() & names_in(loop)
        stored = (s.target.operands[0] for s in walk(loop.body) if isinstance(s, Assign) and s.target.op == "load")
        strides = {pointer: outline.strides[pointer].get(counter, 0) for pointer in pointers}
        if {*strides.values(), 0} == {0, 1} and all(map(strides.get, stored)) and loop.trips > 2:
            yield counter
        else:
            yield from _lane_loops(loop.body, outline)


class _Limits(NamedTuple):
    """They shrink until the registers suffice."""

    unroll: int
    width: int  # trips of a loop side by side
    shares: bool


class _Writer:
    def __init__(self, code: Arithmetic, outline: Outline, lanes: set[Expr], limits: _Limits) -> None:
        self._code, self._strides, self._lanes, self._limits = code, outline.strides, lanes, limits
        self._arrays, self.widest = outline.arrays, 1
        self._pointers: dict[Expr, Register] = {}
        self._trips: dict[Expr, int] = {}
        self._known: dict[tuple[Term, tuple[int, ...]], Word] = {}
        self._loaded: dict[tuple[Register, int, int], Holder] = {}
        # Even where a result is ready at once, the very next instruction waits for it.
        self._abreast = 2 if code.target.core.timing[Unit.FLOAT].latency == 1 else 4

    def write(self, steps: Sequence[Step]) -> None:
        code, self._updates = self._code, {step.value for step in steps_in(steps) if isinstance(step, Update)}
        if code.target.has(Feature.HELIUM):
            code.take(LR)  # for the innermost loops
        for index, parameter in enumerate(self._strides):
            if index < len(code.arguments):
                self._pointers[parameter] = code.arguments[index]
            else:
                code.fetch(code.stacked_argument(index), self._pointers.setdefault(parameter, code.take(LOW_FIRST)))
            code.points(self._pointers[parameter], parameter.region)
        only_constants_pass = all(term.has_lanes or term.op == "constant" for term in terms_of(steps))
        room = {
            LOW_FIRST: code.free() - (2 if only_constants_pass and self._limits.shares else _SPARE),
            SINGLE: 0 if self._lanes else _MOST_CONSTANTS[self._abreast],
        }
        for (number, bank), uses in _constants(steps).most_common():
            if room[bank] > 0 and uses > 1:
                room[bank] -= 1
                code.keep(number, bank)
        self._free_singles = code.free(SINGLE)
        self._block(steps, [{}], set())

    # Which trips go together

    def _is_parallel(self, nest: Nest) -> bool:
        """Whether no trip needs what another has done."""
        steps = list(steps_in(nest.body))
        return all(nest.counter in step[0].counters for step in steps if isinstance(step, Store | Update))

    def _has_sums(self, nest: Nest) -> bool:
        return any(isinstance(step, Nest) and not self._is_parallel(step) for step in nest.body)

    def _shares(self, nest: Nest) -> bool:
        """Whether its trips read the same factors in the sums of the loop within, as the rows of a product do."""
        inner = [step for step in nest.body if isinstance(step, Nest) and self._is_parallel(step)]
        sums = [step for loop in inner for step in loop.body if isinstance(step, Nest)]
        return any(term.op == "load" and nest.counter not in term.counters for term in terms_of(sums))

    def _lanes_of(self, nest: Nest) -> int:
        return LANES if nest.counter in self._lanes else 1

    def _copies(self, nest: Nest, points: int) -> int:
        """Of its body in one trip, where the loops around it have so many."""
        (unroll, width, _), whole = self._limits, int(nest.loop.trips) // self._lanes_of(nest)
        inner, is_parallel = [step for step in nest.body if isinstance(step, Nest)], self._is_parallel(nest)
        work = points * sum(_LENGTHS.get(term.op, 1) for term in terms_of(nest.body)) or 1
        if not is_parallel:
            stores = any(isinstance(step, Store) for step in steps_in(nest.body))
            is_whole = whole * work * self._spans(inner) <= unroll
            most = 1 if stores else whole if is_whole else 1 if inner else unroll // work
        elif not inner:
            most = min(max(unroll // (work + points), 1 if self._lanes else self._abreast // points), width)
        elif self._shares(nest):
            most = min(3 if self._lanes else 4, width) // points
        elif self._has_sums(nest) and nest.counter in self._lanes:
            most = min(2 if points > 1 else 4, width)
        elif self._has_sums(nest) and not self._lanes:
            most = min(self._abreast if any(map(self._is_parallel, inner)) else 4, width, 16 // points)
        else:
            most = 1
        most = max(min(most, whole, self._runs(nest) // points // _REPEATS), 1)
        return next((count for count in range(most, most * 2 // 3, -1) if whole % count == 0), most)

    def _runs(self, nest: Nest) -> int:
        """Of the body that runs most often."""
        return nest.entries * self._spans([nest]) // (LANES if self._lanes else 1)

    def _spans(self, nests: Sequence[Step]) -> int:
        return max((int(n.loop.trips) * self._spans(n.body) for n in nests if isinstance(n, Nest)), default=1)

    def _loops_within(self, nest: Nest, points: int) -> bool:
        for inner in (step for step in nest.body if isinstance(step, Nest)):
            copies = self._copies(inner, points)
            if inner.loop.trips >= 2 * copies * self._lanes_of(inner):
                return True
            if self._loops_within(inner, points * copies if self._is_parallel(inner) else points):
                return True
        return False

    # Steps

    def _block(self, steps: Sequence[Step], points: list[Point], needed: set[Term]) -> None:
        """`needed` are the terms that are read afterwards."""
        for place, step in enumerate(steps):
            later = terms_of(steps[place + 1 :])
            match step:
                case Nest():
                    self._nest(step, points, needed.union(later))
                case Hold(term, value):
                    self._hold(term, value, points)
                case Update(total, value):
                    for point in self._prepared(value, points):
                        self._update(total, value, point)
                case Store(element, value):
                    for point in self._prepared(value, points):
                        self._store(element, self._value(value, point), point)
            stored = {self._arrays[s.element.pointer] for s in steps_in([step]) if isinstance(s, Store)}
            if any(term.op == "load" and self._arrays[term.pointer] in stored for term in later):
                self._code.flush(self._forget(needed.union(later)))

    def _forget(self, needed: set[Term]) -> list[Holder]:
        """All but the held terms that are still needed, whose registers it gives."""
        self._known = {key: word for key, word in self._known.items() if key[0].is_held and key[0] in needed}
        self._loaded = {}
        return [word for word in self._known.values() if not isinstance(word, int)]

    def _nest(self, nest: Nest, points: list[Point], needed: set[Term]) -> None:
        self._trips[nest.counter] = trips = int(nest.loop.trips)
        lanes, copies, is_parallel = self._lanes_of(nest), self._copies(nest, len(points)), self._is_parallel(nest)
        rounds, span = trips // (lanes * copies), lanes * copies
        self.widest = max(self.widest, copies if is_parallel else 1)
        needed = needed.union(term for term in terms_of([nest]) if term.is_held)
        outer = needed.difference(step.term for step in steps_in(nest.body) if isinstance(step, Hold))

        def run(first: int) -> None:
            own = range(first, min(first + span, trips), lanes)
            for group in [own] if is_parallel else [[trip] for trip in own]:
                self._block(nest.body, [{**p, nest.counter: trip} for p in points for trip in group], outer)
                self._known = {key: word for key, word in self._known.items() if not key[0].is_held or key[0] in outer}

        if rounds > 1:
            moves = {held: FLOAT * span * self._strides[p].get(nest.counter, 0) for p, held in self._pointers.items()}
            is_innermost = not self._loops_within(nest, len(points) * (copies if is_parallel else 1))
            with self._repeat(nest.loop, rounds, self._forget(outer), is_innermost):
                run(0)
                for pointer, distance in moves.items():
                    self._code.advance(pointer, distance)
            self._forget(outer)
            for pointer, distance in moves.items():
                self._code.advance(pointer, -rounds * distance)
        for first in range(rounds * span if rounds > 1 else 0, trips, span):
            run(first)

    @contextmanager
    def _repeat(self, loop: Loop, trips: int, carried: list[Holder], is_innermost: bool) -> Iterator[None]:
        code = self._code
        code.flush(carried)
        if is_innermost and code.target.has(Feature.HELIUM):
            code.release(LR)
            with code.counted(trips, carried, rereads=loop.rereads):
                yield
            code.take(LR)
        else:
            has_room = is_innermost or code.free() > _SPARE
            with code.repeat(trips, carried, LOW_FIRST if has_room else None, rereads=loop.rereads):
                yield

    def _prepared(self, root: Term, points: list[Point]) -> Iterator[Point]:
        """Each once the root's operands are ready. A few take turns, so that no operation waits for the last."""
        terms = list(in_order(root, set()))
        loads = [term for term in terms if term.op == "load" and not term.is_held]
        if root.has_lanes and sum(len(load.counters) < len(root.counters) for load in loads) < _MANY_SHARED:
            terms = []  # vectors need not wait, and registers are few
        operations = [term for term in terms if term.operands and term.on_floats and term not in self._updates]
        count = min(self._abreast, self._limits.width)
        held = sum(term.is_held for term, _ in self._known)
        room = min(2 * self._limits.width + 2, self._free_singles - held - 2 * count)
        for first in range(0, len(points), count):
            group = points[first : first + count]
            if self._code.target.core.between and self._unloaded(loads, group):  # where loads in a row overlap
                for element, point in self._unloaded(loads, points[first:])[: max(room, 0)]:
                    self._code.ready(self._load(element, point))
            for term, point in itertools.product(operations, group):
                self._value(term, point)
            yield from group

    def _unloaded(self, loads: list[Term], points: list[Point]) -> list[tuple[Term, Point]]:
        wanted = {self._place(load, point): (load, point) for point in points for load in loads}
        return [pair for place, pair in wanted.items() if (*place, 0) not in self._loaded]

    def _hold(self, term: Term, value: Term, points: list[Point]) -> None:
        """Beside vectors, whose registers the FPU's overlap, a plain number waits in a core register."""
        code = self._code
        for point in self._prepared(value, points):
            word = self._value(value, point)
            if term.op == "total":
                word = code.copy(word, VECTOR if term.has_lanes else SINGLE)
            elif self._lanes and not term.has_lanes:
                word = code.within(LOW_FIRST, word)
            self._known[_key(term, point)] = word

    def _update(self, total: Term, value: Term, point: Point) -> None:
        code, held = self._code, self._known[_key(total, point)]
        assert not isinstance(held, int)
        words = [self._value(operand, point) for operand in value.operands]
        if (count := self._count(point)) == LANES or any(counter in self._lanes for counter in total.counters):
            code.compute(value, words, [held], held)
        else:
            following = code.compute(value, words, [])
            code.mask(count, 32)
            code.do("vpsel", held, following, held)

    def _store(self, element: Term, word: Word, point: Point) -> None:
        code, (pointer, offset) = self._code, self._place(element, point)
        if not element.has_lanes:
            is_single = bank_of(word) is SINGLE
            code.store(code.within(bank_of(word), word), pointer, offset, "vstr" if is_single else "str")
        else:
            vector = code.within(VECTOR, word)
            code.do(self._access("vstrw.32", point), vector, Address(pointer, offset))

    # Terms

    def _count(self, point: Point) -> int:
        """Of the lanes that hold a trip."""
        return min([LANES, *(self._trips[counter] - trip for counter, trip in point.items() if counter in self._lanes)])

    def _access(self, name: str, point: Point) -> str:
        if (count := self._count(point)) == LANES:
            return name
        self._code.mask(count, 32)
        return predicated(name)

    def _place(self, element: Term, point: Point) -> tuple[Register, int]:
        steps = (self._strides[element.pointer][counter] * point[counter] for counter in element.counters)
        return self._pointers[element.pointer], FLOAT * sum(steps, element.detail)

    def _load(self, element: Term, point: Point) -> Holder:
        code, place, count = self._code, self._place(element, point), self._count(point) if element.has_lanes else 0
        if (*place, count) not in self._loaded:
            if not count:
                is_for_core = any(reader.has_lanes or reader.op == "load" for reader in element.readers)
                loaded = code.load(*place) if is_for_core else code.load(*place, "vldr", SINGLE)
            elif count == LANES:
                loaded = code.load_vector(*place)
            else:
                loaded = code.vector(self._access("vldrw.32", point), Address(*place))
            self._loaded[*place, count] = loaded
        return self._loaded[*place, count]

    def _value(self, term: Term, point: Point) -> Word:
        if term.op == "constant":
            return term.detail
        if (key := _key(term, point)) in self._known:
            return self._known[key]
        if term.op == "load":
            return self._load(term, point)
        words = {operand: self._value(operand, point) for operand in sorted(term.operands, key=lambda t: -t.size)}
        spent = [word for operand, word in words.items() if self._is_last_use(operand, term, point)]
        self._known[key] = self._code.compute(term, [words[operand] for operand in term.operands], spent)
        return self._known[key]

    def _is_last_use(self, operand: Term, user: Term, point: Point) -> bool:
        return (
            bool(operand.operands)
            and not operand.is_held
            and all(len(reader.counters) == len(operand.counters) for reader in operand.readers)
            and all(reader is user or _key(reader, point) in self._known for reader in operand.readers)
        )


def _key(term: Term, point: Point) -> tuple[Term, tuple[int, ...]]:
    return term, tuple(point[counter] for counter in term.counters)


def _constants(steps: Sequence[Step], runs: float = 1) -> Counter[tuple[int, Bank]]:
    """How often each is read from a register."""
    uses = Counter[tuple[int, Bank]]()
    for term in terms_of([step for step in steps if not isinstance(step, Nest)]):
        for operand in (operand for operand in term.operands if operand.op == "constant"):
            if term.has_lanes and term.op not in ("<<", ">>"):
                uses[operand.detail, LOW_FIRST] += int(runs)
            elif term.on_floats or not (operand is term.operands[1] and immediate_form(term.op, operand.detail)):
                uses[operand.detail, SINGLE if term.on_floats else LOW_FIRST] += int(runs)
    for nest in (step for step in steps if isinstance(step, Nest)):
        uses += _constants(nest.body, runs * nest.loop.trips)
    return uses
