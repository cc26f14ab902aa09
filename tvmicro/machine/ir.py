"""The one form of program below the graph: a tree of loops, conditions and calls.

The leaves of a function in assembly are instructions of its instruction set. Those of a function that a C compiler
finishes are declarations and assignments of expressions. Besides what runs, the tree says how often, for the price.
"""

import enum
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from tvmicro.machine.expr import Expr
from tvmicro.machine.operands import Holder, Operand, Region, Unit

if TYPE_CHECKING:
    from tvmicro.machine.isa.table import InstructionSet


class Stage(enum.IntEnum):
    """When an instruction needs an operand."""

    EARLY = 0  # to form an address, or to shift it
    NORMAL = 1
    LATE = 2  # to add to it, or to store it


@dataclass(eq=False, slots=True)
class Instr:
    """Made by `InstructionSet.instr`, which checks that it can be encoded and fills in what follows from that."""

    name: str
    operands: tuple[Operand, ...]
    unit: Unit
    size: int  # bytes of code, at most
    reads: tuple[tuple[Holder, Stage], ...]
    writes: tuple[Holder, ...]
    moves: Holder | None = None  # a base that it writes back
    region: Region | None = None  # of an access
    accessed: int = 0  # bytes


class Declare(NamedTuple):
    """A variable. With a `length` it is an array in its region, which expressions see as a pointer."""

    variable: Expr
    value: Expr | None = None
    length: int = 0


class Assign(NamedTuple):
    target: Expr  # a variable or an element
    value: Expr


class Return(NamedTuple):
    value: Expr | None = None


class Call(NamedTuple):
    function: "Function"
    arguments: tuple[Expr, ...]


class Opaque(NamedTuple):
    """Statements of C, with counts of the operations that one run of them does."""

    text: str
    counts: Mapping[Unit, float]
    weight_bytes: float = 0  # that one run reads
    size: int = 0  # bytes of code


class Loop(NamedTuple):
    """Repeats while `test` holds. In assembly that is a branch without its label, and follows the body."""

    body: "Block"
    test: Instr | Expr
    trips: float  # expected
    rereads: bool = False  # every trip reads the same weights
    by_rows: bool = False  # the trips are those for all rows, of which a call may get a share
    start: Declare | None = None
    steps: tuple[Assign, ...] = ()


class If(NamedTuple):
    test: Instr | Expr
    share: float  # of the runs in which the test holds
    then: "Block"
    otherwise: "Block" = ()


class Switch(NamedTuple):
    """Runs the case with that number, if there is one. All are taken to be equally likely."""

    value: Expr
    cases: tuple[tuple[int, "Block"], ...]


Statement = Instr | Declare | Assign | Return | Call | Opaque | Loop | If | Switch
Block = tuple[Statement, ...]


class Linkage(enum.Enum):
    PRIVATE = enum.auto()
    APART = enum.auto()  # private, and never inlined
    PUBLIC = enum.auto()
    ELSEWHERE = enum.auto()  # it is not printed: its body only stands for its work


class Grid(NamedTuple):
    """The work-items of a GPU that each run a function once. The items of a group share its local arrays."""

    groups: int
    group: int  # items in each


class Fallback(NamedTuple):
    """What stands in for a function in a build that lacks its instructions."""

    unless: str  # a test for the preprocessor
    function: "Function"


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    parameters: tuple[Expr, ...]
    body: Block
    purpose: str = ""
    isa: "InstructionSet | None" = field(default=None, repr=False)  # None where a C compiler finishes it
    stack: int = 0  # of its own frame, at most
    returns: str = "void"
    linkage: Linkage = Linkage.PRIVATE
    entry: int = 0  # of assembly: the instructions that save registers and make the frame
    fallback: Fallback | None = None
    grid: Grid | None = None  # with one, a call launches it on the GPU


def walk(block: Block) -> Iterator[Statement]:
    """Each statement, and then those within it."""
    for statement in block:
        yield statement
        if isinstance(statement, Loop):
            yield from walk(statement.body)
        elif isinstance(statement, If):
            yield from walk(statement.then + statement.otherwise)
        elif isinstance(statement, Switch):
            for _, body in statement.cases:
                yield from walk(body)


def with_callees(*functions: Function) -> list[Function]:
    """The functions and all that they reach, each once and after its callees."""
    found: dict[Function, None] = {}
    for function in functions:
        if function.isa is None:
            callees = {statement.function: None for statement in walk(function.body) if isinstance(statement, Call)}
            found |= dict.fromkeys(with_callees(*callees))
        found[function] = None
    return list(found)
