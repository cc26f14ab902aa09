"""What an optimising C compiler is likely to make of statements: counts of operations, from which the price follows.

The fractions are what GCC's -O2 gives on average.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from tvmicro.machine.cores import Core
from tvmicro.machine.expr import BOOL, OPERATIONS, RELATION, Expr, External, width_of
from tvmicro.machine.features import Feature
from tvmicro.machine.ir import Assign, Block, Call, Declare, Loop, Opaque, Return, Statement, walk
from tvmicro.machine.operands import Region, Unit

_ELEMENT_BYTES = {"int8_t": 1, "uint8_t": 1, "int16_t": 2, "uint16_t": 2, "int64_t": 8}
_WIDE = ("int64_t", "uint64_t")
_LOCAL_ACCESS = 0.1  # of the time for global memory
_SATURATING = (-32768, -128, 127, 32767)

_FRAME = 64  # saved registers, spills and outgoing arguments
_VARIABLE = 6  # what each may take besides, when the compiler does not optimise
_WIDE_OPERATION = 12
_WIDE_PRODUCT = 32  # an optimiser may unroll a short loop, and then spill its 64-bit terms
_LIBRARY_FRAME = 48  # of the routines for floats and 64-bit integers

Part = Declare | Assign | Return | Call | Opaque | Expr


class _Habits(NamedTuple):
    """Of compiled code for one core."""

    is_narrow: bool  # it has only Thumb-1's short instructions
    is_conditional: bool  # it has instructions that select or saturate without a branch
    has_floats: bool
    fuses_floats: bool
    pace: float  # the share of their own cycles that operations take
    bulk: float  # bytes for each byte that is counted: the others set up loops, move and spill


@cache
def _habits(core: Core) -> _Habits:
    has_floats = core.timing[Unit.FLOAT].cycles <= 2
    if Feature.THUMB in core.features and Feature.THUMB2 not in core.features:
        return _Habits(True, False, has_floats, core.fuses_floats, pace=1.1, bulk=1.5)
    pace = 0.76 if core.pairs else 0.85 if Unit.LOOP_END in core.timings else 0.97
    return _Habits(False, Feature.RISCV not in core.features, has_floats, core.fuses_floats, pace, bulk=1.22)


class Tally:
    """Of a call, only the caller's side."""

    __slots__ = ("_fuses_floats", "_has_floats", "_is_conditional", "_is_narrow", "counts", "size", "weight_bytes")

    def __init__(self, part: Part, core: Core) -> None:
        self.counts: defaultdict[Unit, float] = defaultdict(float)
        self.weight_bytes = self.size = 0.0
        if isinstance(part, Opaque):
            self.counts.update(part.counts)
            self.weight_bytes, self.size = part.weight_bytes, part.size
            return
        self._is_narrow, self._is_conditional, self._has_floats, self._fuses_floats, pace, bulk = _habits(core)
        self._statement(part)
        if isinstance(part, Assign):
            for unit in self.counts.keys() - {Unit.LOAD}:
                self.counts[unit] *= max(width_of(part[0].type) / core.lanes, 1)
        self.size *= bulk
        for unit in self.counts:
            self.counts[unit] *= pace

    def _statement(self, part: Part) -> None:
        match part:
            case Expr():
                self._test(part, 1)
            case Declare(_, Expr() as value, 0) | Return(Expr() as value) | Assign(Expr(op="name"), value):
                self._value(value, 1)
                if not value.operands:
                    self._add(Unit.ALU, 1)
            case Assign(target, value):
                self._access(Unit.STORE, target, 1)
                self._value(value.operands[0] if value.op == "cast" and value.operands[0].type != "float" else value, 1)
            case Call(_, arguments):
                self._add(Unit.ALU, 1, len(arguments))
                self._add(Unit.BRANCH, 1)
                for argument in arguments:
                    self._address(argument, 1)

    def _add(self, unit: Unit, share: float, count: float = 1) -> None:
        """`share` is that of the runs in which the instructions execute."""
        self.counts[unit] += share * count
        if unit in (Unit.FLOAT, Unit.FLOAT_MULTIPLY_ADD, Unit.FLOAT_DIVIDE):
            self.size += count * (3.4 if self._has_floats else 9 if unit is Unit.FLOAT_MULTIPLY_ADD else 5)
        elif self._is_narrow:
            self.size += count * (12 if unit in (Unit.LONG_MULTIPLY, Unit.DIVIDE) else 2)
        else:
            self.size += count * (2.8 if unit in (Unit.ALU, Unit.BRANCH) else 3.6)

    def _access(self, unit: Unit, element: Expr, share: float) -> None:
        size = _ELEMENT_BYTES.get(element.type, 4)
        self._add(
            unit, share * (_LOCAL_ACCESS if element.operands[0].region is Region.LOCAL else 1), 2 if size == 8 else 1
        )
        if self._is_narrow and unit is Unit.LOAD and element.type in ("int8_t", "int16_t"):
            self._add(Unit.ALU, share)  # such a load takes no constant offset
        if element.operands[0].region is Region.WEIGHTS:
            self.weight_bytes += share * size
        for operand in element.operands:
            self._address(operand, share)

    def _address(self, node: Expr, share: float) -> None:
        """Sums of multiples of counters become pointers that step, and constants become offsets."""
        if node.op in ("+", "-") or (node.op == "*" and node.operands[1].number is not None) or node.op == "cast":
            if node.op in "+-" and node.operands[1].number is None:
                self._add(Unit.ALU, share * (1 if self._is_narrow else 0.5), 0.3)
            for operand in node.operands:
                self._address(operand, share)
        elif node.operands:
            self._value(node, share)

    def _test(self, node: Expr, share: float) -> None:
        """Sets the flags."""
        if node.op in ("&&", "||", "not"):
            self._add(Unit.BRANCH, share, len(node.operands) - 1)
            for operand in node.operands:
                self._test(operand, share)
            return
        operands = node.operands if OPERATIONS[node.op].binding == RELATION else (node,)
        if operands[0].type == "float":
            self._add(Unit.FLOAT, share, 2 if self._has_floats else 0.7)
        else:
            self._add(Unit.ALU, share, 2 if operands[0].type in _WIDE else 1)
        for operand in operands:
            self._value(operand, share)

    def _value(self, node: Expr, share: float) -> None:
        op, left = node.op, tuple[Expr, ...]()
        if isinstance(node.detail, External):
            for unit, count in node.detail.work:
                self.counts[unit] += share * count
            self.size += min(3 * sum(count for _, count in node.detail.work), 32 if node.type != "float" else 10)
            left = node.operands
        elif not node.operands:
            if op == "constant" and (node.number is None or abs(node.number) > 255):
                self._add(Unit.LOAD, share * (1 if self._is_narrow else 0.1), 0.6)
                self.size += 2
        elif op == "load":
            self._access(Unit.LOAD, node, share)
        elif op == "select":
            self._select(node, share)
        elif node.type == BOOL:
            self._add(Unit.ALU, share, 0.5 if node.operands[-1].number == 0 else 2)
            self._test(node, share)
        elif node.is_pointer:
            self._add(Unit.ALU, share * 0.3, 0.7)
            self._address(node, share)
        else:
            left = tuple(self._arithmetic(node, share))
        for operand in left:
            self._value(operand, share)

    def _select(self, node: Expr, share: float) -> None:
        test, *arms = node.operands
        if self._is_conditional and any(arm.number in _SATURATING for arm in arms) and node.type not in _WIDE:
            self._add(Unit.ALU, share, 0.7)  # half of a saturation, or of a clamp with its constant in a register
        else:
            self._test(test, share)
            self._add(Unit.ALU if self._is_conditional else Unit.BRANCH, share)
            self._add(Unit.ALU, share / 2, 2 if node.type in _WIDE else 1)
        for arm in arms:
            self._value(arm, share / 2)

    def _arithmetic(self, node: Expr, share: float) -> Sequence[Expr]:
        """Gives the operands that are left to compute."""
        op, operands, is_wide = node.op, node.operands, node.type in _WIDE
        number = operands[-1].number
        product = next(
            (n for n in (1, 0) if op in "+-" and operands[n].op == "*" and operands[n].type == node.type), None
        )
        if op in ("cast", "reinterpret"):
            if "float" in (node.type, operands[0].type):
                self._add(Unit.FLOAT, share, 2 if op == "cast" and self._has_floats else 1)
            elif node.type in _ELEMENT_BYTES or (is_wide and operands[0].type not in _WIDE):
                self._add(Unit.ALU, share, 0.5)
        elif node.type == "float":
            product = product if self._fuses_floats else None
            fused = Unit.FLOAT if product is None else Unit.FLOAT_MULTIPLY_ADD
            self._add(Unit.FLOAT_DIVIDE if op == "/" else fused, share)
            if product is not None:
                return operands[1 - product], *operands[product].operands
        elif op in "*/%" and number is not None and number > 0 and number.bit_count() == 1:
            self._add(Unit.ALU, share, 2 if is_wide else 1)
        elif op == "*" and is_wide:
            self._add(Unit.LONG_MULTIPLY, share)
            halves = [o.operands[0] if o.op == "cast" and o.operands[0].type not in _WIDE else o for o in operands]
            self._add(Unit.MULTIPLY_ADD, share, sum(half.type in _WIDE and half.op != "constant" for half in halves))
            return halves
        elif op == "*":
            self._add(Unit.MULTIPLY, share)
        elif op in "/%":
            by_reciprocal = number is not None and not is_wide and not self._is_narrow
            self._add(Unit.LONG_MULTIPLY if by_reciprocal else Unit.DIVIDE, share * (10 if is_wide else 1))
            self._add(Unit.ALU, share, (1 if by_reciprocal else 0) + (1 if op == "%" else 0))
        elif product is not None and not is_wide:
            self._add(Unit.MULTIPLY_ADD, share)
            self.size += 2 if self._is_narrow else 0
            return operands[1 - product], *operands[product].operands
        elif product is not None and not self._is_narrow:
            self._add(Unit.ALU, share, 0.5)  # a long product can add
        elif op in ("<<", ">>"):
            wide_shift = 8 if number is None else 0 if number == 32 else 2.5
            self._add(Unit.ALU, share, wide_shift if is_wide else 1 if self._is_narrow or number is None else 0.7)
        else:
            self._add(Unit.ALU, share, 2 if is_wide else 1)
        return operands


def float_path(block: Block, core: Core) -> float:
    """The cycles along the longest chain of float operations in these statements, where each waits for the last."""
    timing, ready = core.timing, dict[object, float]()

    def done(node: Expr) -> float:
        start = max(map(done, node.operands), default=ready.get(node.detail, 0))
        if node.type != "float" or node.op not in ("+", "-", "*", "/"):
            return start
        is_fused = node.op in "+-" and any(operand.op == "*" for operand in node.operands)
        unit = Unit.FLOAT_DIVIDE if node.op == "/" else Unit.FLOAT_MULTIPLY_ADD if is_fused else Unit.FLOAT
        return start + timing[unit].latency - (timing[Unit.FLOAT].latency if is_fused else 0)

    for statement in block if timing[Unit.FLOAT].latency > 1 else ():
        if isinstance(statement, Declare | Assign) and statement.value is not None:
            ready[statement[0].detail or statement[0].op] = done(statement.value)
    return max(ready.values(), default=0)


def frame(parameters: Sequence[Expr], body: Block) -> int:
    """A bound on a function's own stack, with that of the library functions in its expressions."""
    own, library = _FRAME + 4 * len(parameters), 0
    for statement in walk(body):
        made = statement.start if type(statement) is Loop else statement
        if type(made) is Declare and (not made.length or made.variable.region is Region.STACK):
            own += _VARIABLE + made.length * _ELEMENT_BYTES.get(made.variable.type[:-2], 4)
        pending = list(expressions(statement))
        while pending:
            node = pending.pop()
            pending += node.operands
            if isinstance(node.detail, External):
                library = max(library, node.detail.stack)
            elif node.operands and (node.type in _WIDE or node.type == "float"):
                library = max(library, _LIBRARY_FRAME if node.op not in "/%" else 2 * _LIBRARY_FRAME)
                if node.type in _WIDE and node.op != "cast":
                    own += _WIDE_PRODUCT if node.op == "*" and _accumulates(statement) else _WIDE_OPERATION
    return own + library


def _accumulates(statement: Statement) -> bool:
    return isinstance(statement, Assign) and statement.target.type in _WIDE


def expressions(statement: Statement) -> Iterator[Expr]:
    """Those of a statement itself, without the blocks within it."""
    parts = statement.arguments if isinstance(statement, Call) else statement if isinstance(statement, tuple) else ()
    return (part for part in parts if type(part) is Expr)
