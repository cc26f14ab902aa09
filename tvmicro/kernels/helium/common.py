"""Idioms of Helium assembly that the families share."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from tvmicro.graph import Node
from tvmicro.kernels.nodes import window_of
from tvmicro.kernels.source import ROW_PARAMETERS
from tvmicro.machine.assembly import WORD, Assembly, Test
from tvmicro.machine.isa import arm, mve
from tvmicro.machine.operands import Address, Bank, Holder, Operand, Region, Register, Shift
from tvmicro.targets import Target

VECTOR = 16  # bytes
VECTORS = arm.VECTOR
ADDRESSES = Bank("vector", *arm.Q[:0:-1])
"""For vectors that gathers and scatters start from."""

ODD_FROM_TOP = Bank("odd", *arm.ODD.registers[::-1])
"""Leaves a low register for the weights, which a widening load needs."""

SCRATCH = "void *scratch"

_LASTING = Bank("core", *arm.R[::-1])  # leaves lr for loops, and the low registers for loads
_MOST_ROWS = 1023  # of a table that an offset reaches


def has_near_rows(node: Node) -> bool:
    window = window_of(node)
    return max(window.extent(0), window.stride[0]) <= _MOST_ROWS


def flat_parameters(node: Node) -> list[str]:
    """Of a kernel from one whole tensor of integers to another."""
    return [f"const {node.inputs[0].dtype}_t *in", f"{node.output.dtype}_t *out"]


def block_starts(length: int, block: int = VECTOR) -> list[int]:
    """Blocks that cover a run without leaving it: the second overlaps the first, and the rest are evenly spaced."""
    return [0, *range(length % block or block, length, block)]


def predicated(access: str) -> str:
    """The form of a load or a store that touches only the lanes that `Helium.mask` chose."""
    return mve.PREDICATED + access.replace(".", "t.")


def bounds(low: int, high: int, bits: int) -> dict[str, int]:
    """Those that saturation does not keep, by the instruction that does."""
    ends = ("vmax", low, -(1 << bits - 1)), ("vmin", high, (1 << bits - 1) - 1)
    return {step: bound for step, bound, end in ends if bound != end}


class Helium(Assembly):
    def vector(self, name: str, *operands: Operand, into: Holder | None = None) -> Holder:
        return self(name, *operands, into=into or VECTORS)

    def update(self, name: str, vector: Holder, *operands: Operand) -> None:
        """The vector is both the result and the first operand."""
        self.do(name, vector, vector, *operands)

    def filled(self, byte: int, into: Holder | None = None) -> Holder:
        return self.vector("vmov.i8", int(byte) & 0xFF, into=into)

    def splat(self, number: int, bits: int = 32, into: Holder | None = None) -> Holder:
        if bits == 8:
            return self.filled(number, into)
        return self.vector(f"vdup.{bits}", self.constant(number), into=into)

    def kept(self, number: int, bank: Bank = _LASTING) -> Register:
        """A constant in a register of its own: a core register, or each word of a vector."""
        register = self.take(bank)
        if register in VECTORS:
            self.splat(number, into=register)
        else:
            self.move(register, number)
        return register

    def small(self, number: int) -> Holder | int:
        """As the last operand of arithmetic or of a comparison."""
        return number if 0 <= number < 256 else self.constant(number)

    def load_vector(self, base: Holder, offset: int = 0, aligned: bool = True, into: Register | None = None) -> Holder:
        """An offset reaches four times as far where the place is aligned to a word."""
        return self.load(base, offset, "vldrw.32" if aligned else "vldrb.8", into or VECTORS)

    def load_widened(self, base: Holder, offset: int = 0) -> Holder:
        """Eight bytes as halfwords. The base must be a low register."""
        return self.load(base, offset, "vldrb.s16", VECTORS)

    def transfer(self, name: str, words: Sequence[Holder], base: Holder, offset: int) -> None:
        """A load or a store of one word or two."""
        self.do(name + "d" if len(words) > 1 else name, *words, Address(base, offset))

    def store_vector(self, vector: Holder, base: Holder, offset: int = 0, aligned: bool = True) -> None:
        self.store(vector, base, offset, "vstrw.32" if aligned else "vstrb.8")

    def mask(self, lanes: Holder | int, bits: int = 8) -> None:
        self.do(f"vctp.{bits}", self.constant(lanes) if isinstance(lanes, int) else lanes)

    def load_part(self, base: Holder, offset: int = 0) -> Holder:
        """The bytes of the mask, and zeros."""
        return self.vector(predicated("vldrb.8"), Address(base, offset))

    def look_up(self, table: Holder, indices: Holder, into: Holder | None = None) -> Holder:
        """Four words."""
        return self.vector("vldrw.u32", Address(table, by=indices, shift=Shift("uxtw", 2)), into=into)

    def limit(self, register: Holder, most: int) -> None:
        self.do("cmp", register, bound := self.small(most))
        self.do("it", "gt")
        self.do("movgt", register, bound)

    def clamp(self, values: Holder, low: int, high: int, bits: int = 8, given: Iterator[Holder] | None = None) -> None:
        """The `bounds` may be given in registers."""
        for step, bound in bounds(low, high, bits).items():
            limit = self.vector(f"vdup.{bits}", next(given)) if given else self.splat(bound, bits)
            self.update(f"{step}.s{bits}", values, limit)

    @contextmanager
    def counted(
        self, trips: float, carried: Iterable[Holder] = (), count: Address | None = None, **kind: bool
    ) -> Iterator[None]:
        """A loop that costs nothing to repeat. It takes lr. A `count` in the frame makes `trips` an estimate."""
        if trips == 1 and not count:
            yield
            return
        self.flush(carried := list(carried))
        with self.borrow(1, arm.LR) as (counter,):
            if count:
                self.fetch(count, counter)
            else:
                self.move(counter, int(trips))
            with self.loop(trips, carried, **kind) as again:
                yield
                again.append(Test("le", counter))


class Rows(Helium):
    """A row kernel whose first four arguments wait in its frame. Its weights follow them, and then `last`, if any."""

    def __init__(self, target: Target, purpose: str, last: str = "") -> None:
        parameters = [*ROW_PARAMETERS, "const int32_t *weights", *([last] if last else [])]
        super().__init__(target, "KERNEL", parameters, purpose)
        self.arena, self.inputs, self.outputs, self.rows = (self.reserve() for _ in self.arguments)
        self.do("strd", *self.arguments[:2], self.arena)
        self.do("strd", *self.arguments[2:], self.outputs)
        self.release(*self.arguments)
        self.flush()
        self.weights, self.scratch = map(self.stacked_argument, (4, 5))

    def take_weights(self, slot: Address | None = None) -> Register:
        self.points(self.fetch(slot or self.weights, pointer := self.take(arm.ODD)), Region.WEIGHTS)
        return pointer

    def translated(self, values: Holder, bits: int = 8, table: Address | None = None) -> Holder:
        """By the bytes that the weights start with, or those that another word of the frame points at."""
        with self.borrow(1, arm.ODD) as (entries,):
            self.points(self.fetch(table or self.weights, entries), Region.WEIGHTS)
            return self.vector(f"vldrb.u{bits}", Address(entries, by=values))

    def row(self, table: Address, into: Register | None = None) -> Holder:
        """The address of the first row of a table."""
        return self("add", self.fetch(self.arena), self.load(self.fetch(table)), into=into)

    @contextmanager
    def each_row(self, height: int, stride: int, band: int = 1) -> Iterator[None]:
        """The tables move on by `band` output rows at a time."""
        with self.loop(-(-height // band), by_rows=True) as again:
            yield
            self.flush()
            for table, rows in ((self.inputs, band * stride), (self.outputs, band)):
                self.spill(self.add(self.fetch(table), WORD * rows), table)
            self.spill(self("subs", self.fetch(self.rows), band), self.rows)
            again.append(Test("bgt"))

    @contextmanager
    def each_tile(self, width: int, columns: int) -> Iterator[Holder]:
        """Gives the first column of each, until the next flush. The last tile overlaps the one before it."""
        if width == columns:
            yield self.constant(0)
            return
        slot = self.spill(self.constant(0))
        with self.loop(-(-width // columns)) as again:
            x = self.fetch(slot)
            if width % columns:
                self.limit(x, width - columns)
            self.spill(self.add(x, columns), slot)
            yield x
            self.flush()
            again.append(self.compare(self.fetch(slot), "<", self.small(width)))
