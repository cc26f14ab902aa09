"""Instructions that wait for their registers, with what is known of the lives of their values."""

from collections.abc import Sequence

from tvmicro.machine.ir import Instr
from tvmicro.machine.operands import FLAGS, Address, Holder, Mode, Operand, Unit, Value


class Draft:
    """Until addresses are resolved, an offset counts from where the pointer stood when its register was last set."""

    __slots__ = ("address", "dying", "extra", "instr", "is_fence", "reads", "result", "unused", "values", "writes")

    def __init__(self, instr: Instr, extra: Holder | None = None) -> None:
        """`extra` is a pointer that it moves, which its instruction does not show."""
        self.instr, self.extra = instr, extra
        values, reads, writes = [extra] if type(extra) is Value else [], 0, instr.moves.bits if instr.moves else 0
        for holder, _ in instr.reads:
            reads |= holder.bits
            if type(holder) is Value and holder not in values:
                values.append(holder)
        self.result: Value | None = None  # a value that it starts
        for holder in instr.writes:
            writes |= holder.bits
            if type(holder) is Value and holder not in values:
                assert self.result is None, f"{instr.name} makes two values: give it a register for one"
                self.result = holder
        self.values: list[Value] = values  # that it reads
        self.reads, self.writes = reads, writes
        self.is_fence = bool(reads & FLAGS.bits) and instr.name != "vpsel"  # which only reads its predicate
        self.address: Address | None = None
        for operand in instr.operands if instr.region or extra else ():
            if type(operand) is Address:
                self.address = operand
        self.dying: list[Value] = []  # the values that it reads, and that nothing needs afterwards
        self.unused: list[Value] = []  # its result, if nothing needs it

    @property
    def offset(self) -> int:
        assert self.address
        return self.address.offset

    @property
    def is_lazy(self) -> bool:
        """Whether its pointer may lag behind."""
        return self.address is not None and self.address.mode is Mode.OFFSET and not self.address.by

    @property
    def stores(self) -> bool:
        return self.address is not None and not self.instr.writes and not self.extra

    @property
    def keeps_operands(self) -> bool:
        """Whether its result cannot take their registers: those of a base that is written back, or of a gather."""
        return bool(self.instr.moves) or self.instr.unit is Unit.VECTOR_GATHER

    def growth(self, bank: int) -> int:
        """In live values of a bank."""
        growth = 1 if self.result is not None and self.result.bank.bits == bank and not self.unused else 0
        for value in self.dying:
            growth -= value.bank.bits == bank
        return growth

    def operands_with(self, address: Address) -> tuple[Operand, ...]:
        return tuple([address if type(operand) is Address else operand for operand in self.instr.operands])

    def readdress(self, offset: int, mode: Mode = Mode.OFFSET) -> None:
        assert self.address
        base, _, _, _, _, region = self.address
        self.address = Address(base, offset, mode, None, None, region)
        self.instr.operands = self.operands_with(self.address)
        if mode is not Mode.OFFSET:
            self.instr.moves = base
            self.writes |= base.bits


def mark_last_uses(drafts: list[Draft], keep: Sequence[Value]) -> set[Value]:
    """Also gives the values that are needed before the first draft."""
    needed = set(keep)
    for draft in reversed(drafts):
        if result := draft.result:
            draft.unused = [] if result in needed else [result]
            needed.discard(result)
        draft.dying = []
        for value in draft.values:
            if value not in needed:
                draft.dying.append(value)
                needed.add(value)
    return needed
