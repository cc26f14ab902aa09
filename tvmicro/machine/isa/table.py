"""What an instruction set is: a table of the forms that can be encoded, its registers, and a few idioms."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from tvmicro.machine.features import Feature
from tvmicro.machine.ir import Instr, Stage
from tvmicro.machine.operands import (
    FLAGS,
    Address,
    Bank,
    Holder,
    Lane,
    Mode,
    Operand,
    Register,
    Registers,
    Shift,
    Unit,
    Value,
)

Line = tuple[str, tuple[Operand, ...]]
"""An instruction's name and operands, which may be values."""


class EncodingError(Exception):
    """A generator asked for an instruction that the core does not have."""


class Slot(NamedTuple):
    """What an operand may be, and what the instruction does with its registers."""

    accepts: Callable[[Operand], bool]
    read: Stage | None = None
    written: bool = False


class Form(NamedTuple):
    slots: tuple[Slot, ...]
    unit: Unit
    size: int = 4
    needs: Feature = Feature.NONE
    width: int = 0  # bytes that an access moves; 0 for as many as its registers hold
    sets_flags: bool = False
    is_conditional: bool = False  # it reads the flags, or is predicated; nothing is moved across it
    rule: Callable[[tuple[Operand, ...]], bool] | None = None  # what the operands must meet together


class Table(dict[str, list[Form]]):
    """Forms by name. The first that fits is the one that the assembler picks, so short ones come first."""

    def define(self, names: str, *forms: Form) -> None:
        for name in names.split():
            self.setdefault(name, []).extend(forms)


def read(bank: Container[object], stage: Stage = Stage.NORMAL) -> Slot:
    return Slot(bank.__contains__, stage)


def written(bank: Container[object]) -> Slot:
    return Slot(bank.__contains__, written=True)


def updated(bank: Container[object], stage: Stage = Stage.NORMAL) -> Slot:
    return Slot(bank.__contains__, stage, written=True)


def immediate(allowed: Container[int]) -> Slot:
    return Slot(lambda operand: type(operand) is int and operand in allowed)


def keyword(*words: str) -> Slot:
    return Slot(words.__contains__)


def address(bases: Container[object], offsets: Container[int], *modes: Mode) -> Slot:
    """A base and an offset."""
    allowed = modes or (Mode.OFFSET, Mode.ARGUMENT)
    return Slot(
        lambda at: (
            type(at) is Address and at.base in bases and not at.by and at.mode in allowed and at.offset in offsets
        )
    )


def several(bank: Container[object], slot: Slot, counts: Container[int] = range(1, 33)) -> Slot:
    """A list of registers, each treated as in `slot`."""
    return slot._replace(
        accepts=lambda listed: (
            type(listed) is Registers and len(listed.members) in counts and all(r in bank for r in listed.members)
        )
    )


class Frame(NamedTuple):
    entry: list[Line]
    exit: list[Line]
    size: int


class InstructionSet(ABC):
    """The forms of some tables that a core's features allow. Subclasses add an architecture's idioms and syntax."""

    stack_pointer: Register
    platform_register: Register  # which a system may keep for itself, as the base of its data
    arguments: tuple[Register, ...]
    general: Bank  # for values
    for_loads: Bank  # the same, with those first whose loads have short encodings
    word_load: str
    word_store: str
    preamble: tuple[str, ...] = ()  # directives that start a function

    def __init__(self, features: Feature, tables: Sequence[Table]) -> None:
        self.features = features
        self._forms: dict[str, list[Form]] = {}
        for table in tables:
            for name, forms in table.items():
                self._forms.setdefault(name, []).extend(form for form in forms if form.needs in features)

    def form(self, name: str, operands: tuple[Operand, ...]) -> Form | None:
        for form in self._forms.get(name, ()):
            slots = form.slots
            fits = len(slots) == len(operands) and all(map(_accepts, slots, operands))
            if fits and (not form.rule or form.rule(operands)):
                return form
        return None

    @lru_cache(maxsize=1 << 16)  # noqa: B019
    def instr(self, name: str, operands: tuple[Operand, ...]) -> Instr:
        if not (form := self.form(name, operands)):
            raise self._refusal(name, operands)
        return described(name, operands, form)

    def draft(self, name: str, operands: tuple[Operand, ...]) -> Instr:
        """An instruction whose values have no registers yet, and whose offset is not final. Nothing is checked."""
        kinds = [
            o.bank.registers[0] if type(o) is Value else o if type(o) is Register else 1 if type(o) is int else _kind(o)
            for o in operands
        ]
        return described(name, operands, self.roles(name, tuple(kinds)))

    @cache  # noqa: B019
    def roles(self, name: str, examples: tuple[Operand, ...]) -> Form:
        """Some form that takes operands of these kinds. All such treat their operands alike."""
        forms = [form for form in self._forms.get(name, ()) if len(form.slots) == len(examples)]
        if not forms:
            raise self._refusal(name, examples)
        return max(forms, key=lambda form: sum(s.accepts(e) for s, e in zip(form.slots, examples, strict=True)))

    def _refusal(self, name: str, operands: tuple[Operand, ...]) -> EncodingError:
        if not self._forms.get(name):
            return EncodingError(f"there is no instruction {name!r} with {self.features}")
        return EncodingError(f"{self.text(name, operands)} cannot be encoded with {self.features}")

    @abstractmethod
    def text(self, name: str, operands: tuple[Operand, ...]) -> str: ...

    @abstractmethod
    def move(self, to: Holder, number: int) -> Iterator[Line]:
        """Put a word in a register. This and `add` change the flags only where the core cannot avoid it."""

    @abstractmethod
    def add(self, to: Holder, source: Holder, number: int, temporary: Callable[[], Holder]) -> Iterator[Line]: ...

    @abstractmethod
    def count_down(self, counter: Holder) -> tuple[list[Line], Line]:
        """Lines that take one from a counter, and the test that some is left."""

    @abstractmethod
    def compare(self, first: Holder, relation: str, second: Holder | int) -> tuple[list[Line], Line]:
        """Lines to run first, and the test that a relation of signed values, spelt as in C, holds."""

    @abstractmethod
    def inverse(self, test: Instr) -> Instr: ...

    @abstractmethod
    def branch(self, test: Instr | None, label: str, distance: int) -> list[str]:
        """The text that jumps, if the test holds, at most `distance` bytes: backwards if that is negative."""

    def spoiled_by_branch(self, distance: int) -> int:
        """The bits of the registers that a jump so far overwrites."""
        return 0

    @abstractmethod
    def frame(self, touched: int, size: int) -> Frame:
        """Saves those of the touched registers that a callee must, and makes room on the stack."""


def _accepts(slot: Slot, operand: Operand) -> bool:
    return slot.accepts(operand)


def example(operand: Operand) -> Operand:
    """With a register of its bank for each value."""
    if type(operand) is Value:
        return operand.bank[0]
    if type(operand) is Address and (type(operand.base) is Value or type(operand.by) is Value):
        base, by = (held.bank[0] if type(held) is Value else held for held in (operand.base, operand.by))
        return operand._replace(base=base, by=by)  # type: ignore[arg-type]
    if type(operand) is Lane and type(operand.vector) is Value:
        return Lane(operand.vector.bank[0], operand.number)
    return operand


def _kind(operand: Operand) -> Operand:
    if type(operand) is Address:
        return _kind_of_address(example(operand.base), operand.mode, operand.by and example(operand.by), operand.shift)
    return example(operand)


@cache
def _kind_of_address(base: Register, mode: Mode, by: Register | None, shift: Shift | None) -> Address:
    return Address(base, 0, mode, by, shift)


def described(name: str, operands: tuple[Operand, ...], form: Form) -> Instr:
    reads: list[tuple[Holder, Stage]] = []
    writes: list[Holder] = []
    moves, region, held = None, None, form.width
    is_sized = not held and form.unit in _ACCESSES
    for place, operand in enumerate(operands):
        if type(operand) is Value or type(operand) is Register:
            holders: tuple[Holder, ...] = (operand,)
        elif type(operand) is Address:
            base, _, mode, by, _, region = operand
            reads += ((base, _EARLY), (by, _EARLY)) if by else ((base, _EARLY),)
            moves = base if mode in _MOVING else None
            continue
        elif type(operand) is Registers:
            holders = operand.members
        elif type(operand) is Lane:
            holders = (operand.vector,)
        else:
            continue
        slot = form.slots[place]
        for holder in holders:
            if is_sized:
                held += (holder.bank[0] if isinstance(holder, Value) else holder).size
            if slot.read is not None:
                reads.append((holder, slot.read))
            if slot.written:
                writes.append(holder)
    if form.sets_flags:
        writes.append(FLAGS)
    if form.is_conditional:
        reads.append((FLAGS, Stage.LATE))
    return Instr(name, operands, form.unit, form.size, tuple(reads), tuple(writes), moves, region, held)


_EARLY, _MOVING = Stage.EARLY, (Mode.MOVE_BEFORE, Mode.MOVE_AFTER, Mode.MOVE_PAST)
_ACCESSES: Mapping[Unit, None] = dict.fromkeys(
    [Unit.LOAD, Unit.STORE, Unit.LOAD_MANY, Unit.STORE_MANY, Unit.VECTOR_LOAD, Unit.VECTOR_STORE, Unit.VECTOR_GATHER]
)
