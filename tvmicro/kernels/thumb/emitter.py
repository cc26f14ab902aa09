"""Hides what ARMv6-M lacks: shifted operands, long offsets, multiply-accumulate, and most uses of high registers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tvmicro.kernels.assembly import BANKS, MAX_OFFSET, WORD, Assembly, Saving, in_order, listed
from tvmicro.targets import Feature, Target

_BYTE_MAX = 255
_NEAR, _FAR = 120, 1000  # instructions that ARMv6-M's conditional and plain branches reach back over


class Thumb(Assembly):
    """On ARMv6-M, sums live in the high registers, which can only add, and all else in the low ones."""

    def __init__(self, target: Target, name: str, declarations: Sequence[str], purpose: str) -> None:
        super().__init__(target, name, declarations, purpose)
        self.thumb2 = target.has(Feature.THUMB2)
        self.cursors: list[Cursor] = []

    def _save(self, registers: list[str]) -> list[Saving]:
        high = [register for register in registers if register not in BANKS["low"]]
        if self.thumb2 or not high:
            return super()._save(registers)
        # ARMv6-M pushes low registers only, so the high ones pass through them.
        low = BANKS["low"][4:]
        pairs, carriers = list(zip(low, high, strict=False)), listed(low[: len(high)])
        entry = [*(f"mov {carrier}, {saved}" for carrier, saved in pairs), f"push {carriers}"]
        leave = [f"pop {carriers}", *(f"mov {saved}, {carrier}" for carrier, saved in pairs)]
        return [*super()._save(low), (entry, leave, WORD * len(high))]

    @property
    def spare(self) -> int:
        return self.free("core" if self.thumb2 else "low")

    @contextmanager
    def temporaries(self, count: int) -> Iterator[list[str]]:
        with self.borrow(count, "low first" if self.thumb2 else "low") as registers:
            yield in_order(registers)

    @contextmanager
    def sums(self, count: int) -> Iterator[list[str]]:
        with self.borrow(count, "core" if self.thumb2 else "high") as registers:
            yield in_order(registers)

    @contextmanager
    def editing(self, total: str) -> Iterator[str]:
        """The value of a sum, in a register that every instruction accepts."""
        with self.temporaries(not self.thumb2) as copy:
            self(*(f"mov {register}, {total}" for register in copy))
            yield copy[0] if copy else total

    def move(self, register: str, value: int) -> None:
        """May change the flags."""
        word = value % 2**32
        if word <= _BYTE_MAX:
            self(f"movs {register}, #{word}")
        elif self.thumb2:
            super().move(register, word)
        elif value < 0:
            self.move(register, ~value)
            self(f"mvns {register}, {register}")
        else:
            rest = word & _BYTE_MAX if word // (word & -word) > _BYTE_MAX else 0
            zeros = ((word - rest) & (rest - word)).bit_length() - 1
            self.move(register, (word - rest) >> zeros)
            self(f"lsls {register}, {register}, #{zeros}", *[f"adds {register}, #{rest}"] * (rest > 0))

    def add_constant(self, register: str, value: int, dead: str | None = None) -> None:
        """`dead` is a register that may be overwritten, for when none is free."""
        operation, size = ("add" if value > 0 else "sub"), abs(value)
        if self.thumb2 and _BYTE_MAX < size <= MAX_OFFSET:
            self(f"{operation}w {register}, {register}, #{size}")
        elif size <= 3 * _BYTE_MAX:
            self(*(f"{operation}s {register}, #{min(left, _BYTE_MAX)}" for left in range(size, 0, -_BYTE_MAX)))
        else:
            with self.temporaries(dead is None) as borrowed:
                amount = dead or borrowed[0]
                self.move(amount, size)
                self(f"{operation}s {register}, {register}, {amount}")

    def add_shifted(self, total: str, value: str, shift: int, operation: str = "add") -> None:
        """total ± (value << shift), for any two registers."""
        if self.thumb2:
            self(f"{operation} {total}, {total}, {value}, lsl #{shift}")
            return
        with self.temporaries(1) as (shifted,):
            if value not in BANKS["low"]:
                self(f"mov {shifted}, {value}")
            self(f"lsls {shifted}, {value if value in BANKS['low'] else shifted}, #{shift}")
            if total in BANKS["low"]:
                self(f"{operation}s {total}, {total}, {shifted}")
            else:
                self(*[f"negs {shifted}, {shifted}"] * (operation == "sub"), f"add {total}, {shifted}")

    def extract(self, field: str, word: str, position: int, width: int) -> None:
        above = 32 - position - width
        if not above:
            self(f"lsrs {field}, {word}, #{position}")
        elif self.thumb2:
            self(f"ubfx {field}, {word}, #{position}, #{width}")
        else:
            self(f"lsls {field}, {word}, #{above}", f"lsrs {field}, {field}, #{32 - width}")

    def multiply(self, product: str, factor: str) -> None:
        self(f"mul{'s' * (not self.thumb2)} {product}, {factor}, {product}")

    def multiply_add(self, total: str, spent: str, kept: str, first: bool = False) -> None:
        """total += spent × kept, or only the product if it is the `first`. ARMv6-M overwrites `spent`."""
        if self.thumb2:
            self(f"mul {total}, {spent}, {kept}" if first else f"mla {total}, {spent}, {kept}, {total}")
        else:
            self(f"muls {spent}, {kept}, {spent}", f"{'mov' if first else 'add'} {total}, {spent}")

    def cursor(self, register: str) -> "Cursor":
        self.cursors.append(Cursor(self, register))
        return self.cursors[-1]

    @contextmanager
    def until_equal(self, trips: int) -> Iterator[None]:
        """Repeat a body that ends in a comparison, however long it is."""
        top, start, again = self.label(), len(self._body), 1 - 1 / trips
        self(f"{top}:")
        with self.repeated(trips):
            yield
            length = len(self._body) - start
            if self.thumb2 or length < _NEAR:
                self(f"bne {top}b", taken=again)
                return
            assert length < _FAR or self.free("lr")
            done = self.label()
            self(f"beq {done}f")
            self(f"{'b' if length < _FAR else 'bl'} {top}b", f"{done}:", taken=again)

    def settle(self) -> None:
        for cursor in self.cursors:
            cursor.settle()


class Cursor:
    """A pointer. Its register catches up with it only when an offset is out of reach, or a loop needs it."""

    def __init__(self, asm: Thumb, register: str) -> None:
        self._asm, self.register, self._lag = asm, register, 0

    def advance(self, distance: int) -> None:
        self._lag += distance

    def settle(self, offset: int = 0, dead: str | None = None) -> None:
        self._asm.add_constant(self.register, self._lag + offset, dead)
        self._lag = -offset

    def _within(self, offset: int, narrow_reach: int, dead: str | None) -> int:
        least, most = (-_BYTE_MAX, MAX_OFFSET) if self._asm.thumb2 else (0, narrow_reach)
        if not least <= self._lag + offset <= most:
            self.settle(offset, dead)
        return self._lag + offset

    def reach(self, size: int) -> None:
        """Make sure that the words of the next `size` bytes can be addressed with no further instruction."""
        if self._lag not in range(0, 32 * WORD - size, WORD):
            self.settle()

    def address(self, offset: int, size: int = WORD, dead: str | None = None) -> str:
        return f"[{self.register}, #{self._within(offset, 31 * size, dead)}]"

    def load_byte(self, register: str, offset: int, signed: bool = True) -> None:
        if self._asm.thumb2 or not signed:
            self._asm(f"ldr{'s' * signed}b {register}, {self.address(offset, 1, register)}")
        else:
            self._asm(f"movs {register}, #{self._within(offset, _BYTE_MAX, register)}")
            self._asm(f"ldrsb {register}, [{self.register}, {register}]")

    def store_byte(self, register: str, offset: int) -> None:
        self._asm(f"strb {register}, {self.address(offset, 1)}")

    def load_words(self, registers: Sequence[str]) -> None:
        """Read on, into registers that are in order."""
        self.settle(dead=registers[0])
        if self._asm.thumb2 and len(registers) == 1:
            self._asm(f"ldr {registers[0]}, [{self.register}], #{WORD}")
        else:
            self._asm(f"ldm {self.register}!, {listed(registers)}")

    def words(self, count: int, registers: Sequence[str]) -> Iterator[str]:
        """The register that holds each of the next words, loaded in batches as they are asked for."""
        for left in range(count, 0, -len(registers)):
            self.load_words(registers[:left])
            yield from registers[:left]

    def load_sums(self, sums: Sequence[str]) -> None:
        if self._asm.thumb2:
            self.load_words(sums)
            return
        with self._asm.temporaries(self._asm.spare) as carriers:
            for total, word in zip(sums, self.words(len(sums), carriers), strict=True):
                self._asm(f"mov {total}, {word}")

    @contextmanager
    def loop(self, trips: int, step: int) -> Iterator[None]:
        """Repeat a body that advances this cursor by `step`."""
        asm = self._asm
        if trips == 1:
            yield
            return
        asm.settle()
        slot = asm.slot()
        with asm.temporaries(1) as (end,):
            asm.move(end, trips * step)
            asm(f"add {end}, {self.register}", f"str {end}, {slot}")
        with asm.until_equal(trips):
            yield
            asm.settle()
            with asm.temporaries(1) as (end,):
                asm(f"ldr {end}, {slot}", f"cmp {self.register}, {end}")

    @contextmanager
    def parked(self) -> Iterator[None]:
        """Lend the register to the enclosed code."""
        asm, slot = self._asm, self._asm.slot()
        asm(f"str {self.register}, {slot}")
        asm.release(self.register)
        asm.cursors.remove(self)
        yield
        asm.cursors.append(self)
        asm(f"ldr {asm.take(self.register)}, {slot}")
