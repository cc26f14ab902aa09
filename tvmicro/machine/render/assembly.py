"""The lines of a function in assembly. Loops and conditions get their labels here."""

import itertools
from collections.abc import Iterator
from functools import lru_cache

from tvmicro.machine.ir import Block, Function, If, Instr, Loop
from tvmicro.machine.isa.table import InstructionSet
from tvmicro.machine.size import code_size


@lru_cache(maxsize=1 << 14)
def _line(isa: InstructionSet, instr: Instr) -> str:
    return isa.text(instr.name, instr.operands)


@lru_cache(maxsize=256)
def assembly_lines(function: Function) -> tuple[str, ...]:
    isa, labels = function.isa, itertools.count(1)
    assert isa

    def lines(block: Block) -> Iterator[str]:
        for statement in block:
            match statement:
                case Instr():
                    yield _line(isa, statement)
                case Loop(body, Instr() as test):
                    yield f"{(top := next(labels))}:"
                    yield from lines(body)
                    yield from isa.branch(test, f"{top}b", -code_size(body))
                case If(Instr() as test, _, then, otherwise):
                    skipped, done = next(labels), next(labels)
                    yield from isa.branch(isa.inverse(test), f"{skipped}f", code_size(then))
                    yield from lines(then)
                    if otherwise:
                        yield from isa.branch(None, f"{done}f", code_size(otherwise))
                    yield f"{skipped}:"
                    if otherwise:
                        yield from (*lines(otherwise), f"{done}:")

    return *isa.preamble, *lines(function.body)
