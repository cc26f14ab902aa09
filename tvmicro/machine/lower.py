"""From straight-line drafts over values to instructions: reloads, addresses, order, and registers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from tvmicro.machine.drafts import Draft, mark_last_uses
from tvmicro.machine.ir import Instr
from tvmicro.machine.isa.table import InstructionSet, example
from tvmicro.machine.operands import FLAGS, Address, Bank, Holder, Lane, Mode, Operand, Register, Unit, Value
from tvmicro.machine.order import ordered
from tvmicro.machine.pipeline import Pipeline
from tvmicro.machine.registers import OutOfRegistersError, RegisterFile

SETTLE = "settle"
"""Names a draft that only brings a pointer's register to the place in its address."""


def settling(pointer: Holder, place: int) -> Draft:
    return Draft(Instr(SETTLE, (Address(pointer, place),), Unit.ALU, 0, (), ()), extra=pointer)


def lower(
    drafts: list[Draft],
    live: Sequence[Value],
    keep: Sequence[Value],
    isa: InstructionSet,
    file: RegisterFile,
    pipeline: Pipeline | None,
    temporary: Callable[[], Value],
) -> list[Instr]:
    """The values in `live` have registers before the drafts, and those in `keep` after."""
    needed = mark_last_uses(drafts, keep)
    file.release_values([value for value in live if value not in needed])
    banks = {draft.result.bank.bits: draft.result.bank for draft in drafts if draft.result}
    free = {bits: file.free(bank, for_values=True) for bits, bank in banks.items()}
    for bits, count in free.items():
        if _most_live(drafts, bits) > count:
            drafts = _with_reloads(drafts, keep, bits, count)
            mark_last_uses(drafts, keep)
    drafts = _resolve_addresses(drafts, isa, temporary)
    mark_last_uses(drafts, keep)
    if pipeline:
        drafts = ordered(drafts, pipeline, free)
    return [isa.instr(draft.instr.name, operands) for draft, operands in _with_registers(drafts, file)]


def _most_live(drafts: list[Draft], bank: int) -> int:
    most = live = 0
    for draft in drafts:
        live += draft.growth(bank)
        most = max(most, live)
    return most


def _with_reloads(drafts: list[Draft], keep: Sequence[Value], bank: int, free: int) -> list[Draft]:
    """Where registers run out, drop the loaded value whose next use is furthest, and load it again then."""
    stored = {draft.address[:2] for draft in drafts if draft.address and draft.stores}
    written = Counter(holder for draft in drafts for holder in (*draft.instr.writes, draft.instr.moves))
    moved = {draft.extra for draft in drafts}
    uses: dict[Value, list[int]] = defaultdict(list)
    for index in reversed(range(len(drafts))):
        for value in drafts[index].values:
            uses[value].append(index)
    loads: dict[Value, Draft] = {}
    dropped: dict[Value, Draft] = {}
    result: list[Draft] = []

    def make_room(in_use: Sequence[Value]) -> None:
        nonlocal free
        while free < 0:
            if not (spare := [value for value in loads if uses[value] and value not in in_use]):
                raise OutOfRegistersError("a tile needs more registers than there are")
            victim = max(spare, key=lambda value: uses[value][-1])
            dropped[victim] = loads.pop(victim)
            free += 1

    for draft in drafts:
        for value in draft.values:
            if value in dropped:
                free -= 1
                make_room(draft.values)
                loads[value] = dropped.pop(value)
                is_predicated = result[-1].instr.unit is Unit.PREDICATE  # which covers whatever comes next
                result.insert(len(result) - is_predicated, Draft(replace(loads[value].instr)))
            uses[value].pop()
        free -= draft.growth(bank)
        make_room(())
        at, loaded = draft.address, draft.result
        if at and loaded and loaded.bank.bits == bank and not draft.values and draft.is_lazy:
            is_steady = not (written[at.base] or at[:2] in stored or draft.is_fence)
            if is_steady and written[loaded] == 1 and loaded not in moved and loaded not in keep:
                loads[loaded] = draft
        result.append(draft)
    return result


def _resolve_addresses(drafts: list[Draft], isa: InstructionSet, temporary: Callable[[], Value]) -> list[Draft]:
    """Make offsets relative to the registers, which move when they must, and by write-back where they can."""
    places: dict[Holder, int] = {}
    accesses: dict[Holder, list[Draft]] = defaultdict(list)  # since the pointer last moved or was looked at
    result = []

    def reaches(draft: Draft, offset: int, mode: Mode = Mode.OFFSET) -> bool:
        assert draft.address
        operands = draft.instr.operands
        kinds = tuple([o.bank if type(o) is Value else None if type(o) is Address else o for o in operands])
        return _reaches(isa, draft.instr.name, kinds, example(draft.address.base), offset, mode)

    def write_back(earlier: list[Draft], distance: int) -> bool:
        """Let one of the accesses move their pointer, if any can."""
        for index in reversed(range(len(earlier))):
            mover = earlier[index]
            mode = Mode.MOVE_BEFORE if mover.offset else Mode.MOVE_AFTER
            if mover.offset in (0, distance) and reaches(mover, distance, mode):
                mover.readdress(distance, mode)
                for access in earlier[index + 1 :]:
                    access.readdress(access.offset - distance)
                return True
            if not reaches(mover, mover.offset - distance):
                break
        return False

    for index, draft in enumerate(drafts):
        if draft.address and draft.is_lazy:
            pointer = draft.address.base
            offset = draft.offset - places.get(pointer, 0)
            if draft.extra or (pointer is not isa.stack_pointer and not reaches(draft, offset)):
                earlier = accesses.pop(pointer, [])
                step = earlier[-1].offset if earlier and not draft.extra else 0
                if not offset or write_back(earlier, offset):
                    offset = 0
                elif step and reaches(draft, offset - step) and write_back(earlier[-1:], step):
                    offset -= step
                else:
                    moves = [Draft(isa.draft(*line)) for line in isa.add(pointer, pointer, offset, temporary)]
                    if any(move.writes & FLAGS.bits for move in moves):
                        assert not _needs_flags(drafts[index:]), "moving a pointer would spoil a comparison"
                    result += moves
                    offset = 0
                places[pointer] = draft.offset - offset
            if draft.extra:
                continue
            if offset != draft.address.offset:
                draft.readdress(offset)
            accesses[pointer].append(draft)
        if places or accesses:
            for holder in (*draft.instr.writes, draft.instr.moves):
                places.pop(holder, None)  # type: ignore[arg-type]
                accesses.pop(holder, None)  # type: ignore[arg-type]
        result.append(draft)
    return result


def _needs_flags(drafts: list[Draft]) -> bool:
    return next((draft.is_fence for draft in drafts if (draft.reads | draft.writes) & FLAGS.bits), False)


@lru_cache(maxsize=1 << 14)
def _reaches(
    isa: InstructionSet, name: str, kinds: tuple[Bank | Operand | None, ...], base: Register, offset: int, mode: Mode
) -> bool:
    """A bank stands for a value, which never gets the register of a base that is written back. None is the address."""
    at = Address(base, offset, mode)
    examples = (at if k is None else k[k[0] is base] if isinstance(k, Bank) else example(k) for k in kinds)
    return isa.form(name, tuple(examples)) is not None


def _with_registers(drafts: list[Draft], file: RegisterFile) -> Iterator[tuple[Draft, tuple[Operand, ...]]]:
    for draft in drafts:
        known = {}
        for value in draft.values:
            assert value.register, f"{draft.instr.name} uses a value that a flush did not keep"
            known[value] = value.register
        apart = draft.dying if draft.dying and draft.keeps_operands else []
        if not apart:
            file.release_values(draft.dying)
        if draft.result:
            known[draft.result] = file.assign(draft.result)
        if apart or draft.unused:
            file.release_values(apart + draft.unused)
        yield draft, tuple([known[o] if type(o) is Value else _assigned(o, known) for o in draft.instr.operands])


def _assigned(operand: Operand, known: dict[Value, Register]) -> Operand:
    if type(operand) is Address and (type(operand.base) is Value or operand.by):
        base, by = (known[held] if type(held) is Value else held for held in (operand.base, operand.by))
        return Address(base, operand.offset, operand.mode, by, operand.shift, operand.region)  # type: ignore[arg-type]
    if type(operand) is Lane and type(operand.vector) is Value:
        return Lane(known[operand.vector], operand.number)
    return operand
