"""Functions as C."""

import textwrap
from collections.abc import Iterable, Iterator

from tvmicro.ctext import literal
from tvmicro.machine.expr import (
    ATOM,
    BITWISE,
    CHOICE,
    LOGIC,
    OPERATIONS,
    PRODUCT,
    RELATION,
    SHIFT,
    UNARY,
    Expr,
    External,
)
from tvmicro.machine.ir import (
    Assign,
    Block,
    Call,
    Declare,
    Function,
    If,
    Linkage,
    Loop,
    Opaque,
    Return,
    Switch,
    with_callees,
)
from tvmicro.machine.operands import Region
from tvmicro.machine.render.assembly import assembly_lines
from tvmicro.machine.verify import verify

_INDENT = "    "
_WIDTH = 116
_BESIDE_NAME = 68  # columns that a long name leaves for parameters
_CALLS = textwrap.TextWrapper(_WIDTH - 8, subsequent_indent=_INDENT, break_long_words=False, break_on_hyphens=False)
_COMPOUND = ("+", "-", "*", "&", "|", "^", "<<", ">>")
_STORAGE = {Linkage.PRIVATE: "static ", Linkage.APART: "NOINLINE static ", Linkage.PUBLIC: ""}


def c_text(*functions: Function) -> str:
    """The functions, after all that they call."""
    return "\n".join(_definition(f) for f in with_callees(*functions) if f.linkage is not Linkage.ELSEWHERE)


def parameters(*declarations: str) -> str:
    """Those that are not empty. A long list starts on a line of its own."""
    text = ", ".join(declaration.replace(" ", "~") for declaration in declarations if declaration)
    lines = [line.replace("~", " ") for line in textwrap.wrap(text, _WIDTH - len(_INDENT))]
    return "".join(f"\n{_INDENT}{line}" for line in lines) if len(text) > _BESIDE_NAME else "".join(lines)


def _definition(function: Function) -> str:
    unused = verify(function)
    listed = parameters(*(_declaration(p) + (" UNUSED" if p in unused else "") for p in function.parameters))
    if function.isa:
        shown = (line if line.endswith(":") else f"  {line}" for line in assembly_lines(function))
        storage, body = "NAKED static ", ["__asm__(", *_indented(f'"{line}\\n"' for line in shown)]
        body[-1] += ");"
    else:
        storage, body = _STORAGE[function.linkage], list(statement_lines(function.body))
    comment = [f"/* {function.purpose} */"] if function.purpose else []
    head = f"{storage}{_joined(function.returns, function.name)}({listed or 'void'})"
    return "".join(f"{line}\n" for line in [*comment, head, "{", *_indented(body), "}"])


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (_INDENT + line if line and not line.startswith("#") else line for line in lines)


def _joined(type: str, name: str) -> str:
    return f"{type}{'' if type.endswith('*') else ' '}{name}"


def _declaration(variable: Expr) -> str:
    return _joined(variable.type, str(variable.detail))


def statement_lines(block: Block) -> Iterator[str]:
    for statement in block:
        match statement:
            case Declare() | Assign():
                yield from f"{_clause(statement)};".splitlines()
            case Return(value):
                yield "return;" if value is None else f"return {expression_text(value)};"
            case Call(function, arguments):
                listed = ", ".join(expression_text(argument).replace(" ", "\0") for argument in arguments)
                for line in _CALLS.wrap(f"{function.name}({listed});"):
                    yield line.replace("\0", " ")
            case Switch(value, cases):
                yield f"switch ({expression_text(value)}) {{"
                for number, body in cases:
                    if len(lines := list(statement_lines(body))) == 1 and isinstance(body[0], Call):
                        yield f"case {number}: {lines[0]} break;"
                    else:
                        yield from (f"case {number}: {{", *_indented([*lines, "break;"]), "}")
                yield "}"
            case Opaque(text):
                yield from text.splitlines()
            case Loop(body, Expr() as test, start=start, steps=steps):
                head = _clause(start) if start else "", expression_text(test), ", ".join(map(_clause, steps))
                yield f"for ({'; '.join(head)}) {{" if start or steps else f"while ({head[1]}) {{"
                yield from (*_indented(statement_lines(body)), "}")
            case If(Expr() as test, _, then, otherwise):
                yield from (f"if ({expression_text(test)}) {{", *_indented(statement_lines(then)))
                if otherwise:
                    yield from ("} else {", *_indented(statement_lines(otherwise)))
                yield "}"


def _clause(statement: Declare | Assign) -> str:
    if isinstance(statement, Declare):
        variable, value, length = statement
        text = _declaration(variable)
        if length:
            storage = "" if variable.region is Region.STACK else "static "
            text = f"{storage}{_joined(variable.type[:-1].rstrip(), str(variable.detail))}[{length}]"
        return text if value is None else f"{text} = {expression_text(value)}"
    target, value = statement
    if value.op in _COMPOUND and value.operands[0] == target:
        amount = value.operands[1]
        is_step = amount.number == 1 and value.op in "+-" and target.op == "name"
        return expression_text(target) + (value.op * 2 if is_step else f" {value.op}= {expression_text(amount)}")
    return f"{expression_text(target)} = {expression_text(value)}"


def expression_text(node: Expr, loosest: int = CHOICE) -> str:
    """In parentheses if it binds more loosely than that."""
    template, binding = OPERATIONS[node.op]
    if isinstance(node.detail, External):
        text = f"{node.detail.name}({', '.join(map(expression_text, node.operands))})"
    elif not node.operands:
        text = node.detail if isinstance(node.detail, str) else _literal(node.detail, node.type)
        binding = UNARY if text[0] in "-(" else ATOM
    else:
        text = template.format(*map(expression_text, node.operands, _operand_bindings(node, binding)))
        if node.op == "cast":
            text = f"({node.type}){text}"
        elif node.op == "reinterpret":
            text = f"((union {{ {node.operands[0].type} from; {node.type} to; }}){{{text}}}).to"
    return text if binding <= loosest else f"({text})"


def _literal(value: float, type: str) -> str:
    if type == "uint32_t":
        return f"0x{value:08x}u"
    return f"({type}){literal(value)}" if type == "int64_t" else literal(value)


def _operand_bindings(node: Expr, binding: int) -> tuple[int, ...]:
    """Tighter than C needs where compilers warn of an operand without parentheses."""
    if binding == ATOM:
        return ATOM, CHOICE
    if binding in (UNARY, SHIFT, BITWISE):
        return UNARY, UNARY
    if binding == LOGIC and node.operands[0].op == node.op:
        return LOGIC, RELATION
    if binding in (LOGIC, CHOICE):
        return RELATION, RELATION, RELATION
    return (binding if binding <= PRODUCT + 1 else binding - 1), binding - 1
