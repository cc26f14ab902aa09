"""The registers, syntax, idioms and calling convention that all Cortex-M cores share."""

from collections.abc import Callable, Iterator, Sequence

from tvmicro.machine.features import Feature
from tvmicro.machine.ir import Instr
from tvmicro.machine.isa.table import EncodingError, Frame, InstructionSet, Line, Table
from tvmicro.machine.operands import Address, Bank, Holder, Lane, Mode, Operand, Register, Registers, Shift, listed

R = tuple(Register(f"r{n}", 1 << n) for n in range(13))
SP, LR, PC = Register("sp", 1 << 13), Register("lr", 1 << 14), Register("pc", 1 << 15)
S = tuple(Register(f"s{n}", 1 << 16 + n) for n in range(32))
D = tuple(Register(f"d{n}", 3 << 16 + 2 * n, 8) for n in range(16))
Q = tuple(Register(f"q{n}", 15 << 16 + 4 * n, 16) for n in range(8))

LOW = Bank("low", *R[:8])
HIGH = Bank("high", R[12], LR, *R[8:12])
CORE = Bank("core", *HIGH.registers, *LOW.registers)  # leaves the registers with short encodings for those who ask
LOW_FIRST = Bank("core", *LOW.registers, *HIGH.registers)
EVEN = Bank("even", R[12], LR, R[8], R[10], *R[0:8:2])
ODD = Bank("odd", *R[1:12:2])
SINGLE, DOUBLE, VECTOR = Bank("single", *S), Bank("double", *D), Bank("vector", *Q)

_OPPOSITES = {"eq": "ne", "hs": "lo", "mi": "pl", "vs": "vc", "hi": "ls", "ge": "lt", "gt": "le"}
CONDITIONS = _OPPOSITES | {second: first for first, second in _OPPOSITES.items()}
"""Each with its opposite."""

_RELATIONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_INVERSES = {f"b{a}": f"b{b}" for a, b in CONDITIONS.items()} | {"cbz": "cbnz", "cbnz": "cbz"}
_LIMITED = {"cbz": range(127), "cbnz": range(127), "le": range(-4090, 1), "letp": range(-4090, 1)}
_NEAR, _FAR = 250, 2040  # bytes that ARMv6-M's conditional and plain branches reach
_BYTE = 255


def is_modified_immediate(number: int) -> bool:
    """Thumb-2's constants: a byte at any place, or repeated."""
    word = number % 2**32
    byte = word & _BYTE or word >> 8 & _BYTE
    return word in (byte * 0x10001, byte * 0x1000100, byte * 0x1010101) or word // (word & -word) <= _BYTE


class Arm(InstructionSet):
    stack_pointer, platform_register, arguments = SP, R[9], R[:4]
    word_load, word_store = "ldr", "str"
    preamble = (".syntax unified",)

    def __init__(self, features: Feature, tables: Sequence[Table]) -> None:
        super().__init__(features, tables)
        self._is_wide = Feature.THUMB2 in features
        self.general, self.for_loads = (CORE, LOW_FIRST) if self._is_wide else (LOW, LOW)

    def text(self, name: str, operands: tuple[Operand, ...]) -> str:
        if name.startswith(("ldm", "stm", "vldm", "vstm")) and isinstance(at := operands[0], Address):
            return f"{name} {at.base}{'!' if at.mode is Mode.MOVE_PAST else ''}, {_text(operands[1])}"
        if name.endswith(".f32"):  # the FPU has its own names for lanes
            operands = tuple(S[4 * Q.index(o.vector) + o.number] if type(o) is Lane else o for o in operands)
        return f"{name.replace(';', '; ')} {', '.join(map(_text, operands))}".rstrip()

    def move(self, to: Holder, number: int) -> Iterator[Line]:
        word = number % 2**32
        if not self._is_wide:
            yield from self._move_by_bytes(to, word)
        elif word >> 16 and is_modified_immediate(word):
            yield "mov", (to, word)
        elif word >> 16 and is_modified_immediate(~word):
            yield "mvn", (to, ~word % 2**32)
        else:
            yield "movw", (to, word & 0xFFFF)
            if word >> 16:
                yield "movt", (to, word >> 16)

    def _move_by_bytes(self, to: Holder, word: int) -> Iterator[Line]:
        if word <= _BYTE:
            yield "movs", (to, word)
        elif word >> 31:
            yield from self._move_by_bytes(to, ~word % 2**32)
            yield "mvns", (to, to)
        else:
            rest = word & _BYTE if word // (word & -word) > _BYTE else 0
            zeros = ((word - rest) & (rest - word)).bit_length() - 1
            yield from self._move_by_bytes(to, (word - rest) >> zeros)
            yield "lsls", (to, to, zeros)
            if rest:
                yield "adds", (to, rest)

    def add(self, to: Holder, source: Holder, number: int, temporary: Callable[[], Holder]) -> Iterator[Line]:
        name, size = "add" if number > 0 else "sub", abs(number)
        if not size:
            if to is not source:
                yield "mov", (to, source)
        elif self._is_wide:
            masks = (size,) if is_modified_immediate(size) else (0xF0000000, 0xFF00000, 0xFF000, 0xFFF)
            for part in filter(None, (size & mask for mask in masks)):
                yield name, (to, source, part)
                source = to
        elif size <= 3 * _BYTE:
            yield from self.add(to, source, 0, temporary)
            yield from ((f"{name}s", (to, min(left, _BYTE))) for left in range(size, 0, -_BYTE))
        else:
            amount = temporary() if to is source else to
            yield from self.move(amount, size)
            yield f"{name}s", (to, source, amount)

    def count_down(self, counter: Holder) -> tuple[list[Line], Line]:
        return [("subs", (counter, 1))], ("bne", ())

    def compare(self, first: Holder, relation: str, second: Holder | int) -> tuple[list[Line], Line]:
        return [("cmp", (first, second))], (f"b{_RELATIONS[relation]}", ())

    def inverse(self, test: Instr) -> Instr:
        return self.instr(_INVERSES[test.name], test.operands)

    def branch(self, test: Instr | None, label: str, distance: int) -> list[str]:
        if test is None:
            # BL overwrites lr, so `Assembly` keeps that free where a branch goes so far.
            return [f"{'b' if self._is_wide or abs(distance) < _FAR else 'bl'} {label}"]
        if distance not in _LIMITED.get(test.name, [distance]):
            raise EncodingError(f"{test.name} cannot reach {distance} bytes")
        if self._is_wide or abs(distance) < _NEAR:
            return [f"{test.name} {', '.join([*map(_text, test.operands), label])}"]
        return [f"{_INVERSES[test.name]} 0f", *self.branch(None, label, distance), "0:"]

    def spoiled_by_branch(self, distance: int) -> int:
        return 0 if self._is_wide or abs(distance) < _FAR else LR.bits

    def frame(self, touched: int, size: int) -> Frame:
        saved = [register for register in R[4:12] if touched & register.bits]
        # ARMv6-M pushes low registers only, so the high ones pass through them.
        passed = [] if self._is_wide else list(zip(R[4:], [r for r in saved if r in HIGH], strict=False))
        pushed = R[4:8] if passed else saved
        steps: list[tuple[list[Line], list[Line], int]] = [
            ([("push", (listed(*pushed, LR),))], [("pop", (listed(*pushed, PC),))], 4 * len(pushed) + 4)
        ]
        if passed:
            carriers = listed(*(carrier for carrier, _ in passed))
            entry: list[Line] = [*(("mov", pair) for pair in passed), ("push", (carriers,))]
            steps.append((entry, [("pop", (carriers,)), *(("mov", pair[::-1]) for pair in passed)], 4 * len(passed)))
        if doubles := D[8 : ((touched >> 16 & 2**32 - 1).bit_length() + 1) // 2]:
            steps.append(([("vpush", (listed(*doubles),))], [("vpop", (listed(*doubles),))], 8 * len(doubles)))
        if size:
            steps.append(([("sub", (SP, size))], [("add", (SP, size))], size))
        entries, exits, sizes = zip(*steps, strict=True)
        return Frame(
            [*(x for lines in entries for x in lines)], [x for lines in exits[::-1] for x in lines], sum(sizes)
        )


def _text(operand: Operand) -> str:
    match operand:
        case Register():
            return operand.name
        case int() | float():
            return f"#{operand}"
        case Shift(kind, amount):
            return f"{kind} #{amount}"
        case Registers(members):
            return "{" + ", ".join(map(str, members)) + "}"
        case Lane(vector, number):
            return f"{vector}[{number}]"
        case Address(base, offset, Mode.MOVE_AFTER):
            return f"[{base}], #{offset}"
        case Address(base, offset, mode, by, shift):
            parts = [base, *([by] if by else [offset] if offset else []), *([shift] if shift else [])]
            return f"[{', '.join(map(_text, parts))}]{'!' if mode in (Mode.MOVE_BEFORE, Mode.MOVE_PAST) else ''}"
    return str(operand)
