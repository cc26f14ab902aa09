"""The rules that every finished function meets. Instructions were checked against their table when they were made."""

import re
from functools import lru_cache

from tvmicro.machine.expr import Expr
from tvmicro.machine.ir import Assign, Block, Call, Declare, Function, If, Instr, Loop, Opaque, Return, Switch, walk
from tvmicro.machine.operands import FLAGS, Unit

_TESTS = Unit.BRANCH, Unit.LOOP_END


class InvalidFunctionError(Exception):
    """A generator built a function that breaks a rule."""


def verify(function: Function) -> set[Expr]:
    """Gives the parameters that the C does not use."""
    try:
        if function.isa:
            _verify_assembly(function)
            return set(function.parameters)
        used: set[object] = set()
        _verify_source(function.body, {parameter.detail for parameter in function.parameters}, used)
        return {parameter for parameter in function.parameters if parameter.detail not in used}
    except InvalidFunctionError as error:
        raise InvalidFunctionError(f"{function.name}: {error}") from None


@lru_cache(maxsize=256)
def _verify_assembly(function: Function) -> None:
    """No register is read before something has set it. The entry only saves what it reads."""
    isa = function.isa
    assert isa
    known = isa.stack_pointer.bits | sum(register.bits for register in isa.arguments[: len(function.parameters)])
    for index, statement in enumerate(walk(function.body)):
        if not isinstance(statement, Instr):
            if not isinstance(statement, Loop | If):
                raise InvalidFunctionError(f"assembly cannot hold a {type(statement).__name__}")
            if not isinstance(statement.test, Instr) or statement.test.unit not in _TESTS:
                raise InvalidFunctionError("a test is not a branch")
            continue
        if statement.unit in _TESTS:
            raise InvalidFunctionError(f"{statement.name} stands outside the test of a loop or a condition")
        if index >= function.entry:
            for holder, _ in statement.reads:
                if not holder.bits & known and holder is not FLAGS and holder not in statement.writes:
                    raise InvalidFunctionError(f"{isa.text(statement.name, statement.operands)} reads {holder} unset")
            for holder in statement.writes:
                known |= holder.bits


def _verify_source(block: Block, outer: set[object], used: set[object]) -> None:
    """Every variable is declared before its use and once in a scope, and calls fit their functions."""
    known, own = set(outer), set()

    def use(*nodes: Expr | Instr | None) -> None:
        for node in nodes:
            if isinstance(node, Instr):
                raise InvalidFunctionError("C cannot hold an instruction")
            if node is not None:
                if node.op == "name" and node.detail not in known:
                    raise InvalidFunctionError(f"{node.detail} is not declared")
                used.add(node.detail)
                use(*node.operands)

    for statement in block:
        match statement:
            case Declare(variable, value):
                use(value)
                if variable.detail in own:
                    raise InvalidFunctionError(f"{variable.detail} is declared twice")
                own.add(variable.detail)
                known.add(variable.detail)
            case Assign(target, value):
                if target.op not in ("name", "load"):
                    raise InvalidFunctionError(f"the result of {target.op} cannot be assigned to")
                use(target, value)
            case Return(value):
                use(value)
            case Call(callee, arguments):
                fits = len(arguments) == len(callee.parameters) and all(
                    given.is_pointer == wanted.is_pointer or given.number == 0
                    for given, wanted in zip(arguments, callee.parameters, strict=True)
                )
                if not fits:
                    raise InvalidFunctionError(f"the arguments do not fit {callee.name}")
                use(*arguments)
            case Opaque(text):
                used.update(re.findall(r"\w+", text))
            case Loop(body, test, start=start, steps=steps):
                _verify_source((*([start] if start else []), If(test, 1, body), *steps), known, used)
            case If(test, _, then, otherwise):
                use(test)
                _verify_source(then, known, used)
                _verify_source(otherwise, known, used)
            case Switch(value, cases):
                use(value)
                for _, body in cases:
                    _verify_source(body, known, used)
            case _:
                use(statement)
