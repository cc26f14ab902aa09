"""Straight-line code over virtual values. It decides where loads go and which registers values get.

A Cortex-M4 spends one extra cycle on each run of loads, so loads join the run before them while registers last. A
Cortex-M7 issues a load together with another instruction, so with `dual_issue` they are spread out instead.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tvmicro.kernels.assembly import Assembly

_SHORT_REACH, _LONG_REACH = 255, 4095  # of offsets: negative or with write-back, and positive
_AT_OFFSET, _MOVE_BEFORE, _MOVE_AFTER = "[{}, #{}]", "[{}, #{}]!", "[{}], #{}"
_LOAD_LEAD = 5  # instructions by which a dual-issue core may load early


class OutOfReachError(Exception):
    """An offset does not fit its instruction."""


class Value:
    """The result of an instruction. It has a register only while it is live."""

    __slots__ = ("register",)

    def __init__(self) -> None:
        self.register = ""


Operand = Value | str  # a string stands as it is: a register that the caller took, an immediate, a shift


@dataclass(slots=True)
class _Step:
    mnemonic: str
    result: Value | None
    operands: tuple[Operand, ...]
    offset: int | None = None  # for a load or store, from its last operand
    address: str = _AT_OFFSET

    @property
    def is_load(self) -> bool:
        return self.offset is not None and self.result is not None


class Schedule:
    """Collects instructions until `flush`. A load may move past stores, so read back what is stored only after it."""

    def __init__(self, asm: Assembly, dual_issue: bool = False) -> None:
        self.asm, self.dual_issue = asm, dual_issue
        self._steps: list[_Step] = []
        self._unused_loads: dict[Operand, _Step] = {}
        self._constants: dict[int, Value] = {}
        self._advances: dict[Operand, int] = {}
        self._live: list[Value] = []

    def __call__(self, mnemonic: str, *operands: Operand, into: Value | None = None) -> Value:
        """An instruction with a result, which `into` makes overwrite a value that a loop carries."""
        result = into or Value()
        self._append(_Step(mnemonic, result, operands))
        return result

    def compare(self, first: Operand, second: Operand) -> None:
        self._append(_Step("cmp", None, (first, second)))

    def constant(self, number: int) -> Value:
        if number not in self._constants:
            if -256 <= number < 0:
                value = self("mvn", f"#{~number}")
            else:
                value = self("movw", f"#{number & 0xFFFF}")
                if upper := number >> 16 & 0xFFFF:
                    self._append(_Step("movt", None, (value, f"#{upper}")))
            self._constants[number] = value
        return self._constants[number]

    def load(self, base: Operand, offset: int = 0, kind: str = "ldr") -> Value:
        """Emitted only if the value is used."""
        value = Value()
        self._unused_loads[value] = _Step(kind, value, (base,), offset + self._advances.get(base, 0))
        return value

    def read(self, stream: str, size: int = 4) -> Value:
        """The next word or signed byte at a pointer, which moves on."""
        value = self.load(stream, kind="ldr" if size == 4 else "ldrsb")
        self.advance(stream, size)
        return value

    def store(self, value: Operand, base: Operand, offset: int = 0, kind: str = "str") -> None:
        self._append(_Step(kind, None, (value, base), offset + self._advances.get(base, 0)))

    def advance(self, pointer: Operand, distance: int) -> None:
        """Later offsets count from the new place. The register itself moves as late as it can."""
        self._advances[pointer] = self._advances.get(pointer, 0) + distance

    def add(self, value: Operand, number: int) -> Operand:
        for mnemonic, part in _immediates(number):
            value = self(mnemonic, value, part)
        return value

    def spill(self, value: Operand) -> int:
        """Keep a value in a new word of the frame, and give its offset from sp."""
        slot = self.asm.reserve(4)
        self.store(value, "sp", slot)
        return slot

    @contextmanager
    def until(self, pointer: str, limit: int, trips: int, carried: Iterable[Value] = ()) -> Iterator[None]:
        """Repeat until a pointer equals the frame's word at `limit`."""
        if trips == 1:
            yield
            return
        carried = list(carried)
        self.flush(carried)
        with self.asm.loop(None, trips):
            yield
            self.compare(pointer, self.load("sp", limit))
            self.flush(carried)

    @contextmanager
    def count_down(self, counter: int, trips: float) -> Iterator[None]:
        """Repeat as often as the frame's word at `counter` says. `trips` is for the estimate."""
        self.flush()
        with self.asm.loop(None, trips):
            yield
            self.store(self("subs", self.load("sp", counter), "#1"), "sp", counter)
            self.flush()

    @contextmanager
    def repeat(self, trips: int) -> Iterator[None]:
        if trips == 1:
            yield
            return
        with self.count_down(self.spill(self.constant(trips)), trips):
            yield

    def flush(self, keep: Iterable[Value] = ()) -> None:
        """Emit everything so far. Only the values in `keep` can be used afterwards."""
        keep = list(dict.fromkeys(keep))
        for value in keep:
            self._place_load(value)
        for pointer in [pointer for pointer in self._advances if isinstance(pointer, str)]:
            self._settle(pointer)
        used = {operand for step in self._steps for operand in step.operands}
        for value in self._live:
            if value not in used and value not in keep:
                self._release(value)
        self._emit(self._ordered(keep), keep)
        self._steps, self._live = [], keep
        self._unused_loads, self._constants, self._advances = {}, {}, {}

    def _append(self, step: _Step) -> None:
        for operand in step.operands:
            self._place_load(operand)
        for operand in step.operands if step.offset is None else step.operands[:-1]:
            if operand in self._advances:
                self._settle(operand)
        self._steps.append(step)

    def _place_load(self, value: Operand) -> None:
        if step := self._unused_loads.pop(value, None):
            self._append(step)

    def _settle(self, pointer: Operand) -> None:
        """Move a pointer for real: by write-back where some access allows it."""
        distance = self._advances.pop(pointer)
        later: list[_Step] = []
        for step in reversed(self._steps if 0 < abs(distance) <= _SHORT_REACH else []):
            if pointer not in step.operands:
                continue
            if step.offset is None or step.operands[-1] != pointer or step.address != _AT_OFFSET:
                break
            if step.offset in (0, distance):
                step.address = _MOVE_BEFORE if step.offset else _MOVE_AFTER
                step.offset = distance
                for access in later:
                    access.offset = (access.offset or 0) - distance
                return
            if not -_SHORT_REACH <= step.offset - distance <= _LONG_REACH:
                break
            later.append(step)
        for mnemonic, part in _immediates(distance):
            in_place = pointer if isinstance(pointer, Value) else None
            self._steps.append(_Step(mnemonic, in_place, (pointer, part) if in_place else (pointer, pointer, part)))

    def _ordered(self, keep: list[Value]) -> list[_Step]:
        """Hoist each load as far as it gains from."""
        steps: list[_Step] = []
        spare: list[int] = []  # free registers after each step
        free = self.asm.free()
        for step, dying in zip(self._steps, _last_uses(self._steps, keep), strict=True):
            free += len(dying) - (step.result is not None and step.result not in step.operands)
            place = self._place_for(step, steps, spare) if step.is_load else len(steps)
            spare[place:] = [*(count - 1 for count in spare[max(place - 1, 0) : -1]), free]
            steps.insert(place, step)
        return steps

    def _place_for(self, load: _Step, steps: list[_Step], spare: list[int]) -> int:
        place, base = len(steps), load.operands[0]
        while place > 1 and not steps[place - 1].is_load:
            before = steps[place - 1]
            moves_base = before.result is base or (base in before.operands and before.result is None and base != "sp")
            if moves_base or min(spare[place - 2 : place]) < 1:
                break
            if self.dual_issue and (steps[place - 2].is_load or len(steps) - place >= _LOAD_LEAD):
                break
            place -= 1
        return place if self.dual_issue or (place and steps[place - 1].is_load) else len(steps)

    def _release(self, value: Value) -> None:
        self.asm.release(value.register)
        value.register = ""

    def _emit(self, steps: list[_Step], keep: list[Value]) -> None:
        for step, dying in zip(steps, _last_uses(steps, keep), strict=True):
            words = [operand if isinstance(operand, str) else operand.register for operand in step.operands]
            assert all(words), f"{step.mnemonic} uses a value that a flush did not keep"
            for value in dying:
                self._release(value)
            if step.offset is not None:
                if not -_SHORT_REACH <= step.offset <= _LONG_REACH:
                    raise OutOfReachError(f"{self.asm.name}: offset {step.offset}")
                words[-1] = step.address.format(words[-1], step.offset)
            if result := step.result:
                # Loads into low registers may have short encodings.
                result.register = result.register or self.asm.take("low first" if step.is_load else "core")
                words.insert(0, result.register)
            self.asm(f"{step.mnemonic} {', '.join(words)}")


def _last_uses(steps: list[_Step], keep: list[Value]) -> list[list[Value]]:
    """For each step, the values that nothing needs after it."""
    needed: set[Value] = set(keep)
    dying = []
    for step in reversed(steps):
        last = []
        for operand in step.operands:
            if isinstance(operand, Value) and operand not in needed:
                needed.add(operand)
                last.append(operand)
        dying.append(last)
    return dying[::-1]


def _immediates(number: int) -> list[tuple[str, str]]:
    """Additions or subtractions whose immediates can be encoded, and which sum to `number`."""
    parts = (abs(number) & mask for mask in (0xFF00000, 0xFF000, 0xFFF))
    return [("add" if number > 0 else "sub", f"#{part}") for part in parts if part]
