"""From straight-line steps over virtual values to instructions: reloads, addresses, order, and registers."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

from tvmicro.kernels.assembly import MAX_OFFSET, Assembly, OutOfRegistersError

MOVE = "move"
"""A step that brings a pointer's register to the step's offset."""

_SHORT_REACH = 255  # of an offset that is negative, or written back
_AT_OFFSET, _MOVE_BEFORE, _MOVE_AFTER = "[%s, #%d]", "[%s, #%d]!", "[%s], #%d"
_LOAD_LEAD = 5  # instructions by which a dual-issue core may load early


class Value:
    """The result of an instruction. It has a register only while it is live."""

    __slots__ = ("register",)

    def __init__(self) -> None:
        self.register = ""


Operand = Value | str  # a string stands as it is: a register that the caller took, an immediate, a shift


@dataclass(slots=True, eq=False)
class Step:
    mnemonic: str
    result: Value | None
    operands: tuple[Operand, ...]
    offset: int | None = None  # from where the last operand pointed before the first step
    is_load: bool = False
    address: str = _AT_OFFSET
    dying: tuple[Value, ...] = ()  # the operands that nothing needs afterwards
    growth: int = 0  # in live values


def immediates(number: int) -> Iterator[tuple[str, str]]:
    """Additions or subtractions whose immediates can be encoded, and which sum to `number`."""
    parts = (abs(number) & mask for mask in (0xFF00000, 0xFF000, 0xFFF))
    return (("add" if number > 0 else "sub", f"#{part}") for part in parts if part)


def lower(asm: Assembly, steps: list[Step], live: list[Value], keep: list[Value], dual_issue: bool) -> None:
    """Emit the steps. The values in `live` have registers before them, and those in `keep` after."""
    needed = _mark_last_uses(steps, keep)
    asm.release(*(value.register for value in live if value not in needed))
    if max(accumulate([step.growth for step in steps]), default=0) > asm.free():
        steps = _with_reloads(steps, keep, asm.free())
        _mark_last_uses(steps, keep)
    _assign_registers(asm, _hoist_loads(_resolve_addresses(steps), asm.free(), dual_issue), keep)


def _mark_last_uses(steps: list[Step], keep: list[Value]) -> set[Value | None]:
    """Also gives the values that are needed before the first step."""
    needed: set[Value | None] = set(keep)
    for step in reversed(steps):
        needed.discard(step.result)
        dying: tuple[Value, ...] = ()
        for operand in step.operands:
            if type(operand) is Value and operand not in needed:
                needed.add(operand)
                dying += (operand,)
        step.dying, step.growth = dying, (step.result is not None) - len(dying)
    return needed


def _with_reloads(steps: list[Step], keep: list[Value], free: int) -> list[Step]:
    """Where registers run out, drop the loaded value whose next use is furthest, and load it again then."""
    stored = {(step.operands[-1], step.offset) for step in steps if step.mnemonic.startswith("str")}
    loads: dict[Operand, Step] = {}
    uses: dict[Operand, list[int]] = defaultdict(list)
    for index, step in reversed(list(enumerate(steps))):
        for operand in set(step.operands):
            uses[operand].append(index)
    changed = {
        *keep,
        *(step.result for step in steps if not step.is_load),
        *(s.operands[0] for s in steps if s.mnemonic == MOVE),
    }
    dropped: dict[Operand, Step] = {}
    result = []

    def make_room(in_use: tuple[Operand, ...]) -> None:
        nonlocal free
        while free < 0:
            if not (spare := [value for value in loads if uses[value] and value not in in_use]):
                raise OutOfRegistersError("a tile needs more registers than there are")
            victim = max(spare, key=lambda value: uses[value][-1])
            dropped[victim] = loads.pop(victim)
            free += 1

    for step in steps:
        for operand in dict.fromkeys(step.operands):
            if operand in dropped:
                free -= 1
                make_room(step.operands)
                loads[operand] = dropped.pop(operand)
                result.append(replace(loads[operand]))
            uses[operand].pop()
        free -= step.growth
        make_room(())
        is_repeatable = (
            step.is_load and isinstance(step.operands[0], str) and (step.operands[0], step.offset) not in stored
        )
        if is_repeatable and step.result and step.result not in changed:
            loads[step.result] = step
        result.append(step)
    return result


def _resolve_addresses(steps: list[Step]) -> list[Step]:
    """Make offsets relative to the registers, which move when they must, and by write-back where they can."""
    places: dict[Operand, int] = defaultdict(int)
    accesses: dict[Operand, list[Step]] = defaultdict(list)  # since the pointer last moved or was looked at
    result = []
    for step in steps:
        if step.offset is not None:
            pointer = step.operands[-1]
            step.offset -= places[pointer]
            if step.mnemonic == MOVE or not -_SHORT_REACH <= step.offset <= MAX_OFFSET:
                if not _write_back(accesses.pop(pointer, []), step.offset):
                    result += [Step(name, None, (pointer, pointer, part)) for name, part in immediates(step.offset)]
                places[pointer] += step.offset
                step.offset = 0
            if step.mnemonic == MOVE:
                continue
            accesses[pointer].append(step)
        result.append(step)
    return result


def _write_back(accesses: list[Step], distance: int) -> bool:
    """Let one of the accesses move their pointer, if any can."""
    for index in reversed(range(len(accesses) if 0 < abs(distance) <= _SHORT_REACH else 0)):
        mover = accesses[index]
        if mover.offset in (0, distance):
            mover.address, mover.offset = _MOVE_BEFORE if mover.offset else _MOVE_AFTER, distance
            for access in accesses[index + 1 :]:
                access.offset = (access.offset or 0) - distance
            return True
        if not -_SHORT_REACH <= (mover.offset or 0) - distance <= MAX_OFFSET:
            break
    return False


def _hoist_loads(steps: list[Step], free: int, dual_issue: bool) -> list[Step]:
    """Loads keep their order. Each joins the run before it, or on a dual-issue core comes as near as it may."""
    ordered: list[Step] = []
    between: list[Step] = []  # since the last load
    spare = [free]  # free registers after that load, and after each step since
    for step in steps:
        free -= step.growth
        if not step.is_load:
            between.append(step)
            spare.append(free)
            continue
        place = len(between)
        earliest = max(place - _LOAD_LEAD, 1) if dual_issue else 0
        while place > earliest and spare[place] > 0 < spare[place - 1] and not _holds_back(between[place - 1], step):
            place -= 1
        if place == len(between) or (place and not dual_issue):
            ordered += between
            between, spare = [], [free]
        else:
            ordered += between[:place]
            between, spare = between[place:], [count - 1 for count in spare[place:-1]] + [free]
        ordered.append(step)
    return ordered + between


def _holds_back(step: Step, load: Step) -> bool:
    base = load.operands[0]
    if step.result is None and base in step.operands:
        return base != "sp" or step.offset == load.offset
    return step.result is base or (load.address != _AT_OFFSET and base in step.operands)


def _assign_registers(asm: Assembly, steps: list[Step], keep: list[Value]) -> None:
    _mark_last_uses(steps, keep)
    lines = []
    for step in steps:
        words = [operand if isinstance(operand, str) else operand.register for operand in step.operands]
        assert all(words), f"{step.mnemonic} uses a value that a flush did not keep"
        if step.offset is not None:
            words[-1] = step.address % (words[-1], step.offset)
        for value in step.dying:
            if value is not step.result:
                asm.release(value.register)
                value.register = ""
        if result := step.result:
            if result not in step.operands:
                # Loads into low registers may have short encodings.
                result.register = asm.take("low first" if step.is_load else "core")
            words.insert(0, result.register)
        lines.append(f"{step.mnemonic} {', '.join(words)}")
    asm(*lines)
