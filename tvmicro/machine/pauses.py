"""Makes a function of C stop when it has worked long enough, and go on from there when it is called again.

`with_pauses` marks places in a function, each with the cycles of the work that follows it. `resumable` turns the
marks into code. A stopped function keeps its place and its variables in a bookmark, whose first word is 0 when it has
finished.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tvmicro.machine.expr import INDEX, Expr, Term, declared, expr, minimum, variable
from tvmicro.machine.ir import (
    Assign,
    Block,
    Call,
    Declare,
    Function,
    If,
    Linkage,
    Loop,
    Opaque,
    Return,
    Statement,
    Switch,
    walk,
)
from tvmicro.machine.library import memcpy, memset
from tvmicro.machine.operands import Region
from tvmicro.machine.price import price
from tvmicro.machine.target import Target

SLOT = 8
"""A bookmark's bytes for its place, and for each variable."""

_PAUSE = Function("pause", (declared("int32_t cycles"),), (), linkage=Linkage.ELSEWHERE)
_CHECK_CYCLES = 4
_CONTROL_CYCLES = 6  # of a loop's own step and branch, which count where stretches are tiny
_SHORT = 1 / 16  # of the budget: stretches are joined up to this, since each stop takes code
_PIECE = 256  # bytes of a long copy between two pauses
_LEFT = variable("cycles_left")


def pause(cycles: Term) -> Call:
    return Call(_PAUSE, (expr(cycles),))


def _charge(statement: Statement) -> Expr | None:
    return statement.arguments[0] if isinstance(statement, Call) and statement.function is _PAUSE else None


def longest_stretch(function: Function) -> int:
    return max((cycles.number or 0 for s in walk(function.body) if (cycles := _charge(s)) is not None), default=0)


def expected_charge(block: Block) -> float:
    """What the pauses in one run of it add up to."""

    def of(statement: Statement) -> float:
        match statement:
            case Loop(body, trips=trips):
                return trips * expected_charge(body)
            case If(_, share, then, otherwise):
                return share * expected_charge(then) + (1 - share) * expected_charge(otherwise)
            case Switch(_, cases):
                return sum(expected_charge(body) for _, body in cases) / len(cases)
        return 0 if (cycles := _charge(statement)) is None else cycles.number or 0

    return sum(map(of, block))


def _moves_bytes(statement: Statement) -> bool:
    return isinstance(statement, Call) and statement.function.name in ("memcpy", "memset")


def _can_be_saved(declared: Declare) -> bool:
    """The stack may lie elsewhere in the next call, and a vector does not fit a slot."""
    held = declared.variable
    if held.is_pointer:
        return held.region is not Region.STACK
    return bool(re.fullmatch(r"(const )?(float|int|u?int\d+_t|ptrdiff_t|size_t)", held.type))


def _with_blocks(statement: Statement, blocks: Sequence[Block]) -> Statement:
    match statement:
        case Loop():
            return statement._replace(body=blocks[0])
        case If():
            return statement._replace(then=blocks[0], otherwise=blocks[1])
        case Switch(_, cases):
            return statement._replace(cases=tuple((case[0], block) for case, block in zip(cases, blocks, strict=True)))
    return statement


def _blocks(statement: Statement) -> list[Block]:
    match statement:
        case Loop(body):
            return [body]
        case If(_, _, then, otherwise):
            return [then, otherwise]
        case Switch(_, cases):
            return [block for _, block in cases]
    return []


_Causes = NDArray[np.float64]
"""Cycles of the core itself, of waits for code, and of waits for weights."""
_WEIGHTS = 2


class _Marker:
    """Each part is priced with empty caches. Its `scale` is the share of each cause that is left in its loops."""

    def __init__(self, target: Target, grain: float, every_trip: bool) -> None:
        self._target, self._grain, self._every_trip = target, grain, every_trip
        self._check = _CHECK_CYCLES + (_CONTROL_CYCLES if every_trip else 0)
        self._entry = self._called(())

    def _called(self, block: Block) -> _Causes:
        cycles = price(Function("", (), block), self._target).cycles
        return np.array([cycles.total - cycles.fetch - cycles.flash_data, cycles.fetch, cycles.flash_data])

    def _causes(self, *statements: Statement) -> _Causes:
        return self._called(statements) - self._entry

    def _longest(self, statement: Statement, scale: _Causes) -> float:
        """A condition is priced by its average, and a slice must hold its longer branch."""
        may_branch = isinstance(statement, Switch) or (isinstance(statement, If) and statement.share)
        ways = [(statement,), *(_blocks(statement) if may_branch else [])]
        return max(float(self._causes(*way) @ scale) for way in ways)

    def _in_pieces(self, move: Call) -> Loop:
        (to, source, length), at = move.arguments, variable("bytes_moved")
        function, source = (
            (memcpy(_PIECE), source.cast("const uint8_t *") + at) if source.is_pointer else (memset(_PIECE), source)
        )
        piece = Call(function, (to.cast("uint8_t *") + at, source, minimum(length - at, _PIECE)))
        cycles = self._causes(piece)[0]
        trips = math.ceil(self._causes(move)[0] / cycles if length.number is None else length.number / _PIECE)
        body = pause(round(cycles) + self._check), piece
        return Loop(body, at < length, trips, start=Declare(at, expr(0)), steps=(Assign(at, at + _PIECE),))

    def _is_opened(self, statement: Statement, cycles: float, names: set[object]) -> bool:
        if isinstance(statement, Loop) and statement.start and statement.start.variable.detail in names:
            return False
        if self._every_trip and any(isinstance(inner, Loop) for inner in walk((statement,))):
            return True
        return cycles > self._grain and (bool(_blocks(statement)) or _moves_bytes(statement))

    def _opened(self, statement: Statement, names: set[object], scale: _Causes) -> Statement:
        if isinstance(statement, Call):
            return self._in_pieces(statement)
        if isinstance(statement, Loop):  # its later trips find the caches warm, and each has the loop's own work
            scale = scale * self._causes(statement) / np.maximum(statement.trips * self._causes(*statement.body), 1)
            scale[_WEIGHTS] = 1  # refilling a large cache with them could take more than a slice
            names = names | {statement.start.variable.detail} if statement.start else names
        return _with_blocks(statement, [self.marked(block, names, scale) for block in _blocks(statement)])

    def marked(self, block: Block, outer: set[object], scale: _Causes) -> Block:
        """`outer` are the names in scope. Behind a variable that hides one, or cannot be saved, nothing can stop."""
        result: list[Statement] = []
        stretch: list[Statement] = []
        names, cycles, can_stop = set(outer), 0.0, True

        def close() -> None:
            nonlocal cycles
            result.extend([pause(round(cycles) + self._check), *stretch] if stretch or cycles else [])
            stretch.clear()
            cycles = 0

        for statement in block:
            own = self._longest(statement, scale)
            if can_stop and self._is_opened(statement, own, names):
                if isinstance(statement, If | Switch):
                    cycles += self._longest(_with_blocks(statement, [()] * len(_blocks(statement))), scale)
                close()
                result.append(self._opened(statement, names, scale))
                continue
            if can_stop and cycles + own > self._grain:
                close()
            stretch.append(statement)
            cycles += own
            if isinstance(statement, Declare):
                can_stop &= _can_be_saved(statement) and statement.variable.detail not in names
                names.add(statement.variable.detail)
        close()
        return tuple(result)


def with_pauses(function: Function, target: Target, grain: float, every_trip: bool = False) -> Function:
    """With stretches of at most `grain` cycles between them, as far as its calls allow.

    `every_trip` of every loop has one where the numbers of trips are only guesses.
    """
    fixed = _fixed_start(function)
    names: set[object] = {held.detail for held in (*function.parameters, *(statement.variable for statement in fixed))}
    marked = _Marker(target, grain, every_trip).marked(function.body[len(fixed) :], names, np.ones(3))
    return replace(function, body=(*fixed, *marked))


def _assigned(function: Function) -> set[object]:
    moves = (move for s in walk(function.body) for move in (s.steps if isinstance(s, Loop) else [s]))
    return {move.target.detail for move in moves if isinstance(move, Assign) and move.target.op == "name"}


def _fixed_start(function: Function) -> list[Declare]:
    """The first declarations, as long as every call would compute them alike. They need no saving."""
    assigned, fixed = _assigned(function), []

    def is_fixed(node: Expr) -> bool:
        return node.op != "load" and node.detail not in assigned and all(map(is_fixed, node.operands))

    for statement in function.body:
        if not isinstance(statement, Declare) or statement.value is None:
            break
        if not (is_fixed(statement.variable) and is_fixed(statement.value)):
            break
        fixed.append(statement)
    return fixed


def _plain(held: Expr) -> Expr:
    """A variable that is restored is not constant, and not the only way to what it points at."""
    type = re.sub(r"(?<=\*) ?(const|restrict|__restrict)\b" if "*" in held.type else "^const ", "", held.type)
    return replace(held, type=type.strip())


def _merged(block: Block, least: float) -> list[Statement]:
    result: list[Statement] = []
    last, total = 0, math.inf
    for statement in block:
        if (cycles := _charge(statement)) is None:
            total = math.inf if _blocks(statement) else total
        elif cycles.number is not None and total + cycles.number <= least:
            total += cycles.number
            result[last] = pause(int(total))
            continue
        else:
            last, total = len(result), math.inf if cycles.number is None else cycles.number
        result.append(statement)
    return result


class _Resumer:
    def __init__(self, bookmark: Expr, stopped: Expr | None, least: float) -> None:
        self._bookmark, self._stopped, self._least = bookmark, stopped, least
        self.place = bookmark.cast(f"{INDEX} *")[0]
        self.stops = self.most_saved = 0

    def _stop(self, cycles: Expr, live: Sequence[Expr]) -> Iterator[Statement]:
        self.stops, self.most_saved = self.stops + 1, max(self.most_saved, len(live))
        places = ((held, self._bookmark + SLOT * slot) for slot, held in enumerate(live, 1))
        slots = [(held, at.cast(f"{held.type}{'' if held.is_pointer else ' '}*")[0]) for held, at in places]
        leave: Block = (
            *(Assign(slot, held) for held, slot in slots),
            Assign(self.place, expr(self.stops)),
            Return(self._stopped),
        )
        enter: Block = (Opaque(f"resume{self.stops}:;", {}), *(Assign(held, slot) for held, slot in slots))
        yield If(cycles > _LEFT, 0, leave + enter)
        yield Assign(_LEFT, _LEFT - cycles)

    def block(self, block: Block, outer: Sequence[Expr]) -> Iterator[Statement]:
        live = list(outer)
        for statement in _merged(block, self._least):
            if (cycles := _charge(statement)) is not None:
                yield from self._stop(cycles, live)
            elif isinstance(statement, Declare) and not statement.length and _can_be_saved(statement):
                live.append(held := _plain(statement.variable))
                yield Declare(held, expr(0) if statement.value is None else statement.value)
            elif isinstance(statement, Return):
                yield from (Assign(self.place, expr(0)), statement)
            else:
                inner = [*live, statement.start.variable] if isinstance(statement, Loop) and statement.start else live
                yield _with_blocks(statement, [tuple(self.block(part, inner)) for part in _blocks(statement)])


def resumable(function: Function, bookmark: Expr, budget: int, stopped: Expr | None = None) -> tuple[Function, int]:
    """The function with its pauses as code, and the size of its bookmark, which is a pointer to bytes aligned to 8.

    A call stops, returning `stopped`, before the stretch that would take it past `budget` cycles.
    """
    resumer, fixed, assigned = _Resumer(bookmark, stopped, budget * _SHORT), _fixed_start(function), _assigned(function)
    parameters = tuple(map(_plain, function.parameters))
    ending = () if isinstance(function.body[-1], Return) else (Return(),)
    body = list(resumer.block((*function.body[len(fixed) :], *ending), [p for p in parameters if p.detail in assigned]))
    jumps = tuple((stop, (Opaque(f"goto resume{stop};", {}),)) for stop in range(1, resumer.stops + 1))
    start = (Declare(_LEFT, expr(budget)), Switch(resumer.place, jumps)) if jumps else ()
    resumed = replace(function, parameters=parameters, body=(*fixed, *start, *body), stack=function.stack + 2 * SLOT)
    return resumed, SLOT * (1 + resumer.most_saved)
