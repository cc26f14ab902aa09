"""Builds a function in assembly, for any instruction set.

    code = Assembly(target, "KERNEL_sum", ["const int32_t *weights", "int32_t *out"], "Adds up 64 words.")
    weights, out = code.arguments
    total = code.constant(0)
    with code.repeat(64, carried=[total]):
        code("add", total, code.read(weights), into=total)
    code.store(total, out)
    function = code.finish()

Operands are values, which get registers while they live, or registers that the generator took. Pointers move lazily.
Between two flushes, instructions are ordered for the core: a load may pass a store through another pointer.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Self, TypeVarTuple

from tvmicro.machine.drafts import Draft
from tvmicro.machine.expr import declared
from tvmicro.machine.ir import Block, Function, If, Instr, Loop, Statement
from tvmicro.machine.isa.table import Line
from tvmicro.machine.lower import lower, settling
from tvmicro.machine.operands import FLAGS, Address, Bank, Holder, Mode, Operand, Region, Register, Value
from tvmicro.machine.pipeline import Pipeline
from tvmicro.machine.registers import OutOfRegistersError, RegisterFile
from tvmicro.machine.size import code_size
from tvmicro.machine.target import Target

WORD = 4

Arguments = TypeVarTuple("Arguments")
_MOST_PIECES = 4096
_PIECES: dict[tuple[object, ...], tuple[Block, int]] = {}  # each with the registers that it touches


class Test:
    """What a loop or a condition branches on. Make it last, since only the flags or its operands hold it."""

    def __init__(self, name: str, *operands: Operand) -> None:
        self.line: Line = name, operands


class Assembly:
    def __init__(
        self, target: Target, name: str, declarations: Sequence[str], purpose: str, keeps_order: bool = False
    ) -> None:
        """A parameter named `weights` points at constants."""
        self.target, self.isa, self._name, self._purpose = target, target.isa, name, purpose
        self._keeps_order = keeps_order or not target.core.rewards_order
        self._parameters = tuple(map(declared, declarations))
        self._file = RegisterFile(target.reserved)
        self._block: list[Statement] = []
        self._drafts: list[Draft] = []
        self._unused_loads: dict[Operand, Draft] = {}
        self._constants: dict[int, Value] = {}
        self._places: dict[Holder, int] = {}  # how far each pointer has advanced
        self._trails: dict[Holder, int] = {}
        self._regions: dict[Holder, Region] = {self.isa.stack_pointer: Region.STACK}
        self._live: list[Value] = []
        self._next_bit = FLAGS.bits
        self._frame = 0
        self.arguments = [self.take(register) for register in self.isa.arguments[: len(declarations)]]
        self._regions |= {r: parameter.region for r, parameter in zip(self.arguments, self._parameters, strict=False)}

    # Instructions

    def __call__(self, name: str, *operands: Operand, into: Holder | Bank | None = None) -> Holder:
        """An instruction whose first operand is its result: a new value, or `into`, or a new value of that bank."""
        result = into if isinstance(into, Value | Register) else self.value(into)
        self.do(name, result, *operands)
        return result

    def do(self, name: str, *operands: Operand) -> None:
        """An instruction with all its operands. The offset in an address counts from where its pointer now is."""
        self._append(self._draft(name, operands))

    def value(self, bank: Bank | None = None) -> Value:
        self._next_bit <<= 1
        return Value(bank or self.isa.general, self._next_bit)

    def constant(self, number: int) -> Value:
        """Shared until the next flush, so do not overwrite it unless a loop carries it."""
        if number not in self._constants:
            self._constants[number] = self.value()
            self.move(self._constants[number], number)
        return self._constants[number]

    def move(self, to: Holder, number: int) -> None:
        self._lines(self.isa.move(to, int(number)))

    def add(self, source: Holder, number: int, into: Holder | None = None) -> Holder:
        """Of a pointer, it gives one into the same region."""
        if not number and into is None:
            return source
        result = into or self.value()
        self._lines(self.isa.add(result, source, int(number), self.value))
        return self.points(result, self._regions.get(source, Region.ARENA))

    def _lines(self, lines: Iterable[Line]) -> None:
        for name, operands in lines:
            self.do(name, *operands)

    # Registers

    def take(self, wanted: Bank | Register | None = None) -> Register:
        return self._file.take(wanted or self.isa.general)

    def release(self, *registers: Register) -> None:
        """Values can have them after the next flush."""
        for register in registers:
            self._file.release(register)
            self._regions.pop(register, None)
            self._trails.pop(register, None)
            self._places.pop(register, None)

    def free(self, bank: Bank | None = None) -> int:
        return self._file.free(bank or self.isa.general)

    @contextmanager
    def borrow(self, count: int, wanted: Bank | Register | None = None) -> Iterator[list[Register]]:
        registers = [self.take(wanted) for _ in range(count)]
        yield registers
        self.release(*registers)

    # Memory

    def points(self, pointer: Holder, region: Region) -> Holder:
        """Say where a pointer's accesses go, if not to the arena."""
        self._regions[pointer] = region
        return pointer

    def load(self, base: Holder, offset: int = 0, name: str = "", into: Register | Bank | None = None) -> Holder:
        """A load of a new value waits for its first use, so do not store over it before that."""
        result = into if isinstance(into, Register) else self.value(into or self.isa.for_loads)
        draft = self._draft(name or self.isa.word_load, (result, Address(base, offset)))
        if isinstance(result, Value):
            self._unused_loads[result] = draft
        else:
            self._append(draft)
        return result

    def read(self, stream: Holder, name: str = "", into: Register | Bank | None = None) -> Holder:
        """A load from a pointer, which moves past it."""
        result = self.load(stream, 0, name, into)
        self.advance(stream, (self._unused_loads.get(result) or self._drafts[-1]).instr.accessed)
        return result

    def store(self, value: Holder, base: Holder, offset: int = 0, name: str = "") -> None:
        self.do(name or self.isa.word_store, value, Address(base, offset))

    def advance(self, pointer: Holder, distance: int) -> None:
        """Later offsets count from the new place. The register itself moves as late as it can."""
        self._places[pointer] = self._places.get(pointer, 0) + int(distance)

    def trail(self, pointer: Register, distance: int) -> None:
        """From now on the register stays this far behind, so that the last of a run of loads can move it on."""
        self._trails[pointer] = distance
        self.advance(pointer, -distance)

    def reserve(self, size: int = WORD) -> Address:
        """Room in the frame."""
        offset, self._frame = self._frame, self._frame + -(-size // WORD) * WORD
        return Address(self.isa.stack_pointer, offset)

    def spill(self, value: Holder, slot: Address | None = None) -> Address:
        """Keep a value in a word of the frame: a new one, or `slot`."""
        slot = slot or self.reserve()
        self.store(value, slot.base, slot.offset)
        return slot

    def fetch(self, slot: Address, into: Register | None = None) -> Holder:
        """A word of the frame, or an argument on the stack."""
        if slot.mode is Mode.ARGUMENT:
            return self(self.isa.word_load, slot, into=into or self.isa.for_loads)
        return self.load(slot.base, slot.offset, into=into)

    def stacked_argument(self, index: int) -> Address:
        return Address(self.isa.stack_pointer, WORD * (index - len(self.isa.arguments)), Mode.ARGUMENT)

    # Control. The values in `carried` live into and beyond the body, which overwrites them with `into`.

    def compare(self, first: Holder, relation: str, second: Holder | int) -> Test:
        """Of signed values. The relation is spelt as in C."""
        self._settle()
        # A far load moves its pointer, and ARMv6-M cannot move that back without changing the flags.
        for operand in (first, second):
            self._load_now(operand)
        self._settle()
        lines, (name, operands) = self.isa.compare(first, relation, second)
        self._lines(lines)
        return Test(name, *operands)

    @contextmanager
    def loop(
        self, trips: float, carried: Iterable[Holder] = (), *, rereads: bool = False, by_rows: bool = False
    ) -> Iterator[list[Test]]:
        """The body ends by appending the test on which it repeats: `again.append(code.compare(...))`."""
        keep, again = _values(carried), list[Test]()
        self.flush(keep)
        with self._nested() as body:
            yield again
            (last,) = again
            test = self._branch(last, keep)
        self._require_reach(test, -code_size(tuple(body)))
        self._block.append(Loop(tuple(body), test, trips, rereads, by_rows))

    @contextmanager
    def count_down(
        self, counter: Register | Address, trips: float, carried: Iterable[Holder] = (), **kind: bool
    ) -> Iterator[None]:
        """Repeat as often as a register or a word of the frame says. `trips` is for the price."""
        with self.loop(trips, carried, **kind) as again:
            yield
            self._settle()
            held = counter if isinstance(counter, Register) else self.fetch(counter)
            lines, (name, operands) = self.isa.count_down(held)
            self._lines(lines)
            if isinstance(counter, Address):
                self.spill(held, counter)
            again.append(Test(name, *operands))

    @contextmanager
    def repeat(
        self, trips: int, carried: Iterable[Holder] = (), counter: Bank | Register | None = None, **kind: bool
    ) -> Iterator[None]:
        """The count is in the frame, unless `counter` says which register may hold it."""
        if trips == 1:
            yield
        elif counter is None:
            with self.count_down(self.spill(self.constant(trips)), trips, carried, **kind):
                yield
        else:
            with self.borrow(1, counter) as (register,):
                self.move(register, trips)
                with self.count_down(register, trips, carried, **kind):
                    yield

    @contextmanager
    def until(
        self,
        pointer: Register,
        limit: Address | Register | None,
        trips: float,
        carried: Iterable[Holder] = (),
        **kind: bool,
    ) -> Iterator[None]:
        """Repeat until a pointer equals a register or a word of the frame. Exactly one trip needs no loop."""
        if trips == 1 and isinstance(trips, int):
            yield
            return
        assert limit
        with self.loop(trips, carried, **kind) as again:
            yield
            again.append(self.compare(pointer, "!=", limit if isinstance(limit, Register) else self.fetch(limit)))

    @contextmanager
    def when(self, test: Test, share: float, carried: Iterable[Holder] = ()) -> Iterator[None]:
        """`share` is that of the runs in which the test holds."""
        keep = _values(carried)
        branch = self._branch(test, keep)
        with self._nested() as body:
            yield
            self.flush(keep)
        self._require_reach(branch, code_size(tuple(body)))
        self._block.append(If(branch, share, tuple(body)))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """Straight after `when`, and with the same values carried."""
        choice, keep = self._block.pop(), list(self._live)
        assert isinstance(choice, If) and not self._drafts
        with self._nested() as body:
            yield
            self.flush(keep)
        self._require_reach(None, code_size(tuple(body)))
        self._block.append(choice._replace(otherwise=tuple(body)))

    def flush(self, keep: Iterable[Holder] = ()) -> None:
        """Emit everything so far. Only the values in `keep` can be used afterwards."""
        kept = _values(keep)
        for value in kept:
            self._prepare(value)
        self._settle()
        if self._drafts or self._live:
            pipeline = None if self._keeps_order else Pipeline(self.target.core, self.target.chip.bus_switch)
            self._block += lower(self._drafts, self._live, kept, self.isa, self._file, pipeline, self.value)
        self._file.catch_up()
        self._drafts, self._live = [], kept
        self._unused_loads, self._constants, self._places = {}, {}, {}

    def once(self, emit: Callable[[Self, *Arguments], None], *arguments: *Arguments) -> None:
        """Between two flushes, code that follows from these arguments alone. Where it recurs, it is not built again."""
        self.flush()
        state = self.target, self._keeps_order, self._file.taken, *self._trails.items()
        weights = frozenset(held for held, region in self._regions.items() if region is Region.WEIGHTS)
        if (key := (type(self), emit, arguments, state, weights)) not in _PIECES:
            if len(_PIECES) > _MOST_PIECES:
                _PIECES.clear()
            earlier, frame, self._file.touched = self._file.touched, self._frame, 0
            with self._nested() as piece:
                emit(self, *arguments)
                self.flush()
            assert frame == self._frame, "a piece cannot reserve room in the frame"
            _PIECES[key], self._file.touched = (tuple(piece), self._file.touched), earlier
        block, touched = _PIECES[key]
        self._block += block
        self._file.touched |= touched

    def finish(self) -> Function:
        self._places.clear()
        self.flush()
        frame = self.isa.frame(self._file.touched, self._frame)
        entry, leave = (tuple(self.isa.instr(*line) for line in lines) for lines in frame[:2])
        body = tuple(self._block)
        if len(self._parameters) > len(self.isa.arguments):
            body = self._with_arguments_at(frame.size, body)
        whole = entry + body + leave
        return Function(self._name, self._parameters, whole, self._purpose, self.isa, frame.size, entry=len(entry))

    def _draft(self, name: str, operands: tuple[Operand, ...]) -> Draft:
        for index, at in enumerate(operands):
            if type(at) is Address:
                base, offset, mode, by, shift, region = at
                if mode is Mode.OFFSET and not by:
                    offset += self._places.setdefault(base, 0) + self._trails.get(base, 0)
                placed = Address(base, int(offset), mode, by, shift, self._regions.get(base, region))
                operands = (*operands[:index], placed, *operands[index + 1 :])
        return Draft(self.isa.draft(name, operands))

    def _append(self, draft: Draft) -> None:
        instr, places = draft.instr, self._places
        lagging = draft.address.base if draft.address and draft.is_lazy else None
        for holder, _ in instr.reads:
            if holder in self._unused_loads:
                self._load_now(holder)
            if holder is lagging:
                lagging = None  # only as the base may it lag
            elif holder in places:
                self._prepare(holder)
        if draft.result in self._live:  # a branch may skip this, so the value must stay in its register
            draft.values.append(draft.result)
            draft.result = None
        self._drafts.append(draft)
        for changed in instr.writes:
            places.pop(changed, None)
        if instr.moves:
            places.pop(instr.moves, None)

    def _load_now(self, holder: Holder | int) -> None:
        """A pointer may have advanced while its load waited."""
        if load := self._unused_loads.pop(holder, None):
            assert isinstance(holder, Value)
            place = self._places.get(holder)
            self._append(load)
            if place is not None:
                self._places[holder] = place

    def _prepare(self, holder: Holder) -> None:
        """Load what is not yet loaded, and move a pointer to where it is meant to be."""
        self._load_now(holder)
        if holder in self._places and holder is not self.isa.stack_pointer:
            self._drafts.append(settling(holder, self._places[holder]))

    def _settle(self) -> None:
        for pointer in [pointer for pointer in self._places if isinstance(pointer, Register)]:
            self._prepare(pointer)

    def _branch(self, test: Test, keep: list[Value]) -> Instr:
        for value in keep:
            self._prepare(value)
        self._settle()
        self.do(test.line[0], *test.line[1])
        self._places.clear()
        self.flush(keep)
        branch = self._block.pop()
        assert isinstance(branch, Instr)
        return branch

    def _require_reach(self, test: Instr | None, distance: int) -> None:
        self.isa.branch(test, "", distance)
        if self.isa.spoiled_by_branch(distance) & self._file.taken:
            raise OutOfRegistersError("a branch this far needs a register")

    @contextmanager
    def _nested(self) -> Iterator[list[Statement]]:
        outer, self._block = self._block, []
        yield self._block
        self._block = outer

    def _with_arguments_at(self, offset: int, block: Block) -> Block:
        def placed(statement: Statement) -> Statement:
            if isinstance(statement, Loop):
                return statement._replace(body=self._with_arguments_at(offset, statement.body))
            if isinstance(statement, If):
                then, otherwise = (self._with_arguments_at(offset, arm) for arm in statement[2:])
                return statement._replace(then=then, otherwise=otherwise)
            assert isinstance(statement, Instr)
            *others, at = statement.operands or (None,)
            if type(at) is not Address or at.mode is not Mode.ARGUMENT:
                return statement
            return self.isa.instr(statement.name, (*others, at._replace(offset=at.offset + offset, mode=Mode.OFFSET)))

        return tuple(map(placed, block))


def _values(holders: Iterable[Holder]) -> list[Value]:
    return [holder for holder in dict.fromkeys(holders) if isinstance(holder, Value)]
