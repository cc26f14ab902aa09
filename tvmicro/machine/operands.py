"""What instructions work on, and the kinds of work that they are."""

import enum
from typing import NamedTuple


class Unit(enum.IntEnum):
    """A kind of work. An instruction set says which each instruction is, and a core how long each takes."""

    ALU = enum.auto()
    SHIFTED = enum.auto()  # arithmetic whose last operand is shifted first
    BITS = enum.auto()  # extension, packing, saturation, and sums of halves
    MULTIPLY = enum.auto()
    MULTIPLY_ADD = enum.auto()
    LONG_MULTIPLY = enum.auto()  # to 64 bits
    DIVIDE = enum.auto()
    LOAD = enum.auto()
    STORE = enum.auto()
    LOAD_MANY = enum.auto()
    STORE_MANY = enum.auto()
    PREDICATE = enum.auto()  # makes the next instructions conditional
    BRANCH = enum.auto()
    LOOP_END = enum.auto()  # of a loop that the hardware counts
    FLOAT = enum.auto()
    FLOAT_MULTIPLY_ADD = enum.auto()
    FLOAT_DIVIDE = enum.auto()
    VECTOR_LOAD = enum.auto()
    VECTOR_STORE = enum.auto()
    VECTOR_GATHER = enum.auto()
    VECTOR_ALU = enum.auto()
    VECTOR_NARROW = enum.auto()
    VECTOR_MULTIPLY = enum.auto()
    VECTOR_SUM = enum.auto()  # across the lanes, into a core register


class Region(enum.IntEnum):
    """Where an access goes."""

    ARENA = enum.auto()  # tensors and scratch
    STACK = enum.auto()
    WEIGHTS = enum.auto()  # constants, which are in flash unless they were placed elsewhere
    LOCAL = enum.auto()  # of a GPU: what the items of one group share


class Register:
    """`bits` are the parts of the register file that it takes, so that registers which overlap share some."""

    __slots__ = ("bits", "name", "size")

    def __init__(self, name: str, bits: int, size: int = 4) -> None:
        self.name, self.bits, self.size = name, bits, size

    def __repr__(self) -> str:
        return self.name


class Bank:
    """Registers that can stand in for each other, in the order in which they are handed out."""

    __slots__ = ("bits", "name", "registers")

    def __init__(self, name: str, *registers: Register) -> None:
        self.name, self.registers, self.bits = name, registers, sum(register.bits for register in registers)

    def __contains__(self, operand: object) -> bool:
        return operand in self.registers

    def __getitem__(self, index: int) -> Register:
        return self.registers[index]


class Value:
    """The result of an instruction. It has a register only while it is live. A finished function has none."""

    __slots__ = ("bank", "bits", "register")

    def __init__(self, bank: Bank, bits: int) -> None:
        self.bank, self.bits = bank, bits
        self.register: Register | None = None


Holder = Register | Value

FLAGS = Register("flags", 1 << 127)
"""Stands for every condition and predicate. A `Value`'s bit lies above it."""


class Shift(NamedTuple):
    kind: str
    amount: int


class Mode(enum.IntEnum):
    OFFSET = enum.auto()
    MOVE_BEFORE = enum.auto()  # the base moves by the offset, and then the access is at the base
    MOVE_AFTER = enum.auto()
    MOVE_PAST = enum.auto()  # the base moves past all that a multiple transfer takes
    ARGUMENT = enum.auto()  # the offset counts from the first argument on the stack


class Address(NamedTuple):
    base: Holder
    offset: int = 0
    mode: Mode = Mode.OFFSET
    by: Holder | None = None  # an index, in place of the offset
    shift: Shift | None = None  # of the index
    region: Region = Region.ARENA


class Registers(NamedTuple):
    """Those of a multiple transfer."""

    members: tuple[Register, ...]


class Lane(NamedTuple):
    vector: Holder
    number: int


Operand = Holder | int | float | Shift | Address | Registers | Lane | str
"""A number is an immediate. A string is a keyword that the instruction's form lists, such as a condition."""


def in_order(registers: "list[Register] | tuple[Register, ...]") -> list[Register]:
    """As a multiple transfer moves them."""
    return sorted(registers, key=lambda register: register.bits)


def listed(*registers: Register) -> Registers:
    return Registers(tuple(in_order(registers)))
