"""A function's tree as text, with what C does not show: how often each part runs, and where accesses go."""

from collections.abc import Iterator

from tvmicro.machine.expr import Expr
from tvmicro.machine.ir import Block, Function, If, Instr, Loop, with_callees
from tvmicro.machine.render.c import expression_text, statement_lines
from tvmicro.machine.size import code_size


def show(function: Function) -> str:
    lines = []
    for each in with_callees(function):
        lines.append(f"{each.name}({', '.join(str(parameter.detail) for parameter in each.parameters)}):")
        lines += (f"  {line}" for line in _lines(each.body, each))
    return "\n".join(lines) + "\n"


def _lines(block: Block, function: Function) -> Iterator[str]:
    def text(part: Instr | Expr) -> str:
        if isinstance(part, Expr):
            return expression_text(part)
        assert function.isa
        return function.isa.text(part.name, part.operands) + (f"  @{part.region.name.lower()}" if part.region else "")

    def nested(head: str, body: Block) -> Iterator[str]:
        yield head
        yield from (f"  {line}" for line in _lines(body, function))

    for statement in block:
        if isinstance(statement, Instr):
            yield text(statement)
        elif isinstance(statement, Loop):
            facts = [f"{statement.trips:g} trips", *(f for f in ("rereads", "by_rows") if getattr(statement, f))]
            if function.isa:
                facts.append(f"{code_size(statement.body)} bytes")
            yield from _lines((statement.start,) if statement.start else (), function)
            yield from nested(
                f"loop while {text(statement.test)} ({', '.join(facts)}):", statement.body + statement.steps
            )
        elif isinstance(statement, If):
            yield from nested(f"if {text(statement.test)} ({statement.share:.0%}):", statement.then)
            if statement.otherwise:
                yield from nested("otherwise:", statement.otherwise)
        else:
            yield from statement_lines((statement,))
