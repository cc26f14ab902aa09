"""Straight-line code over virtual values. It decides where loads go and which registers values get.

A Cortex-M4 spends one extra cycle on each run of loads, so loads join the run before them while registers last. A
Cortex-M7 issues a load together with another instruction, so with `dual_issue` they are spread out instead.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tvmicro.kernels.assembly import Assembly, moves
from tvmicro.kernels.dsp.lowering import MOVE, Operand, Step, Value, immediates, lower


class Schedule:
    """Collects instructions until `flush`. A load waits for its first use, so do not store over it before that."""

    def __init__(self, asm: Assembly, dual_issue: bool = False) -> None:
        self.asm, self.dual_issue = asm, dual_issue
        self._steps: list[Step] = []
        self._unused_loads: dict[Operand, Step] = {}
        self._constants: dict[int, Value] = {}
        self._places: dict[Operand, int] = {}  # how far each pointer has advanced
        self._live: list[Value] = []

    def __call__(self, mnemonic: str, *operands: Operand, into: Value | None = None) -> Value:
        """An instruction with a result, which `into` makes overwrite a value that a loop carries."""
        result = into or Value()
        self._prepare(operands)
        self._steps.append(Step(mnemonic, result, operands))
        return result

    def do(self, mnemonic: str, *operands: Operand) -> None:
        """An instruction that makes no new value."""
        self._prepare(operands)
        self._steps.append(Step(mnemonic, None, operands))

    def constant(self, number: int) -> Value:
        if number not in self._constants:
            first, *others = moves(number)
            value = self(*first)
            for mnemonic, immediate in others:
                self.do(mnemonic, value, immediate)
            self._constants[number] = value
        return self._constants[number]

    def load(self, base: Operand, offset: int = 0, kind: str = "ldr") -> Value:
        """Emitted only if the value is used."""
        value = Value()
        self._unused_loads[value] = Step(kind, value, (base,), offset + self._places.setdefault(base, 0), is_load=True)
        return value

    def read(self, stream: str, size: int = 4) -> Value:
        """The next word or signed byte at a pointer, which moves on."""
        value = self.load(stream, kind="ldr" if size == 4 else "ldrsb")
        self.advance(stream, size)
        return value

    def store(self, value: Operand, base: Operand, offset: int = 0, kind: str = "str") -> None:
        step = Step(kind, None, (value, base), offset + self._places.setdefault(base, 0))
        self._prepare([value])
        self._access(step)

    def advance(self, pointer: Operand, distance: int) -> None:
        """Later offsets count from the new place. The register itself moves as late as it can."""
        self._places[pointer] = self._places.get(pointer, 0) + distance

    def add(self, value: Operand, number: int) -> Operand:
        for mnemonic, part in immediates(number):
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
            self.do("cmp", pointer, self.load("sp", limit))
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
        self._prepare(keep)
        self._prepare([pointer for pointer in self._places if isinstance(pointer, str)])
        lower(self.asm, self._steps, self._live, keep, self.dual_issue)
        self._steps, self._live = [], keep
        self._unused_loads, self._constants, self._places = {}, {}, {}

    def _access(self, step: Step) -> None:
        """A load or a store, whose pointer may itself be a load that still waits."""
        if load := self._unused_loads.pop(step.operands[-1], None):
            self._access(load)
        self._steps.append(step)

    def _prepare(self, operands: Iterable[Operand]) -> None:
        """Load what is not yet loaded, and move pointers to where they are meant to be."""
        for operand in operands:
            if operand in self._unused_loads:
                self._access(self._unused_loads.pop(operand))
            if operand in self._places:
                self._steps.append(Step(MOVE, None, (operand,), self._places[operand]))
