"""Any operator's own loops over floats, four trips at a time on Helium. C compilers leave such loops scalar."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Built
from tvmicro.kernels.float32.common import FLOAT
from tvmicro.kernels.float32.outlines import LANES, NUMBERS, ONE, NotInLanesError, Outline, counter_of, terms
from tvmicro.kernels.generic.computation import Computation
from tvmicro.kernels.generic.family import Generic, computation_of
from tvmicro.kernels.helium.common import VECTOR, VECTORS, Helium
from tvmicro.machine.expr import Expr, External, expr
from tvmicro.machine.ir import Assign, Block, Declare, Fallback, Function, Loop, walk
from tvmicro.machine.isa.arm import LOW_FIRST, Q, S
from tvmicro.machine.isa.fpu import bits_of
from tvmicro.machine.isa.mve import HAS_FLOATS
from tvmicro.machine.operands import Holder, Register
from tvmicro.machine.registers import OutOfRegistersError
from tvmicro.machine.source import Source
from tvmicro.targets import Feature, Target

_SPARE = 3  # core registers, for the loop's count and for values in passing
_WORDS = ("float", "int32_t", "uint32_t")
_ARITHMETIC = {"+": "vadd", "-": "vsub", "*": "vmul"}
_BITWISE = {"&": "vand", "|": "vorr", "^": "veor"}
# Helium's "lt" and "le" also hold for NaN, so those relations swap their operands.
_RELATIONS = {">": "gt", ">=": "ge", "<": "gt", "<=": "ge", "==": "eq", "!=": "ne"}


@dataclass(frozen=True)
class Vectorised(Generic):
    family = "loops_f32_helium"
    needs = Feature.HELIUM

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        """Convolutions have families of their own, and copies gain little."""
        is_arithmetic = hasattr(node.op, "kernel") and not isinstance(node.op, ops.Conv | ops.Depthwise | ops.Movement)
        if (
            is_arithmetic
            and max(tensor.size for tensor in node.inputs) >= LANES
            and _built(computation_of(node, target))
        ):
            yield cls()

    def build(self, node: Node, target: Target) -> Built:
        built = _built(computation_of(node, target))
        assert built
        return built

    @property
    def is_compact(self) -> bool:
        return False


@lru_cache(maxsize=256)
def _built(computation: Computation) -> Built | None:
    """None where no loop has lanes. An operator's own schedule would unroll them for scalar registers."""
    plain, routines = replace(computation, is_scheduled=False).built, list[Function]()

    def rewritten(block: Block) -> Block:
        code = Source("", ())
        for statement in block:
            if not isinstance(statement, Loop):
                code.add(statement)
                continue
            try:
                outline = Outline(statement)
                routines.append(_routine(outline, f"KERNEL_lanes{len(routines)}", computation.target))
            except (NotInLanesError, OutOfRegistersError):
                code.add(statement._replace(body=rewritten(statement.body)))
                continue
            outline.call(code, routines[-1])
            if rest := statement.trips - outline.trips:
                code.add(statement._replace(start=Declare(outline.counter, expr(outline.trips)), trips=rest))
        return code.finish().body

    code = Source(plain.function.name, plain.function.parameters)
    code.add(*rewritten(plain.function.body))
    return replace(plain, function=code.finish()) if routines else None


def _routine(outline: Outline, name: str, target: Target) -> Function:
    declarations = [f"{parameter.type}{parameter.detail}" for parameter in outline.parameters]
    code = _Lanes(target, name, declarations, f"{outline.trips} trips of a loop, {LANES} at a time.")
    code.write(outline)
    function, slow = code.finish(), outline.function(name)
    return replace(function, stack=max(function.stack, slow.stack), fallback=Fallback(HAS_FLOATS, slow))


class _Lanes(Helium):
    """A value is a vector, or a core register where all lanes have the same."""

    def write(self, outline: Outline) -> None:
        self._outline, self._pointers, self._known = outline, dict[Expr, Register](), dict[Expr, Holder]()
        self._waiting: dict[Expr, Expr] = {}  # computing a variable at its first use takes the fewest registers
        self._changing = {s.target for s in walk(outline.loop.body) if isinstance(s, Assign)}
        for index, parameter in enumerate(outline.parameters):
            if index < len(self.arguments):
                self._pointers[parameter] = self.arguments[index]
            else:
                self.fetch(self.stacked_argument(index), self._pointers.setdefault(parameter, self.take(LOW_FIRST)))
            self.points(self._pointers[parameter], parameter.region)
        values = (part for statement in walk(outline.loop.body) for part in _values_in(statement))
        constants = Counter(part for part in values if part.op == "constant" and part.type in _WORDS)
        self._kept = {number: self.kept(_bits(number)) for number, _ in constants.most_common(self.free() - _SPARE)}
        for total, place in outline.totals.items():
            self._known[total] = self.load_vector(self._pointers[NUMBERS], FLOAT * place)
        self._loop(outline.loop, LANES)
        for total, place in outline.totals.items():
            self.store_vector(self._known[total], self._pointers[NUMBERS], FLOAT * place)

    def _loop(self, loop: Loop, step: int) -> None:
        counter, known, trips = counter_of(loop), dict(self._known), int(loop.trips) // step
        moves = {held: FLOAT * step * self._outline.strides[p].get(counter, 0) for p, held in self._pointers.items()}
        is_innermost = not any(isinstance(statement, Loop) for statement in loop.body)
        with (self.counted if is_innermost else self.repeat)(trips, known.values()):
            for statement in loop.body:
                self._statement(statement)
            for pointer, distance in moves.items():
                self.advance(pointer, distance)
        self._known = known
        for pointer, distance in moves.items():
            self.advance(pointer, -trips * distance)

    def _statement(self, statement: object) -> None:
        if isinstance(statement, Loop) or (isinstance(statement, Assign) and statement.target.op == "name"):
            for name in [*self._waiting]:
                self._value(name)
        match statement:
            case Loop():
                self._loop(statement, 1)
            case Declare(name, Expr() as value) if name in self._changing:
                self._known[name] = self.vector("vmov", self._vector(value))
            case Declare(name, Expr() as value):
                self._waiting[name] = value
            case Assign(Expr(op="load") as element, value):
                self.store_vector(self._vector(value), *self._place(element))
            case Assign(name, Expr("+", "float", (total, Expr("*", "float", (first, second))))) if total == name:
                self.do("vfma.f32", self._known[name], *self._pair(first, second, commutes=True))
            case Assign(name, value):
                self._compute(value, self._known[name])

    def _place(self, element: Expr) -> tuple[Register, int]:
        return self._pointers[element.operands[0]], FLOAT * terms(element.operands[1])[ONE]

    def _vector(self, value: Expr) -> Holder:
        return self._spread(self._value(value))

    def _spread(self, held: Holder) -> Holder:
        return held if _is_vector(held) else self.vector("vdup.32", held)

    def _pair(self, first: Expr, second: Expr, commutes: bool) -> tuple[Holder, Holder]:
        """Only the second may be a core register."""
        a, b = self._values(first, second)
        return (b, a) if commutes and _is_vector(b) and not _is_vector(a) else (self._spread(a), b)

    def _values(self, *values: Expr) -> list[Holder]:
        """The longest is computed first, while the most registers are free."""
        found = {value: self._value(value) for value in sorted(dict.fromkeys(values), key=self._length, reverse=True)}
        return [found[value] for value in values]

    def _vectors(self, *values: Expr) -> list[Holder]:
        return [*map(self._spread, self._values(*values))]

    def _length(self, value: Expr) -> int:
        """The operations that are still to be done for it."""
        pending, waiting, count = [value], dict(self._waiting), 0
        while pending:
            part = pending.pop()
            pending += [waiting.pop(part)] if part.op == "name" and part in waiting else part.operands
            count += 1
        return count

    def _value(self, value: Expr) -> Holder:
        if value.type not in _WORDS:
            raise NotInLanesError
        if value.op == "name":
            if value in self._waiting:
                self._known[value] = self._value(self._waiting.pop(value))
            return self._known[value]
        if value.op == "constant":
            if value in self._kept:
                return self._kept[value]
            self.move(held := self.value(), _bits(value))
            return held
        if value.op == "load":
            varies = self._outline.strides[value.operands[0]].get(self._outline.counter)
            return self.load_vector(*self._place(value)) if varies else self.load(*self._place(value))
        if value.op == "reinterpret" or (value.op == "cast" and "float" not in (value.type, value.operands[0].type)):
            return self._value(value.operands[0])
        return self._compute(value)

    def _compute(self, value: Expr, into: Holder | None = None) -> Holder:
        op, operands = value.op, value.operands
        if op in _ARITHMETIC:
            name = f"{_ARITHMETIC[op]}.{'f' if value.type == 'float' else 'i'}32"
            return self.vector(name, *self._pair(operands[0], operands[1], commutes=op != "-"), into=into)
        if op in _BITWISE:
            return self.vector(_BITWISE[op], *self._vectors(*operands), into=into)
        if op == "<<" and (bits := _uncast(operands[1]).number) is not None:
            return self.vector("vshl.i32", self._vector(operands[0]), bits, into=into)
        if op == "/" and value.type == "float" and not into:
            return self._quotient(*self._vectors(*operands))
        if op == "select" and operands[0].op in _RELATIONS:
            arms = self._vectors(*operands[1:])
            self._test(operands[0])
            return self.vector("vpsel", *arms, into=into)
        if isinstance(value.detail, External) and value.detail.name == "fabsf":
            return self.vector("vand", *self._vectors(operands[0], expr(0x7FFFFFFF)), into=into)
        raise NotInLanesError

    def _test(self, test: Expr) -> None:
        first, second = test.operands[::-1] if test.op in ("<", "<=") else test.operands
        if "uint32_t" in (first.type, second.type) or (first.type == "float") != (second.type == "float"):
            raise NotInLanesError
        name = "vcmp.f32" if first.type == "float" else "vcmp.s32"
        self.do(name, _RELATIONS[test.op], *self._pair(first, second, commutes=False))

    def _quotient(self, dividend: Holder, divisor: Holder) -> Holder:
        """Helium cannot divide, so the FPU does, lane by lane. The result waits in the frame, to spare a register."""
        with self.borrow(1, Q[0]) as (above,), self.borrow(1, Q[1]) as (below,):
            self.do("vmov", above, dividend)
            self.do("vmov", below, divisor)
            for lane in range(LANES):
                self.do("vdiv.f32", S[lane], S[lane], S[LANES + lane])
            slot = self.reserve(VECTOR)
            self.store_vector(above, slot.base, slot.offset)
        return self.load_vector(slot.base, slot.offset)


def _values_in(part: object) -> Iterator[Expr]:
    """All that a statement computes, without its indices and the amounts of its shifts."""
    if isinstance(part, Declare | Assign):
        yield from _values_in(part.value)
    elif isinstance(part, Expr):
        yield part
        for operand in part.operands[: {"load": 0, "<<": 1}.get(part.op)]:
            yield from _values_in(operand)


def _bits(number: Expr) -> int:
    assert isinstance(number.detail, int | float)
    return bits_of(number.detail) if number.type == "float" else int(number.detail)


def _is_vector(held: Holder) -> bool:
    return getattr(held, "bank", None) is VECTORS


def _uncast(value: Expr) -> Expr:
    return value.operands[0] if value.op == "cast" else value
