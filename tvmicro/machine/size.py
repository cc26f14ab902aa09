"""The bytes of a block of assembly."""

from tvmicro.machine.ir import Block, If, Instr, Loop

_BRANCH = 4  # near or wide, or near and over a far one


def code_size(block: Block) -> int:
    """At most."""
    size = 0
    for statement in block:
        if type(statement) is Instr:
            size += statement.size
        elif isinstance(statement, Loop):
            size += code_size(statement.body) + _BRANCH
        elif isinstance(statement, If):
            size += sum(code_size(arm) + _BRANCH for arm in (statement.then, statement.otherwise) if arm)
    return size
